"""A plug-in for `foldchunk bench`: attention with a pair bias, as one short Triton kernel.

    foldchunk bench --plugin examples/my_kernel.py
    TRITON_INTERPRET=1 foldchunk bench --plugin examples/my_kernel.py    # with no GPU
    foldchunk bench compile --plugin examples/my_kernel.py               # its machine code, with no GPU

docs/dev/kernels.md walks through it.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK = 64


def attention(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None, mask: Tensor | None = None
) -> Tensor:
    """query, key and value are [rows, positions, heads, dim], with any strides but the last; query is scaled.

    bias is [heads, queries, at least keys]. mask is [rows, keys], True to keep.
    """
    rows, queries, heads, dim = query.shape
    if bias is None or dim < 16:
        raise NotImplementedError("it needs a bias, and heads of at least 16 channels")
    out = query.new_empty(query.shape)
    # One axis, since the second and third stop at 65,535.
    grid = (rows * heads * triton.cdiv(queries, BLOCK),)
    attention_kernel[grid](
        query, key, value, bias, None if mask is None else mask.view(torch.uint8), out, queries, key.shape[1],
        *query.stride()[:3], *key.stride()[:3], *value.stride()[:3], *bias.stride()[:2],
        *((0, 0) if mask is None else mask.stride()),
        HEADS=heads, DIM=dim, BLOCK=BLOCK, enable_fp_fusion=True,
    )  # fmt: skip
    return out


@triton.jit
def attention_kernel(
    query, key, value, bias, mask, out, queries, keys,
    q_row, q_position, q_head, k_row, k_position, k_head, v_row, v_position, v_head,
    bias_head, bias_query, mask_row, mask_key,
    HEADS: tl.constexpr, DIM: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    # Every index is 64 bits wide before it meets a stride: a pair tensor passes 2**31 elements at 4,097 residues.
    program = tl.program_id(0).to(tl.int64)
    tiles = tl.cdiv(queries, BLOCK)
    row, head = program // tiles // HEADS, program // tiles % HEADS
    i = (program % tiles * BLOCK + tl.arange(0, BLOCK))[:, None]
    dims = tl.arange(0, DIM)[None, :]
    q = tl.load(query + row * q_row + i * q_position + head * q_head + dims, i < queries, 0.0)

    peak = tl.full((BLOCK,), float("-inf"), tl.float32)
    total = tl.zeros((BLOCK,), tl.float32)
    weighted = tl.zeros((BLOCK, DIM), tl.float32)
    for start in range(0, keys, BLOCK):
        j = (start + tl.arange(0, BLOCK)).to(tl.int64)
        exists = j < keys
        k = tl.load(key + row * k_row + j[:, None] * k_position + head * k_head + dims, exists[:, None], 0.0)
        v = tl.load(value + row * v_row + j[:, None] * v_position + head * v_head + dims, exists[:, None], 0.0)
        biases = tl.load(bias + head * bias_head + i * bias_query + j[None, :], (i < queries) & exists[None, :], 0.0)
        # The setting matters only for fp32, which would otherwise keep 10 bits.
        logits = tl.dot(q, tl.trans(k), input_precision="tf32x3") + biases.to(tl.float32)
        if mask is not None:
            # Finite, so that a row whose keys are all masked gives the mean of its values and not NaN.
            keep = tl.load(mask + row * mask_row + j * mask_key, exists, 0)
            logits = tl.where(keep[None, :] != 0, logits, -1e9)
        logits = tl.where(exists[None, :], logits, float("-inf"))

        new_peak = tl.maximum(peak, tl.max(logits, 1))
        weights, decay = tl.exp(logits - new_peak[:, None]), tl.exp(peak - new_peak)
        weighted = weighted * decay[:, None] + tl.dot(weights.to(v.dtype), v, input_precision="tf32x3")
        total = total * decay + tl.sum(weights, 1)
        peak = new_peak

    target = out + ((row * queries + i) * HEADS + head) * DIM + dims
    tl.store(target, (weighted / total[:, None]).to(q.dtype), i < queries)
