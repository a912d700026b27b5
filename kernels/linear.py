"""Define weights as the kernels take them, and the PyTorch pieces that the twins share."""

from typing import NamedTuple

import torch
from torch import Tensor

from .cpu import onednn_product, suits_onednn

EPSILON = 1e-5


class Linear(NamedTuple):
    """This layer computes x @ weight + bias, both contiguous. A layer norm's scale and offset may be folded in."""

    weight: Tensor  # [in, out]
    bias: Tensor  # [out]

    def __call__(self, x: Tensor) -> Tensor:
        return product(x.flatten(0, -2), self.weight, self.bias).unflatten(0, x.shape[:-1])

    def after(self, norm: "Norm") -> "Linear":
        """Return the layer that takes standardized values, with the norm's scale and offset folded in."""
        return Linear(norm.scale[:, None] * self.weight, norm.offset @ self.weight + self.bias)

    def split(self, width: int) -> tuple["Linear", "Linear"]:
        """Return the layers that give the first `width` outputs, and the rest."""
        first, rest = self.weight[:, :width].contiguous(), self.weight[:, width:].contiguous()
        return Linear(first, self.bias[:width]), Linear(rest, self.bias[width:])


class Norm(NamedTuple):
    scale: Tensor
    offset: Tensor


def product(a: Tensor, b: Tensor, bias: Tensor | None = None, out: Tensor | None = None) -> Tensor:
    """Return a @ b + bias for matrices, accumulated in at least fp32."""
    if suits_onednn(a, b):
        result = onednn_product(a, b, bias)
    elif a.is_cpu and a.itemsize == 2:
        # Where a CPU emulates 16-bit products, they are 50 times slower than fp32 (measured on an AMD EPYC).
        result = product(a.float(), b.float(), None if bias is None else bias.float())
    else:
        return torch.mm(a, b, out=out) if bias is None else torch.addmm(bias, a, b, out=out)
    return result.to(a.dtype) if out is None else out.copy_(result)


def products(a: Tensor, b: Tensor, out: Tensor) -> None:
    """Write the `product` of each pair in a batch of matrices to `out`."""
    if suits_onednn(a, b) or (a.is_cpu and a.itemsize == 2):
        for left, right, target in zip(a, b, out, strict=True):
            product(left, right, out=target)
    else:
        torch.bmm(a, b, out=out)


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
