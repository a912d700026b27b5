"""List what one rank does in a pass, layer by layer: arithmetic, bytes through memory, and bytes over the links.

These are counts. They hold for every card, and planning/speed.py turns them into time.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from foldchunk.runtime.chunks import ceil_div
from foldchunk.runtime.costs import Costs
from foldchunk.runtime.sizes import (
    CLUSTER_MEMBERS,
    CLUSTER_SUMS,
    EXTRA,
    MSA,
    MSA_HEADS,
    OUTER,
    PAIR,
    POINT_HEADS,
    SINGLE,
    TEMPLATE,
    TRIANGLE_HEADS,
)
from foldchunk.weights.layout import Layout

# Work that is no kernel of ours: a product by BLAS in the trunk's precision, and PyTorch's operations in fp32.
PRODUCT, FP32 = "product", "fp32"
# Transfers between ranks. A prefetched one travels while its layer computes.
TRANSFER, PREFETCH = "transfer", "prefetch"
_STRUCTURE_LAYERS, _ERROR_BINS = 8, 64


def blocks_of(layout: Layout) -> dict[str, int]:
    return {stack: layout.blocks(stack) for stack in ("template", "extra", "evoformer")}


class Operation(NamedTuple):
    layer: str
    channels: int  # of the tensor that the layer works on
    kernel: str
    times: float  # in one pass
    flops: float  # each time
    bytes: float  # each time: every operand read once, and every result written once
    launches: int = 1  # each time, at least; large operands are divided further

    @property
    def key(self) -> str:
        return f"{self.layer}/{self.channels}/{self.kernel}"


@dataclass(frozen=True)
class Pass:
    costs: Costs
    blocks: Mapping[str, int]  # in the template, extra and evoformer stacks
    workspace_bytes: int
    skips_unread_msa: bool = True  # the last updates of a multimer's MSAs, which nothing reads

    @cached_property
    def operations(self) -> list[Operation]:
        shape, extra, main = self.costs.shape, self.blocks["extra"], self.blocks["evoformer"]
        skipped = 1 if self.skips_unread_msa and shape.multimer else 0
        depth, rows = self.costs.msa_depth, shape.extra_rows
        operations = [
            *self._pair_layers(PAIR, 4 * PAIR, extra + main),
            *self._outer_product(depth, MSA, main),
            *self._row_attention(depth, MSA, main),
            *self._column_attention(depth, main, main - skipped),
            self._feed_forward("msa_transition", MSA, 4 * MSA, depth * self.costs.span, main - skipped),
            *self._outside_the_blocks(),
        ]
        if shape.template_runs:
            operations += self._pair_layers(TEMPLATE, 2 * TEMPLATE, shape.template_runs * self.blocks["template"])
        if rows and extra:
            operations += [
                *self._outer_product(rows, EXTRA, extra),
                *self._row_attention(rows, EXTRA, extra - skipped),
                *self._global_attention(rows, extra - skipped),
                self._feed_forward("msa_transition", EXTRA, 4 * EXTRA, rows * self.costs.span, extra - skipped),
            ]
        return operations

    @property
    def _pairs(self) -> int:
        return self.costs.span * self.costs.shape.residues

    def _project(
        self, layer: str, channels: int, width: int, positions: int, times: float, gated: bool = False
    ) -> Operation:
        flops, elements = (4 if gated else 2) * channels * width, channels + width
        return Operation(
            layer, channels, "project", times, positions * flops, positions * elements * self.costs.itemsize
        )

    def _feed_forward(self, layer: str, channels: int, hidden: int, positions: int, times: float) -> Operation:
        """Count a feed-forward layer. One that is no wider than its input ends an attention, and reads its values."""
        flops, elements = 4 * channels * hidden, (3 if hidden == channels else 2) * channels
        size = positions * elements * self.costs.itemsize
        return Operation(layer, channels, "feed_forward", times, positions * flops, size)

    def _attention(self, layer: str, channels: int, keys: int, positions: int, times: float) -> Operation:
        size = 4 * channels * positions * self.costs.itemsize
        return Operation(layer, channels, "attention", times, 4 * channels * keys * positions, size)

    def _received(self, layer: str, how: str, elements: float, times: float) -> Iterator[Operation]:
        """Yield the transfer of the other ranks' parts of so many elements, which are spread evenly over all."""
        if (ranks := self.costs.ranks) > 1:
            yield Operation(layer, 0, how, times, 0, elements * self.costs.itemsize * (ranks - 1) / ranks)

    def _pair_layers(self, channels: int, hidden: int, blocks: int) -> Iterator[Operation]:
        costs, pairs, twice = self.costs, self._pairs, 2 * blocks
        residues, size, shells = costs.shape.residues, costs.pair_bytes(channels), costs.schedule.shells

        # Each step reads all right factors. Shells also project the rows to come again, at every step.
        layer = "triangle_multiplication"
        steps = ceil_div(costs.span, costs.contraction(channels).rows(self.workspace_bytes))
        projecting = self._project(layer, channels, channels, pairs, twice * (steps + 1 if shells else 2), gated=True)
        yield projecting._replace(launches=ceil_div(steps, 2))
        moved = size * (steps + costs.ranks + 1)
        yield Operation(layer, channels, PRODUCT, twice, 2 * pairs * residues * channels, moved, steps)
        yield Operation(
            layer, channels, "triangle_output", twice, 4 * pairs * channels**2, 3 * size, steps * costs.ranks
        )
        yield from self._received(layer, PREFETCH, residues**2 * channels * (2 if shells else 1), twice)
        # The products go to their rows' owners, and z is transposed there and back.
        yield from self._received(layer, TRANSFER, pairs * channels, 2 * twice)

        layer = "triangle_attention"
        yield self._project(layer, channels, TRIANGLE_HEADS, pairs, twice)
        yield self._project(layer, channels, 3 * channels, pairs, twice)
        yield self._attention(layer, channels, residues, pairs, twice)
        yield self._feed_forward(layer, channels, channels, pairs, twice)
        yield from self._received(layer, TRANSFER, residues**2 * TRIANGLE_HEADS + pairs * channels, twice)

        yield self._feed_forward("pair_transition", channels, hidden, pairs, blocks)

    def _outer_product(self, depth: int, channels: int, blocks: int) -> Iterator[Operation]:
        layer, costs = "outer_product_mean", self.costs
        yield self._project(layer, channels, OUTER, depth * costs.span, 2 * blocks)
        summing, projecting = (2 * self._pairs * OUTER**2 * width for width in (depth, PAIR))
        sums = costs.pair_bytes(OUTER**2)  # BLAS writes each pair's sums, and a kernel projects them.
        yield Operation(layer, channels, PRODUCT, blocks, summing, sums)
        yield Operation(layer, channels, "outer_product", blocks, projecting, sums + 2 * costs.pair_bytes())
        yield from self._received(layer, TRANSFER, depth * costs.shape.residues * OUTER, blocks)

    def _row_attention(self, depth: int, channels: int, blocks: int) -> Iterator[Operation]:
        layer, residues, positions = "row_attention", self.costs.shape.residues, depth * self.costs.span
        yield self._project(layer, PAIR, MSA_HEADS, self._pairs, blocks)._replace(channels=channels)
        for parts in (3,) if self.costs.ranks == 1 else (1, 2):  # Keys and values that travel are projected apart.
            yield self._project(layer, channels, parts * channels, positions, blocks)
        yield self._attention(layer, channels, residues, positions, blocks)
        yield self._feed_forward(layer, channels, channels, positions, blocks)
        yield from self._received(layer, PREFETCH, depth * residues * 2 * channels, blocks)

    def _column_attention(self, depth: int, blocks: int, attending_blocks: int) -> Iterator[Operation]:
        layer, positions = "column_attention", depth * self.costs.span
        yield self._project(layer, MSA, 3 * MSA, positions, blocks)
        yield self._attention(layer, MSA, depth, positions, attending_blocks)
        yield self._feed_forward(layer, MSA, MSA, positions, attending_blocks)

    def _global_attention(self, depth: int, blocks: int) -> Iterator[Operation]:
        layer, positions = "global_column_attention", depth * self.costs.span
        yield self._project(layer, EXTRA, EXTRA + 2 * EXTRA // MSA_HEADS, positions, blocks)
        output = self._feed_forward(layer, EXTRA, EXTRA, positions, blocks)
        yield output._replace(bytes=2 * self.costs.msa_bytes(depth, EXTRA))  # A column's rows share their values.

    def _outside_the_blocks(self) -> Iterator[Operation]:
        """Yield the work outside the blocks. Its bytes are a rough count of PyTorch's sweeps over each fp32 array."""
        costs, shape, pairs = self.costs, self.costs.shape, self._pairs
        pair, rows = costs.pair_bytes(), costs.msa_depth * MSA + shape.extra_rows * EXTRA
        yield Operation("pair_embedding", PAIR, FP32, 1, 0, 12 * 4 * PAIR * pairs)
        yield Operation("msa_embedding", MSA, FP32, 1, 2 * 26 * rows * costs.span, 8 * 4 * rows * costs.span)
        sums, joins = shape.centres * costs.span * CLUSTER_SUMS, ceil_div(shape.extra_rows, CLUSTER_MEMBERS)
        yield Operation("msa_clustering", MSA, FP32, joins, 4 * CLUSTER_MEMBERS * sums, 6 * 4 * sums)
        flops = 4 * PAIR * TEMPLATE * pairs
        yield Operation("template_embedding", TEMPLATE, FP32, shape.template_runs, flops, 30 * 4 * TEMPLATE * pairs)
        yield Operation("finiteness_check", PAIR, FP32, self.blocks["extra"] + self.blocks["evoformer"] + 5, 0, pair)

        flops = 2 * pairs * POINT_HEADS * (2 * PAIR + 68) + 2 * shape.residues * SINGLE * 4500
        yield Operation("structure_module", PAIR, FP32, _STRUCTURE_LAYERS, flops, 2 * pair + 16 * POINT_HEADS * pairs)
        flops = 2 * pairs * _ERROR_BINS * (PAIR + shape.chains)
        yield Operation("scoring", PAIR, FP32, 1, flops, pair + 4 * (2 * PAIR + 6 * _ERROR_BINS) * pairs)
