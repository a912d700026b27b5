"""Run the structure module (Algorithm 20), in fp32.

Every rank holds all residues' activations and frames. Attention, the only part that reads z, runs on the
rank that owns the query, and its results are gathered.
"""

import torch
import torch.nn.functional as F
from ml_collections import FrozenConfigDict
from torch import Tensor

from foldchunk.model.atoms import IdealGeometry, atom_positions
from foldchunk.model.geometry import Frames, squared_distances
from foldchunk.model.layers import perceptron, residue_norm
from foldchunk.model.parameters import PointAttention, SideChains, StructureModule
from foldchunk.protein.residues import ATOM_INDEX
from foldchunk.runtime.context import Context, value_of
from foldchunk.runtime.workspace import attempt

_SCALARS, _QUERY_POINTS, _VALUE_POINTS = 16, 4, 8


def point_attention_(ctx: Context, single: Tensor, z: Tensor, frames: Frames, weights: PointAttention) -> None:
    """Apply invariant point attention in place (Algorithm 22). `single` is [gathered length, 384]."""
    shards, heads = ctx.shards, len(weights.point_weight)
    s = single[: shards.residues]
    packed = attempt(lambda: s.new_empty(len(s), heads, len(weights.projection.bias) // heads))
    sizes = [_SCALARS, _SCALARS, _SCALARS + 3 * _VALUE_POINTS, 3 * _QUERY_POINTS, 3 * _QUERY_POINTS]
    query, key, value, query_points, key_points = packed.split(sizes, -1)

    def project(rows: slice) -> None:
        packed[rows] = weights.projection(s[rows]).unflatten(1, (heads, -1))
        points = packed[rows, :, 3 * _SCALARS :].unflatten(-1, (-1, 3))
        points.copy_(frames.at(rows, None, None).to_global(points))

    def attend_(local: slice) -> None:
        rows = slice(shards.own.start + local.start, shards.own.start + local.stop)
        values, pairs = ctx.kernels.point_attention(
            query[rows],
            key,
            value,
            query_points[rows],
            key_points,
            weights.point_weight,
            z[local],
            weights.pair_bias,
        )
        points = frames.at(rows, None, None).to_local(values[..., _SCALARS:].unflatten(-1, (-1, 3)))
        features = values[..., :_SCALARS], points.flatten(2), torch.linalg.vector_norm(points, dim=-1), pairs
        s[rows].add_(weights.output(torch.cat(features, 2).flatten(1)))

    ctx.sweep(ctx.costs.residue_update(), s, project)
    ctx.sweep(ctx.costs.point_attention(), z, attend_)
    shards.group.gather_(single)


def _torsion_angles(current: Tensor, initial: Tensor, weights: SideChains) -> Tensor:
    """Return each residue's torsion angles as unit vectors (Algorithm 20, lines 11 to 14)."""
    hidden = weights.current(current.relu()) + weights.initial(initial.relu())
    for layers in weights.residual:
        hidden += perceptron(hidden.relu(), layers)
    return F.normalize(weights.angles(hidden.relu_()).unflatten(1, (-1, 2)), dim=-1, eps=1e-6)


def predict_structure(
    ctx: Context,
    single: Tensor,
    z: Tensor,
    aatype: Tensor,
    weights: StructureModule,
    ideal: IdealGeometry,
    config: FrozenConfigDict,
) -> Tensor:
    """Return atom positions [N, 37, 3]. `single` ends as the activations from which pLDDT is predicted."""
    s, cost = single[: ctx.shards.residues], ctx.costs.residue_update()
    initial, positions = attempt(lambda: (torch.empty_like(s), s.new_empty(len(s), len(ATOM_INDEX), 3)))
    frames = attempt(lambda: Frames(torch.eye(3, device=s.device).repeat(len(s), 1, 1), s.new_zeros(len(s), 3)))

    def start_(rows: slice) -> None:
        initial[rows] = residue_norm(ctx, s[rows], weights.single_norm)
        s[rows] = weights.initial(initial[rows])

    def advance_(rows: slice) -> None:
        current = residue_norm(ctx, s[rows], weights.attention_norm)
        current = residue_norm(ctx, current + perceptron(current, weights.transition), weights.transition_norm)
        moved = frames.at(rows).compose(Frames.from_update(weights.backbone(current)))
        s[rows], frames.rotation[rows], frames.origin[rows] = current, *moved

    def place_atoms(rows: slice) -> None:
        backbone = Frames(frames.rotation[rows], frames.origin[rows] * config.position_scale)
        angles = _torsion_angles(s[rows], initial[rows], weights.side_chains)
        positions[rows] = atom_positions(backbone, angles, aatype[rows], ideal)

    ctx.sweep(cost, s, start_)
    for _ in range(1 if ctx.workspace.abridged else config.structure_layers):
        point_attention_(ctx, single, z, frames, weights.attention)
        ctx.sweep(cost, s, advance_)
    ctx.sweep(cost, s, place_atoms)
    return positions


def distance_change(ctx: Context, before: Tensor, after: Tensor) -> float:
    """Return the RMS change of all distances between alpha carbons, which decides when recycling stops."""
    old, new, own = before[:, ATOM_INDEX["CA"]], after[:, ATOM_INDEX["CA"]], ctx.shards.own
    sums: list[float] = []

    def add(rows: slice) -> None:
        change = squared_distances(old[own][rows], old).sqrt_().sub_(squared_distances(new[own][rows], new).sqrt_())
        sums.append(value_of(change.square_().sum()))

    ctx.sweep(ctx.costs.distance_change(), old[own], add)
    return (ctx.group.total(sum(sums)) / len(old) ** 2 + 1e-8) ** 0.5
