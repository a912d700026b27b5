"""Choosing a schedule and a workspace for the memory there is."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property

from foldchunk.planning.hardware import Hardware
from foldchunk.planning.workload import Workload
from foldchunk.runtime.costs import SCHEDULES, Costs, Schedule, Shape

# On top of all tensors, for the allocator's rounding and fragmentation. An allowance, not a measurement.
RESERVE = 0.03
_LONGEST = 1_000_000


def costs_for(shape: Shape, schedule: Schedule, hardware: Hardware) -> Costs:
    return Costs(shape, schedule, hardware.ranks, hardware.precision.itemsize, hardware.fused, hardware.card.gpu)


@dataclass(frozen=True)
class StageMemory:
    name: str
    peak_bytes: int  # context, weights and reserve included
    block_rows: int  # of its main loop, over all ranks
    least_bytes: int  # what the stage itself needs, with only its own part of scratch


@dataclass(frozen=True)
class MemoryPlan:
    """One schedule on given hardware. All sizes are for the fullest rank."""

    workload: Workload
    hardware: Hardware
    schedule: Schedule

    @cached_property
    def costs(self) -> Costs:
        return costs_for(self.workload.shape, self.schedule, self.hardware)

    @cached_property
    def weight_bytes(self) -> int:
        return self.workload.layout.device_bytes(self.hardware.precision.itemsize)

    @property
    def resident_bytes(self) -> int:
        """Allocated at the start, and held throughout."""
        return self.weight_bytes + self.costs.pair_bytes() + self.costs.scratch_bytes + self.costs.state_bytes

    @cached_property
    def workspace_bytes(self) -> int:
        """What the blocks may use: all that is left, or as much as they can gain from."""
        available = int((self.hardware.capacity - self.hardware.context_bytes) / (1 + RESERVE)) - self.resident_bytes
        return self._largest_workspace(max(available, self._least_workspace))

    @property
    def tensor_bytes(self) -> int:
        return self.resident_bytes + self.workspace_bytes

    @property
    def peak_bytes(self) -> int:
        return self._on_device(self.tensor_bytes)

    @property
    def min_bytes(self) -> int:
        return self._on_device(self.resident_bytes + self._least_workspace)

    @property
    def fits(self) -> bool:
        return self.min_bytes <= self.hardware.capacity

    def stages(self) -> list[StageMemory]:
        workspace, beside_scratch = self.workspace_bytes, self.resident_bytes - self.costs.scratch_bytes
        return [
            StageMemory(
                name,
                self._on_device(self.resident_bytes + max(loop.peak(workspace) for loop in loops)),
                min(loops[0].rows(workspace) * self.hardware.ranks, self.workload.shape.residues),
                self._on_device(beside_scratch + scratch + max(loop.peak(0) for loop in loops)),
            )
            for name, (scratch, loops) in self.costs.stages().items()
        ]

    @cached_property
    def _least_workspace(self) -> int:
        return self._largest_workspace(0)

    def _largest_workspace(self, budget: int) -> int:
        return max(loop.peak(budget) for _, loops in self.costs.stages().values() for loop in loops)

    def _on_device(self, tensor_bytes: int) -> int:
        return self.hardware.context_bytes + math.ceil(tensor_bytes * (1 + RESERVE))


def candidates(workload: Workload, hardware: Hardware, schedule: str | None) -> list[MemoryPlan]:
    return [MemoryPlan(workload, hardware, SCHEDULES[name]) for name in ([schedule] if schedule else SCHEDULES)]


def choose(workload: Workload, hardware: Hardware, schedule: str | None = None) -> MemoryPlan:
    """The fastest schedule that fits; if none does, the one that comes closest."""
    plans = candidates(workload, hardware, schedule)
    return next((plan for plan in plans if plan.fits), None) or min(plans, key=lambda plan: plan.min_bytes)


def longest_job(workload: Workload, hardware: Hardware, schedule: str | None = None) -> int:
    def too_long(residues: int) -> bool:
        return not choose(workload.with_residues(residues), hardware, schedule).fits

    return bisect_left(range(1, _LONGEST + 1), True, key=too_long)
