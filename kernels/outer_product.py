"""The outer product mean, added to z in place without storing the 1,024 products of each pair:

    z[i, j] += (scale * flatten(sum over s of left[i, s] x right[j, s]) @ weight + bias) / count[i, j]

left is [rows, depth, width] and right [length, depth, width], both with stride 1 along depth.
count is [rows, length] in fp32.
"""

from __future__ import annotations

import torch
from einops import rearrange
from torch import Tensor

from .language import dot, jit, tl, wide
from .launch import launch, require_dense_channels, tile_for, tiles_in
from .linear import Linear, product

# The twin stores the products of this many columns at a time. On two AMD EPYC cores, 48 rows by 16 columns
# ran at 170 GFLOP/s and 10 by 128 at 131. A GPU gets more, for fewer launches.
CPU_COLUMNS, GPU_COLUMNS = 16, 128


def outer_product_torch(z: Tensor, left: Tensor, right: Tensor, output: Linear, count: Tensor, scale: float) -> None:
    update = torch.empty(z.shape, dtype=torch.promote_types(z.dtype, count.dtype), device=z.device)
    stacked_left = rearrange(left, "i s c -> (i c) s")
    step = CPU_COLUMNS if z.is_cpu else GPU_COLUMNS
    for start in range(0, len(right), step):
        columns = slice(start, start + step)
        sums = product(stacked_left, rearrange(right[columns], "j s e -> (j e) s").T)
        sums = rearrange(sums, "(i c) (j e) -> (i j) (c e)", i=len(left), e=right.shape[2])
        update[:, columns] = product(sums, output.weight).unflatten(0, (len(left), -1))
        del sums
    z.add_(torch.add(output.bias, update, alpha=scale, out=update).div_(count[..., None]).to(z.dtype))


def outer_product_triton(z: Tensor, left: Tensor, right: Tensor, output: Linear, count: Tensor, scale: float) -> None:
    require_dense_channels(z, left.mT, right.mT, output, count)
    rows, length, channels = z.shape
    tile = tile_for("outer_product", z, channels)
    launch(
        outer_product, tiles_in(rows, tile["PAIRS"]) * tiles_in(length, tile["PAIRS"]),
        z, left, right, *output, count, scale, rows, length, left.shape[1], *z.stride()[:2],
        left.stride(0), left.stride(2), right.stride(0), right.stride(2), count.stride(0),
        updates=z, CHANNELS=channels, WIDTH=left.shape[2], **tile,
    )  # fmt: skip


@jit("rows", "length", "count_row")
def outer_product(
    z, left, right, weight, bias, count, scale, rows, length, depth,
    z_row, z_position, left_row, left_channel, right_row, right_channel, count_row,
    CHANNELS: tl.constexpr, WIDTH: tl.constexpr, PAIRS: tl.constexpr, SLICE: tl.constexpr, BLOCK_DEPTH: tl.constexpr,
):  # fmt: skip
    # A program owns PAIRS x PAIRS pairs and takes SLICE x SLICE of their products at a time. That makes the
    # sum over depth an ordinary square matrix product, and uses each piece of the weights for every pair.
    dtype = z.dtype.element_ty
    row_tiles = tl.cdiv(rows, PAIRS)
    first_row, first_column = tl.program_id(0) % row_tiles * PAIRS, tl.program_id(0) // row_tiles * PAIRS
    side, steps = tl.arange(0, PAIRS * SLICE), tl.arange(0, BLOCK_DEPTH)
    left += wide(tl.minimum(first_row + side // SLICE, rows - 1)) * left_row + wide(side % SLICE) * left_channel
    right += wide(tl.minimum(first_column + side // SLICE, length - 1)) * right_row + wide(side % SLICE) * right_channel
    channels, products = tl.arange(0, CHANNELS), tl.arange(0, SLICE * SLICE)

    update = tl.zeros((PAIRS * PAIRS, CHANNELS), tl.float32)
    for piece in range((WIDTH // SLICE) * (WIDTH // SLICE)):
        left_start, right_start = piece // (WIDTH // SLICE) * SLICE, piece % (WIDTH // SLICE) * SLICE
        left_tile = (left + wide(left_start + 0 * side) * left_channel)[:, None] + steps[None, :]
        right_tile = (right + wide(right_start + 0 * side) * right_channel)[None, :] + steps[:, None]
        sums = tl.zeros((PAIRS * SLICE, PAIRS * SLICE), tl.float32)
        for start in range(0, depth, BLOCK_DEPTH):
            inside = start + steps < depth
            sums = dot(
                tl.load(left_tile + start, inside[None, :], 0.0),
                tl.load(right_tile + start, inside[:, None], 0.0),
                sums,
            )
        by_pair = tl.permute(tl.reshape(sums.to(dtype), (PAIRS, SLICE, PAIRS, SLICE)), (0, 2, 1, 3))
        weight_rows = (left_start + products // SLICE) * WIDTH + right_start + products % SLICE
        weights = tl.load(weight + weight_rows[:, None] * CHANNELS + channels[None, :])
        update = dot(tl.reshape(by_pair, (PAIRS * PAIRS, SLICE * SLICE)), weights, update)

    pairs = tl.arange(0, PAIRS * PAIRS)
    i, j = first_row + pairs // PAIRS, first_column + pairs % PAIRS
    real = (i < rows) & (j < length)
    update = update * scale + tl.load(bias + channels).to(tl.float32)[None, :]
    update /= tl.load(count + wide(i) * count_row + j, real, 1.0)[:, None]
    target = z + (wide(i) * z_row + wide(j) * z_position)[:, None] + channels[None, :]
    tl.store(target, (tl.load(target, real[:, None], 0.0).to(tl.float32) + update).to(dtype), real[:, None])
