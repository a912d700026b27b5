"""Compute frames, torsions and distances, always in fp32. Products are elementwise, so that TF32 cannot reach them."""

from typing import NamedTuple

import torch
from torch import Tensor

from foldchunk.protein.residues import ATOM_INDEX, GLYCINE

# A vector this short is zero but for rounding. Normalising it would turn the noise into a direction.
_ZERO_SQUARED_LENGTH = 1e-6


class Frames(NamedTuple):
    rotation: Tensor  # [..., 3, 3]
    origin: Tensor  # [..., 3]

    @classmethod
    def from_axes(cls, x_axis: Tensor, in_xy_plane: Tensor, origin: Tensor) -> "Frames":
        """Build frames from an x axis and a vector in the xy plane (Algorithm 21)."""
        x = unit(x_axis)
        y = unit(in_xy_plane - (in_xy_plane * x).sum(-1, keepdim=True) * x)
        return cls(torch.stack([x, y, torch.linalg.cross(x, y)], -1), origin)

    @classmethod
    def from_update(cls, update: Tensor) -> "Frames":
        """Build frames from [..., 6]: b, c and d of the quaternion (1, b, c, d), and a translation (Algorithm 23)."""
        axis, identity = update[..., None, :3], torch.eye(3, device=update.device).expand(*update.shape[:-1], 3, 3)
        # This is Rodrigues' formula, which takes a few launches where the matrix's nine entries would take forty.
        turn = torch.linalg.cross(identity, axis)
        squared_norm = axis.square().sum(-1, keepdim=True).add_(1)
        rotation = torch.addcdiv(identity, torch.linalg.cross(turn, axis).add_(turn), squared_norm, value=2)
        return cls(rotation, update[..., 3:])

    def at(self, *index: object) -> "Frames":
        """Index the leading dimensions."""
        return Frames(self.rotation[index], self.origin[index])  # type: ignore[index]

    def to_global(self, points: Tensor) -> Tensor:
        return (self.rotation * points[..., None, :]).sum(-1) + self.origin

    def to_local(self, points: Tensor) -> Tensor:
        return (self.rotation * (points - self.origin)[..., :, None]).sum(-2)

    def compose(self, inner: "Frames") -> "Frames":
        rotation = (self.rotation[..., :, :, None] * inner.rotation[..., None, :, :]).sum(-2)
        return Frames(rotation, self.to_global(inner.origin))


def unit(vectors: Tensor) -> Tensor:
    squared = vectors.square().sum(-1, keepdim=True)
    return vectors * squared.rsqrt().masked_fill_(squared <= _ZERO_SQUARED_LENGTH, 0)


def squared_distances(first: Tensor, second: Tensor) -> Tensor:
    return (first[:, None] - second[None]).square_().sum(-1)


def distance_bins(first: Tensor, second: Tensor, low: float, high: float, bins: int) -> Tensor:
    """Return [len(first), len(second)] of bin numbers from 1. As in AlphaFold, bins are open: 0 means in none."""
    squared = squared_distances(first, second)
    edges = torch.linspace(low, high, bins, device=first.device).square_()
    edges = torch.cat([edges, edges.new_full((1,), 1e8)])
    index = torch.bucketize(squared, edges, out_int32=True)
    return index.masked_fill_(
        (index > bins) | (index != torch.bucketize(squared, edges, out_int32=True, right=True)), 0
    )


def pseudo_beta(aatype: Tensor, per_atom: Tensor) -> Tensor:
    """Return from [N, 37, ...] the entry of each residue's CB, or of CA for glycine."""
    atom = torch.where(aatype == GLYCINE, ATOM_INDEX["CA"], ATOM_INDEX["CB"])
    return per_atom[torch.arange(len(aatype), device=aatype.device), atom]


def torsions(atoms: Tensor) -> Tensor:
    """Return the (sin, cos) of each torsion in [..., 4, 3], or (0, 0) where missing atoms leave it undefined."""
    first, second, third, fourth = atoms.unbind(-2)
    local = Frames.from_axes(third - second, first - third, third).to_local(fourth)[..., [2, 1]]
    sin_cos = local * (local.square().sum(-1, keepdim=True) + 1e-8).rsqrt()
    return sin_cos.masked_fill_(sin_cos.square().sum(-1, keepdim=True) <= 0.5, 0)
