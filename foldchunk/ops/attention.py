"""Run triangle attention, going from a caller's layout to the kernel's a chunk of rows at a time."""

import math
from contextlib import nullcontext
from itertools import product

import torch
from torch import Tensor

from foldchunk.base.units import MIB
from foldchunk.kernels import TORCH, TRITON
from foldchunk.kernels.attention_twin import MASKED_QUERY_TILE
from foldchunk.kernels.launch import current_table, padded_width, using_tiles
from foldchunk.kernels.tiles import TileTable
from foldchunk.ops.arguments import ArgumentError, finite_number, product_dtype, require_tensors, shaped
from foldchunk.ops.hosting import hosted, triton_runs_on, uncompiled, workspace_on
from foldchunk.runtime.chunks import Cost, padded
from foldchunk.runtime.sizes import BIAS_ALIGNMENT

_GPU_CHUNK_BYTES, _CPU_CHUNK_BYTES = 512 * MIB, 32 * MIB
_WIDEST_HEAD_BYTES = 256  # A wider head leaves no room in a program's registers.
_HEAD_ALIGNMENT = 8  # elements, for 16-byte loads. PyTorch's attention on a GPU takes nothing less.
# This hides a key as well as -1e9 or -inf, from which the kernel's softmax could make a NaN. It fits fp16.
_LEAST_BIAS = -30_000.0
_LEAST_LOGITS_TO_READ_MASK = 512**3  # for each head


@uncompiled
def triangle_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor,
    mask: Tensor | None = None,
    scale: float | None = None,
    return_aux: bool = False,
    *,
    kv_lengths: Tensor | None = None,
) -> Tensor:
    """Return softmax(scale * q @ k.mT + bias) @ v, as a new contiguous [B, N, H, Q, D].

    q is [B, N, H, Q, D], k and v are [B, N, H, K, D], and bias is [B, 1, H, Q, K]. `scale` is by default D**-0.5.
    mask is [B, N, 1, 1, K], nonzero to keep a key; or `kv_lengths`, [B, N, 1, 1, 1], keeps each row's first keys.
    A row with no key left gives the mean of its values. B may be several axes. If it is left out, it is 1.
    """
    if return_aux:
        raise ArgumentError("return_aux=True is not supported: the kernel keeps no statistics of its softmax.")
    require_tensors({"q": q, "k": k, "v": v, "bias": bias}, {"mask": mask, "kv_lengths": kv_lengths})
    dtype = product_dtype("q", q)
    for name, x in ("k", k), ("v", v):
        if product_dtype(name, x) != dtype:
            raise ArgumentError(f"{name} has dtype {x.dtype}, but q has {q.dtype}.")
    if not bias.is_floating_point():
        raise ArgumentError(f"bias must have a floating-point dtype; got {bias.dtype}.")
    for name, x in ("q", q), ("k", k):
        if x.dim() < 4:
            raise ArgumentError(f"{name} must have the shape [B, N, H, positions, D]; got {list(x.shape)}.")
    q = q[None] if q.dim() == 4 else q
    (*batch, rows, heads, queries, dim), keys = q.shape, k.shape[-2]
    k, v = (shaped(name, x, "[B, N, H, K, D]", (*batch, rows, heads, keys, dim)) for name, x in (("k", k), ("v", v)))
    bias = shaped("bias", bias, "[B, 1, H, Q, K]", (*batch, 1, heads, queries, keys), len(batch))
    mask = _key_mask(mask, kv_lengths, (*batch, rows), keys)
    scale = max(dim, 1) ** -0.5 if scale is None else finite_number("scale", scale)

    out = q.new_empty(q.shape, dtype=dtype)
    if not out.numel():
        return out
    if not keys:
        raise ArgumentError("k has no keys to attend to.")
    as_in_a_fold = bias.dtype == dtype and dim == padded_width(dim)
    with hosted(q), nullcontext() if as_in_a_fold else using_tiles(_without_register_caps(current_table(q))):
        if mask is not None and _is_worth_reading(mask, queries) and mask.all():
            mask = None  # Most callers always pass one, and the loop without it is far shorter.
        for index in product(*map(range, batch)):
            keep = None if mask is None else mask[index]
            _attend(q[index], k[index], v[index], bias[index][0], keep, scale, out[index])
    return out


