"""Check a caller's arguments. Each refusal names the argument."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from foldchunk.base.errors import InputError

_DTYPES = (torch.bfloat16, torch.float16, torch.float32)


class ArgumentError(InputError, ValueError):
    """An argument of a function in `foldchunk.ops` cannot be used."""


def require_tensors(required: Mapping[str, Any], optional: Mapping[str, Any]) -> None:
    """Check that all are dense tensors on the device of the first, and that none asks for a gradient."""
    tensors = {**required, **{name: x for name, x in optional.items() if x is not None}}
    first = next(iter(tensors))
    for name, x in tensors.items():
        if not isinstance(x, Tensor) or x.layout != torch.strided or x.is_complex():
            kind = f"{x.dtype} in {x.layout}" if isinstance(x, Tensor) else type(x).__name__
            raise ArgumentError(f"{name} must be a dense tensor of real numbers; got {kind}.")
        if x.device != tensors[first].device:
            raise ArgumentError(f"{name} is on {x.device}, but {first} is on {tensors[first].device}.")
        if x.device.type not in ("cuda", "cpu", "meta"):
            raise ArgumentError(f"{name} is on {x.device}. Only CUDA and the CPU are supported.")
        if x.requires_grad and torch.is_grad_enabled():
            raise ArgumentError(
                f"{name} requires grad, but foldchunk.ops is for inference and computes no gradients. "
                "Call it under torch.no_grad() or torch.inference_mode()."
            )


def product_dtype(name: str, x: Tensor) -> torch.dtype:
    """Return the type in which x is multiplied: autocast's where that is on, or else its own."""
    if x.dtype == torch.float64 and x.is_cpu:
        return x.dtype
    if x.dtype not in _DTYPES:
        raise ArgumentError(f"{name} must have dtype bfloat16, float16 or float32, or float64 on a CPU; got {x.dtype}.")
    autocast = not x.is_meta and torch.is_autocast_enabled(x.device.type)
    return torch.get_autocast_dtype(x.device.type) if autocast else x.dtype


def shaped(name: str, x: Tensor, axes: str, shape: Sequence[int], shared: int = 0) -> Tensor:
    """Return a view of x with `shape`. Leading ones may be left out, and the first `shared` sizes may be 1."""
    sizes = (1,) * (len(shape) - x.dim()) + x.shape
    if len(sizes) != len(shape) or any(
        size != wanted and (size != 1 or axis >= shared)
        for axis, (size, wanted) in enumerate(zip(sizes, shape, strict=True))
    ):
        raise ArgumentError(f"{name} must have the shape {axes}, here {list(shape)}; got {list(x.shape)}.")
    return x.expand(*shape)


def finite_number(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not math.isfinite(value):
        raise ArgumentError(f"{name} must be a finite number; got {value!r}.")
    return float(value)
