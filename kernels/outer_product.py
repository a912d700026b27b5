"""Add the outer product mean to z in place, storing the 1,024 products of only some pairs at a time:

    z[i, j] += (scale * flatten(sum over s of left[i, s] x right[j, s]) @ weight + bias) / count[i, j]

left is [rows, depth, width] and right [length, depth, width], both with stride 1 along depth.
count is [rows, length] in fp32.
"""

from __future__ import annotations

import torch
from einops import rearrange
from torch import Tensor

from .language import dot, jit, position_tile, tile_pointers, tl, wide
from .launch import dense_layer, launch, outer_strides, position_tiles, tile_for, tiles_in
from .linear import Linear, product

# The twin stores the products of this many columns at a time. A CPU's chunk has 48 rows, and a square is fastest:
# 5% ahead of 16 columns on two Skylake cores. A GPU gets more, for fewer launches.
CPU_COLUMNS, GPU_COLUMNS = 48, 128
# The most pairs whose products the Triton path stores at a time, and the most columns that they span.
STORED_PAIRS, STORED_COLUMNS = 2**17, 1024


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
    """Add the outer product mean to z. BLAS sums over depth, which is faster than fusing that with the rest."""
    (rows, length, channels), width = z.shape, left.shape[2]
    tile = tile_for("outer_output", z, channels)
    stacked_left, stacked_right = left.mT.flatten(0, 1), right.mT.flatten(0, 1).T
    column_step = tiles_in(length, tiles_in(length, STORED_COLUMNS))
    row_step = min(rows, STORED_PAIRS // column_step)
    stored = z.new_empty(row_step * column_step * width**2)
    for i in range(0, rows, row_step):
        for j in range(0, length, column_step):
            part = z[i : i + row_step, j : j + column_step]
            height, breadth, _ = part.shape
            sums = stored.as_strided((height * width, breadth * width), (breadth * width, 1))
            ours, theirs = slice(i * width, (i + height) * width), slice(j * width, (j + breadth) * width)
            product(stacked_left[ours], stacked_right[:, theirs], out=sums)
            launch(
                outer_product, position_tiles(height, breadth, tile["BLOCK"]),
                (part, sums, *dense_layer(output), count[i:, j:]),
                (scale, height, breadth, *outer_strides(z), *outer_strides(count)), tile,
                updates=part, steps=width**2 / tile["BLOCK_IN"], CHANNELS=channels, WIDTH=width,
            )  # fmt: skip


@jit("rows", "length", "count", "count_row")
def outer_product(
    z, sums, weight, bias, count, scale, rows, length, z_row, z_position, count_row,
    CHANNELS: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr, BLOCK_IN: tl.constexpr,
):  # fmt: skip
    # `sums` is [rows, WIDTH, length, WIDTH], as BLAS leaves it, so the pairs are gathered as they are read.
    row, positions, exists = position_tile(rows, length, BLOCK)
    real, line = exists & (positions < length)[:, None], wide(length) * WIDTH
    channels, inputs = tl.arange(0, CHANNELS), tl.arange(0, BLOCK_IN)
    within = (inputs // WIDTH * line + inputs % WIDTH)[None, :]
    source = sums + (tl.minimum(row, rows - 1) * line + tl.minimum(positions, length - 1)[:, None]) * WIDTH + within
    update = tl.zeros((BLOCK, CHANNELS), tl.float32)
    for start in range(0, WIDTH * WIDTH, BLOCK_IN):
        weights = tl.load(weight + (start + inputs)[:, None] * CHANNELS + channels[None, :])
        first = start // WIDTH * line + (start % WIDTH if BLOCK_IN < WIDTH else 0)
        update = dot(tl.load(source + first), weights, update)
    update = update * scale + tl.load(bias + channels).to(tl.float32)[None, :]
    update *= 1 / tl.load(count + wide(row) * count_row + positions[:, None], real, 1.0)
    # With all of z's tile beside the update, registers would spill.
    halves = tl.split(update.reshape(BLOCK, 2, CHANNELS // 2).permute(0, 2, 1))
    target = tile_pointers(z, row, z_row, positions, z_position, tl.arange(0, CHANNELS // 2), 1)
    for index in tl.static_range(2):
        tl.store(target, (tl.load(target, real, 0.0).to(tl.float32) + halves[index]).to(z.dtype.element_ty), real)
        target += CHANNELS // 2
