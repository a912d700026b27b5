"""Reduce templates, on the host, to the few values for each residue that the network needs."""

from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from ml_collections import FrozenConfigDict
from torch import Tensor

from foldchunk.model.geometry import Frames, pseudo_beta, torsions
from foldchunk.protein.features import MAX_TEMPLATES, Features, Templates
from foldchunk.protein.residues import ATOM_INDEX, GAP, GEOMETRY, RESIDUE_NAMES, UNKNOWN
from foldchunk.runtime.context import Context

_N, _CA, _C, _O = (ATOM_INDEX[name] for name in ("N", "CA", "C", "O"))
# The chi angle after which a side chain looks the same when turned by 180 degrees.
_SYMMETRIC_CHI = {"ASP": 1, "GLU": 2, "PHE": 1, "TYR": 1}


@dataclass(frozen=True)
class TemplateGeometry:
    """This class holds one distinct template, which stands for `copies` slots."""

    copies: int
    aatype: Tensor
    beta: Tensor
    has_beta: Tensor
    rotation: Tensor
    origin: Tensor
    has_backbone: Tensor
    body: Tensor | None = None  # [N]: geometry shows between residues of one body. None stands for the chains

    def uploaded(self, ctx: Context) -> "TemplateGeometry":
        arrays = {name: ctx.upload(value) for name, value in vars(self).items() if isinstance(value, Tensor)}
        return replace(self, **arrays)  # type: ignore[arg-type]


@dataclass(frozen=True)
class TemplateFeatures:
    distinct: tuple[TemplateGeometry, ...]
    row_features: Tensor  # [T, N, F], for the templates that add a row to the MSA
    row_mask: Tensor  # [T, N]


def template_features(features: Features, config: FrozenConfigDict) -> TemplateFeatures:
    """Fill the template slots. Multimer always runs four and counts the empty ones; monomer models ignore those."""
    steering, residues = features.steering, len(features.residues)
    of_complex, files = steering.complex_template, steering.template_files
    sources = [of_complex, features.templates, Templates.empty(MAX_TEMPLATES if config.multimer else 0, residues)]
    slots = [slot for part in sources if part for slot in zip(part.aatype, part.positions, part.mask, strict=True)]
    file_of = torch.tensor(files.number) if files else torch.zeros(residues, dtype=torch.long)

    groups: dict[object, list[tuple[Tensor | None, Tensor, Tensor, Tensor]]] = {}
    rows = []
    for number, (aatype, positions, mask) in enumerate(slots[:MAX_TEMPLATES]):
        slot = torch.tensor(aatype.astype(np.int64)), torch.tensor(positions), torch.tensor(mask)
        is_complex = number == 0 and of_complex is not None
        # Identical slots run once, unless each has its own dropout.
        key = number if config.use_dropout or is_complex else aatype.tobytes() + positions.tobytes() + mask.tobytes()
        groups.setdefault(key, []).append((file_of if is_complex else None, *slot))
        if config.multimer:
            row, row_mask = _multimer_row(*slot)
        else:
            row, row_mask = _monomer_row(*slot, file_of if is_complex and files else None)
        if row_mask.any():  # A fully masked row reaches nothing else.
            rows.append((row, row_mask))

    distinct = tuple(_template(len(group), *group[0]) for group in groups.values())
    if not rows:
        return no_template_rows(distinct, residues)
    return TemplateFeatures(distinct, *(torch.stack(part) for part in zip(*rows, strict=True)))


def no_template_rows(distinct: tuple[TemplateGeometry, ...], residues: int) -> TemplateFeatures:
    return TemplateFeatures(distinct, torch.zeros(0, residues, 0), torch.zeros(0, residues, dtype=torch.bool))


def _template(copies: int, body: Tensor | None, aatype: Tensor, positions: Tensor, mask: Tensor) -> TemplateGeometry:
    nitrogen, alpha, carbon = (positions[:, atom] for atom in (_N, _CA, _C))
    frames = Frames.from_axes(carbon - alpha, nitrogen - alpha, alpha.clone())
    beta, has_beta = pseudo_beta(aatype, positions), pseudo_beta(aatype, mask)
    return TemplateGeometry(copies, aatype, beta, has_beta, *frames, mask[:, [_N, _CA, _C]].all(1), body)


def _chi_atoms(aatype: Tensor, positions: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return the [N, 4, 4, 3] atoms of each chi angle, and [N, 4] whether the angle exists and has them all."""
    numbers, defined = np.zeros((UNKNOWN + 1, 4, 4), np.int64), np.zeros((UNKNOWN + 1, 4), bool)
    for kind, residue in enumerate(GEOMETRY.values()):
        for chi, names in enumerate(residue["chi_atoms"]):
            numbers[kind, chi], defined[kind, chi] = [ATOM_INDEX[name] for name in names], True
    index, exists = torch.from_numpy(numbers), torch.from_numpy(defined)
    known = aatype.clamp(max=UNKNOWN)
    atoms = torch.arange(len(aatype))[:, None, None], index[known]
    return positions[atoms], exists[known] & mask[atoms].all(-1)


def _multimer_row(aatype: Tensor, positions: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    atoms, has_chi = _chi_atoms(aatype, positions, mask)
    sin, cos = (torsions(atoms) * has_chi[..., None]).unbind(-1)
    return torch.cat([F.one_hot(aatype, GAP + 1), sin, cos, has_chi], -1), has_chi[:, 0]


def _monomer_row(aatype: Tensor, positions: Tensor, mask: Tensor, file_of: Tensor | None) -> tuple[Tensor, Tensor]:
    def backbone(per_atom: Tensor) -> Tensor:
        """Return the atoms of omega, phi and psi."""
        previous = torch.cat([torch.zeros_like(per_atom[:1]), per_atom[:-1]])
        chain = torch.cat([previous[:, [_CA, _C]], per_atom[:, [_N, _CA, _C, _O]]], 1)
        return torch.stack([chain[:, first : first + 4] for first in range(3)], 1)

    chi_atoms, has_chi = _chi_atoms(aatype, positions, mask)
    angles = torsions(torch.cat([backbone(positions), chi_atoms], 1))
    angles[:, 2] *= -1  # Psi is measured to the oxygen, which faces away from the next nitrogen.
    present = torch.cat([backbone(mask).all(-1), has_chi], 1)
    if file_of is not None:
        # AlphaFold measures to the previous chain, and to missing atoms at the origin. Both tell where a file lies.
        present[1:, :2] &= (file_of[1:] == file_of[:-1])[:, None]
        angles *= present[..., None]
    turned = angles.clone()
    for name, chi in _SYMMETRIC_CHI.items():
        turned[aatype == RESIDUE_NAMES.index(name), 3 + chi] *= -1
    return torch.cat([F.one_hot(aatype, GAP + 1), angles.flatten(1), turned.flatten(1), present], -1), present[:, 2]
