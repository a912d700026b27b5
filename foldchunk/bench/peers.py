"""Call other projects' kernels. Each gets its operands in the layout that it prefers, outside the timed call."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from foldchunk.bench.trial import Implementation, Work
from foldchunk.bench.whole_multiplication import UPDATE, update_work
from foldchunk.model.parameters import TriangleMultiplication


def _gpu_function(package: str, name: str, operand: Tensor) -> Callable[..., Any]:
    try:
        module = importlib.import_module(package)
    except ModuleNotFoundError as error:
        raise NotImplementedError(f"{error.name or package} is not installed") from error
    if not operand.is_cuda:
        raise NotImplementedError("it needs a GPU")
    return getattr(module, name)


def _heads_first(*operands: Tensor) -> list[Tensor]:
    return [x.transpose(1, 2).contiguous() for x in operands]


def _sdpa(cudnn: bool, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, mask: Tensor | None) -> Work:
    if cudnn and not query.is_cuda:
        raise NotImplementedError("it needs a GPU")
    if bias is not None and mask is not None:
        raise NotImplementedError("it takes a bias or a mask, and their sum is as large as all the logits")
    streaming = SDPBackend.EFFICIENT_ATTENTION if query.is_cuda else SDPBackend.FLASH_ATTENTION
    operands = _heads_first(query, key, value)
    if bias is not None:
        operands.append(bias[None, :, :, : key.shape[1]])
    elif mask is not None:
        operands.append(mask[:, None, None, :])

    def run() -> Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION if cudnn else streaming):
            return F.scaled_dot_product_attention(*operands, scale=1.0)  # type: ignore[arg-type, misc]

    return Work(run, operands, lambda out: out.transpose(1, 2))


def _flex(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, mask: Tensor | None) -> Work:
    from torch.nn.attention.flex_attention import flex_attention

    if query.shape[3] < 16:
        raise NotImplementedError("it needs heads of at least 16 channels")
    if bias is not None:
        bias = bias[:, :, : key.shape[1]].contiguous()

    def adjusted(score: Tensor, row: Tensor, head: Tensor, position: Tensor, other: Tensor) -> Tensor:
        if bias is not None:
            score = score + bias[head, position, other]
        return score if mask is None else torch.where(mask[row, other], score, -1e9)

    torch.compiler.reset()  # A long sweep would otherwise reach the limit on recompilations.
    compiled: Any = torch.compile(flex_attention, fullgraph=True, dynamic=False)
    operands = _heads_first(query, key, value)
    run = partial(compiled, *operands, score_mod=adjusted, scale=1.0)
    return Work(run, (operands, bias, mask), lambda out: out.transpose(1, 2))


def _cuequivariance_attention(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, mask: Tensor | None
) -> Work:
    attend = _gpu_function("cuequivariance_torch", "triangle_attention", query)
    if bias is None:
        raise NotImplementedError("it needs a bias")
    operands = [x[None] for x in _heads_first(query, key, value)]
    operands.append(bias[None, None, :, :, : key.shape[1]].float().contiguous())
    keep = None if mask is None else mask[None, :, None, None, :]
    return Work(partial(attend, *operands, mask=keep, scale=1.0), (operands, keep), lambda out: out[0].transpose(1, 2))


def _cuequivariance_multiplication(z: Tensor, weights: TriangleMultiplication) -> Work:
    return update_work(_gpu_function("cuequivariance_torch", UPDATE, z), z, weights, z.new_ones(1, *z.shape[:2]))


def _trifast(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, mask: Tensor | None) -> Work:
    attend = _gpu_function("trifast", "triangle_attention", query)
    rows, length, _, dim = query.shape
    if bias is None or rows != length or dim < 16:
        raise NotImplementedError("it needs a bias, as many rows as positions, and heads of at least 16 channels")
    # It scales the queries itself, and its mask marks the keys to hide.
    operands = [x.permute(2, 0, 1, 3).contiguous()[None] for x in (query * dim**0.5, key, value)]
    operands.append(bias[None, :, :, :length].contiguous())
    operands.append(query.new_zeros(1, rows, length, dtype=torch.bool) if mask is None else ~mask[None])
    return Work(partial(attend, *operands), operands, lambda out: out[0].permute(1, 2, 0, 3))


PEERS = (
    Implementation("sdpa", attention=partial(_sdpa, False)),
    Implementation("sdpa-cudnn", attention=partial(_sdpa, True)),
    Implementation("flex", attention=_flex),
    Implementation(
        "cuequivariance", attention=_cuequivariance_attention, multiplication=_cuequivariance_multiplication
    ),
    Implementation("trifast", attention=_trifast),
)
