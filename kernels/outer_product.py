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
from .launch import launch, require_dense_channels, tile_for, tiles_in
from .linear import Linear, product

# The twin stores the products of this many columns at a time. A CPU's chunk has 48 rows, and a square is fastest:
# 5% ahead of 16 columns on two Skylake cores. A GPU gets more, for fewer launches.
CPU_COLUMNS, GPU_COLUMNS = 48, 128
# The most rows and columns whose products the Triton path stores at a time.
STORED_PAIRS = 128, 1024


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
    require_dense_channels(z, left.mT, right.mT, output, count)
    rows, length, channels = z.shape
    width, tile = left.shape[2], tile_for("outer_output", z, channels)
    stacked_left, stacked_right = left.mT.flatten(0, 1), right.mT.flatten(0, 1)
    row_step, column_step = min(rows, STORED_PAIRS[0]), tiles_in(length, tiles_in(length, STORED_PAIRS[1]))
    stored = z.new_empty(row_step * column_step * width**2)
    for i in range(0, rows, row_step):
        for j in range(0, length, column_step):
            part = z[i : i + row_step, j : j + column_step]
            height, breadth = part.shape[:2]
            sums = stored[: height * breadth * width**2].view(height * width, breadth * width)
            product(stacked_left[i * width :][: len(sums)], stacked_right[j * width :][: sums.shape[1]].T, out=sums)
            launch(
                outer_product, height * tiles_in(breadth, tile["BLOCK"]),
                part, sums, *output, count[i:, j:], scale, breadth, *z.stride()[:2], count.stride(0),
                updates=part, steps=width**2 / tile["BLOCK_IN"], CHANNELS=channels, WIDTH=width, **tile,
            )  # fmt: skip


@jit("length", "count", "count_row")
def outer_product(
    z, sums, weight, bias, count, scale, length, z_row, z_position, count_row,
    CHANNELS: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr, BLOCK_IN: tl.constexpr,
):  # fmt: skip
    # `sums` is [rows, WIDTH, length, WIDTH], as BLAS leaves it, so the pairs are gathered as they are read.
    row, positions = position_tile(length, BLOCK)
    real, line = (positions < length)[:, None], wide(length) * WIDTH
    channels, inputs = tl.arange(0, CHANNELS), tl.arange(0, BLOCK_IN)
    within = (inputs // WIDTH * line + inputs % WIDTH)[None, :]
    source = sums + wide(row) * WIDTH * line + tl.minimum(positions, length - 1)[:, None] * WIDTH + within
    update = tl.zeros((BLOCK, CHANNELS), tl.float32)
    for start in range(0, WIDTH * WIDTH, BLOCK_IN):
        weights = tl.load(weight + (start + inputs)[:, None] * CHANNELS + channels[None, :])
        first = start // WIDTH * line + (start % WIDTH if BLOCK_IN < WIDTH else 0)
        update = dot(tl.load(source + first), weights, update)
    update = update * scale + tl.load(bias + channels).to(tl.float32)[None, :]
    update *= 1 / tl.load(count + wide(row) * count_row + positions[:, None], real, 1.0)
    target = tile_pointers(z, row, z_row, positions, z_position, channels, 1)
    tl.store(target, (tl.load(target, real, 0.0).to(tl.float32) + update).to(z.dtype.element_ty), real)
