"""Take the layer norm of [rows, length, channels] in any of the three dtypes, and return it in its weights' dtype."""

from __future__ import annotations

import torch
from torch import Tensor

from .language import jit, standardize, tile_pointers, tl
from .launch import launch, outer_strides, padded_width, tile_for, tiles_in
from .linear import EPSILON, Norm
from .normed import standardized


def layer_norm_torch(x: Tensor, norm: Norm) -> Tensor:
    return standardized(x, norm.scale.dtype).mul_(norm.scale).add_(norm.offset)


def layer_norm_triton(x: Tensor, norm: Norm) -> Tensor:
    rows, length, channels = x.shape
    out = torch.empty(x.shape, dtype=norm.scale.dtype, device=x.device)
    tile = dict(tile_for("layer_norm", x, channels))
    block = max(1, tile.pop("ELEMENTS") // padded_width(channels))
    launch(
        layer_norm, rows * tiles_in(length, block), (x, norm.scale.contiguous(), norm.offset.contiguous(), out),
        (EPSILON, length, *outer_strides(x), *outer_strides(out)), tile,
        CHANNELS=channels, PADDED=padded_width(channels), BLOCK=block,
    )  # fmt: skip
    return out


@jit("length")
def layer_norm(
    x, scale, offset, out, eps, length, x_row, x_position, out_row, out_position,
    CHANNELS: tl.constexpr, PADDED: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    tiles = tl.cdiv(length, BLOCK)
    row, positions = tl.program_id(0) // tiles, tl.program_id(0) % tiles * BLOCK + tl.arange(0, BLOCK)
    channels = tl.arange(0, PADDED)
    inside = (positions < length)[:, None] & (channels < CHANNELS)[None, :]
    values = tl.load(tile_pointers(x, row, x_row, positions, x_position, channels, 1), inside, 0.0)
    scales = tl.load(scale + channels, channels < CHANNELS, 0.0).to(tl.float32)
    offsets = tl.load(offset + channels, channels < CHANNELS, 0.0).to(tl.float32)
    result = standardize(values, eps, CHANNELS) * scales[None, :] + offsets[None, :]
    target = tile_pointers(out, row, out_row, positions, out_position, channels, 1)
    tl.store(target, result.to(out.dtype.element_ty), inside)
