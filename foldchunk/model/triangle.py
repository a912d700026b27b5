"""The triangle layers. Incoming edges and the ending node are the same layers on the transposed z."""

from functools import partial

from torch import Tensor

from foldchunk.kernels.linear import EPSILON, Linear
from foldchunk.model.dropout import Dropout
from foldchunk.model.layers import part, self_attention_
from foldchunk.model.parameters import Attention, PairBlock, TriangleMultiplication
from foldchunk.runtime.chunks import padded
from foldchunk.runtime.context import Context
from foldchunk.runtime.contraction import contract_
from foldchunk.runtime.sizes import BIAS_ALIGNMENT


def triangle_multiplication_(
    ctx: Context,
    z: Tensor,
    weights: TriangleMultiplication,
    keep: Tensor | None = None,
    mask: Tensor | None = None,
    eps: float = EPSILON,
    out: Tensor | None = None,
) -> None:
    """Algorithm 11. Scratch holds one more z, or a quarter of one under the shell schedule.

    A fold gives none of the last three: a mask for the factors, the norms' epsilon, and a place for the update.
    """
    if ctx.kernels.took_multiplication_(z, weights):
        return
    scale = ctx.precision.factor_scale(z.shape[1])
    # The sum shrinks by scale**2 and its variance by scale**4. With epsilon shrunk too, the norm undoes it.
    sums_eps = eps * scale**4

    def project(linear: Linear, gate: Linear, rows: Tensor, factors: Tensor, mask: Tensor | None = None) -> None:
        ctx.kernels.project(rows, linear, factors, gate, scale, mask, eps)

    def finish_(rows: slice, columns: slice, sums: Tensor) -> None:
        kept, target = part(keep, rows, columns), part(out, rows, columns)
        ctx.kernels.triangle_output_(z[rows, columns], sums, weights.gate, weights.output, sums_eps, kept, eps, target)

    left, right = partial(project, weights.left, weights.left_gate), partial(project, weights.right, weights.right_gate)
    contract_(ctx, z, left, right, finish_, mask, channels=len(weights.left.bias), in_place=out is None)


def triangle_attention_(ctx: Context, z: Tensor, weights: Attention, keep: Tensor | None = None) -> None:
    """Algorithm 13. Every row reads the whole bias, so it is finished, in scratch, before z changes."""
    assert weights.pair_bias is not None
    shards = ctx.shards
    bias, _ = ctx.carve(weights.heads, shards.gathered_length, padded(shards.residues, BIAS_ALIGNMENT))
    ctx.project(z, weights.pair_bias, bias[:, shards.own].permute(1, 2, 0))
    shards.gather_each_(bias)
    bias = bias[:, : shards.residues]
    cost = ctx.costs.triangle_attention(z.shape[2])
    ctx.sweep(cost, z, lambda rows: self_attention_(ctx, z[rows], weights, bias, None, part(keep, rows)))


def multiplicative_updates_(ctx: Context, z: Tensor, block: PairBlock, dropout: Dropout) -> None:
    """Algorithms 11 and 12. Dropout is row-wise in both, which on the transposed z is column-wise."""
    triangle_multiplication_(ctx, z, block.outgoing, dropout.rowwise(ctx, "outgoing", z))
    with ctx.transposed(z) as columns:
        triangle_multiplication_(ctx, columns, block.incoming, dropout.columnwise(ctx, "incoming", columns))


def attention_updates_(ctx: Context, z: Tensor, block: PairBlock, dropout: Dropout) -> None:
    """Algorithms 13 and 14. Dropout is row-wise, then column-wise, which on the transposed z is row-wise again."""
    triangle_attention_(ctx, z, block.starting_node, dropout.rowwise(ctx, "starting_node", z))
    with ctx.transposed(z) as columns:
        triangle_attention_(ctx, columns, block.ending_node, dropout.rowwise(ctx, "ending_node", columns))
