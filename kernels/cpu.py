"""Choose which of PyTorch's two matrix libraries multiplies on this CPU: its default (MKL on x86), or oneDNN.

The choice follows from the CPU's features and a product's shape, never from a clock or the number of threads, so
every run on one kind of CPU makes the same one.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

# A call to oneDNN costs as much as 4 million multiply-adds before it starts (measured on a Skylake Xeon).
_LEAST_MULTIPLY_ADDS = 2**22


@dataclass(frozen=True)
class Cpu:
    onednn_dtypes: frozenset[torch.dtype]  # those that oneDNN multiplies faster than the default library does fp32
    amx: bool  # matrix units for bf16, which PyTorch's attention uses
    cores: int  # of the machine, whatever this process may use

    @classmethod
    def of(cls, features: Mapping[str, Any]) -> "Cpu":
        """Describe a CPU from `torch.cpu.get_capabilities()`.

        MKL leaves AVX-512 unused on AMD's CPUs, the only ones with SSE4a. Measured in fp32, MKL against oneDNN:
        157 and 392 GFLOP/s on two Zen 5 cores, 90 and 75 on one Skylake core, and alike on an older EPYC.
        """
        amx = features.get("amx_bf16", False)
        faster = {
            torch.float32: features.get("sse4a") and features.get("avx512_f"),
            torch.bfloat16: amx or features.get("avx512_bf16"),
        }
        return cls(frozenset(filter(faster.get, faster)), amx, features.get("num_physical_cores", 1))


@cache
def this_cpu() -> Cpu:
    return Cpu.of(torch.cpu.get_capabilities() if torch.backends.mkldnn.is_available() else {})


def suits_onednn(a: Tensor, b: Tensor) -> bool:
    """Return whether oneDNN should multiply these matrices, or batches of them."""
    large = a.shape[-2] * a.shape[-1] * b.shape[-1] >= _LEAST_MULTIPLY_ADDS
    return a.is_cpu and large and a.dtype in this_cpu().onednn_dtypes


def _dense(matrix: Tensor) -> Tensor:
    """Return the matrix dense, by rows or columns as it lies. With gaps, oneDNN may use its slow reference code."""
    return matrix.T.contiguous().T if matrix.stride(0) < matrix.stride(1) else matrix.contiguous()


def onednn_product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return a @ b + bias, accumulated in fp32. Only the operator that torch.compile uses reaches oneDNN in fp32."""
    row_bias = bias.contiguous() if bias is not None and bias.dim() == 1 else None
    result = torch.ops.mkldnn._linear_pointwise.default(a.contiguous(), _dense(b).T, row_bias, "none", [], "")
    return result if bias is None or row_bias is not None else result.add_(bias)


def onednn_products(a: Tensor, b: Tensor) -> Tensor:
    """Return result[m, g, n] = sum over k of a[m, g, k] * b[g, n, k], for contiguous operands.

    PyTorch has no way to oneDNN's batched product in fp32, but this is also a grouped 1 x 1 convolution.
    """
    length, groups, depth = a.shape
    if groups == 1:
        return onednn_product(a[:, 0], b[0].T)[:, None]
    image = a.view(1, 1, length, groups * depth).permute(0, 3, 1, 2)
    result = torch.mkldnn_convolution(image, b.view(-1, depth, 1, 1), None, (0, 0), (1, 1), (1, 1), groups)
    return result.permute(0, 2, 3, 1).reshape(length, groups, -1)
