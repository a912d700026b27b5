"""Decide when a prediction's state is saved, and which saved state it starts from."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor

from foldchunk.base.errors import WriteError
from foldchunk.base.units import counted
from foldchunk.distributed.signals import StopRequest, stopped
from foldchunk.engine.predict.checkpoint import Checkpoints, Cursor, least_room
from foldchunk.engine.predict.chosen_pass import ChosenPass
from foldchunk.engine.predict.task import Task
from foldchunk.model.network import Network
from foldchunk.model.readout import confidence
from foldchunk.planning.checkpointing import checkpoint_interval, expected_pause
from foldchunk.settings.fold import Settings

log = logging.getLogger(__name__)


class Saver:
    """A saver writes and resumes one prediction's states. Every rank calls each method.

    `room` is the host memory in which a checkpoint may wait for the disk.
    """

    def __init__(
        self, task: Task, settings: Settings, stop: StopRequest, network: Network, chosen: ChosenPass, room: int
    ) -> None:
        shards, self._group = network.ctx.shards, network.group
        self.stop, self.seconds_spent = stop, 0.0
        self._task, self._settings, self._network, self._chosen = task, settings, network, chosen
        self._checkpoints = Checkpoints(task.folder, task.key, shards)
        # The last state of this prediction with any number of recycles.
        self._kept = Checkpoints(task.state_folder, task.state_key, shards) if task.state_folder else None
        self._room = max(room, least_room(self._group))
        size = self._group.maximum(network.pair.nbytes)
        self.pause = expected_pause(size, self._group.size, self._group.minimum(self._room))  # until one is timed
        self._saved_at = time.monotonic()
        self.continued_from: Cursor | None = None  # the kept state, if that is what was loaded

    @property
    def cursors_on_disk(self) -> list[Cursor]:
        """Return the cursors of the checkpoints that a rerun may find."""
        return self._checkpoints.cursors

    def resume(self) -> Cursor | None:
        """Load the furthest state that this prediction passes through."""
        stopped_at, kept_at = self._checkpoints.cursor(), self._usable_kept_cursor()
        if kept_at and (not stopped_at or stopped_at.pass_index < kept_at.pass_index):
            cursor = self._load_kept(kept_at) or self._load_checkpoint(stopped_at)
        else:
            cursor = self._load_checkpoint(stopped_at) or self._load_kept(kept_at)
        if cursor and self._group.maximum(self.stop.pending):
            raise stopped("The checkpoint is kept.")
        self._saved_at = time.monotonic()
        return cursor

    def reached(self, cursor: Cursor) -> None:
        """Decide whether to write a checkpoint here, and whether to stop."""
        checkpoints, group, asked = self._checkpoints, self._group, self._settings.asked_checkpoint_interval
        if checkpoints.under_way:
            self._finish(wait=False)
        due = time.monotonic() - self._saved_at >= checkpoint_interval(self.pause, asked)
        # One that is under way is waited for only to keep an interval that the user has asked for.
        due = due and (not checkpoints.under_way or asked is not None)
        if not group.maximum(self.stop.pending or due):
            return
        state = self._state_at(cursor)
        if checkpoints.under_way and not group.maximum(self.stop.pending):
            self._finish(wait=True)
        self._task.require_claim(group)
        with self._timed():
            began = time.monotonic()
            checkpoints.save(cursor, state, self._room, self._chosen.files(cursor))
            # A signal that came during the save must not cost a second one.
            stopping = group.maximum(self.stop.pending)
            self._saved_at = time.monotonic()
        self.pause = self._saved_at - began
        if stopping:
            saved = self._finish(wait=True)
            raise stopped("A checkpoint was saved." if saved else "The latest work could not be saved.")

    def close(self) -> None:
        """Give up a checkpoint that is still being written. This alone needs no other rank."""
        self._checkpoints.abandon()

    def keep(self, cursor: Cursor) -> None:
        """Save a finished prediction's state, unless it or a later one is there."""
        kept, folder, snapshots = self._kept, self._task.state_folder, self._task.snapshots
        if kept is None or folder is None or ((there := kept.cursor()) and there.pass_index > cursor.pass_index):
            return
        self.close()
        companions = []
        if self._group.rank == 0:  # First, so that no kill leaves a state without them.
            with self._group.excused():
                snapshots.keep(cursor.pass_index)
                try:
                    companions = self._chosen.keep(cursor)
                except WriteError as error:
                    log.warning("%s: the best pass was not kept with the state: %s", self._task.label, error.reason)
        if cursor != self.continued_from:
            kept.save(cursor, self._last_state(), self._room, companions)
            if not kept.finish(wait=True):
                log.warning(
                    "%s: the state was not kept, so a higher --num-recycle will repeat passes.", self._task.label
                )
                return
            self._chosen.discard_all_but([cursor], folder)

    def _finish(self, wait: bool) -> bool | None:
        with self._timed():
            self._task.require_claim(self._group)
            return self._checkpoints.finish(wait)

    @contextmanager
    def _timed(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        self.seconds_spent += time.monotonic() - started

    def _state_at(self, cursor: Cursor) -> dict[str, Tensor]:
        network = self._network
        return network.state_after(network.segments()[cursor.segment - 1])

    def _last_state(self) -> dict[str, Tensor]:
        """Return the state after a pass, with the activations behind pLDDT, so that results need no further pass."""
        network = self._network
        return {**network.state_after(network.segments()[-1]), "single": network.single[network.own]}

    def _usable_kept_cursor(self) -> Cursor | None:
        cursor, config = self._kept.cursor() if self._kept else None, self._network.config
        if cursor and cursor.pass_index > config.recycles + 1:
            log.info(
                "%s: the kept state has had %s, more than are asked for. It stays, unused.",
                *(self._task.label, counted(cursor.pass_index - 1, "recycle")),
            )
            return None
        return None if self._settings.overwrite_existing_results else cursor

    def _can_resume(self, cursor: Cursor, kept: bool) -> bool:
        if not (allowed := self._chosen.can_resume(cursor, kept=kept)):
            log.warning(
                "%s: the %s cannot be used with this --patience, so its passes run again. It has gone on for too "
                "long, or it lacks something that is now asked for of its best pass.",
                *(self._task.label, "kept state" if kept else "checkpoint"),
            )
        return allowed

    def _load_checkpoint(self, cursor: Cursor | None) -> Cursor | None:
        if cursor is None or not self._can_resume(cursor, kept=False):
            return None
        if not self._checkpoints.load(self._state_at(cursor)):
            return None
        self._network.restored()
        self._checkpoints.cursors = [cursor]
        segment = self._network.segments()[cursor.segment].name
        log.info("%s: resuming from a checkpoint, in pass %d at %s", self._task.label, cursor.pass_index + 1, segment)
        return cursor

    def _load_kept(self, cursor: Cursor | None) -> Cursor | None:
        kept, network = self._kept, self._network
        if cursor is None or kept is None or not self._can_resume(cursor, kept=True):
            return None
        if not kept.load(self._last_state()):
            return None
        self._group.gather_(network.single)
        network.restored()
        self.continued_from = cursor
        log.info("%s: continuing from the state kept after pass %d", self._task.label, cursor.pass_index)
        if self._settings.patience and self._chosen.is_latest(cursor):
            self._chosen.save(cursor, confidence(network))
        return cursor
