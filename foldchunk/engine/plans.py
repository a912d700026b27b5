"""Plan each job of a batch for the ranks that will run it, and refuse a job that they cannot run."""

from contextlib import suppress
from dataclasses import replace
from functools import cache

from foldchunk.base.errors import FoldchunkError, InputError
from foldchunk.base.units import format_duration
from foldchunk.engine.ranks import Ranks
from foldchunk.planning.report import Plan, add_options, describe, require_fit
from foldchunk.planning.schedule import MemoryPlan, choose
from foldchunk.planning.speed import Forecaster
from foldchunk.planning.workload import workload_of_job
from foldchunk.protein.job import Job
from foldchunk.settings.fold import Settings

# With no GPU and no --device, a longer job is refused: its passes would take from many minutes to days.
MAX_RESIDUES_ON_UNASKED_CPU = 400


class Plans:
    """A job's plan is made once, and again if the ranks' hardware changes when their kernels and links are checked."""

    def __init__(self, settings: Settings, ranks: Ranks, job_count: int) -> None:
        self._settings, self._ranks, self._job_count = settings, ranks, job_count
        self.on_cpu_unasked = not ranks.hardware.card.gpu and settings.device is None
        self._forecaster_for = cache(Forecaster)
        self._plans: dict[str, tuple[MemoryPlan, Plan]] = {}

    def of(self, job: Job, with_options: bool = False) -> tuple[MemoryPlan, Plan]:
        """Return the plan that `foldchunk plan` prints, or raise the reason why the job cannot run.

        The options for other numbers of GPUs are slow to work out, and only a result's record needs them.
        """
        hardware = self._ranks.hardware
        forecaster = self._forecaster_for(hardware)
        if job.name not in self._plans or self._plans[job.name][0].hardware != hardware:
            memory = choose(workload_of_job(job, self._settings, self._job_count), hardware)
            self._plans[job.name] = memory, replace(describe(memory, forecaster), composition=job.composition)
        memory, plan = self._plans[job.name]
        require_runnable(plan, self._settings)
        if with_options and not plan.options:
            self._plans[job.name] = memory, add_options(plan, memory, forecaster)
        return self._plans[job.name]

    def with_msa(self, job: Job, max_msa: tuple[int, int]) -> Plan:
        workload = workload_of_job(job, replace(self._settings, max_msa=max_msa), self._job_count)
        return describe(choose(workload, self._ranks.hardware))

    def can_run(self, job: Job) -> bool:
        with suppress(FoldchunkError):
            return bool(self.of(job))
        return False


def require_runnable(plan: Plan, settings: Settings) -> None:
    if settings.memory_limit:
        require_fit(plan)
    if plan.device == "cpu" and settings.device is None and plan.residues > MAX_RESIDUES_ON_UNASKED_CPU:
        raise InputError(
            f"No GPU was found, and {plan.name} has {plan.residues:,} residues: an estimated "
            f"{format_duration(plan.estimated_seconds_per_pass)} for each pass on this CPU. "
            "`foldchunk doctor` says why there is no GPU; --device cpu runs it anyway."
        )
    require_fit(plan)
