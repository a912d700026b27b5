"""Make the plan for people, and say what to change when a job does not fit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from foldchunk.base.errors import DoesNotFitError, InputError
from foldchunk.base.units import GIB, MIB, format_duration, format_size
from foldchunk.planning import estimates
from foldchunk.planning.advice import GPU_COUNTS, Option, option_for
from foldchunk.planning.hardware import Hardware, cards
from foldchunk.planning.schedule import MemoryPlan, StageMemory, choose, fits, least_bytes, longest_job
from foldchunk.planning.speed import Forecaster
from foldchunk.planning.steps import StepSeconds, waiting_seconds
from foldchunk.planning.workload import Workload, workload_of_length, workloads_of
from foldchunk.protein.job import Job
from foldchunk.protein.limits import MAX_RESIDUES
from foldchunk.runtime.chunks import ceil_div
from foldchunk.runtime.precision import PRECISIONS
from foldchunk.runtime.sampling import FEW_ROWS
from foldchunk.runtime.sizes import Shape
from foldchunk.settings.fold import Settings

_MOST_RANKS = 64
_WORTH_A_WARNING = 1.5
_LONG_JOB_SECONDS, _MANY_PASSES = 3600, 7  # With fewer passes, a patience of 4 saves one at most.
_SHALLOWER_MSAS = ((256, 1024), (128, 512), (64, 128), (32, 64), (16, 32))


@dataclass(frozen=True)
class LayerTime:
    layer: str
    seconds: float  # in one pass


@dataclass(frozen=True)
class Plan:
    """A plan says what a job needs. Sizes are bytes on each device, but `host_bytes` and `disk_bytes` are totals."""

    name: str
    residues: int
    chains: tuple[str, ...]
    fits: bool
    peak_bytes: int
    min_bytes: int
    max_residues: int
    device: str
    gpus: int
    capacity_bytes: int
    precision: str
    kernels: str
    schedule: str
    stages: tuple[StageMemory, ...]
    limiting_stage: str
    context_bytes: int
    weight_bytes: int
    tensor_bytes: int  # weights included; what a trace or PyTorch's allocator sees
    msa_rows: tuple[int, int]
    template_slots: int
    min_gpus: int | None
    host_bytes: int
    disk_bytes: int
    flops_per_pass: float
    traffic_bytes_per_pass: int
    estimated_seconds_per_pass: float
    max_passes: int  # over all models and seeds
    warnings: tuple[str, ...]
    alternatives: tuple[str, ...]
    composition: str = ""
    predictions: int = 1
    time_basis: str = "estimated"  # or measured
    time_source: str = ""
    layers: tuple[LayerTime, ...] = ()  # the longest first
    result_bytes: int = 0  # the part of `disk_bytes` that stays
    writing_seconds: float = 0.0  # of all results
    stopping_seconds: float = 0.0  # from a signal until its checkpoint is written
    options: tuple[Option, ...] = ()
    max_fast_residues: int = 0  # the longest job that runs at near full speed
    # For which the cards wait in all passes together: while checkpoints are saved, and for other work of the host.
    checkpoint_seconds: float = 0.0
    host_seconds: float = 0.0
    step_seconds: StepSeconds = field(default_factory=StepSeconds)
    hints: tuple[str, ...] = ()

    @property
    def total_seconds(self) -> float:
        """Return the time of the whole job, if no prediction stops early."""
        return self.estimated_seconds_per_pass * self.max_passes + self.checkpoint_seconds + self.host_seconds


def json_fields(part: Plan | Option | StageMemory | StepSeconds) -> dict[str, object]:
    """Return a part's fields for `json.dumps(plan, default=...)`. An option that does not fit has no times."""
    return {"gpus": part.gpus, "fits": False} if isinstance(part, Option) and not part.fits else vars(part)


def plan_jobs(jobs: Sequence[Job], settings: Settings, hardware: Hardware) -> list[Plan]:
    forecaster, plans = Forecaster(hardware), []
    by_size: dict[Shape, Plan] = {}
    for job, workload in zip(jobs, workloads_of(jobs, settings), strict=True):
        if workload.shape not in by_size:
            by_size[workload.shape] = _plan_with_options(workload, hardware, forecaster)
        plan = by_size[workload.shape]
        hints = plan.hints
        if settings.search.msa_mode != "single_sequence":
            hints += _hint_of_few_rows_per_chain(len(job.distinct_chains), workload.shape.centres)
        plans.append(replace(plan, name=job.name, chains=job.chains, composition=job.composition, hints=hints))
    return plans


