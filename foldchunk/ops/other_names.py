"""Define the other names that `cuequivariance_torch` imports from the module whose place `foldchunk.ops` takes."""

from enum import IntEnum
from typing import Any, NoReturn

import torch
from torch import Tensor

from foldchunk.ops.arguments import ArgumentError, shaped

TriMulPrecision = IntEnum("TriMulPrecision", "NONE DEFAULT TF32 TF32x3 IEEE", start=-1)


def mask_to_kv_lengths(mask: Tensor) -> Tensor:
    """Return the number of keys in each row, [B, N, 1, 1, 1], of a mask [B, N, 1, 1, K] that hides only last keys."""
    batch, rows, _, _, keys = ((1,) * 5 + mask.shape)[-5:]
    keep = shaped("mask", mask.bool(), "[B, N, 1, 1, K]", (batch, rows, 1, 1, keys))
    if (keep[..., 1:] & ~keep[..., :-1]).any():
        raise ArgumentError("mask keeps a key after one that it hides, which no length can say. Pass the mask itself.")
    return keep.sum(-1, keepdim=True, dtype=torch.int32)


def attention_pair_bias(*args: Any, **kwargs: Any) -> NoReturn:
    raise ArgumentError("foldchunk.ops has no attention_pair_bias. Have your program use its own code for that layer.")
