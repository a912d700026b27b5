"""Place atoms from backbone frames and torsion angles (Algorithm 24)."""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from foldchunk.model.geometry import Frames
from foldchunk.protein.residues import ATOM_INDEX, ATOM_MASK, GEOMETRY

_PSI, _CHI1, _GROUPS = 3, 4, 8


@dataclass(frozen=True)
class IdealGeometry:
    """These tables give the ideal rigid groups and atoms of each residue type."""

    rotation: Tensor  # [21, 8, 3, 3] with `origin`: each rigid group in its parent's frame, at torsion zero
    origin: Tensor
    group: Tensor  # [21, 37]
    position: Tensor  # [21, 37, 3], within the group
    mask: Tensor


@cache
def ideal_geometry() -> IdealGeometry:
    types = len(ATOM_MASK)
    rotation, origin = torch.eye(3).repeat(types, _GROUPS, 1, 1), torch.zeros(types, _GROUPS, 3)
    group, position = torch.zeros(ATOM_MASK.shape, dtype=torch.long), torch.zeros(*ATOM_MASK.shape, 3)
    for kind, residue in enumerate(GEOMETRY.values()):
        at = {name: torch.tensor(xyz, dtype=torch.float64) for name, (_, xyz) in residue["atoms"].items()}
        for name, (index, _) in residue["atoms"].items():
            group[kind, ATOM_INDEX[name]], position[kind, ATOM_INDEX[name]] = index, at[name]
        # A group turns about the x axis, which is the bond that ends at its origin.
        frames = {_PSI: Frames.from_axes(at["C"] - at["CA"], at["CA"] - at["N"], at["C"])}
        for chi, (first, second, third, _) in enumerate(residue["chi_atoms"]):
            if chi == 0:
                frames[_CHI1] = Frames.from_axes(at[third] - at[second], at[first] - at[second], at[third])
            else:
                frames[_CHI1 + chi] = Frames.from_axes(at[third], at[third].new_tensor([-1, 0, 0]), at[third])
        for index, frame in frames.items():
            rotation[kind, index], origin[kind, index] = frame
    return IdealGeometry(rotation, origin, group, position, torch.tensor(ATOM_MASK))


def atom_positions(backbone: Frames, angles: Tensor, aatype: Tensor, ideal: IdealGeometry) -> Tensor:
    """Return atoms [N, 37, 3] from [N, 7, 2] unit (sin, cos) of omega, phi, psi and four chi. Absent ones are zero."""
    sin, cos = angles.unbind(-1)
    one, zero = torch.ones_like(sin), torch.zeros_like(sin)
    about_x = torch.stack([one, zero, zero, zero, cos, -sin, zero, sin, cos], -1).unflatten(-1, (3, 3))
    rest = Frames(ideal.rotation[aatype, 1:], ideal.origin[aatype, 1:])
    turned = rest.compose(Frames(about_x, sin.new_zeros(3)))

    groups = [backbone]
    for index in range(1, _GROUPS):
        parent = groups[-1] if index > _CHI1 else backbone
        groups.append(parent.compose(turned.at(slice(None), index - 1)))
    frames = Frames(*(torch.stack(part, 1) for part in zip(*groups, strict=True)))
    of_atoms = frames.at(torch.arange(len(aatype), device=aatype.device)[:, None], ideal.group[aatype])
    return of_atoms.to_global(ideal.position[aatype]) * ideal.mask[aatype][..., None]