def plan_length(residues: int, settings: Settings, hardware: Hardware) -> Plan:
    if not 1 <= residues <= MAX_RESIDUES:
        raise InputError(f"--residues must be from 1 to {MAX_RESIDUES:,}; got {residues}.")
    return _plan_with_options(workload_of_length(int(residues), settings), hardware, Forecaster(hardware))


def _plan_with_options(workload: Workload, hardware: Hardware, forecaster: Forecaster) -> Plan:
    memory = choose(workload, hardware)
    return add_options(describe(memory, forecaster), memory, forecaster)


def add_options(plan: Plan, memory: MemoryPlan, forecaster: Forecaster) -> Plan:
    """Return the plan with what other numbers of GPUs would give."""
    workload, hardware = memory.workload, memory.hardware
    counts = sorted({*GPU_COUNTS, hardware.ranks})
    options = (option_for(workload, hardware.with_ranks(count), forecaster) for count in counts)
    return replace(plan, options=tuple(options))


def describe(memory: MemoryPlan, forecaster: Forecaster | None = None) -> Plan:
    workload, hardware, stages = memory.workload, memory.hardware, memory.stages()
    forecast = (forecaster or Forecaster(hardware)).forecast(memory)
    steps = StepSeconds.of(memory, forecast.seconds)
    checkpoint_seconds, host_seconds = waiting_seconds(memory, forecast.seconds)
    min_gpus = _fewest_ranks(workload, hardware)
    return Plan(
        name=workload.name,
        residues=workload.shape.residues,
        chains=workload.chains,
        fits=memory.fits,
        peak_bytes=memory.peak_bytes,
        min_bytes=least_bytes(workload, hardware),
        max_residues=longest_job(workload, hardware),
        device=hardware.card.name,
        gpus=hardware.ranks,
        capacity_bytes=hardware.capacity,
        precision=hardware.precision.name,
        kernels="triton" if hardware.fused else "torch",
        schedule=memory.schedule.name,
        stages=tuple(stages),
        limiting_stage=max(stages, key=lambda stage: stage.least_bytes).name,
        context_bytes=hardware.context_bytes,
        weight_bytes=memory.weight_bytes,
        tensor_bytes=memory.tensor_bytes,
        msa_rows=(workload.shape.centres, workload.shape.extra_rows),
        template_slots=workload.shape.template_rows,
        min_gpus=min_gpus,
        host_bytes=estimates.host_bytes(memory),
        disk_bytes=estimates.disk_bytes(memory),
        flops_per_pass=estimates.flops_per_pass(memory),
        traffic_bytes_per_pass=estimates.traffic_per_pass(memory),
        estimated_seconds_per_pass=forecast.seconds,
        max_passes=workload.models * workload.passes,
        warnings=_warnings(memory) if memory.fits else (),
        alternatives=() if memory.fits else _alternatives(memory, min_gpus),
        predictions=workload.models,
        time_basis="measured" if forecast.timed else "estimated",
        time_source=forecast.source,
        layers=tuple(LayerTime(*entry) for entry in sorted(forecast.layers.items(), key=lambda entry: -entry[1])),
        result_bytes=estimates.result_bytes(memory),
        stopping_seconds=steps.stopping,
        max_fast_residues=longest_job(workload, hardware, fast=True),
        checkpoint_seconds=checkpoint_seconds,
        host_seconds=host_seconds,
        step_seconds=steps,
        hints=_hints(workload, forecast.seconds, steps),
        writing_seconds=estimates.writing_seconds(memory),
    )


def part_of(plan: Plan, settings: Settings, predictions: int, passes: int, relaxations: int) -> Plan:
    """Return the plan with the counts and times of only so much of its work."""
    share, relaxing = predictions / plan.predictions, min(plan.step_seconds.relaxing, settings.relax_timeout)
    host_seconds = plan.host_seconds - min(settings.num_relax, plan.predictions) * relaxing
    return replace(
        plan,
        predictions=predictions,
        max_passes=passes,
        checkpoint_seconds=plan.checkpoint_seconds * passes / plan.max_passes,
        host_seconds=share * host_seconds + relaxations * relaxing,
        writing_seconds=share * plan.writing_seconds,
    )


