"""Compute the part of invariant point attention that spans pairs, streamed over keys, in fp32:

    logit[q, h, k] = query . key - point_weight[h] * |query_points - key_points|^2 + pair_bias(n[q, k])[h]

with n = standardize(z). It returns the weighted means of `value` and of n, as [queries, heads, *].
The vectors are [queries or keys, heads, *]; z is [queries, keys, channels] in any of the three dtypes.
"""

from __future__ import annotations

import torch
from torch import Tensor

from .language import dot, jit, standardize, tile_pointers, tl, wide
from .launch import launch, outer_strides, padded_width, tile_for, tiles_in
from .linear import EPSILON, Linear, round_up
from .normed import standardized
from .projection import project_triton


def point_attention_torch(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    query_points: Tensor,
    key_points: Tensor,
    point_weight: Tensor,
    z: Tensor,
    pair_bias: Linear,
) -> tuple[Tensor, Tensor]:
    normed = standardized(z, query.dtype)
    logits = torch.bmm(query.transpose(0, 1), key.permute(1, 2, 0)).add_(pair_bias(normed).permute(2, 0, 1))
    # Differences, not |q|^2 + |k|^2 - 2 q.k, which cancels badly far from the origin.
    for ours, theirs in zip(query_points.permute(2, 1, 0), key_points.permute(2, 1, 0), strict=True):
        logits.addcmul_((ours[:, :, None] - theirs[:, None, :]).square_(), point_weight[:, None, None], value=-1)
    weights = logits.softmax(-1)
    return torch.bmm(weights, value.transpose(0, 1)).transpose(0, 1), torch.bmm(weights.transpose(0, 1), normed)


def point_attention_triton(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    query_points: Tensor,
    key_points: Tensor,
    point_weight: Tensor,
    z: Tensor,
    pair_bias: Linear,
) -> tuple[Tensor, Tensor]:
    vectors = query, key, value, query_points, key_points
    queries, keys, channels = z.shape
    heads, width = value.shape[1:]
    logits = query.new_empty(queries, heads, round_up(keys, 16))
    values, pairs = query.new_empty(queries, heads, width), query.new_empty(queries, heads, channels)
    project_triton(z, pair_bias, logits.mT)
    tile = tile_for("point_attention", query, width)
    launch(
        point_attention, heads * tiles_in(queries, tile["BLOCK_Q"]),
        (*vectors, point_weight.contiguous(), logits, values),
        (queries, keys, logits.shape[2], *(stride for x in vectors for stride in outer_strides(x))), tile,
        updates=logits, steps=tiles_in(keys, tile["BLOCK_K"]), HEADS=heads, DIM=query.shape[2],
        COORDINATES=query_points.shape[2], WIDTH=width, PADDED=padded_width(width),
    )  # fmt: skip
    tile = tile_for("pair_attention", query, channels)
    launch(
        pair_attention, queries, (z, logits, pairs), (EPSILON, keys, logits.shape[2], *outer_strides(z)), tile,
        steps=tiles_in(keys, tile["BLOCK_K"]), HEADS=heads, PADDED=padded_width(heads), CHANNELS=channels,
    )  # fmt: skip
    return values, pairs


@jit()
def _absorb(peak, total, weighted, logits, values):
    """Take one step of the online softmax."""
    new_peak = tl.maximum(peak, tl.max(logits, 1))
    weights, decay = tl.exp(logits - new_peak[:, None]), tl.exp(peak - new_peak)
    return new_peak, total * decay + tl.sum(weights, 1), dot(weights, values, weighted * decay[:, None])


@jit("queries", "keys")
def point_attention(
    query, key, value, query_points, key_points, point_weight, logits, out, queries, keys, stored,
    q_position, q_head, k_position, k_head, v_position, v_head, qp_position, qp_head, kp_position, kp_head,
    HEADS: tl.constexpr, DIM: tl.constexpr, COORDINATES: tl.constexpr, WIDTH: tl.constexpr, PADDED: tl.constexpr,
    BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """Attend for one head and a tile of queries. `logits` arrives holding the pair bias and leaves complete."""
    head = tl.program_id(0) % HEADS
    positions = tl.program_id(0) // HEADS * BLOCK_Q + tl.arange(0, BLOCK_Q)
    real = (positions < queries)[:, None]
    clamped = tl.minimum(positions, queries - 1)
    dims, columns = tl.arange(0, DIM), tl.arange(0, PADDED)
    q = tl.load(tile_pointers(query, head, q_head, clamped, q_position, dims, 1))
    query_points += wide(head) * qp_head + wide(clamped) * qp_position
    weight = tl.load(point_weight + head)

    peak, total = tl.full((BLOCK_Q,), float("-inf"), tl.float32), tl.zeros((BLOCK_Q,), tl.float32)
    weighted = tl.zeros((BLOCK_Q, PADDED), tl.float32)
    for start in range(0, keys, BLOCK_K):
        offsets = start + tl.arange(0, BLOCK_K)
        others = tl.minimum(offsets, keys - 1)
        their_points = key_points + wide(head) * kp_head + wide(others) * kp_position
        distance = tl.zeros((BLOCK_Q, BLOCK_K), tl.float32)
        for axis in range(COORDINATES):
            difference = tl.load(query_points + axis)[:, None] - tl.load(their_points + axis)[None, :]
            distance += difference * difference
        tile = tile_pointers(logits, head, stored, positions, HEADS * stored, offsets, 1)
        inside = real & (offsets < stored)[None, :]
        k = tl.load(tile_pointers(key, head, k_head, others, k_position, dims, 1))
        scores = dot(q, tl.trans(k), tl.load(tile, inside, 0.0) - weight * distance)
        scores = tl.where((offsets < keys)[None, :], scores, float("-inf"))
        tl.debug_barrier()  # No warp overwrites the bias while another still reads it.
        tl.store(tile, scores, inside)
        v = tl.load(tile_pointers(value, head, v_head, others, v_position, columns, 1), columns[None, :] < WIDTH, 0.0)
        peak, total, weighted = _absorb(peak, total, weighted, scores, v)
    target = tile_pointers(out, head, WIDTH, positions, HEADS * WIDTH, columns, 1)
    tl.store(target, weighted / total[:, None], real & (columns < WIDTH)[None, :])


@jit("keys")
def pair_attention(
    z, logits, out, eps, keys, stored, z_row, z_position,
    HEADS: tl.constexpr, PADDED: tl.constexpr, CHANNELS: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """Take the weighted means of the pairs for one query and all heads, so that its row of z is read once."""
    row = tl.program_id(0)
    heads, channels = tl.arange(0, PADDED), tl.arange(0, CHANNELS)
    peak, total = tl.full((PADDED,), float("-inf"), tl.float32), tl.zeros((PADDED,), tl.float32)
    weighted = tl.zeros((PADDED, CHANNELS), tl.float32)
    for start in range(0, keys, BLOCK_K):
        offsets = start + tl.arange(0, BLOCK_K)
        tile = tile_pointers(logits, row, HEADS * stored, tl.minimum(heads, HEADS - 1), stored, offsets, 1)
        scores = tl.load(tile, (offsets < stored)[None, :], float("-inf"))
        pair = tl.load(tile_pointers(z, row, z_row, offsets, z_position, channels, 1), (offsets < keys)[:, None], 0.0)
        peak, total, weighted = _absorb(peak, total, weighted, scores, standardize(pair, eps, CHANNELS))
    target = tile_pointers(out, row, HEADS * CHANNELS, heads, CHANNELS, channels, 1)
    tl.store(target, weighted / total[:, None], (heads < HEADS)[:, None])
