"""What the jobs of one copy share: its devices, weights and claims, and the plan that fits each job to the devices."""

from dataclasses import dataclass, replace

from foldchunk.engine.claims import Claims
from foldchunk.engine.command import Command
from foldchunk.engine.leader import Leader
from foldchunk.engine.weight_files import WeightFiles
from foldchunk.errors import InputError
from foldchunk.inputs import Job
from foldchunk.planning.report import Plan, advise, describe, require_fit
from foldchunk.planning.schedule import MemoryPlan, choose
from foldchunk.planning.speed import Forecaster
from foldchunk.planning.workload import workload_of_job
from foldchunk.units import format_duration

# With no GPU and no --device, a longer job is refused: its passes would take from many minutes to days.
MAX_RESIDUES_ON_UNASKED_CPU = 400


@dataclass
class Workshop:
    command: Command
    leader: Leader
    claims: Claims
    weights: WeightFiles
    jobs: int
    current: str = ""  # the job that the log is speaking of

    def __post_init__(self) -> None:
        self._forecasters: dict[bool, Forecaster] = {}  # Faulty kernels are found after the first plans are made.

    def plan(self, job: Job, with_options: bool = False) -> tuple[MemoryPlan, Plan]:
        """The plan that `foldchunk plan` prints, or the reason why the job cannot run.

        The options for other numbers of GPUs are slow to work out, and only a result's record needs them.
        """
        settings, hardware = self.command.settings, self.leader.hardware
        if hardware.fused not in self._forecasters:
            self._forecasters[hardware.fused] = Forecaster(hardware)
        memory = choose(workload_of_job(job, settings), hardware, settings.schedule)
        plan = (advise if with_options else describe)(memory, settings.schedule, self._forecasters[hardware.fused])
        plan = replace(plan, composition=job.composition)
        if settings.memory_limit:
            require_fit(plan)
        if not hardware.card.gpu and settings.device is None and plan.residues > MAX_RESIDUES_ON_UNASKED_CPU:
            raise InputError(
                f"No GPU was found, and {job.name} has {plan.residues:,} residues: an estimated "
                f"{format_duration(plan.estimated_seconds_per_pass)} for each pass on this CPU. "
                "`foldchunk doctor` says why there is no GPU; --device cpu runs it anyway."
            )
        require_fit(plan)
        return memory, plan
