"""Define the layers that read or update an MSA."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from foldchunk.model.dropout import kept
from foldchunk.model.layers import projected, self_attention_, split_heads
from foldchunk.model.parameters import Attention, OuterProduct
from foldchunk.runtime.chunks import padded
from foldchunk.runtime.context import Context
from foldchunk.runtime.sizes import BIAS_ALIGNMENT
from foldchunk.runtime.workspace import attempt

_EMPTY_COUNT = 1e-3


@dataclass(frozen=True)
class MsaState:
    """An MSA holds real sequences, then rows made from templates. Only the latter have a mask."""

    values: Tensor  # [S, own residues, channels]
    template_mask: Tensor  # [T, all residues] of bool

    @property
    def sequences(self) -> int:
        return len(self.values) - len(self.template_mask)


def row_attention_(ctx: Context, msa: MsaState, z: Tensor, weights: Attention, keep: Tensor | None = None) -> None:
    """Apply row attention in place (Algorithm 7).

    Queries and the bias stay on their rank; keys and values are gathered by chunks.
    """
    assert weights.pair_bias is not None
    shards, m = ctx.shards, msa.values
    to_query, to_key_value = weights.projections
    bias, _ = ctx.carve(weights.heads, shards.count, padded(shards.residues, BIAS_ALIGNMENT))
    ctx.project(z, weights.pair_bias, bias.permute(1, 2, 0))
    cost = ctx.costs.row_attention(len(m), m.shape[2])

    def allocate(rows: int) -> list[Tensor]:
        shape = shards.gathered_length, rows, len(to_key_value.bias)
        return [shards.buffer(shape, (1, 0, 2), m.dtype) for _ in range(shards.buffer_count)]

    def project_keys(chunk: slice, own: Tensor) -> None:
        out = own[: shards.count].transpose(0, 1)
        ctx.sweep(cost.within, m[chunk], lambda rows: ctx.kernels.project(m[chunk][rows], to_key_value, out[rows]))

    def attend_(x: Tensor, key_value: Tensor, mask: Tensor | None, rows: slice) -> None:
        values = ctx.kernels.attention(
            *split_heads(projected(ctx, x[rows], to_query), 1, weights.heads),
            *split_heads(key_value[rows], 2, weights.heads),
            bias,
            None if mask is None else mask[rows],
        )
        ctx.kernels.feed_forward_(x[rows], weights.gate, weights.output, values.flatten(2), *kept(keep, rows))

    with ctx.workspace.reserve(cost, allocate) as (size, buffers):
        chunks = ctx.workspace.chunks(0, msa.sequences, size) + ctx.workspace.chunks(msa.sequences, len(m), size)
        for chunk, gathered in shards.gathered(chunks, buffers, project_keys):
            mask = msa.template_mask[chunk.start - msa.sequences :] if chunk.start >= msa.sequences else None
            ctx.sweep(
                cost.within, m[chunk], partial(attend_, m[chunk], gathered[: shards.residues].transpose(0, 1), mask)
            )


def column_attention_(ctx: Context, msa: MsaState, weights: Attention, updated: slice = slice(None)) -> None:
    """Apply column attention in place (Algorithm 8). It reads every sequence, and changes the `updated` ones."""
    columns, template_mask = msa.values.transpose(0, 1), msa.template_mask[:, ctx.shards.own].T

    def attend_(rows: slice) -> None:
        mask = (
            torch.nn.functional.pad(template_mask[rows], (msa.sequences, 0), value=True)
            if len(msa.template_mask)
            else None
        )
        self_attention_(ctx, columns[rows], weights, None, mask, updated=updated)

    ctx.sweep(ctx.costs.column_attention(*columns.shape[1:]), columns, attend_)


def global_column_attention_(ctx: Context, msa: MsaState, weights: Attention) -> None:
    """Apply global column attention in place (Algorithm 19).

    The heads share keys and values, so they act as the queries of a single head.
    """
    columns = msa.values.transpose(0, 1)
    (projection,) = weights.projections
    depth, channels = columns.shape[1:]
    dim = channels // weights.heads

    def attend_(rows: slice) -> None:
        queries, keys, values = projected(ctx, columns[rows], projection).split([channels, dim, dim], -1)
        mean = queries.mean(1, dtype=torch.float32).to(queries.dtype).view(-1, weights.heads, 1, dim)
        result = ctx.kernels.attention(mean, keys[:, :, None], values[:, :, None], None, None)
        spread = result.reshape(-1, 1, channels).expand(-1, depth, -1)
        ctx.kernels.feed_forward_(columns[rows], weights.gate, weights.output, spread)

    ctx.sweep(ctx.costs.global_attention(depth), columns, attend_)


def outer_product_mean_(ctx: Context, z: Tensor, msa: MsaState, weights: OuterProduct) -> None:
    """Add the outer product mean to z (Algorithm 10).

    The bias is added before the division, so an empty MSA adds a thousand times the bias.
    """
    shards, depth, width = ctx.shards, len(msa.values), len(weights.left.bias)
    if depth == 0:
        attempt(lambda: z.add_(weights.output.bias / _EMPTY_COUNT))
        return

    left, rest = ctx.carve(shards.count, width, padded(depth))
    right, _ = rest.carve(shards.gathered_length, width, padded(depth))
    scale = ctx.precision.factor_scale(depth)
    for linear, factor in (weights.left, left), (weights.right, right[shards.own]):
        ctx.project(msa.values.transpose(0, 1), linear, factor.mT, scale)
        attempt(partial(factor[..., msa.sequences : depth].mul_, msa.template_mask.T[shards.own, None]))
    shards.group.gather_(right)
    mask = attempt(msa.template_mask.T.float)

    def add_(rows: slice) -> None:
        count = (mask[shards.own][rows] @ mask.T).add_(msa.sequences + _EMPTY_COUNT)
        ctx.kernels.outer_product_(
            z[rows], left[rows].mT, right[: shards.residues].mT, weights.output, count, scale**-2
        )

    ctx.sweep(ctx.costs.outer_product(), z, add_)
