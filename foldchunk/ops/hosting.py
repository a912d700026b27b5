"""Run a fold's kernels inside another program, whose settings stay as they are."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial, wraps
from typing import ParamSpec, TypeVar

import torch
from torch import Tensor

from foldchunk.base.errors import DoesNotFitError
from foldchunk.kernels.language import interpreting, triton
from foldchunk.kernels.launch import capability_of, current_table, using_tiles
from foldchunk.kernels.tiles import shipped_table
from foldchunk.runtime.group import Group
from foldchunk.runtime.memory import free_bytes
from foldchunk.runtime.workspace import Workspace

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def triton_runs_on(x: Tensor) -> bool:
    """Return whether the Triton kernels can take x. Meta tensors trace what a GPU would do."""
    if triton is None or x.dtype == torch.float64:
        return False
    return capability_of(x.device) >= 80 if x.is_cuda else x.is_meta or interpreting()


def workspace_on(device: torch.device, size: int) -> Workspace:
    return Workspace(size, Group(device), partial(free_bytes, device))


@contextmanager
def hosted(x: Tensor) -> Iterator[None]:
    """Run the block on the device of x, without autocast, and with the tiles for wide layers.

    Triton launches on the current device, and autocast would change the types inside a twin.
    """
    table = current_table(x).updated(shipped_table("wide").entries)
    no_autocast = nullcontext() if x.is_meta else torch.autocast(x.device.type, enabled=False)
    try:
        with torch.cuda.device_of(x), no_autocast, using_tiles(table):
            yield
    except DoesNotFitError:
        # Programs catch this type, or look for these words, to skip an input that is too large.
        raise torch.OutOfMemoryError(f"{x.device} is out of memory even at the smallest chunk size.") from None


def uncompiled(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Wrap a function as `torch.compiler.disable` does, without the seconds that importing the compiler takes."""

    @wraps(function)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        return (torch.compiler.disable(function) if torch.compiler.is_compiling() else function)(*args, **kwargs)

    return call
