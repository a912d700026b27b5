"""Draw dropout masks for inference (section 1.11.6): one value for each residue and channel, shared along an axis.

Masks are drawn on the host, whole, from the seed and the layer's place in the prediction. So no device, chunk
size, number of ranks or resumed checkpoint changes them.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from ml_collections import FrozenConfigDict
from torch import Tensor

from foldchunk.runtime.context import Context

# Their order is part of what a seed means.
_STACKS = ("template", "extra MSA", "Evoformer")
_LAYERS = ("row_attention", "outgoing", "incoming", "starting_node", "ending_node")


@dataclass(frozen=True)
class Dropout:
    rates: FrozenConfigDict | None = None  # by layer; None turns it off
    seed: int = 0
    pass_index: int = 0
    place: tuple[int, ...] = ()

    def in_block(self, stack: str, block: int, template: int = 0) -> "Dropout":
        return replace(self, place=(_STACKS.index(stack), block, template))

    def rowwise(self, ctx: Context, layer: str, z: Tensor) -> Tensor | None:
        """Return a mask that all rows of z share."""
        return self._mask(ctx, layer, z, (None, slice(None)))

    def columnwise(self, ctx: Context, layer: str, z: Tensor) -> Tensor | None:
        """Return a mask that all columns of z share."""
        return self._mask(ctx, layer, z, (ctx.shards.own, None))

    def sequencewise(self, ctx: Context, layer: str, m: Tensor) -> Tensor | None:
        """Return a mask that all sequences of an MSA share."""
        return self._mask(ctx, layer, m, (None, ctx.shards.own))

    def _mask(self, ctx: Context, layer: str, x: Tensor, axes: tuple[slice | None, slice | None]) -> Tensor | None:
        if self.rates is None:
            return None
        key = self.pass_index, *self.place, _LAYERS.index(layer)
        random = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))
        rate = self.rates[layer]
        survives = random.random((ctx.shards.residues, x.shape[2]), np.float32)[axes] >= rate
        return ctx.upload(torch.from_numpy(survives / np.float32(1 - rate)), x.dtype).expand_as(x)


NO_DROPOUT = Dropout()


def kept(keep: Tensor | None) -> tuple[Tensor, ...]:
    """Return a mask as a kernel's last argument. With no dropout there is none: a plug-in need not take it."""
    return () if keep is None else (keep,)
