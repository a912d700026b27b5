"""Advise how to spend several cards: on one prediction together, or on one each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from foldchunk.planning.hardware import Hardware
from foldchunk.planning.schedule import choose
from foldchunk.planning.speed import Forecaster
from foldchunk.planning.steps import waiting_seconds
from foldchunk.planning.workload import Workload, workloads_of
from foldchunk.protein.job import Job
from foldchunk.runtime.chunks import ceil_div
from foldchunk.settings.fold import Settings

GPU_COUNTS = (1, 2, 4, 8)
# More GPUs for each prediction are advised only for a gain beyond the error of the estimate.
_WORTHWHILE_GAIN = 1.1


@dataclass(frozen=True)
class Option:
    """An option is one job with so many GPUs sharing each prediction. Its times are None if it does not fit."""

    gpus: int
    fits: bool
    seconds_per_pass: float | None = None
    gpu_hours: float | None = None  # all predictions with no early stop, their checkpoints and their waits for the host
    wait_seconds: float | None = None  # the same, one after another


def option_for(workload: Workload, hardware: Hardware, forecaster: Forecaster) -> Option:
    plan, gpus = choose(workload, hardware), hardware.ranks
    if not plan.fits:
        return Option(gpus, fits=False)
    seconds = forecaster.forecast(plan).seconds
    wait = seconds * (workload.passes * workload.models) + sum(waiting_seconds(plan, seconds))
    return Option(gpus, True, seconds, gpus * wait / 3600, wait)


@dataclass(frozen=True)
class Division:
    gpus: int
    workers: int
    seconds: float  # until the batch ends, with no early stop

    @property
    def flags(self) -> str:
        counts = {"--workers": self.workers, "--gpus": self.gpus}
        return " ".join(f"{flag} {count}" for flag, count in counts.items() if count > 1) or "--gpus 1"


def batch_wait(job_seconds: Sequence[float], predictions: Sequence[int], workers: int) -> float:
    """Return the seconds until a batch ends. Workers take whole predictions, so some stand idle in the last round."""
    count = sum(predictions)
    longest = max(seconds / each for seconds, each in zip(job_seconds, predictions, strict=True))
    return max(longest, sum(job_seconds) / count * ceil_div(count, workers))


def best_of(options: Mapping[int, Sequence[Option]], predictions: Sequence[int], cards: int) -> Division | None:
    """Return the best division of `cards`. `options` has every job's option, for each number of GPUs."""
    divisions = []
    for gpus in sorted(options):
        if gpus <= cards and all(option.fits for option in options[gpus]):
            workers, waits = min(cards // gpus, sum(predictions)), [each.wait_seconds or 0 for each in options[gpus]]
            divisions.append(Division(gpus, workers, batch_wait(waits, predictions, workers)))
    least = min((division.seconds for division in divisions), default=0)
    return next((division for division in divisions if division.seconds <= _WORTHWHILE_GAIN * least), None)


def best_division(jobs: Sequence[Job], settings: Settings, hardware: Hardware, cards: int) -> Division | None:
    """Return the division of `cards` such devices that ends the batch soonest, or None if some job never fits."""
    workloads, forecaster = list(workloads_of(jobs, settings)), Forecaster(hardware)
    options = {
        gpus: [option_for(each, hardware.with_ranks(gpus), forecaster) for each in workloads]
        for gpus in {cards // workers for workers in range(1, cards + 1)}
    }
    return best_of(options, [each.models for each in workloads], cards)


def seconds_with(jobs: Sequence[Job], settings: Settings, hardware: Hardware, workers: int) -> float:
    """Return the seconds until the batch ends, with so many workers that each have this hardware."""
    workloads, forecaster = list(workloads_of(jobs, settings)), Forecaster(hardware)
    waits = [option_for(each, hardware, forecaster).wait_seconds or 0 for each in workloads]
    return batch_wait(waits, [each.models for each in workloads], workers)
