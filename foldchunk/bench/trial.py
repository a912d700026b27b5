"""Hold what a sweep needs to know of one piece of work, and of one way to do it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from foldchunk.kernels import TORCH, Kernels


@dataclass(frozen=True)
class Work:
    """Work is a call with its operands ready. Only `run` is timed."""

    run: Callable[[], Any]
    operands: Any  # every tensor that it holds between runs
    result: Callable[[Any], Tensor]  # from what `run` returned to the result, laid out as ours is
    warm_up: Callable[[], Any] | None = None  # a shorter call with the same kernels and the same peak


@dataclass(frozen=True)
class Implementation:
    """An implementation is a whole set of kernels, or a peer with its own attention or triangle multiplication."""

    name: str
    kernels: Kernels = TORCH
    fused: bool = False  # whether chunks are sized as for the Triton kernels
    attention: Callable[..., Work] | None = None
    multiplication: Callable[..., Work] | None = None


@dataclass(frozen=True)
class Trial:
    work: Work
    size: str
    flops: float
    least_bytes: int  # each input read once and each output written once
    error: float
    error_basis: str
    error_limit: float


# A peer may round differently, as TF32 does, and a layer gathers many roundings. Past this it is simply wrong.
GROSS_ERROR = 0.05