def _key_mask(mask: Tensor | None, lengths: Tensor | None, rows: tuple[int, ...], keys: int) -> Tensor | None:
    """Return the mask of keys as [*rows, keys] of bool, from whichever form is given."""
    if lengths is not None:
        if mask is not None:
            raise ArgumentError("kv_lengths and mask say the same thing. Give one of them.")
        if lengths.is_floating_point() or lengths.dtype == torch.bool:
            raise ArgumentError(f"kv_lengths must have an integer dtype; got {lengths.dtype}.")
        lengths = shaped("kv_lengths", lengths, "[B, N, 1, 1, 1]", (*rows, 1, 1, 1), len(rows))
        mask = torch.arange(keys, device=lengths.device) < lengths
    if mask is None:
        return None
    return shaped("mask", mask.bool(), "[B, N, 1, 1, K]", (*rows, 1, 1, keys), len(rows))[..., 0, 0, :]


def _is_worth_reading(mask: Tensor, queries: int) -> bool:
    """Return whether the host should read the mask's values.

    On a GPU the host must wait for them, which a short call does not repay and a CUDA graph forbids.
    """
    if mask.is_cuda:
        return mask.numel() * queries >= _LEAST_LOGITS_TO_READ_MASK and not torch.cuda.is_current_stream_capturing()
    return mask.is_cpu


def _without_register_caps(table: TileTable) -> TileTable:
    """Return the table with its caps on registers lifted.

    The caps leave no room for a bias that is wider than the queries, or for a head that only part fills its tile.
    """
    return table.updated({name: {**tile, "maxnreg": 255} for name, tile in table.entries.items()})


def _attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor, mask: Tensor | None, scale: float, out: Tensor) -> None:
    """Write the attention of one member of the batch to `out`."""
    (_, heads, queries, dim), keys = q.shape, k.shape[2]
    fused = triton_runs_on(q) and dim * out.itemsize <= _WIDEST_HEAD_BYTES
    # A bias of another type is not rounded to 16 bits. The twin takes one type only, so there all are widened.
    bias_dtype = out.dtype if bias.dtype == out.dtype else torch.promote_types(out.dtype, torch.float32)
    kernels, dtype = (TRITON, out.dtype) if fused else (TORCH, bias_dtype)
    bias = _padded_copy(bias, BIAS_ALIGNMENT, bias_dtype).clamp_(min=_LEAST_BIAS)

    def step(rows: slice) -> None:
        operands = (_aligned(x, dtype).transpose(1, 2) for x in (q[rows] * scale, k[rows], v[rows]))
        out[rows] = kernels.attention(*operands, bias, None if mask is None else mask[rows]).transpose(1, 2)[..., :dim]

    # A copy of each operand and the result; in the twin also some queries' bias joined with the mask.
    row_bytes = heads * (2 * (queries + keys) * dim + (0 if fused else MASKED_QUERY_TILE * keys)) * dtype.itemsize
    workspace = workspace_on(q.device, _CPU_CHUNK_BYTES if q.is_cpu else _GPU_CHUNK_BYTES)
    workspace.sweep(Cost(lambda rows: rows * row_bytes, len(q), len(q)), q, step)


def _aligned(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Return x itself if the kernel can read it well as it lies, or else a padded copy."""
    offsets = x.shape[-1], x.storage_offset(), *x.stride()[:-1]
    if x.dtype == dtype and x.stride(-1) == 1 and math.gcd(*offsets) % _HEAD_ALIGNMENT == 0:
        return x
    return _padded_copy(x, _HEAD_ALIGNMENT, dtype)


def _padded_copy(x: Tensor, multiple: int, dtype: torch.dtype) -> Tensor:
    """Return a contiguous copy of x, with zeros at the end of the last axis."""
    *outer, length = x.shape
    copy = x.new_empty(*outer, padded(length, multiple), dtype=dtype)
    copy[..., :length], copy[..., length:] = x, 0
    return copy
