"""Rank 0's handle on the devices of a run, and the loop in which the other ranks follow it."""

import itertools
import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from foldchunk.engine.assembly import Execution
from foldchunk.engine.devices import check_kernels, choose_device, live_hardware, without_faulty_kernels
from foldchunk.engine.predictor import Predictor, Task, Usage
from foldchunk.engine.recycling import Progress
from foldchunk.engine.rendezvous import Placement, connect
from foldchunk.engine.signals import StopRequest
from foldchunk.engine.team import Team
from foldchunk.errors import FoldchunkError, NonFiniteError, StoppedError
from foldchunk.features import Features
from foldchunk.files import atomic_path
from foldchunk.planning.hardware import Hardware, visible_gpus
from foldchunk.prediction import ModelId, Prediction
from foldchunk.runtime.group import Group
from foldchunk.settings import Settings

log = logging.getLogger(__name__)


def private_folder(outdir: Path) -> Path:
    return outdir / ".foldchunk"


def _features_path(task: Task) -> Path:
    return task.folder / "features.npz"


def _decode(message: dict[str, Any]) -> Task:
    weights = message["weights"] and Path(message["weights"])
    typed = {"model": ModelId(**message["model"]), "execution": Execution(**message["execution"])}
    return Task(**{**message, **typed, "folder": Path(message["folder"]), "weights": weights})


class Executor:
    def __init__(self, settings: Settings, placement: Placement, outdir: Path, progress: Progress | None) -> None:
        self.settings, self.placement, self.stop = settings, placement, StopRequest()
        self._team: Team | None = None
        if placement.size > 1:
            store = connect(placement, private_folder(outdir), max(settings.rank_timeout, 120))
            self._team = Team(placement, store, settings.rank_timeout)
        with self._failing_together():
            self.device = choose_device(
                settings, placement.local_rank, placement.local_size, placement.launcher == "srun"
            )
            self.own_hardware = live_hardware(settings, self.device, placement.size, placement.local_size)
        self._predictor = Predictor(settings, self.stop, progress)
        self._messages = (f"task/{number}" for number in itertools.count())

    @cached_property
    def hardware(self) -> Hardware:
        """What all ranks can do: the least memory among them, and kernels only if they work on each."""
        reports = [self._report()]
        if self._team:
            reports += [self._team.receive(f"report/{rank}") for rank in range(1, self.placement.size)]
        if self.device.type == "cuda" and (idle := visible_gpus() - self.placement.local_size) > 0:
            log.warning(
                "%d of this node's %d GPUs will sit idle. --gpus %d shares one prediction among all.",
                idle,
                *[visible_gpus()] * 2,
            )
        hardware = replace(self.own_hardware, capacity=min(report["capacity"] for report in reports))
        fault = next((report["fault"] for report in reports if report["fault"]), None)
        return without_faulty_kernels(hardware, fault, self.settings)

    def predict(self, task: Task, features: Features) -> tuple[Prediction, Usage]:
        if self._team:
            task.folder.mkdir(parents=True, exist_ok=True)
            with atomic_path(_features_path(task)) as partial:
                features.save(partial)
            paths = {
                "folder": str(task.folder.absolute()),
                "weights": task.weights and str(task.weights.absolute()),
            }
            self._team.publish(next(self._messages), {**asdict(task), **paths})
        return self._run(task, features)

    @contextmanager
    def leading(self) -> Iterator[None]:
        """Rank 0 works inside this block. The others then end with its exit status."""
        status = 1
        try:
            with self.stop.listening():
                yield
            status = 0
        except FoldchunkError as error:
            status = error.exit_status
            raise
        finally:
            if self._team:
                self._team.publish(next(self._messages), {"exit_status": status})
                self._team.leave()

    def follow(self) -> int:
        """Run rank 0's tasks, and return its exit status."""
        assert self._team is not None
        with self.stop.deferred(), self.stop.listening():
            with self._failing_together():
                self._team.publish(f"report/{self.placement.rank}", self._report())
            while "exit_status" not in (message := self._team.receive(next(self._messages))):
                task = _decode(message)
                # Rank 0 meets these at the same point, and decides what follows.
                with suppress(NonFiniteError, StoppedError), self._failing_together():
                    if not _features_path(task).exists():
                        raise FoldchunkError(
                            f"{task.folder} is not visible here. All nodes must share the output folder."
                        )
                    self._run(task, Features.load(_features_path(task)))
            self._team.leave()
        return message["exit_status"]

    def _report(self) -> dict[str, Any]:
        return {
            "capacity": self.own_hardware.capacity,
            "fault": check_kernels(self.own_hardware, self.device),
        }

    def _run(self, task: Task, features: Features) -> tuple[Prediction, Usage]:
        with self._failing_together():
            group = self._team.group(self.device) if self._team else Group(self.device)
            return self._predictor.predict(task, features, group)

    def _failing_together(self) -> AbstractContextManager[None]:
        return self._team.failing_together() if self._team else nullcontext()
