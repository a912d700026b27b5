"""Define the PyTorch twin of the attention kernel. attention.py has the equation and the shapes."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from . import onednn_attention
from .cpu import this_cpu
from .linear import round_up

# A mask and a bias combine to [rows, heads, queries, keys], so the twin takes this many queries at a time.
MASKED_QUERY_TILE = 64


def attention_torch(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None, mask: Tensor | None = None
) -> Tensor:
    rows, queries, heads, _ = query.shape
    keys = key.shape[1]
    if mask is None:
        return _fused_attention(query, key, value, None if bias is None else bias[None, :, :, :keys])

    # Logits of zero give the mean that a fully masked row should have; -inf throughout would give NaN.
    live = mask.any(1)[:, None, None, None]
    hidden = ~mask[:, None, None, :] & live
    step = queries if bias is None else min(queries, MASKED_QUERY_TILE)
    shape = (rows, 1, 1) if bias is None else (rows, heads, step)
    combined = query.new_zeros(*shape, round_up(keys, 16))[..., :keys]
    out = query.new_empty(query.shape)
    for start in range(0, queries, step):
        tile = slice(start, start + step)
        additive = combined[:, :, : queries - start]
        if bias is not None:
            additive.copy_(bias[:, tile, :keys]).masked_fill_(~live, 0)
        additive.masked_fill_(hidden, -math.inf)
        out[:, tile] = _fused_attention(query[:, tile].masked_fill(~live, 0), key, value, additive)
    return out


def _fused_attention(query: Tensor, key: Tensor, value: Tensor, additive: Tensor | None) -> Tensor:
    """Run PyTorch's streaming attention. The backend is named because the fallback would store every logit."""
    if query.is_cpu and query.itemsize == 2 and not (query.dtype == torch.bfloat16 and this_cpu().amx):
        additive = None if additive is None else additive.float()
        return _fused_attention(query.float(), key.float(), value.float(), additive).to(query.dtype)
    if onednn_attention.is_faster(query, key):
        return onednn_attention.attention(query, key, value, additive)
    q, k, v = (x.transpose(1, 2) for x in (query, key, value))
    if query.is_cuda:
        # That kernel computes offsets along the positions in 32 bits.
        q, k, v = (x.contiguous() if x.shape[2] * x.stride(2) >= 2**31 else x for x in (q, k, v))
        with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
            out = F.scaled_dot_product_attention(q, k, v, additive, scale=1.0)
    else:
        out = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, attn_mask=additive, scale=1.0)[0]
    return out.transpose(1, 2)
