"""One prediction: passes until the structure settles, with checkpoints along the way."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from enum import IntEnum
from functools import partial

from foldchunk.engine.checkpoint import Checkpoints, Cursor
from foldchunk.engine.signals import StopRequest, stopped
from foldchunk.features import Msa
from foldchunk.model.network import Network
from foldchunk.sampling import MsaSample, sample_msa
from foldchunk.units import format_duration

log = logging.getLogger(__name__)

# What is being done, how much of it is finished, and out of how much.
Progress = Callable[[str, int, int], None]

_LOG_INTERVAL = 60.0


class _Action(IntEnum):
    CONTINUE, SAVE, SAVE_AND_STOP = range(3)


@dataclass
class Saver:
    """Decides after each stage whether to write a checkpoint, and whether to stop."""

    checkpoints: Checkpoints
    stop: StopRequest
    interval: float

    def __post_init__(self) -> None:
        self._saved_at, self._cost = time.monotonic(), 0.0

    def resume(self, network: Network) -> Cursor | None:
        stages = network.stages()
        cursor = self.checkpoints.load(lambda cursor: network.state_after(stages[cursor.stage - 1]))
        if cursor is not None:
            network.restored()
        return cursor

    def reached(self, network: Network, cursor: Cursor) -> None:
        elapsed = time.monotonic() - self._saved_at
        # On a slow disk, saving after every short pass would take longer than the passes.
        between_passes = cursor.stage == 0 and (self._cost < 1 or elapsed > 10 * self._cost)
        wish = _Action.SAVE_AND_STOP if self.stop.pending else _Action(between_passes or elapsed >= self.interval)
        action = network.ctx.shards.group.maximum(wish)
        if action == _Action.CONTINUE:
            return
        started = time.monotonic()
        saved = self.checkpoints.save(cursor, network.state_after(network.stages()[cursor.stage - 1]))
        self._saved_at = time.monotonic()
        self._cost = self._saved_at - started
        if action == _Action.SAVE_AND_STOP:
            raise stopped("A checkpoint was saved." if saved else "The latest work could not be saved.")


def recycle(
    network: Network,
    msa: Msa,
    seed: int,
    label: str = "",
    saver: Saver | None = None,
    progress: Progress | None = None,
) -> int:
    """Run the network's passes and return their number. As in AlphaFold, one more follows an early stop."""
    config, stages = network.config, network.stages()
    cursor = Cursor(0, 0, last_pass=config.recycles == 0)
    if saver and (resumed := saver.resume(network)):
        cursor = resumed
        log.info(
            "%s: resuming from a checkpoint, in pass %d at %s",
            label,
            cursor.pass_index + 1,
            stages[cursor.stage].name,
        )

    draw = partial(sample_msa, msa, config, seed, residues=network.ctx.shards.own)
    upcoming: Future[MsaSample] | None = None
    with ThreadPoolExecutor(1) as host:
        while True:
            started = logged = time.monotonic()
            sample = upcoming.result() if upcoming else draw(cursor.pass_index)
            if network.ctx.costs.gpu and not cursor.last_pass:
                upcoming = host.submit(draw, cursor.pass_index + 1)
            title = f"{label}: pass {cursor.pass_index + 1} of at most {config.recycles + 1}"
            for index in range(cursor.stage, len(stages)):
                if progress:
                    progress(title, index, len(stages))
                network.run(stages[index], sample)
                if time.monotonic() - logged > _LOG_INTERVAL:
                    logged = time.monotonic()
                    log.info("%s: finished %s", title, stages[index].name)
                if saver and index + 1 < len(stages):
                    saver.reached(network, Cursor(cursor.pass_index, index + 1, cursor.last_pass))

            done, change = cursor.pass_index + 1, network.distance_change
            moved = f"; distances changed by {change:.2f} Å" if done > 1 else ""
            log.info("%s took %s%s", title, format_duration(time.monotonic() - started), moved)
            if cursor.last_pass:
                return done
            cursor = Cursor(done, 0, last_pass=done >= config.recycles or change <= config.early_stop_tolerance)
            if saver:
                saver.reached(network, cursor)
