"""Keep the ranks of one copy in step. Rank 0 leads, and the others do as it says until it ends."""

import ctypes
import itertools
import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from enum import StrEnum, auto
from functools import partial

from foldchunk.base.errors import ON_EVERY_RANK, FoldchunkError
from foldchunk.base.files import atomic_path, has_appeared
from foldchunk.device.diagnosis import describe_card_error, is_card_error
from foldchunk.device.setup import after_connecting, check_kernels, choose_device, live_hardware, without_faulty_kernels
from foldchunk.distributed.failures import CardError, holding, record_failure
from foldchunk.distributed.links import LONG_CHECK_BYTES, time_link
from foldchunk.distributed.placement import Placement
from foldchunk.distributed.rendezvous import connect
from foldchunk.distributed.signals import StopRequest
from foldchunk.distributed.team import Team
from foldchunk.engine.command import InHand
from foldchunk.engine.predict.predictor import Predictor
from foldchunk.engine.predict.task import Task
from foldchunk.planning.hardware import Hardware
from foldchunk.planning.rates import with_timed_link
from foldchunk.protein.features import Features
from foldchunk.runtime.group import Group
from foldchunk.settings.fold import Settings

log = logging.getLogger(__name__)


class _Order(StrEnum):
    GET_READY = auto()
    PREDICT = auto()
    LEAVE = auto()


class Ranks:
    """This is one rank's view of them all. A single process is a group of one, with no team."""

    def __init__(self, settings: Settings, placement: Placement, stop: StopRequest) -> None:
        self.placement, self._settings, self.stop = placement, settings, stop
        self.processes_on_node = placement.local_size * settings.workers
        self.kernel_fault: str | None = None
        self._link_rate = 0.0
        self._team = Team(placement, settings.rank_timeout) if placement.size > 1 else None
        self._store = self._team.store if self._team else connect(placement)
        self._order_keys = (f"order/{number}" for number in itertools.count())
        with self._failing_together():
            bound = placement.launcher == "srun"
            self._device = choose_device(settings, placement.local_rank, placement.local_size, bound)
            self.hardware = live_hardware(settings, self._device, placement.size, self.processes_on_node)

    @contextmanager
    def lead(self) -> Iterator[None]:
        """Lead the other ranks, and end them when the block ends."""
        try:
            yield
        finally:
            if self._team:
                with self.stop.deferred():
                    self._tell(_Order.LEAVE)
                    self._team.leave()

    def follow(self, predictor: Predictor) -> None:
        assert self._team is not None
        for key in self._order_keys:
            match self._team.receive(key):
                case _Order.GET_READY, _:
                    self._examine()
                case _Order.PREDICT, fields:
                    # The leader meets these at the same point, and decides what follows.
                    with suppress(*ON_EVERY_RANK), self._in_step() as group:
                        task = Task.from_json(fields)
                        with group.excused():
                            features = _shared_features(task)
                        predictor.predict(task, features, group)
                case _:
                    break
        self._team.leave()

    def get_ready(self) -> None:
        """Set `hardware` to what all ranks can do: the least memory, the slowest link, and the kernels that work."""
        with self.stop.deferred():
            self._tell(_Order.GET_READY)
            common, self.kernel_fault = self._examine()
        if self._team:
            log.info("The link between the GPUs was timed at %.1f GB/s.", self._link_rate / 1e9)
        self.hardware = without_faulty_kernels(common, self.kernel_fault, self._settings)

    @contextmanager
    def sharing(self, task: Task, features: Features, in_hand: InHand) -> Iterator[Group]:
        """Have the followers predict the task while the leader does so in this block.

        If the ranks have to be ended meanwhile, their launcher gets `in_hand`.
        """
        if self._team:
            with atomic_path(task.features_path, durable=False) as partial:
                features.save(partial)
        with holding(self._store, in_hand):
            self._tell(_Order.PREDICT, task)
            with self._in_step() if self._team else self._alone() as group:
                yield group

    @contextmanager
    def _alone(self) -> Iterator[Group]:
        """Give a group of one. An error of its card is recorded and ends the rank, as it would end a team."""
        try:
            yield Group(self._device)
        except Exception as error:
            if self._device.type != "cuda" or not is_card_error(error):
                raise
            log.debug("The GPU failed.", exc_info=True)
            # Freeing a pinned tensor would now abort the process, so the traceback must keep them all for good.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(error))
            raise CardError(record_failure(self._store, describe_card_error(error))) from error

    def _examine(self) -> tuple[Hardware, str | None]:
        """Check the kernels and the links. Return the hardware that all ranks have, and the first fault."""
        hardware, team = self.hardware, self._team
        with self._failing_together():
            fault = check_kernels(hardware, self._device, self._settings.use_dropout, self.processes_on_node)
            if team is None:
                return hardware, fault
            # Compiling may take some ranks far longer than others, and this wait has no limit.
            faults = team.from_all("kernels", fault)
            size = min(LONG_CHECK_BYTES, *(each // 16 for each in team.from_all("room", hardware.capacity)))
            hardware = after_connecting(hardware, self._device, partial(self._connect, size))
            capacity, card = min(team.from_all("capacity", hardware.capacity)), hardware.card
            hardware = replace(hardware, capacity=capacity, card=with_timed_link(card, self._link_rate))
            return hardware, next(filter(None, faults), None)

    def _connect(self, timed_bytes: int) -> None:
        assert self._team is not None
        group = self._team.group(self._device)
        with self._team.in_step():
            self._link_rate = time_link(group, timed_bytes)

    @contextmanager
    def _in_step(self) -> Iterator[Group]:
        assert self._team is not None
        with self._team.failing_together(), self._team.in_step():
            yield self._team.group(self._device)

    def _failing_together(self) -> AbstractContextManager[None]:
        return self._team.failing_together() if self._team else nullcontext()

    def _tell(self, order: _Order, task: Task | None = None) -> None:
        if self._team:
            self._team.publish(next(self._order_keys), [order, task and task.as_json()])


def _shared_features(task: Task) -> Features:
    if not has_appeared(task.features_path):
        raise FoldchunkError(f"{task.folder} is not visible here. All nodes must share the output folder.")
    return Features.load(task.features_path)
