"""Compute the workspace of each loop: the bytes that it holds for a chunk of so many rows.

The planner adds these to the lasting tensors of sizes.py, and the model sizes its chunks from them, so the two
cannot disagree. tests/planning/test_formulas.py holds each to a trace of its own layer.
"""

from dataclasses import dataclass
from functools import cached_property

from foldchunk.runtime.chunks import Cost, ceil_div, padded
from foldchunk.runtime.head_costs import HeadCosts
from foldchunk.runtime.sizes import (
    ATOMS,
    BOOL,
    CLUSTER_MEMBERS,
    CLUSTER_SUMS,
    EXTRA,
    FLOAT,
    FRAME,
    INT,
    LONG,
    MSA,
    MSA_HEADS,
    OUTER,
    PAIR,
    POINT_HEADS,
    SINGLE,
    TEMPLATE,
    TRIANGLE_HEADS,
    XYZ,
    Sizes,
)

# Chunk sizes past which nothing is gained. The GPU's are reasoned, not measured: 1 GiB of work hides the
# launch, and 768 rows put the contraction at four times an A100's ratio of compute to bandwidth.
# The CPU's were measured on two AMD EPYC cores, where chunks should stay in the last-level cache.
_GPU_CHUNK_BYTES, _GPU_LEAST_ROWS, _GPU_CONTRACTION_ROWS = 2**30, 32, 768
_CPU_CHUNK_BYTES, _CPU_OUTER_ROWS, _CPU_CONTRACTION_ROWS = 20 * 2**20, 48, 256
_SHARED_CONTRACTION_BYTES = 2**32  # On several cards a step also waits for the links, and is launched for each of them.
_FUSED_OUTER_ROWS = 1024  # The kernel divides them again, which costs the host less than more chunks do.
_CONTRACTION_MULTIPLE = 16  # rows, for tensor cores

# What the kernels and their twins take at a time. kernels/ has the same numbers, but importing it loads torch.
_MASKED_QUERIES = 64
_STORED_OUTER_PAIRS, _STORED_OUTER_COLUMNS = 2**17, 1024
_TWIN_OUTER_COLUMNS = {True: 128, False: 48}  # on a GPU, and on a CPU

_NORM_BYTES = 2 * FLOAT  # a layer norm's mean and deviation
_SOFTMAX_BYTES = MSA_HEADS * FLOAT  # the denominators that PyTorch's attention keeps for a query
_DISTANCE_BYTES = (XYZ + 1) * FLOAT  # a difference, and its square
_BINNING_BYTES = _DISTANCE_BYTES + 2 * INT + LONG  # then the bin as sought from both sides, and as a table's index
_DIRECTION_BYTES = (FRAME - XYZ) * FLOAT  # a difference times a rotation, before it is summed
# Floats for each head and residue in Algorithm 22: three vectors of 16 scalars, and 4 + 4 + 8 points; and then
# the features of its result: scalars, 8 points with their lengths, and a pair.
_POINT_INPUTS, _POINT_FEATURES = 3 * 16 + 16 * XYZ, 16 + 8 * (XYZ + 1) + PAIR
# The most that a layer of the structure module holds for a residue: those features apart and joined, and an update.
_RESIDUE_BYTES = 2 * (POINT_HEADS * _POINT_FEATURES + SINGLE) * FLOAT


