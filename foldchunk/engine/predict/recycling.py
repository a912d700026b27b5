"""Run a prediction's passes until the structure settles, scoring each and saving checkpoints along the way."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from ml_collections import FrozenConfigDict

from foldchunk.base.units import format_duration
from foldchunk.engine.predict.checkpoint import Cursor
from foldchunk.engine.predict.patience import NO_PATIENCE, Patience
from foldchunk.engine.predict.saver import Saver
from foldchunk.model.network import Network
from foldchunk.model.readout import Confidence, confidence
from foldchunk.protein.features import Msa
from foldchunk.protein.prediction import PassScores, Progress
from foldchunk.runtime.sampling import MsaSample, sample_msa

log = logging.getLogger(__name__)


_LOG_INTERVAL = 60.0


@dataclass(frozen=True)
class Outcome:
    """An outcome says where a prediction stands after a pass."""

    cursor: Cursor
    confidence: Confidence
    complete: bool  # no further pass is due
    seconds: float | None = None  # None unless all of the pass ran in this process


class Draws:
    """The host draws a pass's rows while the card runs the pass before, which may be another prediction's."""

    def __init__(self) -> None:
        self.next_prediction: tuple[FrozenConfigDict, int] | None = None  # its settings and seed, if it has this MSA
        self._begun: tuple[Msa, tuple, Future[MsaSample]] | None = None

    def begin(self, msa: Msa, *arguments: Any) -> None:
        thread = ThreadPoolExecutor(1)
        self._begun = msa, arguments, thread.submit(sample_msa, msa, *arguments)
        thread.shutdown(wait=False)

    def take(self, msa: Msa, *arguments: Any) -> MsaSample:
        begun, self._begun = self._begun, None
        return begun[2].result() if begun and begun[0] is msa and begun[1] == arguments else sample_msa(msa, *arguments)


def _is_complete(cursor: Cursor, config: FrozenConfigDict, patience: Patience) -> bool:
    """Return whether the passes before the cursor end the prediction. As in ColabFold, the first never converges."""
    changes = [scores.distance_change for scores in cursor.history if scores.recycle > 0]
    converged = any(change < config.early_stop_tolerance for change in changes)
    return converged or cursor.pass_index > config.recycles or patience.has_run_out(cursor.history)


def run_passes(
    network: Network,
    msa: Msa,
    seed: int,
    label: str = "",
    saver: Saver | None = None,
    progress: Progress | None = None,
    after_pass: Callable[[Outcome], bool] = lambda outcome: False,
    patience: Patience = NO_PATIENCE,
    draws: Draws | None = None,
) -> Outcome:
    """Run the passes that are still due. `after_pass` ends them by answering True, which it must on every rank."""
    config, costs, group = network.config, network.ctx.costs, network.group
    cursor = (saver and saver.resume()) or Cursor(0, 0)
    # Only a kept state holds all that a result is read from, so a checkpoint's pass always runs.
    if saver and saver.continued_from and _is_complete(cursor, config, patience):
        return Outcome(cursor, confidence(network), complete=True)

    draws = draws or Draws()
    while True:
        started, saving_before = time.monotonic(), saver.seconds_spent if saver else 0
        sample = draws.take(msa, config, seed, cursor.pass_index, network.own)
        if costs.gpu and cursor.pass_index < config.recycles:
            draws.begin(msa, config, seed, cursor.pass_index + 1, network.own)
        elif costs.gpu and draws.next_prediction:
            draws.begin(msa, *draws.next_prediction, 0, network.own)
        title = f"{label}: pass {cursor.pass_index + 1} of at most {config.recycles + 1}"
        network.start_pass(seed, cursor.pass_index)
        _run_segments(network, sample, cursor, title, saver, progress)
        scored, change = confidence(network), network.distance_change

        elapsed = time.monotonic() - started
        moved = f"; distances changed by {change:.2f} Å" if cursor.pass_index else ""
        log.info("%s took %s%s", title, format_duration(elapsed), moved, extra={"opens_line": True})
        seconds = None if cursor.segment else elapsed - ((saver.seconds_spent if saver else 0) - saving_before)
        # Each rank rounds pLDDT in its own way, and all must end after the same pass.
        mean_plddt = group.total(float(scored.plddt.mean(dtype=np.float64)) if group.rank == 0 else 0.0)
        history = *cursor.history, PassScores(cursor.pass_index, mean_plddt, scored.ptm, scored.iptm, change)
        cursor = Cursor(cursor.pass_index + 1, 0, history)
        outcome = Outcome(cursor, scored, _is_complete(cursor, config, patience), seconds)
        if after_pass(outcome) or outcome.complete:
            return outcome
        if saver:
            saver.reached(cursor)


def _run_segments(
    network: Network, sample: MsaSample, cursor: Cursor, title: str, saver: Saver | None, progress: Progress | None
) -> None:
    """Run the segments from the cursor to the end of its pass."""
    segments, logged = network.segments(), time.monotonic()
    for index in range(cursor.segment, len(segments)):
        if progress:
            progress(title, index, len(segments))
        finished = network.run(segments[index], sample, lambda: bool(saver and saver.stop.pending))
        if finished and time.monotonic() - logged > _LOG_INTERVAL:
            logged = time.monotonic()
            log.info("%s: finished %s", title, segments[index].name)
        if saver and index + finished < len(segments):
            saver.reached(replace(cursor, segment=index + finished))
