"""Import Triton where it is installed, and define the device functions that the kernels share."""

from __future__ import annotations

from typing import Any

try:
    import triton
    import triton.language as tl
except ImportError:  # Triton has wheels for Linux only. The PyTorch twins still work.
    triton = tl = None  # type: ignore[assignment]


def jit(*unspecialized: str) -> Any:
    """Return the decorator `triton.jit`. The named arguments may take any value without causing a recompilation."""
    return triton.jit(do_not_specialize=list(unspecialized)) if triton else lambda function: function


def constant(value: float) -> Any:
    """Return the value as a global that device functions may read."""
    return tl.constexpr(value) if triton else value


def interpreting() -> bool:
    return triton is not None and bool(triton.knobs.runtime.interpret)


@jit()
def wide(index):
    """Widen an index to 64 bits. Each is widened before it meets a stride: offsets pass 2**31 at 4,097 residues."""
    return index.to(tl.int64)


@jit()
def position_tile(rows, length, BLOCK: tl.constexpr):
    """Return the row and the position of this program's BLOCK places, and whether the row exists.

    A tile runs on into the next row, since one for each row would be a fifth empty at 400 residues. Rows are padded
    to 16 for aligned accesses, and to one tile. `position_tiles` in launch.py counts the programs.
    """
    sixteens, first = tl.cdiv(tl.maximum(length, BLOCK), 16), tl.program_id(0) * (BLOCK // 16)
    places = first % sixteens * 16 + tl.arange(0, BLOCK)
    wrapped = places >= sixteens * 16
    row = (first // sixteens + wrapped.to(tl.int32))[:, None]
    return row, tl.where(wrapped, places - sixteens * 16, places), row < rows


@jit()
def tile_pointers(base, row, row_stride, positions, position_stride, channels, channel_stride):
    offsets = wide(positions)[:, None] * position_stride + wide(channels)[None, :] * channel_stride
    return base + wide(row) * row_stride + offsets


@jit()
def within(positions, channels, CHANNELS: tl.constexpr):
    """Return a mask of positions, which also hides channels past CHANNELS where a tile can reach any."""
    if tl.constexpr(CHANNELS) % channels.shape[0] != 0:
        positions = positions & (channels < CHANNELS)[None, :]
    return positions


@jit()
def standardize(x, eps, CHANNELS: tl.constexpr):
    """Return the layer norm of x without scale or offset, in fp32. Columns past CHANNELS must hold zeros."""
    x = x.to(tl.float32)
    centred = x - (tl.sum(x, 1) / CHANNELS)[:, None]
    if x.shape[1] != CHANNELS:
        centred = tl.where(tl.arange(0, x.shape[1])[None, :] < CHANNELS, centred, 0.0)
    return centred * tl.rsqrt(tl.sum(centred * centred, 1) / CHANNELS + eps)[:, None]


@jit()
def left_operand(x, dtype: tl.constexpr, IN_REGISTERS: tl.constexpr):
    """Return x in `dtype`, for a loop of products. Triton would read it from shared memory again for each of them.

    IN_REGISTERS prevents that. It multiplies x by ones that come from the tensor cores, which gives x their layout.
    """
    x = x.to(dtype)
    if IN_REGISTERS:
        ones = tl.dot(tl.full((x.shape[0], 16), 1 / 16, dtype), tl.full((16, 8), 1.0, dtype))
        x *= tl.max(ones, 1).to(dtype)[:, None]
    return x


@jit()
def sigmoid(x):
    """Return the sigmoid in five instructions. `tl.sigmoid` spends twelve guarding its exponential and division."""
    root = tl.rsqrt(1 + tl.exp2(x * -1.4426950408889634))
    return root * root


@jit()
def dot(a, b, accumulator):
    """Add a @ b to the accumulator on tensor cores. fp32 takes three TF32 products: one alone keeps only 10 bits."""
    if a.dtype == tl.float32:
        accumulator = tl.dot(a, b, accumulator, input_precision="tf32x3")
    else:
        accumulator = tl.dot(a, b, accumulator)
    return accumulator


@jit()
def linear_columns(x, weight, bias, columns, WIDTH: tl.constexpr):
    """Return x @ weight[:, columns] + bias[columns], in fp32. Columns past WIDTH give zeros."""
    pointers = weight + tl.arange(0, x.shape[1])[:, None] * WIDTH + columns[None, :]
    if tl.constexpr(WIDTH) % columns.shape[0] == 0:
        weights, biases = tl.load(pointers), tl.load(bias + columns)
    else:
        weights = tl.load(pointers, columns[None, :] < WIDTH, 0.0)
        biases = tl.load(bias + columns, columns < WIDTH, 0.0)
    return dot(x, weights, tl.zeros((x.shape[0], columns.shape[0]), tl.float32)) + biases.to(tl.float32)[None, :]
