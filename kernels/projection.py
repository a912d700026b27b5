"""Apply a layer norm, a projection and an optional gate in one pass:

    out = scale * mask * linear(n) * sigmoid(gate(n)),  n = standardize(x, eps)

x is [rows, length, channels], and mask is [rows, length] of any type.
`out` is [rows, stored, width] with any strides, so it may be channel-first.
Positions from `length` to `stored` are zeroed, which pads a later contraction and keeps stores aligned.
`project_heads` returns the plain projection as [rows, length, heads, dim], in the layout that suits its attention.
"""

from __future__ import annotations

import torch
from torch import Tensor

from .language import jit, linear_columns, position_tile, sigmoid, standardize, tile_pointers, tl, wide, within
from .launch import (
    launch,
    optional_operand,
    outer_strides,
    padded_layer,
    padded_width,
    require_dense_channels,
    tile_for,
    tiles_in,
)
from .linear import EPSILON, Linear
from .normed import Normed


def project_torch(
    x: Tensor, linear: Linear, out: Tensor, gate: Linear | None = None, scale: float = 1.0,
    mask: Tensor | None = None, eps: float = EPSILON,
) -> None:  # fmt: skip
    normed, length = Normed.of(x, linear.weight.dtype, eps), x.shape[1]
    # MKL takes five times as long over a very narrow product when it is transposed (measured on a Skylake Xeon).
    channel_first = out.stride(2) != 1 and len(linear.bias) >= 8
    direct = out.is_contiguous() and out.shape[1] == length and not channel_first
    result = normed.project(linear, out if direct else None, channel_first)
    if scale != 1.0:
        result.mul_(scale)
    if mask is not None:
        result.mul_(mask[..., None])
    if gate is not None:
        torch.mul(result, normed.project(gate, None, channel_first).sigmoid_(), out=out[:, :length])
    elif not direct:
        out[:, :length] = result
    if not direct:
        out[:, length:].zero_()


def project_heads_torch(x: Tensor, linear: Linear, dim: int) -> Tensor:
    return Normed.of(x, linear.weight.dtype).project(linear).unflatten(2, (-1, dim))


def project_triton(
    x: Tensor, linear: Linear, out: Tensor, gate: Linear | None = None, scale: float = 1.0,
    mask: Tensor | None = None, eps: float = EPSILON,
) -> None:  # fmt: skip
    _project(x, linear, out[:, :, None], gate, scale, mask, eps)


def project_heads_triton(x: Tensor, linear: Linear, dim: int) -> Tensor:
    """Project with each head's positions together, so that attention fetches whole cache lines of keys and values."""
    out = linear.bias.new_empty(len(x), len(linear.bias) // dim, x.shape[1], dim).transpose(1, 2)
    _project(x, linear, out, None, 1.0, None, EPSILON)
    return out


def _project(
    x: Tensor, linear: Linear, out: Tensor, gate: Linear | None, scale: float, mask: Tensor | None, eps: float
) -> None:
    require_dense_channels(x, linear, gate)
    rows, length, channels = x.shape
    _, stored, heads, dim = out.shape
    tile = dict(tile_for("project" if gate is None else "project_gated", linear.weight, channels))
    tile["BLOCK_OUT"] = min(tile["BLOCK_OUT"], padded_width(heads * dim))
    padded = None if stored == length and out.stride(3) == 1 else stored  # None: one variant for every length
    launch(
        project, rows * tiles_in(stored, tile["BLOCK"]),
        x, *padded_layer(linear), *(padded_layer(gate) if gate else (None, None)), out, eps, scale, length, padded,
        *outer_strides(x, out), out.stride(2) if heads > 1 else 0, out.stride(3), *optional_operand(mask),
        steps=tiles_in(heads * dim, tile["BLOCK_OUT"]),
        CHANNELS=channels, PADDED=padded_width(channels), WIDTH=heads * dim, DIM=dim, **tile,
    )  # fmt: skip


@jit("length", "mask", "mask_row", "mask_position")
def project(
    x, weight, bias, gate_weight, gate_bias, out, eps, scale, length, padded,
    x_row, x_position, out_row, out_position, out_head, out_channel, mask, mask_row, mask_position,
    CHANNELS: tl.constexpr, PADDED: tl.constexpr, WIDTH: tl.constexpr, DIM: tl.constexpr,
    BLOCK: tl.constexpr, BLOCK_OUT: tl.constexpr,
):  # fmt: skip
    stored = length if padded is None else padded
    row, positions = position_tile(stored, BLOCK)
    real = (positions < length)[:, None]
    channels = tl.arange(0, PADDED)
    source = tile_pointers(x, row, x_row, positions, x_position, channels, 1)
    values = tl.load(source, within(real, channels, CHANNELS), 0.0)
    normed = standardize(values, eps, CHANNELS).to(weight.dtype.element_ty)
    if mask is not None:
        kept = tl.load(mask + wide(row) * mask_row + wide(positions) * mask_position, positions < length, 0)
        scale = scale * kept.to(tl.float32)[:, None]
    for start in range(0, WIDTH, BLOCK_OUT):
        columns = start + tl.arange(0, BLOCK_OUT)
        result = linear_columns(normed, weight, bias, columns, WIDTH)
        if gate_weight is not None:
            result *= sigmoid(linear_columns(normed, gate_weight, gate_bias, columns, WIDTH))
        result *= scale
        if padded is not None:
            result = tl.where(real, result, 0.0)
        target = tile_pointers(
            out, row, out_row, positions, out_position, columns if DIM == WIDTH else columns % DIM, out_channel
        )
        if DIM != WIDTH:
            target += wide(columns // DIM)[None, :] * out_head
        tl.store(
            target,
            result.to(out.dtype.element_ty),
            (positions < stored)[:, None] & (columns < WIDTH)[None, :],
        )
