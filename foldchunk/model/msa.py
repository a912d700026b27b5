"""Define the layers that read or update an MSA."""

from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from foldchunk.model.dropout import kept
from foldchunk.model.layers import part, projected, self_attention_, split_heads
from foldchunk.model.parameters import Attention, OuterProduct
from foldchunk.runtime.chunks import Cost, padded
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
    """Apply row attention in place (Algorithm 7)."""
    assert weights.pair_bias is not None
    shards, m, first_template = ctx.shards, msa.values, msa.sequences
    bias, _ = ctx.carve(weights.heads, shards.count, padded(shards.residues, BIAS_ALIGNMENT))
    ctx.project(z, weights.pair_bias, bias.permute(1, 2, 0))
    cost = ctx.costs.row_attention(len(m), m.shape[2])
    attend_ = _attend_to_gathered_rows_ if shards.split else _attend_to_own_rows_
    attend_(ctx, cost, m[:first_template], weights, bias, None, keep)
    if len(msa.template_mask):
        attend_(ctx, cost, m[first_template:], weights, bias, msa.template_mask, keep)


def _attend_to_own_rows_(
    ctx: Context, cost: Cost, m: Tensor, weights: Attention, bias: Tensor, mask: Tensor | None, keep: Tensor | None
) -> None:
    ctx.sweep(cost, m, lambda rows: self_attention_(ctx, m[rows], weights, bias, part(mask, rows), part(keep, rows)))


def _attend_to_gathered_rows_(
    ctx: Context, cost: Cost, m: Tensor, weights: Attention, bias: Tensor, mask: Tensor | None, keep: Tensor | None
) -> None:
    """Attend where ranks share each row. Queries and the bias stay; keys and values are gathered by chunks."""
    shards, channels = ctx.shards, m.shape[2]
    to_query, to_key_value = attempt(lambda: weights.projection.split(channels))

    def allocate(rows: int) -> list[Tensor]:
        return [m.new_empty(shards.gathered_length, rows, 2 * channels) for _ in range(shards.buffer_count)]

    def project_keys(chunk: slice, own: Tensor) -> None:
        out = own[: shards.count].transpose(0, 1)
        ctx.sweep(cost.within, m[chunk], lambda rows: ctx.kernels.project(m[chunk][rows], to_key_value, out[rows]))

    def attend_(x: Tensor, key_value: Tensor, mask: Tensor | None, rows: slice) -> None:
        values = ctx.kernels.attention(
            *split_heads(projected(ctx, x[rows], to_query), 1, weights.heads),
            *split_heads(key_value[rows], 2, weights.heads),
            bias,
            part(mask, rows),
        )
        ctx.kernels.feed_forward_(x[rows], weights.gate, weights.output, values.flatten(2), *kept(part(keep, rows)))

    with ctx.workspace.reserve(cost, allocate) as (size, buffers):
        for chunk, gathered in shards.gathered(ctx.workspace.chunks(0, len(m), size), buffers, project_keys):
            key_value = gathered[: shards.residues].transpose(0, 1)
            ctx.sweep(cost.within, m[chunk], partial(attend_, m[chunk], key_value, part(mask, chunk)))


def column_attention_(ctx: Context, msa: MsaState, weights: Attention, updated: slice = slice(None)) -> None:
    """Apply column attention in place (Algorithm 8). It reads every sequence, and changes the `updated` ones."""
    columns = msa.values.transpose(0, 1)

    def attend_(rows: slice) -> None:
        mask = None
        if len(msa.template_mask):
            mask = F.pad(msa.template_mask.T[ctx.shards.own][rows], (msa.sequences, 0), value=True)
        self_attention_(ctx, columns[rows], weights, None, mask, updated=updated)

    ctx.sweep(ctx.costs.column_attention(*columns.shape[1:]), columns, attend_)


def global_column_attention_(ctx: Context, msa: MsaState, weights: Attention) -> None:
    """Apply global column attention in place (Algorithm 19).

    The heads share keys and values, so they act as the queries of a single head.
    """
    columns = msa.values.transpose(0, 1)
    depth, channels = columns.shape[1:]
    dim = channels // weights.heads

    def attend_(rows: slice) -> None:
        queries, keys, values = projected(ctx, columns[rows], weights.projection).split([channels, dim, dim], -1)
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
    scale, has_templates = ctx.precision.factor_scale(depth), depth > msa.sequences
    for linear, factor in (weights.left, left), (weights.right, right[shards.own]):
        ctx.project(msa.values.transpose(0, 1), linear, factor.mT, scale)
        if has_templates:
            attempt(partial(factor[..., msa.sequences : depth].mul_, msa.template_mask.T[shards.own, None]))
    shards.group.gather_(right)
    mask = attempt(msa.template_mask.T.float) if has_templates else None

    def add_(rows: slice) -> None:
        count = z.new_full((rows.stop - rows.start, shards.residues), msa.sequences + _EMPTY_COUNT, dtype=torch.float32)
        if mask is not None:
            count.addmm_(mask[shards.own][rows], mask.T)
        ctx.kernels.outer_product_(
            z[rows], left[rows].mT, right[: shards.residues].mT, weights.output, count, scale**-2
        )

    ctx.sweep(ctx.costs.outer_product(), z, add_)
