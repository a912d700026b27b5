"""Take a softmax-weighted mean of values, one tile of keys at a time, in one of two ways.

running  subtracts the largest logit so far, and rescales its sums whenever that grows. It is always right.
fixed    subtracts one offset, taken from the first tile, so it needs no maxima and no rescaling. It is as exact
         until a sum overflows, and says when one did. Its weights need the range of fp32, which bf16 has.
"""

from __future__ import annotations

from .language import constant, dot, jit, tl

_LOG2E = constant(1.4426950408889634)
# The first tile's largest weight is 2**-64, so a later logit may be about 130 above it before anything overflows.
_HEADROOM = constant(64.0)
_LARGEST = constant(2.0**126)


@jit()
def logits_of(queries, keys, biases):
    return dot(queries, tl.trans(keys), biases)


@jit()
def running_start(QUERIES: tl.constexpr, WIDTH: tl.constexpr):
    peak = tl.full((QUERIES,), float("-inf"), tl.float32)
    return peak, tl.zeros((QUERIES,), tl.float32), tl.zeros((QUERIES, WIDTH), tl.float32)


@jit()
def absorb_running(state, logits, values, MASKED: tl.constexpr):
    peak, total, weighted = state
    new_peak = tl.maximum(peak, tl.max(logits, 1))
    if MASKED:
        # The fused multiply-add below would leave a rounding error of 64 in the exponent at -1e9.
        weights = tl.exp2((logits - new_peak[:, None]) * _LOG2E)
    else:
        weights = tl.exp2(logits * _LOG2E - (new_peak * _LOG2E)[:, None])
    decay = tl.exp2((peak - new_peak) * _LOG2E)
    weighted = dot(weights.to(values.dtype), values, weighted * decay[:, None])
    return new_peak, total * decay + tl.sum(weights, 1), weighted


@jit()
def running_mean(state):
    return state[2] / state[1][:, None]


@jit()
def fixed_start(first_logits, WIDTH: tl.constexpr, ONES: tl.constexpr):
    """Return the first state of the fixed softmax.

    Totals come from the tensor cores, as a product with ONES columns of ones; with none, from additions.
    """
    queries: tl.constexpr = first_logits.shape[0]
    offset = tl.max(first_logits, 1) * _LOG2E + _HEADROOM
    return offset, tl.zeros((queries, ONES if ONES else 1), tl.float32), tl.zeros((queries, WIDTH), tl.float32)


@jit()
def absorb_fixed(state, logits, values, MASKED: tl.constexpr):
    offset, totals, weighted = state
    weights = tl.exp2(logits * _LOG2E - offset[:, None])
    rounded = weights.to(values.dtype)
    if totals.shape[1] == 1:
        totals += tl.sum(weights, 1)[:, None]
    else:
        totals = dot(rounded, tl.full((values.shape[0], totals.shape[1]), 1.0, values.dtype), totals)
    return offset, totals, dot(rounded, values, weighted)


@jit()
def fixed_mean(state):
    """Return the means, and 1 for each that cannot be trusted. A NaN fails the comparisons too."""
    total, weighted = tl.max(state[1], 1)[:, None], state[2]
    return weighted / total, tl.where((total < _LARGEST) & (tl.abs(weighted) < _LARGEST), 0, 1)
