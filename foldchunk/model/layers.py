"""Define the layers that the pair tensor, the MSAs and the structure module share."""

from collections.abc import Sequence

from einops import rearrange
from torch import Tensor

from foldchunk.kernels import Linear, Norm
from foldchunk.model.dropout import kept
from foldchunk.model.parameters import Attention, Transition
from foldchunk.runtime.context import Context

ALL = slice(None)


def part(x: Tensor | None, *index: slice) -> Tensor | None:
    """Index an operand that may be absent, such as a mask."""
    return None if x is None else x[index]


def projected(ctx: Context, x: Tensor, linear: Linear) -> Tensor:
    """Return the layer norm and projection of one chunk."""
    out = linear.bias.new_empty(*x.shape[:2], len(linear.bias))
    ctx.kernels.project(x, linear, out)
    return out


def split_heads(packed: Tensor, parts: int, heads: int) -> tuple[Tensor, ...]:
    return rearrange(packed, "r l (part h d) -> part r l h d", part=parts, h=heads).unbind()


def self_attention_(
    ctx: Context,
    x: Tensor,
    weights: Attention,
    bias: Tensor | None,
    mask: Tensor | None,
    keep: Tensor | None = None,
    updated: slice = ALL,
) -> None:
    """Apply gated self-attention to the `updated` positions of each row (lines 2 to 7 of Algorithms 8 and 13)."""
    query, key, value = ctx.kernels.project_heads(x, weights.projection, x.shape[2] // weights.heads).chunk(3, 2)
    if updated != ALL:
        x, query = x[:, updated], query[:, updated]
    values = ctx.kernels.attention(query, key, value, bias, mask)
    del query, key, value
    ctx.kernels.feed_forward_(x, weights.gate, weights.output, values.flatten(2), *kept(keep))


def transition_(ctx: Context, x: Tensor, weights: Transition) -> None:
    """Apply a transition in place (Algorithms 9 and 15)."""
    cost = ctx.costs.transition(*weights.hidden.weight.shape, *x.shape[:2])  # type: ignore[call-arg]
    ctx.sweep(cost, x, lambda rows: ctx.kernels.feed_forward_(x[rows], weights.hidden, weights.output))


def residue_norm(ctx: Context, x: Tensor, norm: Norm) -> Tensor:
    """Return the layer norm of [residues, channels]."""
    return ctx.kernels.layer_norm(x[None], norm)[0]


def perceptron(x: Tensor, layers: Sequence[Linear]) -> Tensor:
    for layer in layers[:-1]:
        x = layer(x).relu_()
    return layers[-1](x)
