"""Take a layer norm and project its result, for the twins."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from .cpu import this_cpu
from .linear import EPSILON, Linear, product

# Small, so that adding it costs the values no precision; a power of two, so that dividing by it is exact.
_CARRYING_OFFSET = 0.25
# With fewer positions for each channel, changing the weights takes longer than adding the bias.
_LEAST_POSITIONS_PER_CHANNEL = 8


def standardized(x: Tensor, dtype: torch.dtype, eps: float = EPSILON, offset: float = 0.0) -> Tensor:
    """Return the layer norm of x without a scale, as a new contiguous tensor. Only a CPU takes an offset."""
    x, channels = x.to(dtype, memory_format=torch.contiguous_format).contiguous(), x.shape[-1:]
    # PyTorch's CPU kernel is vectorized only when it has both: twice as fast (measured on a Skylake Xeon).
    scale, offsets = (x.new_ones(channels), x.new_full(channels, offset)) if x.is_cpu else (None, None)
    return F.layer_norm(x, channels, scale, offsets, eps)


@dataclass(frozen=True)
class Normed:
    """This class holds standardized positions, ready for any number of projections.

    MKL adds a bias in a pass of its own, a tenth of a product's time (measured on a Skylake Xeon). The weights can
    carry it instead. A standardized n sums to zero over its C channels, so for any offset a

        n @ weight + bias = (n + a) @ (weight - weight.mean(0) + bias / (a C))
    """

    values: Tensor  # [positions, channels]
    shape: torch.Size  # of the positions
    offset: float

    @classmethod
    def of(cls, x: Tensor, dtype: torch.dtype, eps: float = EPSILON) -> "Normed":
        shape = x.shape[:-1]
        mkl = x.is_cpu and dtype == torch.float32 and dtype not in this_cpu().onednn_dtypes
        offset = _CARRYING_OFFSET if mkl and shape.numel() >= _LEAST_POSITIONS_PER_CHANNEL * x.shape[-1] else 0.0
        return cls(standardized(x, dtype, eps, offset).flatten(0, -2), shape, offset)

    def project(self, layer: Linear, out: Tensor | None = None, channel_first: bool = False) -> Tensor:
        """Return [*shape, width], in a contiguous `out` if there is one. `channel_first` is the order in memory."""
        weight, bias = self._operands(layer)
        if channel_first and bias is None:
            # MKL takes a fifth less time over a product for each row than over one for all (measured on a Zen 3).
            rows = self.values.unflatten(0, self.shape)
            return torch.bmm(weight.T.contiguous().expand(len(rows), -1, -1), rows.mT).mT
        if channel_first:
            result = product(weight.T, self.values.T, None if bias is None else bias[:, None]).T
        else:
            result = product(self.values, weight, bias, None if out is None else out.flatten(0, -2))
        return result.unflatten(0, self.shape)

    def _operands(self, layer: Linear) -> tuple[Tensor, Tensor | None]:
        if not self.offset:
            return layer
        carried = torch.sub(layer.bias, layer.weight.sum(0), alpha=self.offset)
        return torch.add(layer.weight, carried, alpha=1 / (self.offset * len(layer.weight))), None
