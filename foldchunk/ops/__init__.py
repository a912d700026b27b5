"""This folder offers other programs the triangle kernels, for inference, with `cuequivariance_torch`'s arguments."""

from foldchunk.ops.arguments import ArgumentError
from foldchunk.ops.attention import triangle_attention
from foldchunk.ops.multiplication import triangle_multiplicative_update, triangle_multiplicative_update_
from foldchunk.ops.other_names import TriMulPrecision, attention_pair_bias, mask_to_kv_lengths

__all__ = [
    "ArgumentError",
    "TriMulPrecision",
    "attention_pair_bias",
    "mask_to_kv_lengths",
    "triangle_attention",
    "triangle_multiplicative_update",
    "triangle_multiplicative_update_",
]
