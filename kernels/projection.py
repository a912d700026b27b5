"""Layer norm, a projection and an optional gate in one pass:

    out = scale * linear(n) * sigmoid(gate(n)),  n = standardize(x)

x is [rows, length, channels]. `out` is [rows, stored, width] with any strides, so it may be channel-first.
Positions from `length` to `stored` are zeroed, which pads a later contraction and keeps stores aligned.
"""

from __future__ import annotations

from torch import Tensor

from .language import jit, linear_columns, position_tile, standardize, tile_pointers, tl
from .launch import launch, padded_width, require_dense_channels, tile_for, tiles_in
from .linear import EPSILON, Linear, product, standardized


def project_torch(x: Tensor, linear: Linear, out: Tensor, gate: Linear | None = None, scale: float = 1.0) -> None:
    normed = standardized(x, linear.weight.dtype).flatten(0, 1)
    rows, length, _ = x.shape
    direct = out.is_contiguous() and out.shape[1] == length

    def apply(layer: Linear, target: Tensor | None = None) -> Tensor:
        if out.stride(2) == 1:
            return product(normed, layer.weight, layer.bias, target)
        return product(layer.weight.T, normed.T, layer.bias[:, None]).T

    result = apply(linear, out.flatten(0, 1) if direct else None)
    if gate is not None:
        result.mul_(apply(gate).sigmoid_())
    if scale != 1.0:
        result.mul_(scale)
    if not direct:
        out[:, :length] = result.unflatten(0, (rows, length))
        out[:, length:].zero_()


def project_triton(x: Tensor, linear: Linear, out: Tensor, gate: Linear | None = None, scale: float = 1.0) -> None:
    require_dense_channels(x, linear, gate)
    rows, length, channels = x.shape
    _, stored, width = out.shape
    tile = dict(tile_for("project" if gate is None else "project_gated", linear.weight, channels))
    tile["BLOCK_OUT"] = min(tile["BLOCK_OUT"], padded_width(width))
    padded = None if stored == length and out.stride(2) == 1 else stored  # None: one variant for every length
    launch(
        project, rows * tiles_in(stored, tile["BLOCK"]),
        x, *linear, *(gate or (None, None)), out, EPSILON, scale, length, padded, *x.stride()[:2], *out.stride(),
        CHANNELS=channels, WIDTH=width, **tile,
    )  # fmt: skip


@jit("length")
def project(
    x, weight, bias, gate_weight, gate_bias, out, eps, scale, length, padded,
    x_row, x_position, out_row, out_position, out_channel,
    CHANNELS: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr, BLOCK_OUT: tl.constexpr,
):  # fmt: skip
    stored = length if padded is None else padded
    row, positions = position_tile(stored, BLOCK)
    real = (positions < length)[:, None]
    source = tile_pointers(x, row, x_row, positions, x_position, tl.arange(0, CHANNELS), 1)
    normed = standardize(tl.load(source, real, 0.0), eps, CHANNELS).to(weight.dtype.element_ty)
    for start in range(0, WIDTH, BLOCK_OUT):
        columns = start + tl.arange(0, BLOCK_OUT)
        result = linear_columns(normed, weight, bias, columns, WIDTH)
        if gate_weight is not None:
            result *= tl.sigmoid(linear_columns(normed, gate_weight, gate_bias, columns, WIDTH))
        tl.store(
            tile_pointers(out, row, out_row, positions, out_position, columns, out_channel),
            tl.where(real, result * scale, 0.0).to(out.dtype.element_ty),
            (positions < stored)[:, None] & (columns < WIDTH)[None, :],
        )
