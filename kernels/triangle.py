"""Run the last two steps of triangle multiplication: the contraction, and the gated update of z in place.

Operands are [rows, positions, channels] views of channel-first memory, so positions have stride 1.
"""

from __future__ import annotations

import torch
from torch import Tensor

from .language import jit, left_operand, linear_columns, position_tile, sigmoid, standardize, tile_pointers, tl, within
from .launch import dense_layer, launch, outer_strides, padded_width, position_tiles, tile_for, tiles_in
from .linear import EPSILON, Linear, products
from .normed import Normed

# Some cuBLAS kernels compute offsets in 32 bits, so no operand may span more elements than this.
MOST_BLAS_ELEMENTS = 2**31 - 1
_AXES = "ikc", "jkc", "ijc"


def _axis_to_split(*operands: Tensor) -> str | None:
    """Return the axis that reaches furthest in an operand too large for BLAS. The summed one is never that long."""
    for x, axes in zip(operands, _AXES, strict=True):
        reach = {axis: (size - 1) * stride for axis, size, stride in zip(axes, x.shape, x.stride(), strict=True)}
        if sum(reach.values()) >= MOST_BLAS_ELEMENTS:
            return max(axes.replace("k", ""), key=reach.__getitem__)
    return None


def contract(left: Tensor, right: Tensor, out: Tensor) -> None:
    """Write out[i, j, c] = sum over k of left[i, k, c] * right[j, k, c]. Both kernel paths leave this to BLAS."""
    if (axis := _axis_to_split(left, right, out)) is not None:
        halves = [
            x.tensor_split(2, axes.index(axis)) if axis in axes else (x, x)
            for x, axes in zip((left, right, out), _AXES, strict=True)
        ]
        for operands in zip(*halves, strict=True):
            contract(*operands)
        return
    products(left.permute(2, 0, 1), right.permute(2, 1, 0), out.permute(2, 0, 1))


def triangle_output_torch(
    z: Tensor, contracted: Tensor, gate: Linear, output: Linear, eps: float, keep: Tensor | None = None,
    z_eps: float = EPSILON, out: Tensor | None = None,
) -> None:  # fmt: skip
    """Add sigmoid(gate(standardize(z, z_eps))) * output(standardize(contracted, eps)) to z.

    `contracted` may have more rows or positions than z; they are ignored. For dropout, `keep` has the shape
    of z and multiplies the update. With `out`, the update is written there and z is only read.
    """
    dtype = output.weight.dtype
    update = Normed.of(contracted[: z.shape[0], : z.shape[1]], dtype, eps).project(output)
    factors = update if keep is None else update.mul_(keep), Normed.of(z, dtype, z_eps).project(gate).sigmoid_()
    z.addcmul_(*factors) if out is None else torch.mul(*factors, out=out)


def triangle_output_triton(
    z: Tensor, contracted: Tensor, gate: Linear, output: Linear, eps: float, keep: Tensor | None = None,
    z_eps: float = EPSILON, out: Tensor | None = None,
) -> None:  # fmt: skip
    (rows, length, channels), (_, stored, sums) = z.shape, contracted.shape
    padded, padded_sums = padded_width(channels), padded_width(sums)
    tile = tile_for("triangle_output", output.weight, max(channels, sums), BLOCK_OUT=padded)
    launch(
        triangle_output, position_tiles(rows, length, tile["BLOCK"]),
        (z, contracted[:rows], *dense_layer(gate, padded), *dense_layer(output, padded_sums), keep, out),
        (z_eps, eps, rows, length, stored, *outer_strides(z), *contracted.stride(), *outer_strides(keep),
         *outer_strides(out)), tile,
        updates=z if out is None else None, steps=tiles_in(channels, tile["BLOCK_OUT"]),
        CHANNELS=channels, PADDED=padded, SUMS=sums, PADDED_SUMS=padded_sums,
    )  # fmt: skip


@jit("rows", "length")
def triangle_output(
    z, contracted, gate_weight, gate_bias, output_weight, output_bias, keep, out, z_eps, contracted_eps,
    rows, length, stored, z_row, z_position, contracted_row, contracted_position, contracted_channel,
    keep_row, keep_position, out_row, out_position,
    CHANNELS: tl.constexpr, PADDED: tl.constexpr, SUMS: tl.constexpr, PADDED_SUMS: tl.constexpr,
    BLOCK: tl.constexpr, BLOCK_OUT: tl.constexpr, IN_REGISTERS: tl.constexpr = 0,
):  # fmt: skip
    dtype = output_weight.dtype.element_ty
    row, positions, exists = position_tile(rows, length, BLOCK)
    real = exists & (positions < length)[:, None]
    channels, summed = tl.arange(0, PADDED), tl.arange(0, PADDED_SUMS)
    source = tile_pointers(contracted, row, contracted_row, positions, contracted_position, summed, contracted_channel)
    # Masking by the padded length keeps these loads 16 bytes wide. Padding only reaches unstored results.
    sums = tl.load(source, within(exists & (positions < stored)[:, None], summed, SUMS), 0.0)
    sums = left_operand(standardize(sums, contracted_eps, SUMS), dtype, IN_REGISTERS)
    pairs = tile_pointers(z, row, z_row, positions, z_position, channels, 1)
    normed = standardize(tl.load(pairs, within(real, channels, CHANNELS), 0.0), z_eps, CHANNELS)
    normed = left_operand(normed, dtype, IN_REGISTERS)
    tl.debug_barrier()  # No warp overwrites z while another still reads it.
    for start in range(0, CHANNELS, BLOCK_OUT):
        columns = start + tl.arange(0, BLOCK_OUT)
        inside = within(real, columns, CHANNELS)
        update = linear_columns(sums, output_weight, output_bias, columns, CHANNELS)
        update *= sigmoid(linear_columns(normed, gate_weight, gate_bias, columns, CHANNELS))
        if keep is not None:
            update *= tl.load(tile_pointers(keep, row, keep_row, positions, keep_position, columns, 1), inside, 0.0)
        if out is None:
            target = tile_pointers(z, row, z_row, positions, z_position, columns, 1)
            update = tl.load(target, inside, 0.0).to(tl.float32) + update
        else:
            target = tile_pointers(out, row, out_row, positions, out_position, columns, 1)
        tl.store(target, update.to(target.dtype.element_ty), inside)
