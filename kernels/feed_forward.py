"""Add to x, in place, two projections around a hidden layer that is never written out:

    transition:        x += output(relu(hidden(n)))
    attention output:  x += output(sigmoid(hidden(n)) * values)

with n = standardize(x). x is [rows, length, channels] and values [rows, length, hidden].
For dropout, `keep` has the shape of x and multiplies the update.
"""

from __future__ import annotations

from torch import Tensor

from .language import dot, jit, linear_columns, position_tile, sigmoid, standardize, tile_pointers, tl
from .launch import launch, outer_strides, require_dense_channels, tile_for, tiles_in
from .linear import EPSILON, Linear
from .normed import Normed


def feed_forward_torch(
    x: Tensor, hidden: Linear, output: Linear, values: Tensor | None = None, keep: Tensor | None = None
) -> None:
    activations = Normed.of(x, x.dtype).project(hidden)
    update = output(activations.relu_() if values is None else activations.sigmoid_().mul_(values))
    x.add_(update if keep is None else update.mul_(keep))


def feed_forward_triton(
    x: Tensor, hidden: Linear, output: Linear, values: Tensor | None = None, keep: Tensor | None = None
) -> None:
    require_dense_channels(x, hidden, output, values, keep)
    rows, length, channels = x.shape
    tile = dict(tile_for("transition" if values is None else "attention_output", x, channels))
    tile["BLOCK_HIDDEN"] = min(tile["BLOCK_HIDDEN"], len(hidden.bias))
    if keep is not None and channels > 128:
        tile["num_warps"] = max(8, tile.get("num_warps", 4))  # With fewer, a mask this wide makes registers spill.
    if len(hidden.bias) % tile["BLOCK_HIDDEN"]:
        raise ValueError(f"the hidden width {len(hidden.bias)} is not a multiple of {tile['BLOCK_HIDDEN']}")
    launch(
        feed_forward, rows * tiles_in(length, tile["BLOCK"]),
        x, *hidden, *output, values, keep, EPSILON, length, *outer_strides(x, values, keep),
        updates=x, steps=len(hidden.bias) / tile["BLOCK_HIDDEN"], CHANNELS=channels, HIDDEN=len(hidden.bias), **tile,
    )  # fmt: skip


@jit("length")
def feed_forward(
    x, hidden_weight, hidden_bias, output_weight, output_bias, values, keep, eps, length,
    x_row, x_position, values_row, values_position, keep_row, keep_position,
    CHANNELS: tl.constexpr, HIDDEN: tl.constexpr, BLOCK: tl.constexpr, BLOCK_HIDDEN: tl.constexpr,
):  # fmt: skip
    dtype = x.dtype.element_ty
    row, positions = position_tile(length, BLOCK)
    real = (positions < length)[:, None]
    channels = tl.arange(0, CHANNELS)
    target = tile_pointers(x, row, x_row, positions, x_position, channels, 1)
    normed = standardize(tl.load(target, real, 0.0), eps, CHANNELS).to(dtype)
    update = tl.zeros((BLOCK, CHANNELS), tl.float32)
    for start in range(0, HIDDEN, BLOCK_HIDDEN):
        units = start + tl.arange(0, BLOCK_HIDDEN)
        activations = linear_columns(normed, hidden_weight, hidden_bias, units, HIDDEN)
        if values is None:
            # By default the maximum would turn a NaN into 0, and hide it from the finiteness check.
            activations = tl.maximum(activations, 0.0, propagate_nan=tl.PropagateNan.ALL)
        else:
            source = tile_pointers(values, row, values_row, positions, values_position, units, 1)
            activations = sigmoid(activations) * tl.load(source, real, 0.0).to(tl.float32)
        weights = tl.load(output_weight + units[:, None] * CHANNELS + channels[None, :])
        update = dot(activations.to(dtype), weights, update)
    update += tl.load(output_bias + channels).to(tl.float32)[None, :]
    if keep is not None:
        update *= tl.load(tile_pointers(keep, row, keep_row, positions, keep_position, channels, 1), real, 0.0)
    tl.debug_barrier()  # No warp overwrites x while another still reads it.
    tl.store(target, (tl.load(target, real, 0.0).to(tl.float32) + update).to(dtype), real)
