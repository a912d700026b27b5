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

from .language import (
    jit,
    left_operand,
    linear_columns,
    position_tile,
    sigmoid,
    standardize,
    tile_pointers,
    tl,
    wide,
)
from .launch import as_bytes, dense_layer, launch, outer_strides, padded_width, position_tiles, tile_for, tiles_in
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
    _project(x, linear, out, gate, scale, mask, eps)


def project_heads_triton(x: Tensor, linear: Linear, dim: int) -> Tensor:
    """Project with each head's positions together, so that attention fetches whole cache lines of keys and values."""
    (rows, length, _), bias = x.shape, linear.bias
    shape = rows, length, bias.shape[0] // dim, dim
    out = torch.empty_permuted(shape, (0, 2, 1, 3), dtype=bias.dtype, device=bias.device)
    _project(x, linear, out, None, 1.0, None, EPSILON)
    return out


def _project(
    x: Tensor, linear: Linear, out: Tensor, gate: Linear | None, scale: float, mask: Tensor | None, eps: float
) -> None:
    (rows, length, channels), width, shape, strides = x.shape, linear.bias.shape[0], out.shape, out.stride()
    stored, inputs = shape[1], padded_width(channels)
    kind = "project" if gate is None else "project_gated"
    tile = tile_for(kind, linear.weight, channels, BLOCK_OUT=padded_width(width))
    padded = None if stored == length and strides[-1] == 1 else stored  # None: one variant for every length
    plain = scale == 1 and padded is None and mask is None  # Others keep one variant for every scale.
    mask_strides = (None, None) if mask is None else mask.stride()
    launch(
        project, position_tiles(rows, stored, tile["BLOCK"]),
        (x, *dense_layer(linear, inputs), *dense_layer(gate, inputs), out, as_bytes(mask)),
        (eps, None if plain else scale, rows, length, padded, *outer_strides(x), strides[0], strides[1], strides[-1],
         *mask_strides), tile,
        steps=tiles_in(width, tile["BLOCK_OUT"]), CHANNELS=channels, PADDED=inputs, WIDTH=width, DIM=shape[-1],
    )  # fmt: skip


@jit("rows", "length", "mask", "mask_row", "mask_position")
def project(
    x, weight, bias, gate_weight, gate_bias, out, mask, eps, scale, rows, length, padded,
    x_row, x_position, out_row, out_position, out_channel, mask_row, mask_position,
    CHANNELS: tl.constexpr, PADDED: tl.constexpr, WIDTH: tl.constexpr, DIM: tl.constexpr,
    BLOCK: tl.constexpr, BLOCK_OUT: tl.constexpr, IN_REGISTERS: tl.constexpr = 0,
):  # fmt: skip
    stored = length if padded is None else padded
    row, positions, exists = position_tile(rows, stored, BLOCK)
    real = exists & (positions < length)[:, None]
    channels = tl.arange(0, PADDED)
    # Places past the end repeat the last one, since a mask for this load makes registers spill at 256 channels.
    last_row, last_position = tl.minimum(row, rows - 1), tl.minimum(positions, length - 1)
    source = tile_pointers(x, last_row, x_row, last_position, x_position, channels, 1)
    values = tl.load(source) if CHANNELS == PADDED else tl.load(source, (channels < CHANNELS)[None, :], 0.0)
    normed = standardize(values, eps, CHANNELS)
    normed = left_operand(normed, weight.dtype.element_ty, IN_REGISTERS and WIDTH > BLOCK_OUT)
    if mask is not None:
        kept = tl.load(mask + wide(row) * mask_row + wide(positions)[:, None] * mask_position, real, 0)
        scale = scale * kept.to(tl.float32)
    for start in range(0, WIDTH, BLOCK_OUT):
        columns = start + tl.arange(0, BLOCK_OUT)
        result = linear_columns(normed, weight, bias, columns, WIDTH)
        if gate_weight is not None:
            result *= sigmoid(linear_columns(normed, gate_weight, gate_bias, columns, WIDTH))
        if scale is not None:
            result *= scale
        if padded is not None:
            result = tl.where(real, result, 0.0)
        if DIM == WIDTH:
            target = tile_pointers(out, row, out_row, positions, out_position, columns, out_channel)
        else:  # With DIM as a constant stride, stores stay 16 bytes wide for heads of 8.
            target = tile_pointers(out, row, out_row, positions, DIM, columns % DIM, 1)
            target += wide(columns // DIM)[None, :] * length * DIM
        inside = exists & (positions < stored)[:, None] & (columns < WIDTH)[None, :]
        tl.store(target, result.to(out.dtype.element_ty), inside)
