"""Make the plan for the engine: a schedule and a workspace for the memory there is."""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

from foldchunk.planning.hardware import Card, Hardware
from foldchunk.planning.operations import Pass, blocks_of
from foldchunk.planning.workload import Workload
from foldchunk.runtime.chunks import Cost
from foldchunk.runtime.costs import Costs
from foldchunk.runtime.execution import Execution
from foldchunk.runtime.precision import Precision
from foldchunk.runtime.sizes import PAIR, SCHEDULES, Schedule, Shape
from foldchunk.weights.layout import Layout

# On top of all tensors, for the allocator's rounding and fragmentation. An allowance, not a measurement.
RESERVE = 0.03
_LONGEST = 1_000_000
# FLOPs a byte at which arithmetic and memory take equally long: an A100's, and a guess for a CPU.
_BALANCED_ROWS = {True: 160, False: 32}
# A later schedule is taken only for a gain beyond the error of the estimate, which also covers parking.
_WORTHWHILE_GAIN = 1.1
NEAR_FULL_SPEED = 1.25  # times as long as with ample memory


class _StageLoops(NamedTuple):
    scratch_bytes: int
    loops: list[Cost]
    least_bytes: int  # of workspace


@lru_cache(8)
def _stages(costs: Costs) -> dict[str, _StageLoops]:
    return {
        name: _StageLoops(scratch, loops, max(loop.peak(0) for loop in loops))
        for name, (scratch, loops) in costs.stages().items()
    }


@lru_cache(1024)
def _least_workspace(costs: Costs) -> int:
    return max(stage.least_bytes for stage in _stages(costs).values())


@lru_cache(8)
def _rounded_up(shape: Shape) -> Shape:
    return replace(shape, residues=1 << shape.residues.bit_length(), chains=max(64, 1 << shape.chains.bit_length()))


@dataclass(frozen=True)
class StageMemory:
    name: str
    peak_bytes: int  # context, weights and reserve included
    block_rows: int  # of its main loop, over all ranks
    least_bytes: int  # what the stage itself needs, with only its own part of scratch


@dataclass(frozen=True)
class MemoryPlan:
    """A memory plan is one schedule on given hardware. All sizes are for the fullest rank."""

    workload: Workload
    hardware: Hardware
    schedule: Schedule

    @property
    def shape(self) -> Shape:
        return self.workload.shape

    @property
    def layout(self) -> Layout:
        return self.workload.layout

    @property
    def card(self) -> Card:
        return self.hardware.card

    @property
    def precision(self) -> Precision:
        return self.hardware.precision

    @cached_property
    def costs(self) -> Costs:
        hardware = self.hardware
        return Costs(self.shape, self.schedule, hardware.ranks, self.precision.itemsize, hardware.fused, self.card.gpu)

    @cached_property
    def weight_bytes(self) -> int:
        return self.layout.device_bytes(self.precision.itemsize)

    @cached_property
    def resident_bytes(self) -> int:
        """Return the bytes that are allocated at the start, and held throughout."""
        return self.weight_bytes + self.costs.pair_bytes() + self.costs.scratch_bytes + self.costs.state_bytes

    @cached_property
    def workspace_bytes(self) -> int:
        """Return what the chunks may use: all that is left, or as much as they can gain from."""
        return max(map(max, self._loop_peaks.values()))

    @cached_property
    def one_pass(self) -> Pass:
        budget = self._spare_bytes if self._has_ample_workspace else self.workspace_bytes
        return Pass(self.costs, blocks_of(self.layout), budget)

    @property
    def tensor_bytes(self) -> int:
        return self.resident_bytes + self.workspace_bytes

    @property
    def waiting_weight_bytes(self) -> int:
        """Return the bytes of other models' weights that stay on a card, in memory that chunks cannot gain from."""
        others = min(
            self.workload.recurring_models - 1, (self._spare_bytes - self.workspace_bytes) // self.weight_bytes
        )
        return max(0, others) * self.weight_bytes if self.card.gpu else 0

    @property
    def peak_bytes(self) -> int:
        return self._on_device(self.tensor_bytes + self.waiting_weight_bytes)

    @property
    def min_bytes(self) -> int:
        return self._on_device(self.resident_bytes + _least_workspace(self.costs))

    @property
    def fits(self) -> bool:
        return self._spare_bytes > 0 and (self._has_ample_workspace or self.min_bytes <= self.hardware.capacity)

    @cached_property
    def slowdown(self) -> float:
        """Estimate the time of a pair block, as a multiple of that under the `whole` schedule with ample memory."""
        contraction, residues = self.costs.contraction(PAIR), self.shape.residues

        def work(rows: int, shells: bool) -> float:
            rows *= self.hardware.ranks
            # Each step reads all right factors, so a short one waits for memory. Shells also project them again.
            multiplication = max(1, _BALANCED_ROWS[self.card.gpu] / rows) + (2 * PAIR / rows if shells else 0)
            return residues * (8 + 4 * multiplication) + 60 * PAIR

        ample = work(contraction.preferred, shells=False)
        rows = contraction.rows(self.one_pass.workspace_bytes)
        if rows == contraction.rows(2**60) and not self.schedule.shells:
            return 1.0
        return max(1.0, work(rows, self.schedule.shells) / ample)

    def execution(self) -> Execution:
        card, fused, block_rows = self.card, self.hardware.fused, self.workload.settings.block_rows
        return Execution(
            self.schedule.name, self.workspace_bytes, self.precision.name, fused, card.gpu, block_rows, card.kind
        )

    def stages(self) -> list[StageMemory]:
        workspace, beside_scratch = self.workspace_bytes, self.resident_bytes - self.costs.scratch_bytes
        held = self.resident_bytes + self.waiting_weight_bytes

        def peak(loop: Cost, with_all_left: int) -> int:
            """Return a loop's peak. Unless it has a loop inside, it takes the chunks that set the workspace's size."""
            return loop.peak(workspace) if loop.inner else with_all_left

        return [
            StageMemory(
                name,
                self._on_device(held + max(map(peak, loops, self._loop_peaks[name]))),
                min(loops[0].rows(workspace) * self.hardware.ranks, self.shape.residues),
                self._on_device(beside_scratch + scratch + least),
            )
            for name, (scratch, loops, least) in _stages(self.costs).items()
        ]

    @cached_property
    def _spare_bytes(self) -> int:
        return int((self.hardware.capacity - self.hardware.context_bytes) / (1 + RESERVE)) - self.resident_bytes

    @cached_property
    def _has_ample_workspace(self) -> bool:
        """Return whether there is twice the workspace of a larger job, which most jobs of a batch have in common."""
        return self._spare_bytes >= 2 * _least_workspace(replace(self.costs, shape=_rounded_up(self.shape)))

    @cached_property
    def _loop_peaks(self) -> dict[str, list[int]]:
        """Return, for each stage, what its loops would take of all that is left."""
        budget = max(self._spare_bytes, _least_workspace(self.costs))
        return {name: [loop.peak(budget) for loop in stage.loops] for name, stage in _stages(self.costs).items()}

    def _on_device(self, tensor_bytes: int) -> int:
        return self.hardware.context_bytes + math.ceil(tensor_bytes * (1 + RESERVE))


