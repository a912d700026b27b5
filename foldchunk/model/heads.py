"""Compute the heads in fp32: pLDDT, PAE, the TM scores and contacts. Each equation takes a chunk of rows."""

import numpy as np
import torch
from torch import Tensor

from foldchunk.model.layers import perceptron, residue_norm
from foldchunk.model.parameters import Heads
from foldchunk.protein.prediction import DISTOGRAM_BIN_EDGES
from foldchunk.runtime.context import Context, download
from foldchunk.runtime.workspace import attempt

_MAX_ALIGNED_ERROR = 32.0
# A contact is a distance under 8 Å, which falls inside a bin. The contact map counts the bins below that one.
CONTACT_BINS = int((DISTOGRAM_BIN_EDGES < 8).sum())


def _bin_centres(like: Tensor, top: float) -> Tensor:
    bins = like.shape[-1]
    return (torch.arange(bins, device=like.device) + 0.5) * (top / bins)


def expected_lddt(logits: Tensor) -> Tensor:
    return logits.softmax(-1) @ _bin_centres(logits, 100.0)


def expected_error(probabilities: Tensor) -> Tensor:
    return probabilities @ _bin_centres(probabilities, _MAX_ALIGNED_ERROR)


def contact_probability(logits: Tensor, bins: int = CONTACT_BINS) -> Tensor:
    return logits.softmax(-1)[..., :bins].sum(-1)


def _tm_terms(centres: Tensor, residues: Tensor) -> Tensor:
    """Return what an error in each bin adds to the TM-score of a structure with that many residues."""
    d0 = 1.24 * (residues.clamp(min=19) - 15) ** (1 / 3) - 1.8
    return (centres / d0[..., None]).square_().add_(1).reciprocal_()


def alignment_scores(probabilities: Tensor, chain_of_row: Tensor, membership: Tensor) -> Tensor:
    """Return the expected TM-score when aligned on each row's residue, as [rows, 2 + K].

    Column 0 scores all residues and column 1 those of other chains, both on the scale of the whole complex.
    Column 2 + k scores chain k on the scale of the two chains alone. `membership` is [K, N], one-hot.
    """
    centres, lengths = _bin_centres(probabilities, _MAX_ALIGNED_ERROR), membership.sum(1)
    by_chain = torch.bmm(membership.expand(len(probabilities), -1, -1), probabilities)

    def summed(residues: Tensor) -> Tensor:
        return (by_chain * _tm_terms(centres, residues)).sum(-1)

    other = chain_of_row[:, None] != torch.arange(len(lengths), device=lengths.device)
    whole = summed(lengths.sum())
    overall = whole.sum(1) / lengths.sum()
    interface = (whole * other).sum(1) / (lengths * other).sum(1).clamp(min=1)
    pairs = summed(lengths + other * lengths[chain_of_row, None]) / lengths
    return torch.cat([overall[:, None], interface[:, None], pairs], 1)


def interface_alignment_scores(
    probabilities: Tensor, weights: Tensor, chain_of_row: Tensor, membership: Tensor
) -> Tensor:
    """Return [rows, 1 + 2K] as `alignment_scores` does, but all on the scale of the whole complex, for actifpTM.

    Column 0 is a mean over all other chains and the next K over each, with each pair's share given by `weights`.
    The last K are plain means over each chain.
    """
    lengths = membership.sum(1)
    terms = probabilities @ _tm_terms(_bin_centres(probabilities, _MAX_ALIGNED_ERROR), lengths.sum())
    other = chain_of_row[:, None] != torch.arange(len(lengths), device=lengths.device)
    weighted, total = (terms * weights) @ membership.T * other, weights @ membership.T * other
    overall = weighted.sum(1, keepdim=True) / (total.sum(1, keepdim=True) + 1e-8)
    return torch.cat([overall, weighted / (total + 1e-8), terms @ membership.T / lengths], 1)


def best_of_each_pair(scores: np.ndarray, asym_id: np.ndarray) -> np.ndarray:
    """Reduce [N, K] to [K, K]: a pair of chains scores as its best residue, in either direction."""
    by_chain = np.maximum.reduceat(scores, np.flatnonzero(np.diff(asym_id, prepend=-1)))
    return np.maximum(by_chain, by_chain.T)


def predict_lddt(ctx: Context, activations: Tensor, weights: Heads) -> np.ndarray:
    """Return each residue's pLDDT (Algorithm 29)."""
    plddt = attempt(lambda: activations.new_empty(len(activations)))

    def score(rows: slice) -> None:
        plddt[rows] = expected_lddt(perceptron(residue_norm(ctx, activations[rows], weights.lddt_norm), weights.lddt))

    ctx.sweep(ctx.costs.residue_update(), activations, score)
    ctx.require_finite("the pLDDT head", plddt)
    return download(plddt)
