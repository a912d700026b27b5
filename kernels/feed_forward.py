"""Add to x, in place, two projections around a hidden layer that is never written out:

    transition:        x += output(relu(hidden(n)))
    attention output:  x += output(sigmoid(hidden(n)) * values)

with n = standardize(x). x is [rows, length, channels] and values [rows, length, hidden].
For dropout, `keep` has the shape of x and multiplies the update.
"""

# Triton takes no annotation on the tuples that grow here.
# mypy: disable-error-code="assignment"
from __future__ import annotations

from torch import Tensor

from .language import dot, jit, left_operand, linear_columns, position_tile, sigmoid, standardize, tile_pointers, tl
from .launch import dense_layer, launch, outer_strides, position_tiles, tile_for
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
    (rows, length, channels), units = x.shape, hidden.bias.shape[0]
    kind = "transition" if values is None else "attention_output"
    tile = tile_for(kind, x, channels, BLOCK_HIDDEN=units, BLOCK_OUT=channels)
    if units % tile["BLOCK_HIDDEN"]:
        raise ValueError(f"the hidden width {units} is not a multiple of {tile['BLOCK_HIDDEN']}")
    launch(
        feed_forward, position_tiles(rows, length, tile["BLOCK"]),
        (x, *dense_layer(hidden), *dense_layer(output), values, keep),
        (EPSILON, rows, length, *outer_strides(x), *outer_strides(values), *outer_strides(keep)), tile,
        updates=x, steps=units / tile["BLOCK_HIDDEN"], CHANNELS=channels, HIDDEN=units,
    )  # fmt: skip


@jit("rows", "length")
def feed_forward(
    x, hidden_weight, hidden_bias, output_weight, output_bias, values, keep, eps, rows, length,
    x_row, x_position, values_row, values_position, keep_row, keep_position,
    CHANNELS: tl.constexpr, HIDDEN: tl.constexpr,
    BLOCK: tl.constexpr, BLOCK_HIDDEN: tl.constexpr, BLOCK_OUT: tl.constexpr, IN_REGISTERS: tl.constexpr = 0,
):  # fmt: skip
    dtype = x.dtype.element_ty
    row, positions, exists = position_tile(rows, length, BLOCK)
    real = exists & (positions < length)[:, None]
    source = tile_pointers(x, row, x_row, positions, x_position, tl.arange(0, CHANNELS), 1)
    normed = left_operand(standardize(tl.load(source, real, 0.0), eps, CHANNELS), dtype, IN_REGISTERS)
    # Triton gives each warp positions of its own only if no product is wider than BLOCK, so the update is in parts.
    columns, parts = tl.arange(0, BLOCK_OUT), ()
    for _ in tl.static_range(0, CHANNELS, BLOCK_OUT):
        parts += (tl.zeros((BLOCK, BLOCK_OUT), tl.float32),)
    for start in range(0, HIDDEN, BLOCK_HIDDEN):
        units = start + tl.arange(0, BLOCK_HIDDEN)
        activations = linear_columns(normed, hidden_weight, hidden_bias, units, HIDDEN)
        if values is None:
            # By default the maximum would turn a NaN into 0, and hide it from the finiteness check.
            activations = tl.maximum(activations, 0.0, propagate_nan=tl.PropagateNan.ALL)
        else:
            gated = tile_pointers(values, row, values_row, positions, values_position, units, 1)
            activations = sigmoid(activations) * tl.load(gated, real, 0.0).to(tl.float32)
        weights, summed = output_weight + units[:, None] * CHANNELS + columns[None, :], ()
        for index in tl.static_range(len(parts)):
            summed += (dot(activations.to(dtype), tl.load(weights + index * BLOCK_OUT), parts[index]),)
        parts = summed
    tl.debug_barrier()  # No warp overwrites x while another still reads it.
    for index in tl.static_range(len(parts)):
        channels = index * BLOCK_OUT + columns
        update = parts[index] + tl.load(output_bias + channels).to(tl.float32)[None, :]
        if keep is not None:
            update *= tl.load(tile_pointers(keep, row, keep_row, positions, keep_position, channels, 1), real, 0.0)
        target = tile_pointers(x, row, x_row, positions, x_position, channels, 1)
        tl.store(target, (tl.load(target, real, 0.0).to(tl.float32) + update).to(dtype), real)