def require_fit(plan: Plan) -> None:
    if not plan.fits:
        each = " on each GPU" if plan.gpus > 1 else ""
        shortage = (
            f"{plan.name} does not fit: {plan.residues:,} residues need {format_size(plan.min_bytes)}{each}, "
            f"and {plan.gpus} x {plan.device} has {format_size(plan.capacity_bytes)}, enough for {plan.max_residues:,}."
        )
        message = "\n  ".join([f"{shortage} What would fit:", *plan.alternatives])
        raise DoesNotFitError(message, headline=shortage, names_job=True)


def _fewest_ranks(workload: Workload, hardware: Hardware) -> int | None:
    counts = range(1, _MOST_RANKS + 1)
    return next((ranks for ranks in counts if fits(workload, replace(hardware, ranks=ranks))), None)


def _warnings(memory: MemoryPlan) -> tuple[str, ...]:
    if memory.slowdown < _WORTH_A_WARNING:
        return ()
    return (
        f"This job barely fits, so it is much slower: the {memory.schedule.name} schedule in small chunks takes an "
        f"estimated {memory.slowdown:.1f} times as long as the fastest. More memory or more GPUs would help.",
    )


def _hint_of_few_rows_per_chain(chains: int, centres: int) -> tuple[str, ...]:
    if chains <= 2 or centres >= FEW_ROWS * chains:
        return ()
    return (
        f"{chains:,} distinct chains share the {centres} rows of the alignment that a pass reads in detail. Without "
        f"paired rows, each gets only about {centres // chains}. The fold's log gives the real numbers, "
        "and the --max-msa that would help.",
    )


def _hints(workload: Workload, seconds_per_pass: float, steps: StepSeconds) -> tuple[str, ...]:
    settings, hints = workload.settings, []
    is_long = seconds_per_pass * workload.passes * workload.models >= _LONG_JOB_SECONDS
    if is_long and workload.passes >= _MANY_PASSES and settings.patience is None:
        hints.append(
            "--patience 4 ends a prediction once its score has stopped rising, and writes its best pass. It can "
            "miss a later rise."
        )
    if settings.num_relax and steps.relaxing > settings.relax_timeout:
        hints.append(
            f"Relaxing a model of this size may take {format_duration(steps.relaxing)}, and would be given up after "
            f"{format_duration(settings.relax_timeout)}. Add --relax-timeout {2 * math.ceil(steps.relaxing)}."
        )
    return tuple(hints)


def _alternatives(memory: MemoryPlan, min_gpus: int | None) -> tuple[str, ...]:
    workload, hardware = memory.workload, memory.hardware
    any_schedule = replace(workload, settings=replace(workload.settings, schedule=None))
    options = []
    if workload.settings.schedule and fits(any_schedule, hardware):
        options.append("leave out --schedule")
    if memory.min_bytes <= hardware.card.memory_gib * GIB:
        options.append(f"--memory-limit {ceil_div(memory.min_bytes, MIB)}MiB or more")
    if hardware.card.gpu and min_gpus:
        options.append(f"--gpus {min_gpus} of these")
    if hardware.precision.itemsize == 4:
        half = PRECISIONS["fp16" if hardware.card.gpu and not hardware.card.modern else "bf16"]
        if fits(workload, replace(hardware, precision=half)):
            options.append(f"--precision {half.name}")
    for centres, extra in _SHALLOWER_MSAS:
        shape = replace(
            workload.shape,
            centres=min(centres, workload.shape.centres),
            extra_rows=min(extra, workload.shape.extra_rows),
        )
        if fits(replace(workload, shape=shape), hardware):
            options.append(f"--max-msa {shape.centres}:{shape.extra_rows}, which changes the prediction")
            break

    by_count: dict[int, list[str]] = {}
    for card in sorted(cards().values(), key=lambda card: card.memory_gib):
        other = Hardware(card, 1, int(card.memory_gib * GIB), PRECISIONS["bf16"], fused=True)
        if card.capability in (80, 90, 100) and not card.pcie and (ranks := _fewest_ranks(any_schedule, other)):
            by_count.setdefault(ranks, []).append(card.name)
    options += [f"{ranks} x {' or '.join(names)}, in bf16" for ranks, names in sorted(by_count.items())]
    return tuple(options) or (f"nothing up to {_MOST_RANKS} of any known GPU; split the complex",)
