"""Keep the passes that were timed, so that later plans for the same kind of card rest on a clock.

Each kind of pass has a small file of its own, which is replaced whole. Writers therefore need no lock.
"""

import logging
import re
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import platformdirs

from foldchunk.base.errors import WriteError
from foldchunk.base.files import as_versioned, read_if_usable, write_text
from foldchunk.base.version import __version__
from foldchunk.planning.hardware import Hardware
from foldchunk.planning.operations import Pass, blocks_of
from foldchunk.runtime.costs import Costs
from foldchunk.runtime.execution import Execution
from foldchunk.runtime.precision import PRECISIONS
from foldchunk.runtime.sizes import SCHEDULES, Shape
from foldchunk.weights.layout import Layout

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
# A first pass also compiles kernels, so for this long a time gives way only to a shorter one.
_FRESH_SECONDS = 24 * 3600


@dataclass(frozen=True)
class TimedPass:
    shape: Shape
    blocks: dict[str, int]  # in each stack
    execution: Execution
    ranks: int
    seconds: float
    recorded_at: float

    @cached_property
    def one_pass(self) -> Pass:
        how = self.execution
        itemsize = PRECISIONS[how.precision].itemsize
        costs = Costs(self.shape, SCHEDULES[how.schedule], self.ranks, itemsize, how.fused, how.gpu)
        return Pass(costs, self.blocks, how.workspace_bytes)


def _folder(card_kind: str, precision: str, fused: bool) -> Path:
    """Return the folder of these timings. Another release has other kernels, so each keeps its own."""
    name = re.sub(r"[^a-z0-9]+", "-", f"{card_kind} {precision} {'triton' if fused else 'torch'}".lower())
    return platformdirs.user_cache_path("foldchunk") / "timings" / __version__ / name


def _read(path: Path) -> TimedPass | None:
    """Read a timed pass, or return None if its file is missing, damaged or of another format."""
    with suppress(ValueError, TypeError, KeyError, AttributeError, ArithmeticError):
        if (facts := read_if_usable(path, FORMAT_VERSION)) and 0 < facts["seconds"] < float("inf"):
            typed = {"shape": Shape(**facts["shape"]), "execution": Execution(**facts["execution"])}
            timed = TimedPass(**{**facts, **typed})
            return timed if timed.one_pass.operations and timed.recorded_at > 0 else None
    return None


def record_pass(execution: Execution, costs: Costs, layout: Layout, seconds: float) -> None:
    """Remember how long a whole pass took. A cache that cannot be written is no reason to stop a fold."""
    if execution.block_rows or not execution.card_kind:
        return
    shape, blocks = costs.shape, blocks_of(layout)
    timed = TimedPass(shape, blocks, execution, costs.ranks, seconds, time.time())
    # Sizes are rounded to powers of two, which bounds the number of files.
    sizes = [size.bit_length() for size in (shape.residues**3, shape.centres, shape.extra_rows)]
    name = "-".join(map(str, [execution.schedule, costs.ranks, blocks["evoformer"], *sizes]))
    path = _folder(execution.card_kind, execution.precision, execution.fused) / f"{name}.json"
    if (kept := _read(path)) and kept.seconds <= seconds and timed.recorded_at - kept.recorded_at < _FRESH_SECONDS:
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_text(path, as_versioned(FORMAT_VERSION, asdict(timed)), durable=False)
    except (OSError, WriteError) as error:
        log.debug("The time of this pass was not kept: %s", error)


def timed_passes(hardware: Hardware) -> list[TimedPass]:
    """Return the timed passes of this kind of card, at this precision and with these kernels."""
    paths = _folder(hardware.card.kind, hardware.precision.name, hardware.fused).glob("*.json")
    return [timed for path in sorted(paths) if (timed := _read(path))]
