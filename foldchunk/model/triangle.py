"""The triangle layers. Incoming edges and the ending node are the same layers on the transposed z."""

from torch import Tensor

from foldchunk.kernels.linear import EPSILON
from foldchunk.model.layers import self_attention_
from foldchunk.model.parameters import Attention, PairBlock, TriangleMultiplication
from foldchunk.runtime.blocks import padded
from foldchunk.runtime.context import Context
from foldchunk.runtime.contraction import contract_
from foldchunk.runtime.costs import BIAS_ALIGNMENT


def triangle_multiplication_(ctx: Context, z: Tensor, weights: TriangleMultiplication) -> None:
    """Algorithm 11. Scratch holds one more z, or a quarter of one under the shell schedule."""
    scale = ctx.precision.factor_scale(z.shape[1])
    # The sum shrinks by scale**2 and its variance by scale**4. With epsilon shrunk too, the norm undoes it.
    eps = EPSILON * scale**4
    contract_(
        ctx,
        z,
        project_left=lambda rows, out: ctx.kernels.project(rows, weights.left, out, weights.left_gate, scale),
        project_right=lambda rows, out: ctx.kernels.project(rows, weights.right, out, weights.right_gate, scale),
        finish_=lambda rows, sums: ctx.kernels.triangle_output_(rows, sums, weights.gate, weights.output, eps),
    )


def triangle_attention_(ctx: Context, z: Tensor, weights: Attention) -> None:
    """Algorithm 13. Every row reads the whole bias, so it is finished, in scratch, before z changes."""
    assert weights.pair_bias is not None
    shards = ctx.shards
    bias, _ = ctx.carve(weights.heads, shards.gathered_length, padded(shards.residues, BIAS_ALIGNMENT))
    ctx.project(z, weights.pair_bias, bias[:, shards.own].permute(1, 2, 0))
    for head in bias:
        shards.group.gather_(head)
    bias = bias[:, : shards.residues]
    cost = ctx.costs.triangle_attention(z.shape[2])
    ctx.sweep(cost, z, lambda rows: self_attention_(ctx, z[rows], weights, bias, None))


def multiplicative_updates_(ctx: Context, z: Tensor, block: PairBlock) -> None:
    """Algorithms 11 and 12."""
    triangle_multiplication_(ctx, z, block.outgoing)
    with ctx.transposed(z) as columns:
        triangle_multiplication_(ctx, columns, block.incoming)


def attention_updates_(ctx: Context, z: Tensor, block: PairBlock) -> None:
    """Algorithms 13 and 14."""
    triangle_attention_(ctx, z, block.starting_node)
    with ctx.transposed(z) as columns:
        triangle_attention_(ctx, columns, block.ending_node)
