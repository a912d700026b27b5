"""Weights as the kernels take them, and the PyTorch pieces that the twins share."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

EPSILON = 1e-5


class Linear(NamedTuple):
    """x @ weight + bias, both contiguous. A layer norm's scale and offset may be folded in."""

    weight: Tensor  # [in, out]
    bias: Tensor  # [out]

    def __call__(self, x: Tensor) -> Tensor:
        return product(x.flatten(0, -2), self.weight, self.bias).unflatten(0, x.shape[:-1])


class Norm(NamedTuple):
    scale: Tensor
    offset: Tensor


def lacks_half_arithmetic(x: Tensor) -> bool:
    """Most CPUs emulate 16-bit products, 50 times slower than fp32 (measured on an AMD EPYC)."""
    return x.is_cpu and x.itemsize == 2


def product(a: Tensor, b: Tensor, bias: Tensor | None = None, out: Tensor | None = None) -> Tensor:
    """a @ b + bias for matrices, accumulated in at least fp32."""
    if lacks_half_arithmetic(a):
        result = product(a.float(), b.float(), None if bias is None else bias.float())
        return result.to(a.dtype) if out is None else out.copy_(result)
    return torch.mm(a, b, out=out) if bias is None else torch.addmm(bias, a, b, out=out)


def standardized(x: Tensor, dtype: torch.dtype, eps: float = EPSILON) -> Tensor:
    """Layer norm without scale or offset, as a new contiguous tensor."""
    return F.layer_norm(x.to(dtype, memory_format=torch.contiguous_format).contiguous(), x.shape[-1:], eps=eps)


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
