"""This folder offers other programs the triangle kernels, for inference, with `cuequivariance_torch`'s arguments."""

from foldchunk.ops.arguments import ArgumentError
from foldchunk.ops.attention import triangle_attention
from foldchunk.ops.multiplication import triangle_multiplicative_update, triangle_multiplicative_update_

__all__ = ["ArgumentError", "triangle_attention", "triangle_multiplicative_update", "triangle_multiplicative_update_"]
