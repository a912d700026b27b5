"""Start Triton kernels, which no other module does. On meta tensors a launch is only reported."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .linear import Linear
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


def tile_for(kernel: str, operand: Tensor, width: int) -> Tile:
    """Return the tile for `kernel` when its products are in the operand's dtype."""
    table = current_table(operand)
    return table.entries[table.name_for(kernel, 8 * operand.itemsize, padded_width(width))]


def require_dense_channels(*operands: Tensor | Linear | None) -> None:
    for operand in operands:
        if isinstance(operand, Linear) and not all(part.is_contiguous() for part in operand):
            raise ValueError("kernel weights must be contiguous")
        if isinstance(operand, Tensor) and operand.shape[-1] > 1 and operand.stride(-1) != 1:
            raise ValueError(f"the last dimension needs stride 1, but strides are {operand.stride()}")


def outer_strides(*operands: Tensor | None) -> list[int]:
    """Return the first two strides of each operand, or zeros for one that is absent."""
    return [stride for x in operands for stride in ((0, 0) if x is None else x.stride()[:2])]


def optional_operand(x: Tensor | None) -> tuple[Any, Any, Any]:
    """Return an operand and its first two strides. None is no parameter, so it leaves the machine code as it is."""
    if x is None:
        return None, None, None
    return x.view(torch.uint8) if x.dtype == torch.bool else x, x.stride(0), x.stride(1)


def launch(
    kernel: Any, programs: int, *args: Any, updates: Tensor | None = None, steps: float = 1, **constants: Any
) -> None:
    """Start a kernel on a grid of one axis, since the other two stop at 65,535."""
    devices = {arg.device for arg in args if isinstance(arg, Tensor)}
    if len(devices) != 1:
        raise ValueError(f"{kernel.__name__} got tensors on {sorted(map(str, devices))}")
    if programs >= 2**31:
        raise ValueError(f"{kernel.__name__} would need {programs} programs; pass fewer rows at a time")
    if programs == 0:
        return
    constants["enable_fp_fusion"] = True  # Triton 3.10 changes the default.
    if observer := _OBSERVER.get():
        observer(Launch(kernel, programs, args, constants, updates, steps))
    if devices.pop().type != "meta":
        kernel[(programs,)](*args, **constants)


def tiles_in(length: int, block: int) -> int:
    return -(-length // block)


def padded_width(width: int) -> int:
    """Round a width up to a power of two, and to at least the 16 that a tensor-core product needs."""
    return max(16, 1 << (width - 1).bit_length())


def padded_layer(layer: Linear) -> Linear:
    """Return the layer with a row of weights for each channel of a padded tile."""
    missing = padded_width(len(layer.weight)) - len(layer.weight)
    return Linear(F.pad(layer.weight, (0, 0, 0, missing)), layer.bias) if missing else layer
