"""Compute one prediction's sizes, and the bytes of its lasting tensors. It needs no torch, to keep `plan` quick."""

from dataclasses import dataclass
from functools import cached_property

from foldchunk.runtime.chunks import ceil_div, padded

PAIR, TEMPLATE, MSA, EXTRA, SINGLE, OUTER = 128, 64, 256, 64, 384, 32  # channels
TRIANGLE_HEADS, MSA_HEADS, POINT_HEADS = 4, 8, 12
CLUSTER_SUMS = 24  # a cluster's profile and its deletions
CLUSTER_MEMBERS = 1024  # rows that join their clusters at a time; fixed, so that no budget changes the order of a sum
SCRATCH_ALIGNMENT = 512
BIAS_ALIGNMENT = 64  # 128-byte rows; a published kernel loses 15% without them

FLOAT, INT, LONG, BOOL = 4, 4, 8, 1  # bytes
ATOMS, XYZ, FRAME = 37, 3, 9 + 3  # a residue's atoms; floats of a point, and of a rotation with its origin

_RESIDUE_TYPES, _RIGID_GROUPS, _RESIDUE_IDS = 21, 8, 5
_IDEAL_GEOMETRY_BYTES = _RESIDUE_TYPES * (_RIGID_GROUPS * FRAME * FLOAT + ATOMS * (LONG + XYZ * FLOAT + BOOL))
_TEMPLATE_RESIDUE_BYTES = LONG + (XYZ + FRAME) * FLOAT + 2 * BOOL  # its type, CB and frame, and whether it has them
_MOST_CARVED = 4  # tensors in scratch at once, each aligned


@dataclass(frozen=True)
class Schedule:
    name: str
    shells: bool  # triangle multiplication keeps a quarter of a pair tensor, not a whole projection
    parked: bool  # the pair tensor waits off the device while templates use its memory


# Fastest first.
SCHEDULES = {
    schedule.name: schedule
    for schedule in (
        Schedule("whole", shells=False, parked=False),
        Schedule("whole-parked", shells=False, parked=True),
        Schedule("shells", shells=True, parked=False),
        Schedule("shells-parked", shells=True, parked=True),
    )
}


@dataclass(frozen=True)
class Shape:
    """A shape holds the sizes of one model on one job."""

    residues: int
    chains: int
    centres: int
    extra_rows: int
    template_rows: int  # MSA rows made from templates; the only rows with a mask
    template_runs: int  # distinct templates, each a run of the template stack
    multimer: bool
    dropout: bool = False


@dataclass(frozen=True)
class Sizes:
    """These formulas give the sizes of the lasting tensors on the fullest rank."""

    shape: Shape
    schedule: Schedule
    ranks: int
    itemsize: int

    @cached_property
    def span(self) -> int:
        """Return the rows of the pair tensor on the fullest rank."""
        return ceil_div(self.shape.residues, self.ranks)

    @property
    def msa_depth(self) -> int:
        return self.shape.centres + self.shape.template_rows

    def pair_bytes(self, channels: int = PAIR) -> int:
        return self.span * self.shape.residues * channels * self.itemsize

    def msa_bytes(self, depth: int, channels: int) -> int:
        return depth * self.span * channels * self.itemsize

    @property
    def state_bytes(self) -> int:
        """Count the recycled values, the single representation, the residues and templates, and one dropout mask."""
        shape = self.shape
        computed = self.span * (MSA + self.ranks * (SINGLE + ATOMS * XYZ)) * FLOAT
        given = _RESIDUE_IDS * INT + shape.template_rows * BOOL + shape.template_runs * _TEMPLATE_RESIDUE_BYTES
        mask = max(self.span * MSA, shape.residues * PAIR) * self.itemsize if shape.dropout else 0
        return computed + shape.residues * given + mask + _IDEAL_GEOMETRY_BYTES

    def pending_capacity(self, channels: int) -> int:
        """Return the elements of scratch for the results that shells leave pending."""
        return self.span**2 // 4 * self.ranks * channels

    def pending_overflow(self, height: int) -> int:
        """Return the slots for pending results that scratch cannot hold, because the last chunk is the shortest."""
        return max(0, ceil_div(self.span, height) ** 2 // 4 - self.span**2 // 4 // height**2)

    def _triangle_scratch(self, channels: int) -> int:
        residues = self.shape.residues
        whole = padded(self.span) * padded(residues) * channels
        bias = TRIANGLE_HEADS * self.span * self.ranks * padded(residues, BIAS_ALIGNMENT)
        return max(self.pending_capacity(channels) if self.schedule.shells else whole, bias) * self.itemsize

    def stack_scratch(self, depth: int, channels: int) -> int:
        bias = MSA_HEADS * self.span * padded(self.shape.residues, BIAS_ALIGNMENT)
        outer = self.span * (self.ranks + 1) * OUTER * padded(depth)
        return self.msa_bytes(depth, channels) + max(self._triangle_scratch(PAIR), max(bias, outer) * self.itemsize)

    @property
    def template_scratch(self) -> int:
        runs = self.shape.template_runs
        if runs == 0:
            return 0
        tensors = 0 if self.schedule.parked else self.pair_bytes(TEMPLATE) * min(runs, 2)
        softmax = 0 if self.shape.multimer or runs == 1 else self.span * self.shape.residues * TRIANGLE_HEADS * FLOAT
        return tensors + softmax + self._triangle_scratch(TEMPLATE)

    @property
    def cluster_scratch(self) -> int:
        return self.msa_bytes(self.msa_depth, MSA) + self.shape.centres * self.span * CLUSTER_SUMS * FLOAT

    @cached_property
    def scratch_bytes(self) -> int:
        stacks = self.stack_scratch(self.shape.extra_rows, EXTRA), self.stack_scratch(self.msa_depth, MSA)
        return max(self.template_scratch, self.cluster_scratch, *stacks) + _MOST_CARVED * SCRATCH_ALIGNMENT
