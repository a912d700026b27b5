"""Calls foldchunk.ops, checks that no setting has changed, and prints the modules that are loaded."""

import os
import sys

import torch


def settings():
    matmul = torch.backends.cuda.matmul
    return (
        dict(os.environ),
        torch.get_rng_state().tolist(),
        torch.get_num_threads(),
        torch.is_grad_enabled(),
        torch.get_float32_matmul_precision(),
        matmul.allow_tf32,
        matmul.allow_bf16_reduced_precision_reduction,
    )


torch.set_float32_matmul_precision("high")
before = settings()
from foldchunk import ops  # noqa: E402  The import is under test.

x, w = torch.ones(1, 2, 2, 2, 2), torch.ones(4, 2)
ops.triangle_attention(x, x, x, x[:, :1])
ops.triangle_multiplicative_update(x, p_in_weight=w, g_in_weight=w, p_out_weight=w[:2], g_out_weight=w[:2])
assert settings() == before
print(*sys.modules)
