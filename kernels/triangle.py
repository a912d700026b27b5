"""The last two steps of triangle multiplication: the contraction, and the gated update of z in place.

Operands are [rows, positions, channels] views of channel-first memory, so positions have stride 1.
"""

from __future__ import annotations

from torch import Tensor

from .language import jit, linear_columns, position_tile, sigmoid, standardize, tile_pointers, tl
from .launch import launch, outer_strides, require_dense_channels, tile_for, tiles_in
from .linear import EPSILON, Linear, products
from .normed import Normed

# Some cuBLAS kernels compute offsets in 32 bits, so no operand may span more elements than this.
MOST_BLAS_ELEMENTS = 2**31 - 1
_AXES = "ikc", "jkc", "ijc"


def _axis_to_split(*operands: Tensor) -> str | None:
    """The axis that reaches furthest in an operand too large for BLAS. The summed one is never that long."""
    for x, axes in zip(operands, _AXES, strict=True):
        reach = {axis: (size - 1) * stride for axis, size, stride in zip(axes, x.shape, x.stride(), strict=True)}
        if sum(reach.values()) >= MOST_BLAS_ELEMENTS:
            return max(axes.replace("k", ""), key=reach.__getitem__)
    return None


def contract(left: Tensor, right: Tensor, out: Tensor) -> None:
    """out[i, j, c] = sum over k of left[i, k, c] * right[j, k, c]. Both kernel paths leave this to BLAS."""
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
    z: Tensor, contracted: Tensor, gate: Linear, output: Linear, eps: float, keep: Tensor | None = None
) -> None:
    """z += sigmoid(gate(standardize(z))) * output(standardize(contracted, eps)).

    `contracted` may have more rows or positions than z; they are ignored. For dropout, `keep` has the shape
    of z and multiplies the update.
    """
    update = Normed.of(contracted[: z.shape[0], : z.shape[1]], z.dtype, eps).project(output)
    z.addcmul_(update if keep is None else update.mul_(keep), Normed.of(z, z.dtype).project(gate).sigmoid_())


def triangle_output_triton(
    z: Tensor, contracted: Tensor, gate: Linear, output: Linear, eps: float, keep: Tensor | None = None
) -> None:
    require_dense_channels(z, gate, output, keep)
    rows, length, channels = z.shape
    tile = dict(tile_for("triangle_output", z, channels))
    tile["BLOCK_OUT"] = min(tile["BLOCK_OUT"], channels)
    launch(
        triangle_output, rows * tiles_in(length, tile["BLOCK"]),
        z, contracted[:rows], *gate, *output, keep, EPSILON, eps, length, contracted.shape[1],
        *outer_strides(z, keep), *contracted.stride(),
        updates=z, steps=channels / tile["BLOCK_OUT"], CHANNELS=channels, **tile,
    )  # fmt: skip


@jit("length")
def triangle_output(
    z, contracted, gate_weight, gate_bias, output_weight, output_bias, keep, z_eps, contracted_eps, length, stored,
    z_row, z_position, keep_row, keep_position, contracted_row, contracted_position, contracted_channel,
    CHANNELS: tl.constexpr, BLOCK: tl.constexpr, BLOCK_OUT: tl.constexpr,
):  # fmt: skip
    dtype = z.dtype.element_ty
    row, positions = position_tile(length, BLOCK)
    real = (positions < length)[:, None]
    channels = tl.arange(0, CHANNELS)
    source = tile_pointers(
        contracted, row, contracted_row, positions, contracted_position, channels, contracted_channel
    )
    # Masking by the padded length keeps these loads 16 bytes wide. Padding only reaches unstored results.
    sums = standardize(tl.load(source, (positions < stored)[:, None], 0.0), contracted_eps, CHANNELS).to(dtype)
    pair = tl.load(tile_pointers(z, row, z_row, positions, z_position, channels, 1), real, 0.0)
    normed = standardize(pair, z_eps, CHANNELS).to(dtype)
    tl.debug_barrier()  # No warp overwrites z while another still reads it.
    for start in range(0, CHANNELS, BLOCK_OUT):
        columns = start + tl.arange(0, BLOCK_OUT)
        update = linear_columns(sums, output_weight, output_bias, columns, CHANNELS)
        update *= sigmoid(linear_columns(normed, gate_weight, gate_bias, columns, CHANNELS))
        if keep is not None:
            update *= tl.load(tile_pointers(keep, row, keep_row, positions, keep_position, columns, 1), real, 0.0)
        target = tile_pointers(z, row, z_row, positions, z_position, columns, 1)
        tl.store(target, (tl.load(target, real, 0.0).to(tl.float32) + update).to(dtype), real)