def candidates(workload: Workload, hardware: Hardware) -> list[MemoryPlan]:
    asked = workload.settings.schedule
    return [MemoryPlan(workload, hardware, SCHEDULES[name]) for name in ([asked] if asked else SCHEDULES)]


def least_bytes(workload: Workload, hardware: Hardware) -> int:
    """Return the least memory under any schedule that the settings allow."""
    # No schedule needs less workspace than the first, so most are ruled out by their buffers alone.
    best, *others = candidates(workload, hardware)
    workspace = _least_workspace(best.costs)
    for plan in sorted(others, key=lambda plan: plan.resident_bytes):
        if plan.resident_bytes + workspace < best.resident_bytes + _least_workspace(best.costs):
            best = min(best, plan, key=lambda plan: plan.min_bytes)
    return best.min_bytes


def fits(workload: Workload, hardware: Hardware) -> bool:
    return any(plan.fits for plan in candidates(workload, hardware))


def choose(workload: Workload, hardware: Hardware) -> MemoryPlan:
    """Return the fastest schedule that fits; if none does, the one that comes closest.

    That is the first that fits, unless it leaves so little for chunks that a leaner one would be faster.
    """
    plans = candidates(workload, hardware)
    if plans[0].fits and plans[0].slowdown <= _WORTHWHILE_GAIN:
        return plans[0]
    fitting = [plan for plan in plans if plan.fits]
    if not fitting:
        return min(plans, key=lambda plan: plan.min_bytes)
    least = min(plan.slowdown for plan in fitting)
    return next(plan for plan in fitting if plan.slowdown <= _WORTHWHILE_GAIN * least)


def longest_job(workload: Workload, hardware: Hardware, fast: bool = False) -> int:
    """Return the length of the longest job that fits. With `fast`, it must also run at near full speed."""
    return _longest_job(replace(workload.with_residues(0), name="", chains=()), hardware, fast)


@lru_cache(256)  # The jobs of a batch mostly differ only in what was just removed.
def _longest_job(workload: Workload, hardware: Hardware, fast: bool) -> int:
    def too_long(residues: int) -> bool:
        job = workload.with_residues(residues)
        return choose(job, hardware).slowdown > NEAR_FULL_SPEED if fast else not fits(job, hardware)

    most = _longest_job(workload, hardware, False) if fast else _LONGEST
    return bisect_left(range(1, most + 1), True, key=too_long)
