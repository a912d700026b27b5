"""Compute attention on CPUs where MKL is slow, since PyTorch's own always multiplies with it.

PyTorch's exp2 takes a third of the time of its softmax (measured on a Zen 5), so logits are in base 2. Their maximum
is subtracted only in a head whose weights would otherwise leave the range of fp32.

All cores divide each step, which must fit the cache. So this path serves at most eight cores, a limit that is
extrapolated from two.
"""

import math

import torch
from torch import Tensor

from .cpu import onednn_products, this_cpu
from .launch import tiles_in

_MOST_LOGITS = 2**21
# Measured on two Zen 5 cores: PyTorch's attention is as fast with narrower heads, fewer keys or a smaller step.
_LEAST_DIM, _LEAST_KEYS, _LEAST_LOGITS_PER_CORE = 32, 256, 2**18
_LOG2_E = math.log2(math.e)
# Between these sums of a query's weights, 30 bits of range are left on either side for the values.
_LEAST_SUM, _MOST_SUM = 2.0**-96, 2.0**96


def _logits_per_step(query: Tensor) -> int:
    """Return the most logits in a step: one head's, for some rows or else some queries of one row.

    They shrink with the chunk, and so with a budget.
    """
    return min(_MOST_LOGITS, 2 * query.numel())


def is_faster(query: Tensor, key: Tensor) -> bool:
    if not query.is_cpu or query.dtype != torch.float32 or query.dtype not in this_cpu().onednn_dtypes:
        return False
    (rows, queries, _, dim), keys = query.shape, key.shape[1]
    logits = min(rows * queries * keys, _logits_per_step(query))
    return dim >= _LEAST_DIM and keys >= _LEAST_KEYS and logits >= _LEAST_LOGITS_PER_CORE * this_cpu().cores


def attention(query: Tensor, key: Tensor, value: Tensor, additive: Tensor | None) -> Tensor:
    """Compute attention one head at a time. `additive` broadcasts to [rows, heads, queries, keys]."""
    (rows, queries, heads, _), keys = query.shape, key.shape[1]
    groups = _even_slices(rows, _logits_per_step(query) // (queries * keys))
    tiles = _even_slices(queries, _logits_per_step(query) // keys)
    out = query.new_empty(query.shape)
    if additive is not None:
        additive = additive.expand(rows, heads, queries, keys).permute(2, 0, 1, 3)
    for head in range(heads):
        shifted = False
        for group in groups:
            k, v = key[group, :, head].contiguous(), value[group, :, head].mT.contiguous()
            for tile in tiles:
                q, target = (x.transpose(0, 1)[tile, group, head] for x in (query, out))
                bias = None if additive is None else additive[tile, group, head]
                if shifted or not _attend(q, k, v, bias, target, shifted=False):
                    shifted = True
                    _attend(q, k, v, bias, target, shifted=True)
    return out


def _even_slices(length: int, most: int) -> list[slice]:
    step = tiles_in(length, tiles_in(length, max(most, 1)))
    return [slice(start, start + step) for start in range(0, length, step)]


def _attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, out: Tensor, shifted: bool) -> bool:
    """Write one step's attention to `out`, which like `query` is [queries, rows, dim].

    Return False, with nothing written, if unshifted weights are out of range.
    """
    logits = onednn_products(torch.mul(query, _LOG2_E, out=query.new_empty(query.shape)), key)
    if bias is not None:
        logits.add_(bias, alpha=_LOG2_E)
    if shifted:
        logits -= logits.amax(-1, keepdim=True)
    weights = logits.exp2_()
    sums = weights.sum(-1, keepdim=True)
    if not shifted and not torch.equal(sums, sums.clamp(_LEAST_SUM, _MOST_SUM)):
        return False
    torch.div(onednn_products(weights, value), sums, out=out)
    return True