@dataclass(frozen=True)
class Costs(Sizes):
    fused: bool  # Triton kernels, which allocate little but their results
    gpu: bool

    @property
    def _element(self) -> int:
        """Return the bytes of a twin's temporary element. On a CPU, 16-bit products pass through fp32 copies."""
        return self.itemsize if self.gpu or self.itemsize == FLOAT else self.itemsize + FLOAT

    def _loop(self, per_row: int, length: int, fixed: int = 0, least_cpu_rows: int = 1) -> Cost:
        target, least = (_GPU_CHUNK_BYTES, _GPU_LEAST_ROWS) if self.gpu else (_CPU_CHUNK_BYTES, least_cpu_rows)
        return Cost(lambda rows: fixed + rows * per_row, length, max(least, target // max(per_row, 1)))

    def _pair_loop(self, per_pair: int, fixed: int = 0) -> Cost:
        return self._loop(per_pair * self.shape.residues, self.span, fixed)

    def _twin(self, elements: int) -> int:
        """Return the bytes for each position in a twin that starts with a layer norm. Its kernel holds none."""
        return 0 if self.fused else elements * self._element + _NORM_BYTES

    def _attention(self, channels: int, twin_copies: int) -> int:
        """Count queries, keys, values and the result. The twin copies a strided input, and masked queries."""
        if self.fused:
            return 4 * channels * self.itemsize
        copies = twin_copies if self.gpu else 3  # oneDNN's attention holds logits, and one head's operands
        return self._twin((4 + copies) * channels) + _SOFTMAX_BYTES

    def projection(self, channels: int, width: int, rows: int, positions: int) -> Cost:
        """Count the normed input, beside a copy of a strided one or else the result."""
        return self._loop(self._twin(channels + max(channels, width)) * positions, rows)

    def transition(self, channels: int, hidden: int, rows: int, positions: int) -> Cost:
        return self._loop(self._twin(channels + hidden) * positions, rows)

    def triangle_attention(self, channels: int) -> Cost:
        strided = self.ranks == 1 or (channels == TEMPLATE and self.schedule.parked)
        return self._pair_loop(self._attention(channels, 1 if strided else 0))

    def contraction(self, channels: int) -> Cost:
        """Count the factors and products of a step. A chunk's rows are those that each rank brings to it."""
        ranks, depth, width = self.ranks, padded(self.shape.residues), padded(self.span)
        exchanged, multiple = 1 if ranks == 1 else 2, _CONTRACTION_MULTIPLE

        def size(height: int) -> int:
            rows = height * ranks
            products = exchanged * rows * width
            if self.schedule.shells:
                factors = 3 * rows * depth  # left, right, and those projected again
                products += rows * rows + self.pending_overflow(height) * height * rows
            else:
                factors = exchanged * rows * depth
            return (factors + products) * channels * self.itemsize

        # Half of this rank's pair tensor bounds the buffers, so that the memory of a long job falls with more ranks.
        rows = _GPU_CONTRACTION_ROWS if self.gpu else _CPU_CONTRACTION_ROWS
        least = _SHARED_CONTRACTION_BYTES if self.gpu and ranks > 1 else _GPU_CHUNK_BYTES
        affordable = max(least, self.pair_bytes() // 2) * multiple // size(multiple)
        inner = self._pair_loop(self._twin(3 * channels))  # the normed pair, a projection and its gate
        return Cost(size, self.span, max(1, min(rows // ranks, affordable) // multiple) * multiple, multiple, inner)

    def transposition(self, channels: int) -> Cost:
        """Count a strip for each rank, going out and coming in."""
        return self._loop(0 if self.ranks == 1 else 2 * self.ranks * self.span * channels * self.itemsize, self.span)

    def row_attention(self, depth: int, channels: int) -> Cost:
        """Count a chunk of sequences. Several ranks hold its keys and values, and in an inner loop the rest."""
        if self.ranks == 1:
            local = self.span * self._attention(channels, 0)
        else:
            local = self.span * (2 * channels * self.itemsize if self.fused else self._twin(3 * channels))
        masked = 0
        if not self.fused and self.shape.template_rows and channels == MSA:
            # For some queries at a time, the twin joins mask and bias, and copies those queries and their results.
            per_query = MSA_HEADS * padded(self.shape.residues) + 2 * MSA
            masked = min(_MASKED_QUERIES, self.span) * per_query * self._element

        def attending(rows: int) -> int:
            return max(rows * local, min(rows, self.shape.template_rows) * (local + masked))

        if self.ranks == 1:
            return Cost(attending, depth, self._loop(local, depth).preferred)
        gathered, weights = (size * channels * self.itemsize for size in (4 * self.ranks * self.span, 3 * channels))
        preferred = self._loop(gathered + local, depth).preferred
        return Cost(lambda rows: weights + rows * gathered, depth, preferred, inner=Cost(attending, depth, preferred))

    def column_attention(self, depth: int, channels: int) -> Cost:
        twin_copies, mask = (2, BOOL) if self.shape.template_rows else (1, 0)
        return self._loop(depth * (self._attention(channels, twin_copies) + mask), self.span)

    def global_attention(self, depth: int) -> Cost:
        """Count the queries, and one head's keys and values. A CPU widens the queries to take their mean."""
        projected = (EXTRA + 2 * EXTRA // MSA_HEADS) * self.itemsize + (0 if self.gpu else EXTRA * FLOAT)
        means = 4 * EXTRA * FLOAT  # the mean query and its result, each in two forms
        return self._loop(depth * (projected + self._twin(2 * EXTRA)) + means, self.span)

    def outer_product(self) -> Cost:
        """Count the templates' mask, each pair's number of sequences, and the products of some pairs."""
        residues = self.shape.residues
        mask, counts = self.shape.template_rows * residues * FLOAT, residues * FLOAT
        if self.fused:
            columns = ceil_div(residues, ceil_div(residues, _STORED_OUTER_COLUMNS))
            stored = columns * OUTER * OUTER * self.itemsize
            return Cost(
                lambda rows: mask + rows * counts + min(rows, _STORED_OUTER_PAIRS // columns) * stored,
                self.span,
                _FUSED_OUTER_ROWS,
            )
        # The twin rearranges a copy of its products, and keeps the update in fp32 until it has narrowed it.
        products = 2 * min(_TWIN_OUTER_COLUMNS[self.gpu], residues) * OUTER * OUTER * self._element
        per_row = counts + residues * PAIR * FLOAT + max(products, residues * PAIR * self.itemsize)
        return self._loop(per_row, self.span, mask, _CPU_OUTER_ROWS)

    def pair_embedding(self) -> Cost:
        """Count the sum so far and one more term, and the term of each column, which all rows share."""
        per_column = PAIR * FLOAT + _BINNING_BYTES
        return self._pair_loop(PAIR * FLOAT + per_column, fixed=self.shape.residues * per_column)

    def msa_embedding(self, depth: int, channels: int) -> Cost:
        """Count two terms and a token, beside the target and the recycled row before and after its norm."""
        per_row = self.span * (2 * channels * FLOAT + LONG)
        return self._loop(per_row, depth, fixed=self.span * 3 * channels * FLOAT)

    def clustering(self) -> Cost:
        """Count a chunk of residues, one-hot for the centres and some members, and every rank's agreements."""
        centres, members = self.shape.centres, CLUSTER_MEMBERS
        agreements = members * centres * (self.ranks + 2) * FLOAT  # and their sum, and the weights
        tables = (2 * CLUSTER_SUMS**2 + centres + 8 * members) * FLOAT  # one-hot; sizes; members' maxima
        return self._loop((centres + members) * (CLUSTER_SUMS * FLOAT + LONG), self.span, agreements + tables)

    def template_embedding(self) -> Cost:
        """Count making the stack's input, or merging its output: the mean, or a query, key, value and softmax."""
        multimer, activations = self.shape.multimer, TEMPLATE * FLOAT
        loaded = PAIR * self.itemsize if self.schedule.parked else 0
        embedding = 2 * activations + _BINNING_BYTES + _DIRECTION_BYTES + (self._twin(PAIR) if multimer else 0)
        merging = activations * (3 if multimer else 5) + 3 * TRIANGLE_HEADS * FLOAT
        return self._pair_loop(loaded + max(embedding, merging), fixed=self.shape.residues * activations)

    def finiteness(self, rows: int, row_elements: int) -> Cost:
        """Count the sums of this check, of its chunk and of the check before. A CPU widens the chunk to add it up."""
        return self._loop(0 if self.gpu or self.itemsize == FLOAT else row_elements * FLOAT, rows, fixed=3 * FLOAT)

    @property
    def _positions_bytes(self) -> int:
        return self.shape.residues * ATOMS * XYZ * FLOAT

    @property
    def _structure_bytes(self) -> int:
        """Count what every rank holds of all residues: initial activations, frames, attention inputs, new atoms."""
        return self.shape.residues * (SINGLE + FRAME + POINT_HEADS * _POINT_INPUTS) * FLOAT + self._positions_bytes

    def residue_update(self) -> Cost:
        return self._loop(_RESIDUE_BYTES, self.shape.residues, fixed=self._structure_bytes)

    def point_attention(self) -> Cost:
        """Count the logits, and in the twin the normed pair beside its wider copy or two more terms of the logits."""
        twin = (PAIR + max(3 * POINT_HEADS, PAIR if self.itemsize < FLOAT else 0)) * FLOAT + _NORM_BYTES
        per_pair = POINT_HEADS * FLOAT if self.fused else twin
        return self._loop(per_pair * padded(self.shape.residues) + _RESIDUE_BYTES, self.span, self._structure_bytes)

    def distance_change(self) -> Cost:
        """Count the old distance, which waits, and what finding the new one takes."""
        return self._pair_loop(FLOAT + _DISTANCE_BYTES, fixed=self._positions_bytes)

    @cached_property
    def heads(self) -> HeadCosts:
        shape, chunk_bytes = self.shape, _GPU_CHUNK_BYTES if self.gpu else _CPU_CHUNK_BYTES
        return HeadCosts(shape.residues, shape.chains, self.ranks, self.span, self.itemsize, self.gpu, chunk_bytes)

    # The loops of each stage, for the planner.

    def _pair_stack(self, channels: int, hidden: int) -> list[Cost]:
        residues = self.shape.residues
        return [
            self.contraction(channels),
            self.transposition(channels),
            self.projection(channels, MSA_HEADS, self.span, residues),
            self.triangle_attention(channels),
            self.transition(channels, hidden, self.span, residues),
            self.finiteness(self.span, residues * channels),
        ]

    def _msa_stack(self, depth: int, channels: int) -> list[Cost]:
        loops = self._pair_stack(PAIR, 4 * PAIR)
        if depth:
            loops += [
                self.msa_embedding(depth, channels),
                self.row_attention(depth, channels),
                self.column_attention(depth, channels) if channels == MSA else self.global_attention(depth),
                self.transition(channels, 4 * channels, depth, self.span),
                self.projection(channels, OUTER, self.span, depth),
                self.outer_product(),
            ]
        if channels == MSA:
            loops.append(self.clustering())
        return loops

    def stages(self) -> dict[str, tuple[int, list[Cost]]]:
        """Return each stage's use of scratch and its loops, the one that does most of the work first."""
        stages = {"embedding": (0, [self.pair_embedding()])}
        if self.shape.template_runs:
            loops = [*self._pair_stack(TEMPLATE, 2 * TEMPLATE), self.template_embedding()]
            stages["templates"] = self.template_scratch, loops
        for name, depth, channels in (
            ("extra MSA", self.shape.extra_rows, EXTRA),
            ("Evoformer", self.msa_depth, MSA),
        ):
            stages[name] = self.stack_scratch(depth, channels), self._msa_stack(depth, channels)
        stages["structure module"] = (
            0,
            [self.point_attention(), self.residue_update(), self.distance_change()],
        )
        stages["confidence heads"] = 0, [*self.heads.loops(), self.residue_update()]
        return stages
