"""Put a function with the arguments of `triangle_multiplicative_update` in the place of our layer."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from foldchunk.bench.trial import Work
from foldchunk.kernels import Kernels
from foldchunk.kernels.linear import EPSILON
from foldchunk.kernels.samples import Sample
from foldchunk.model.parameters import TriangleMultiplication
from foldchunk.ops import triangle_multiplicative_update

UPDATE = triangle_multiplicative_update.__name__


def _keywords(weights: TriangleMultiplication, direction: str) -> dict[str, Any]:
    """Return our weights as keywords. Our incoming layer works on the transposed z, where the factors swap places."""
    order = -1 if direction == "incoming" else 1
    layers = {
        "p_in": (weights.left, weights.right)[::order],
        "g_in": (weights.left_gate, weights.right_gate)[::order],
        "p_out": (weights.output,),
        "g_out": (weights.gate,),
    }
    keywords: dict[str, Any] = {"direction": direction, "eps": EPSILON}
    for name, parts in layers.items():
        keywords[f"{name}_weight"] = torch.cat([part.weight.T for part in parts]).contiguous()
        keywords[f"{name}_bias"] = torch.cat([part.bias for part in parts])
    like = weights.gate.bias
    for name in "norm_in", "norm_out":  # Our weights have the norms' scales and offsets folded in.
        keywords[f"{name}_weight"], keywords[f"{name}_bias"] = torch.ones_like(like), torch.zeros_like(like)
    return keywords


def update_work(
    function: Callable[..., Tensor], z: Tensor, weights: TriangleMultiplication, mask: Tensor | None = None
) -> Work:
    """Bind the function to z. It returns the update, so unlike ours its time leaves out the residual sum."""
    run = partial(function, z[None], mask=mask, **_keywords(weights, "outgoing"))
    return Work(run, (z, mask), lambda update: z + update[0])


@dataclass(frozen=True)
class KernelsWithUpdate(Kernels):
    """These kernels call `update` in a block or a pass. Our layer takes the cases that it declines."""

    update: Callable[..., Tensor]

    def took_multiplication_(self, z: Tensor, weights: TriangleMultiplication) -> bool:
        x, direction = (z.transpose(0, 1), "incoming") if z.stride(0) < z.stride(1) else (z, "outgoing")
        try:
            x += self.update(x[None], mask=None, **_keywords(weights, direction))[0]
        except NotImplementedError:
            return False
        return True


class UpdateSample(Sample):
    """This sample's arguments are x and a dict of the others."""

    @classmethod
    def drawn(cls, shape: tuple[int, int, int], direction: str, masked: bool, like: Tensor) -> "UpdateSample":
        batch, length, channels = shape
        generator = torch.Generator().manual_seed(0)

        def normal(*size: int, mean: float = 0.0, std: float = 1.0) -> Tensor:
            return torch.normal(mean, std, size, generator=generator).to(like)

        keywords: dict[str, Any] = {"direction": direction, "mask": None, "eps": EPSILON}
        for name, outputs in ("p_in", 2), ("g_in", 2), ("p_out", 1), ("g_out", 1):
            keywords[f"{name}_weight"] = normal(outputs * channels, channels, std=channels**-0.5)
            keywords[f"{name}_bias"] = normal(outputs * channels, std=0.3)
        for name in "norm_in", "norm_out":
            keywords[f"{name}_weight"] = normal(channels, mean=1, std=0.3)
            keywords[f"{name}_bias"] = normal(channels, std=0.3)
        if masked:
            keywords["mask"] = mask = (normal(batch, length, length) > -0.5).to(like)
            mask[:, 0] = 0
        return cls(UPDATE, (normal(batch, length, length, channels), keywords), flops=0)

    def rearranged(self, convert: Callable[[Tensor], Tensor]) -> "UpdateSample":
        """Return this sample with `convert` applied to the rows of its batch of one."""
        x, keywords = self.args
        return replace(self, args=(convert(x[0])[None], keywords))

    def exact(self) -> Tensor:
        x, keywords = self.args
        wide = {name: value.cpu().double() for name, value in keywords.items() if isinstance(value, Tensor)}
        return triangle_multiplicative_update(x.cpu().double(), **keywords | wide)
