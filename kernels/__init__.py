"""This folder holds the Triton kernels, each with a PyTorch twin of the same signature.

A kernel that updates its first argument writes it last, after every allocation, so that a step which runs
out of memory can be repeated.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from .attention import attention_triton
from .attention_twin import attention_torch
from .feed_forward import feed_forward_torch, feed_forward_triton
from .interpreter import repair_interpreter
from .language import interpreting
from .layer_norm import layer_norm_torch, layer_norm_triton
from .linear import Linear, Norm
from .outer_product import outer_product_torch, outer_product_triton
from .point_attention import point_attention_torch, point_attention_triton
from .projection import project_heads_torch, project_heads_triton, project_torch, project_triton
from .triangle import contract, triangle_output_torch, triangle_output_triton

__all__ = ["TORCH", "TRITON", "Kernels", "Linear", "Norm", "contract"]


@dataclass(frozen=True)
class Kernels:
    layer_norm: Callable[[Tensor, Norm], Tensor]
    project: Callable[..., None]
    attention: Callable[..., Tensor]
    feed_forward_: Callable[..., None]
    triangle_output_: Callable[..., None]
    outer_product_: Callable[[Tensor, Tensor, Tensor, Linear, Tensor, float], None]
    point_attention: Callable[..., tuple[Tensor, Tensor]]
    project_heads: Callable[[Tensor, Linear, int], Tensor]

    def took_multiplication_(self, z: Tensor, weights: Any) -> bool:
        """Let a plug-in do all of triangle multiplication in place of the layer, and return whether it did."""
        return False


TORCH = Kernels(
    layer_norm_torch,
    project_torch,
    attention_torch,
    feed_forward_torch,
    triangle_output_torch,
    outer_product_torch,
    point_attention_torch,
    project_heads_torch,
)
TRITON = Kernels(
    layer_norm_triton,
    project_triton,
    attention_triton,
    feed_forward_triton,
    triangle_output_triton,
    outer_product_triton,
    point_attention_triton,
    project_heads_triton,
)

if interpreting():
    repair_interpreter()
