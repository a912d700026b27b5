"""Compute attention with a bias shared by all rows and a key mask for each row:

    out[r, q, h] = sum over k of softmax(query[r, q, h] . key[r, k, h] + bias[h, q, k]) * value[r, k, h]

query is [rows, queries, heads, dim] and already scaled; key and value are [rows, keys, heads, dim]; bias is
[heads, queries, at least keys]; mask is [rows, keys] of bool, True to keep. As in AlphaFold, a row whose keys
are all masked gives the mean of its values. Loads of the bias are widest when its rows are padded to 16.
"""

# Triton takes no annotation on the tuples that grow here.
# mypy: disable-error-code="assignment"
from __future__ import annotations

import math

import torch
from torch import Tensor

from .language import jit, tile_pointers, tl, wide
from .launch import as_bytes, launch, outer_strides, padded_width, tile_for, tiles_in
from .softmax import absorb_fixed, absorb_running, fixed_mean, fixed_start, logits_of, running_mean, running_start


def attention_triton(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None, mask: Tensor | None = None
) -> Tensor:
    (rows, queries, heads, dim), keys = query.shape, key.shape[1]
    out = query.new_empty(rows, queries, heads, dim)
    strides = outer_strides(query) + outer_strides(key) + outer_strides(value) + outer_strides(out)
    # A fixed offset needs weights with the range of fp32, and a first tile that is not masked.
    fixed = mask is None and query.dtype == torch.bfloat16
    head_major = key.stride(1) == value.stride(1) == dim
    kind = "attention_masked" if mask is not None else "attention_unbiased" if bias is None else "attention"
    if fixed:
        kind = f"fast_{kind}" if head_major or bias is None else "fast_attention_strided"
    tile = tile_for(kind, query, dim)
    # Strides go in multiples of UNIT: Triton itself infers alignment only from multiples of 16.
    unit = math.gcd(8, *strides)
    launch(
        attention, tiles_in(rows, tile["ROWS"]) * heads * tiles_in(queries, tile["BLOCK_Q"]),
        (query, key, value, out, bias, as_bytes(mask)),
        (rows, queries, keys, 0 if bias is None else bias.shape[2], *[stride // unit for stride in strides],
         *outer_strides(bias), *((None, None) if mask is None else mask.stride())), tile,
        steps=keys // tile["BLOCK_K"], HEADS=heads, DIM=dim, PADDED=padded_width(dim), UNIT=unit,
        FIXED=fixed, HEAD_MAJOR=head_major, STAGES=tile.get("num_stages", 1), ONES=0,
    )  # fmt: skip
    return out


@jit()
def _load_heads(pointers, DIM: tl.constexpr):
    if pointers.shape[1] == DIM:
        values = tl.load(pointers)
    else:
        values = tl.load(pointers, tl.arange(0, pointers.shape[1])[None, :] < DIM, 0.0)
    return values


@jit()
def _load_row(source, row, positions, DIM: tl.constexpr, PADDED: tl.constexpr):
    """Load positions of a row. `source` is one head of a tensor: a pointer, and its row and position strides."""
    return _load_heads(tile_pointers(source[0], row, source[1], positions, source[2], tl.arange(0, PADDED), 1), DIM)


@jit()
def _ragged_bias(bias_tile, start, stored_keys):
    inside = start + tl.arange(0, bias_tile.shape[1]) < stored_keys
    return tl.load(bias_tile + start, inside[None, :], 0.0).to(tl.float32)


@jit()
def _absorb_keys(
    ABSORB: tl.constexpr, states, qs, rows, key, value, bias_tile, mask, mask_row, mask_key, keys, stored_keys,
    DIM: tl.constexpr, BLOCK_K: tl.constexpr, STAGES: tl.constexpr,
):  # fmt: skip
    """Pass all keys through ABSORB, a tile at a time. `states`, `qs` and `rows` have an entry for each row."""
    dims, offsets = tl.arange(0, qs[0].shape[1]), tl.arange(0, BLOCK_K)
    key_tile = tile_pointers(key[0], rows[0], key[1], offsets, key[2], dims, 1)
    value_tile = tile_pointers(value[0], rows[0], value[1], offsets, value[2], dims, 1)
    whole = keys // BLOCK_K * BLOCK_K
    # Without num_stages here, Triton prefetches only the operands of products, and not the bias.
    for start in tl.range(0, whole, BLOCK_K, num_stages=STAGES):
        biases = tl.zeros((qs[0].shape[0], BLOCK_K), tl.float32)
        if bias_tile is not None:
            biases = tl.load(bias_tile + start).to(tl.float32)
        absorbed = ()
        for index in tl.static_range(len(rows)):
            step = wide(rows[index] - rows[0])
            logits = logits_of(qs[index], _load_heads(key_tile + step * key[1], DIM), biases)
            if mask is not None:
                live = tl.load(mask + wide(rows[index]) * mask_row + wide(start + offsets) * mask_key)
                logits = tl.where(live[None, :] != 0, logits, -1e9)
            values = _load_heads(value_tile + step * value[1], DIM)
            absorbed += (ABSORB(states[index], logits, values, mask is not None),)
        states = absorbed
        key_tile += BLOCK_K * key[2]
        value_tile += BLOCK_K * value[2]

    if whole < keys:
        last = tl.minimum(whole + offsets, keys - 1)
        last_biases = tl.zeros((qs[0].shape[0], BLOCK_K), tl.float32)
        if bias_tile is not None:
            last_biases = _ragged_bias(bias_tile, whole, stored_keys)
        finished = ()
        for index in tl.static_range(len(rows)):
            tail = logits_of(qs[index], _load_row(key, rows[index], last, DIM, dims.shape[0]), last_biases)
            if mask is not None:
                last_live = tl.load(mask + wide(rows[index]) * mask_row + wide(last) * mask_key)
                tail = tl.where(last_live[None, :] != 0, tail, -1e9)
            tail = tl.where((whole + offsets < keys)[None, :], tail, float("-inf"))
            last_values = _load_row(value, rows[index], last, DIM, dims.shape[0])
            finished += (ABSORB(states[index], tail, last_values, mask is not None),)
        states = finished
    return states


@jit()
def _store_row(out, row, positions, means, exists, DIM: tl.constexpr):
    dims = tl.arange(0, means.shape[1])
    target = tile_pointers(out[0], row, out[1], positions, out[2], dims, 1)
    tl.store(target, means.to(out[0].dtype.element_ty), exists[:, None] & (dims < DIM)[None, :])


@jit(
    "rows", "queries", "keys", "mask", "mask_row", "mask_key",
    *(f"{operand}_{axis}" for operand in "qkvo" for axis in ("row", "position", "head")),
)  # fmt: skip
def attention(
    query, key, value, out, bias, mask, rows, queries, keys, stored_keys,
    q_row, q_position, q_head, k_row, k_position, k_head, v_row, v_position, v_head, o_row, o_position, o_head,
    bias_head, bias_query, mask_row, mask_key,
    HEADS: tl.constexpr, DIM: tl.constexpr, PADDED: tl.constexpr, UNIT: tl.constexpr, FIXED: tl.constexpr,
    HEAD_MAJOR: tl.constexpr, STAGES: tl.constexpr, ONES: tl.constexpr,
    ROWS: tl.constexpr, GROUP: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    # A program serves ROWS rows with one read of the bias, and GROUP neighbouring programs read the same
    # bias tiles, which then come from L2: from 1,600 residues the whole bias no longer fits there.
    bundles, query_tiles = tl.cdiv(rows, ROWS), tl.cdiv(queries, BLOCK_Q)
    head, within = wide(tl.program_id(0) // (bundles * query_tiles)), tl.program_id(0) % (bundles * query_tiles)
    group_start = within // (GROUP * query_tiles) * GROUP
    group_size = tl.minimum(GROUP, bundles - group_start)
    within %= GROUP * query_tiles
    first_row = (group_start + within % group_size) * ROWS
    positions = within // group_size * BLOCK_Q + tl.arange(0, BLOCK_Q)

    # Indices past the end repeat the last one, so that no load in the loop needs a mask.
    clamped, exists = tl.minimum(positions, queries - 1), positions < queries
    q_source = query + head * q_head * UNIT, wide(q_row) * UNIT, wide(q_position) * UNIT
    k_source = key + head * k_head * UNIT, wide(k_row) * UNIT, DIM if HEAD_MAJOR else wide(k_position) * UNIT
    v_source = value + head * v_head * UNIT, wide(v_row) * UNIT, DIM if HEAD_MAJOR else wide(v_position) * UNIT
    target = out + head * o_head * UNIT, wide(o_row) * UNIT, wide(o_position) * UNIT
    offsets = tl.arange(0, BLOCK_K)
    bias_tile = None if bias is None else tile_pointers(bias, head, bias_head, clamped, bias_query, offsets, 1)
    if FIXED:
        first_biases = tl.zeros((BLOCK_Q, BLOCK_K), tl.float32)
        if bias is not None:
            first_biases = _ragged_bias(bias_tile, 0, stored_keys)
        first_biases = tl.where((offsets < keys)[None, :], first_biases, float("-inf"))

    own, qs, states = (), (), ()
    for index in tl.static_range(ROWS):
        row = tl.minimum(first_row + index, rows - 1)
        q = _load_row(q_source, row, clamped, DIM, PADDED)
        if FIXED:
            first_keys = _load_row(k_source, row, tl.minimum(offsets, keys - 1), DIM, PADDED)
            state = fixed_start(logits_of(q, first_keys, first_biases), PADDED, ONES)
        else:
            state = running_start(BLOCK_Q, PADDED)
        own += (row,)
        qs += (q,)
        states += (state,)
    states = _absorb_keys(
        absorb_fixed if FIXED else absorb_running, states, qs, own, k_source, v_source, bias_tile,
        mask, mask_row, mask_key, keys, stored_keys, DIM, BLOCK_K, STAGES,
    )  # fmt: skip

    overflowed = tl.zeros((BLOCK_Q, PADDED), tl.int32)
    for index in tl.static_range(ROWS):
        if FIXED:
            means, unsound = fixed_mean(states[index])
            overflowed |= unsound
        else:
            means = running_mean(states[index])
        _store_row(target, own[index], positions, means, exists, DIM)

    if FIXED and tl.max(overflowed) > 0:
        tl.debug_barrier()  # The stores above land first.
        for member in range(tl.minimum(ROWS, rows - first_row)):
            again = first_row + member
            redone = _absorb_keys(
                absorb_running, (running_start(BLOCK_Q, PADDED),), (_load_row(q_source, again, clamped, DIM, PADDED),),
                (again,), k_source, v_source, bias_tile, None, 0, 0, keys, stored_keys, DIM, BLOCK_K, 1,
            )  # fmt: skip
            _store_row(target, again, positions, running_mean(redone[0]), exists, DIM)
