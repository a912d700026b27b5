"""Start Triton kernels, which no other module does. On meta tensors a launch is only reported."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .linear import Linear, round_up
from .tiles import Tile, TileTable, shipped_table, table_for


@dataclass(frozen=True)
class Launch:
    kernel: Any
    programs: int
    args: tuple[Any, ...]
    constants: dict[str, Any]
    updates: Tensor | None  # the operand that is both read and written
    steps: float  # trips of the main loop in each program


_TABLE: ContextVar[TileTable | None] = ContextVar("tile_table", default=None)
_OBSERVER: ContextVar[Callable[[Launch], None] | None] = ContextVar("launch_observer", default=None)


@contextmanager
def _setting(variable: ContextVar, value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def using_tiles(table: TileTable) -> Any:
    """Return a context manager in which tiles come from `table`, whatever the device."""
    return _setting(_TABLE, table)


def observing(observer: Callable[[Launch], None]) -> Any:
    """Return a context manager in which each launch is reported to `observer`."""
    return _setting(_OBSERVER, observer)


def capability_of(device: torch.device | int) -> int:
    """Return the card's compute capability as a whole number: 80 for 8.0."""
    card = torch.cuda.get_device_properties(device)
    return 10 * card.major + card.minor


def current_table(operand: Tensor) -> TileTable:
    if (table := _TABLE.get()) is not None:
        return table
    if operand.is_cuda:
        return table_for(capability_of(operand.device))
    return shipped_table("interpreter" if operand.is_cpu else "sm_80")


def tile_for(kernel: str, operand: Tensor, width: int, **most: int) -> Tile:
    """Return the tile for `kernel` when its products are in the operand's dtype, with no size above its `most`."""
    table, key = current_table(operand), (kernel, operand.itemsize, width, *most.items())
    if (tile := table.found.get(key)) is None:
        entry = table.entries[table.name_for(kernel, 8 * operand.itemsize, padded_width(width))]
        tile = table.found[key] = {**entry, **{name: min(size, entry.get(name, size)) for name, size in most.items()}}
    return tile


def outer_strides(x: Tensor | None) -> tuple[Any, ...]:
    """Return all strides but the last, which must be 1. An absent operand gives two Nones, which are no parameters."""
    if x is None:
        return None, None
    strides = x.stride()
    if strides[-1] != 1 and x.shape[-1] > 1:
        raise ValueError(f"the last dimension needs stride 1, but strides are {strides}")
    return strides[:-1]


def dense_layer(layer: Linear | None, inputs: int = 0) -> tuple[Tensor | None, Tensor | None]:
    """Return a layer as a kernel reads it: contiguous, and with a row of weights for each of at least `inputs`."""
    if layer is None:
        return None, None
    weight, bias = layer
    if not (weight.is_contiguous() and bias.is_contiguous()):
        raise ValueError("kernel weights must be contiguous")
    missing = inputs - weight.shape[0]
    return (F.pad(weight, (0, 0, 0, missing)), bias) if missing > 0 else layer


def as_bytes(mask: Tensor | None) -> Tensor | None:
    return mask.view(torch.uint8) if mask is not None and mask.dtype == torch.bool else mask


def launch(
    kernel: Any, programs: int, tensors: tuple[Any, ...], numbers: tuple[Any, ...], tile: Tile,
    updates: Tensor | None = None, steps: float = 1, **constants: Any,
) -> None:  # fmt: skip
    """Start a kernel, which takes its tensors first, on a grid of one axis, since the other two stop at 65,535."""
    device = tensors[0].device
    for tensor in tensors:
        if tensor is not None and tensor.device != device:
            raise ValueError(f"{kernel.__name__} got tensors on {device} and {tensor.device}")
    if programs >= 2**31:
        raise ValueError(f"{kernel.__name__} would need {programs} programs; pass fewer rows at a time")
    if programs == 0:
        return
    constants.update(tile, enable_fp_fusion=True)  # Triton 3.10 changes the default.
    if observer := _OBSERVER.get():
        observer(Launch(kernel, programs, tensors + numbers, constants, updates, steps))
    if not tensors[0].is_meta:
        kernel[(programs,)](*tensors, *numbers, **constants)


def tiles_in(length: int, block: int) -> int:
    return -(-length // block)


def position_tiles(rows: int, length: int, block: int) -> int:
    """Return the programs that cover all positions with `position_tile`."""
    return tiles_in(rows * round_up(max(length, block), 16), block) if length else 0


@cache
def padded_width(width: int) -> int:
    """Round a width up to a power of two, and to at least the 16 that a tensor-core product needs."""
    return max(16, 1 << (width - 1).bit_length())
