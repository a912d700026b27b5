"""Read the scores and the large arrays of a finished pass. No array of logits exists beyond one chunk of rows.

Every rank calls each function. None changes the network, so another pass may follow.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from foldchunk.model.heads import (
    CONTACT_BINS,
    alignment_scores,
    best_of_each_pair,
    contact_probability,
    expected_error,
    interface_alignment_scores,
    predict_lddt,
)
from foldchunk.model.network import Network
from foldchunk.protein.prediction import Array, InterfaceScores
from foldchunk.runtime.chunks import Cost
from foldchunk.runtime.context import Context, download
from foldchunk.runtime.streaming import Sink, stream_rows
from foldchunk.runtime.workspace import attempt

# ColabFold's choices for actifpTM: its contacts include the bin that holds 8 Å, and count as certain from 0.6.
_INTERFACE_BINS, _CERTAIN_CONTACT = CONTACT_BINS + 1, 0.6


@dataclass(frozen=True)
class Confidence:
    plddt: np.ndarray  # [N]
    ptm: float
    iptm: float | None
    chain_pairs: np.ndarray  # [K, K]


@dataclass(frozen=True)
class _Chains:
    of_residue: Tensor  # [N]
    of_row: Tensor  # for this rank's rows
    membership: Tensor  # [K, N], one-hot

    @classmethod
    def upload(cls, ctx: Context, asym_id: np.ndarray) -> "_Chains":
        chain_of, count = ctx.upload(asym_id.astype(np.int64)), int(asym_id[-1]) + 1
        membership = attempt(lambda: (torch.arange(count, device=ctx.device)[:, None] == chain_of).float())
        return cls(chain_of, chain_of[ctx.shards.own], membership)


def _table(ctx: Context, columns: int) -> Tensor:
    """Return a table with a row for each residue. Every rank fills its own rows, and then they are gathered."""
    return attempt(lambda: torch.zeros(ctx.shards.gathered_length, columns, device=ctx.device))


def _collected(ctx: Context, table: Tensor) -> np.ndarray:
    ctx.group.gather_(table)
    ctx.require_finite("the PAE head", table)
    return download(table[: ctx.shards.residues])


def confidence(network: Network) -> Confidence:
    """Return the pLDDT and the TM scores of the latest pass (Algorithm 29 and section 1.9.7)."""
    ctx, weights, asym_id = network.ctx, network.weights.heads, network.residues.asym_id
    plddt = predict_lddt(ctx, network.single[: len(asym_id)], weights)
    chains = _Chains.upload(ctx, asym_id)
    table = _table(ctx, 2 + len(chains.membership))

    def score(rows: slice) -> None:
        probabilities = weights.aligned_error(network.pair[rows].float()).softmax(-1)
        table[ctx.shards.own][rows] = alignment_scores(probabilities, chains.of_row[rows], chains.membership)

    cost = ctx.costs.heads.tm_scores()
    with ctx.workspace.reserve(cost, lambda rows: []):
        ctx.sweep(cost.within, network.pair, score)
    scores = _collected(ctx, table)
    iptm = float(scores[:, 1].max()) if len(chains.membership) > 1 else None
    return Confidence(plddt, float(scores[:, 0].max()), iptm, best_of_each_pair(scores[:, 2:], asym_id))


def export(network: Network, array: Array, sink: Sink) -> None:
    """Compute an array, and send its rows to `sink` (sections 1.9.7 and 1.9.8)."""
    ctx = network.ctx
    costs, weights, row_shape = ctx.costs.heads, network.weights.heads, array.shape(len(network.residues))[1:]

    def send(cost: Cost, source: Tensor, head: Callable[[Tensor], Tensor], symmetric: bool = False) -> None:
        stream_rows(ctx, cost, source, lambda rows, values: head(values), sink, row_shape, symmetric)

    match array.name:
        case "pae":
            send(costs.aligned_error(), network.pair, lambda z: expected_error(weights.aligned_error(z).softmax(-1)))
        case "single":
            send(costs.single(), network.first_row, lambda row: row)
        case "pair":
            send(costs.pair(), network.pair, lambda z: z)
        case "distogram":
            send(costs.distogram(), network.pair, lambda z: weights.distogram(z), symmetric=True)
        case "contacts":
            send(costs.contacts(), network.pair, lambda z: contact_probability(weights.distogram(z)), symmetric=True)
        case unknown:
            raise ValueError(f"nothing computes the array {unknown}")


def interface_scores(network: Network, by_probability: bool) -> InterfaceScores:
    """Return actifpTM, which is ipTM over the pairs that the distogram puts in contact.

    A pair counts by its probability of contact, or else fully, if each of the two touches the other's chain.
    """
    ctx, weights, asym_id, z = network.ctx, network.weights.heads, network.residues.asym_id, network.pair
    chains, own, cost = _Chains.upload(ctx, asym_id), ctx.shards.own, ctx.costs.heads.interface_scores()
    count = len(chains.membership)
    touches, table = _table(ctx, count), _table(ctx, 1 + 2 * count)

    def contacts(symmetric: Tensor) -> Tensor:
        return contact_probability(weights.distogram(symmetric), _INTERFACE_BINS)

    def find_touching(rows: slice, symmetric: Tensor) -> None:
        touches[own][rows] = ((contacts(symmetric) >= _CERTAIN_CONTACT).float() @ chains.membership.T).clamp_(max=1)

    def score(rows: slice, symmetric: Tensor) -> None:
        if by_probability:
            shares = contacts(symmetric)
        else:
            shares = touches[own][rows][:, chains.of_residue] * touches[: len(asym_id), chains.of_row[rows]].T
        probabilities = weights.aligned_error(z[rows].float()).softmax(-1)
        table[own][rows] = interface_alignment_scores(probabilities, shares, chains.of_row[rows], chains.membership)

    if not by_probability:
        stream_rows(ctx, cost, z, find_touching, symmetric=True)
        ctx.group.gather_(touches)
    stream_rows(ctx, cost, z, score, symmetric=True)
    overall, active, plain = np.split(_collected(ctx, table), [1, 1 + count], axis=1)
    return InterfaceScores(float(overall.max()), *(best_of_each_pair(x, asym_id) for x in (active, plain)))
