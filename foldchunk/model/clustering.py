"""Join each row of the MSA to its nearest centre, and turn rows into features (sections 1.2.7 and 1.2.9).

Each rank works on its own residues. Agreements are whole numbers, which fp32 adds exactly in any order, so a row
joins the same cluster on any device and any number of ranks. Sums are matrix products, which need no atomics.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from foldchunk.protein.residues import GAP
from foldchunk.runtime.context import Context
from foldchunk.runtime.sampling import Centres, Members, MsaRows
from foldchunk.runtime.sizes import CLUSTER_MEMBERS, CLUSTER_SUMS
from foldchunk.runtime.workspace import attempt


def _squash(deletions: Tensor) -> Tensor:
    return (deletions / 3).atan_().mul_(2 / math.pi)


def _deletions(ctx: Context, counts: np.ndarray) -> Tensor:
    return ctx.upload(counts.astype(np.float32))


def deletion_features(ctx: Context, sample: MsaRows, rows: slice) -> Tensor:
    """Return what follows the one-hot token in the features of an extra row, as [rows, n, 2]."""
    deletions = _deletions(ctx, sample.deletions[rows])
    return torch.stack([deletions.sign(), _squash(deletions)], -1)


@dataclass(frozen=True)
class Clusters:
    centres: Centres
    means: Tensor  # [S, n, 24]: each cluster's profile, then its mean number of deletions

    def features(self, ctx: Context, rows: slice) -> Tensor:
        """Return what follows the one-hot token in the features of a centre, as [rows, n, 26]."""
        profile, deletions = self.means[rows].tensor_split([-1], -1)
        return torch.cat([deletion_features(ctx, self.centres, rows), profile, _squash(deletions)], -1)


def cluster(ctx: Context, centres: Centres) -> Clusters:
    """Compute the clusters' means, which stay at the front of scratch. Every rank must call this at the same point."""
    shape, group, depth = ctx.costs.shape, ctx.group, len(centres.tokens)
    sums, _ = ctx.carve(*centres.tokens.shape, CLUSTER_SUMS, dtype=torch.float32)
    size = attempt(lambda: sums.new_ones(depth))
    agreements = attempt(lambda: sums.new_empty(group.size, CLUSTER_MEMBERS, depth))
    one_hot = attempt(lambda: torch.eye(CLUSTER_SUMS, device=ctx.device))
    amino_acids = attempt(lambda: F.pad(one_hot[:GAP], (0, 0, 0, CLUSTER_SUMS - GAP)))

    def encode(tokens: np.ndarray, table: Tensor) -> Tensor:
        return F.embedding(ctx.upload(np.ascontiguousarray(tokens)).int(), table)

    def summands(rows: MsaRows) -> Tensor:
        values = encode(rows.tokens, one_hot)
        values[..., -1] = _deletions(ctx, rows.deletions)
        return values.flatten(1)

    def over(runs: list[slice], step: Callable[[slice], object]) -> None:
        def shifted(first: int, chunk: slice) -> None:
            step(slice(first + chunk.start, first + chunk.stop))

        for run in runs:
            ctx.sweep(ctx.costs.clustering(), sums.transpose(0, 1)[run], partial(shifted, run.start))

    def start_(residues: slice) -> None:
        sums[:, residues].flatten(1).copy_(
            summands(MsaRows(centres.tokens[:, residues], centres.deletions[:, residues]))
        )

    def join_(members: Members, runs: list[slice]) -> None:
        def agree_(residues: slice) -> None:
            theirs, ours = (
                encode(members.at(residues).tokens, one_hot),
                encode(centres.tokens[:, residues], amino_acids),
            )
            agreements[group.rank, : len(theirs)].addmm_(theirs.flatten(1), ours.flatten(1).T)

        agreements.zero_()
        over(runs, agree_)
        group.gather_(agreements)
        weights = attempt(lambda: _weights(agreements[:, : len(members.rows)].sum(0), shape.residues, shape.multimer))
        attempt(lambda: size.add_(weights.sum(0)))
        over(runs, lambda residues: sums[:, residues].flatten(1).addmm_(weights.T, summands(members.at(residues))))

    def finish_(residues: slice) -> None:
        # Members are gaps outside their runs, so gaps are counted as what the other tokens leave.
        chunk = sums[:, residues]
        missing = size[:, None] - chunk[..., :-1].sum(-1)
        divisor = size[:, None, None] + (0 if shape.multimer else 1e-6)
        chunk[..., GAP].add_(missing)
        chunk.div_(divisor)

    everywhere = [slice(0, sums.shape[1])]
    over(everywhere, start_)
    for members in centres.members:
        runs = [residues for residues, _ in members.source.runs()]
        for chunk in ctx.workspace.chunks(0, len(members.rows), CLUSTER_MEMBERS):
            join_(replace(members, rows=members.rows[chunk]), runs)
    over(everywhere, finish_)
    return Clusters(centres, sums)


def _weights(agreement: Tensor, residues: int, multimer: bool) -> Tensor:
    """Return what each member counts for in each cluster, as [members, centres]."""
    if not multimer:
        return torch.zeros_like(agreement).scatter_(1, agreement.argmax(1, keepdim=True), 1.0)
    # softmax(1000 * agreement) shares a row among its best centres. It then counts once for each residue.
    best = agreement.eq_(agreement.amax(1, keepdim=True))
    return best.div_(best.sum(1, keepdim=True)).mul_(residues)
