"""Time a few tiles for the heaviest kernels once on each kind of card, and remember the fastest."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path

import platformdirs
import torch

from foldchunk.base.errors import WriteError
from foldchunk.base.files import as_versioned, digest_of, read_if_usable, write_text
from foldchunk.base.version import __version__
from foldchunk.device.setup import kernel_fault
from foldchunk.kernels import TRITON
from foldchunk.kernels.language import triton
from foldchunk.kernels.launch import capability_of, using_tiles
from foldchunk.kernels.samples import SAMPLES, cases_by_entry, make_sample
from foldchunk.kernels.tiles import TileTable, table_for
from foldchunk.runtime.execution import Execution
from foldchunk.runtime.group import Group
from foldchunk.runtime.precision import PRECISIONS

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
# Compiling and timing the candidates takes an estimated half minute, which a gain of 5% repays in this long.
WORTHWHILE_SECONDS = 600.0
LEAST_GAIN = 0.02  # A smaller one is taken for noise.
_TIMED_ROWS, _TIMED_LENGTH = 128, 2056  # The attention bias outgrows L2, and the last tile is ragged.

# For each entry of a table, the place of its tile among `table.choices(entry)`.
Winners = Mapping[str, int]

# Those that could not be written. Without them, every prediction of a batch would start by timing tiles.
_unwritten: dict[Path, Winners] = {}


def chosen_tiles(execution: Execution, group: Group, work_seconds: float) -> AbstractContextManager[None]:
    """Return a context with rank 0's tiles. All ranks call this together. `work_seconds` is the batch's estimate.

    Tiles change the rounding, so with --block-rows, which promises the same bits, no clock has a say.
    """
    if group.device.type != "cuda" or not execution.fused or execution.block_rows:
        return nullcontext()
    table, dtype = table_for(capability_of(group.device)), PRECISIONS[execution.precision].dtype
    card = torch.cuda.get_device_name(group.device)
    decide = partial(winners_for, card, table, group.device, dtype, work_seconds >= WORTHWHILE_SECONDS)
    return using_tiles(agreed_table(table, group, decide))


def agreed_table(table: TileTable, group: Group, decide: Callable[[], Winners]) -> TileTable:
    """Return the table with rank 0's choices. Ranks whose tables differ, as on unlike cards, keep their own."""
    fingerprint = int(digest_of(asdict(table))[:8], 16)
    if group.minimum(fingerprint) != group.maximum(fingerprint):
        return table
    with group.excused():  # Compiling the candidates is slow.
        winners = decide() if group.rank == 0 else {}
    places = {entry: group.maximum(winners.get(entry, 0)) for entry in sorted(table.candidates)}
    return table.updated({entry: table.choices(entry)[place] for entry, place in places.items()}, table.measured)


def winners_for(card: str, table: TileTable, device: torch.device, dtype: torch.dtype, may_time: bool) -> Winners:
    """Return the winners that are remembered for this card, or else time them. A new compiler or table starts over."""
    name = digest_of([card, str(dtype), triton.__version__, __version__, asdict(table)])[:16]
    path = platformdirs.user_cache_path("foldchunk") / "tiles" / f"{name}.json"
    if (remembered := _unwritten.get(path) or _read(path, table)) is not None or not may_time:
        return remembered or {}
    winners, complete = {}, True
    for entry, cases in cases_by_entry(table, [(name, dtype) for name in SAMPLES]).items():
        if entry in table.candidates:
            log.info("Timing %d tiles for %s on this %s.", len(table.choices(entry)), entry, card)
            winner = _fastest_correct_tile(table, entry, [name for name, _ in cases], device, dtype)
            winners[entry], complete = winner or 0, complete and winner is not None
    if complete:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_text(path, as_versioned(FORMAT_VERSION, {"card": card, "winners": winners}))
        except (OSError, WriteError) as error:
            _unwritten[path] = winners
            log.warning("The fastest tiles cannot be remembered (%s). Set XDG_CACHE_HOME to keep them.", error)
    return winners


def _fastest_correct_tile(
    table: TileTable, entry: str, names: Sequence[str], device: torch.device, dtype: torch.dtype
) -> int | None:
    """Return the place of the fastest tile that matches its twin on all samples in `names`. The first is timed.

    Return None if not even the table's own could be timed, as when memory is short.
    """
    tables = [table.updated({entry: tile}) for tile in table.choices(entry)]
    times = [_seconds(each, names[0], device, dtype) for each in tables]
    if times[0] == math.inf:
        return None
    for place in sorted(range(len(tables)), key=times.__getitem__):
        if times[place] >= times[0] * (1 - LEAST_GAIN):
            break
        with using_tiles(tables[place]):
            if not (fault := kernel_fault(device, dtype, TRITON, names)):
                log.info(
                    "%s: %s is %.0f%% faster.", entry, table.choices(entry)[place], 100 * (times[0] / times[place] - 1)
                )
                return place
        log.warning("A faster tile for %s is passed over: %s.", entry, fault)
    return 0


def _seconds(table: TileTable, name: str, device: torch.device, dtype: torch.dtype) -> float:
    from triton.testing import do_bench

    try:
        sample = make_sample(name, _TIMED_ROWS, _TIMED_LENGTH, dtype, device)
        with using_tiles(table):
            return do_bench(partial(sample.function(TRITON), *sample.args), return_mode="median") / 1e3
    except Exception as error:  # noqa: BLE001  The compiler rejects a tile with an error of any type.
        log.debug("%s could not be timed: %s", name, error)
        return math.inf


def _read(path: Path, table: TileTable) -> Winners | None:
    with suppress(TypeError, KeyError, AttributeError):
        winners = (read_if_usable(path, FORMAT_VERSION) or {})["winners"]
        if all(place in range(len(table.choices(entry))) for entry, place in winners.items()):
            return winners
    return None
