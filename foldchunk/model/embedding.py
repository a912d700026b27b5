"""Embed the input and the recycled values. One-hot features become table lookups, summed in fp32 a chunk at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch.nn.functional as F
from ml_collections import FrozenConfigDict
from torch import Tensor

from foldchunk.model.clustering import cluster, deletion_features
from foldchunk.model.geometry import distance_bins, pseudo_beta
from foldchunk.model.layers import residue_norm
from foldchunk.model.parameters import Embedding, MsaEmbedding
from foldchunk.protein.features import Residues
from foldchunk.runtime.context import Context
from foldchunk.runtime.sampling import Centres, MsaRows
from foldchunk.runtime.workspace import attempt


@dataclass(frozen=True)
class Sequence:
    """This class holds `Residues` on the device."""

    aatype: Tensor
    residue_index: Tensor
    asym_id: Tensor
    entity_id: Tensor
    sym_id: Tensor

    @classmethod
    def upload(cls, ctx: Context, residues: Residues) -> "Sequence":
        return cls(**{name: ctx.upload(ids.astype("int32")) for name, ids in vars(residues).items()})


def _offsets(ids: Tensor, rows: slice) -> Tensor:
    return ids[rows, None] - ids[None, :]


def _relative_position(sequence: Sequence, rows: slice, config: FrozenConfigDict) -> Tensor:
    """Return each pair's class of relative position (Algorithm 4).

    Multimer has a class for other chains; to a monomer model they are just far along the chain.
    """
    limit = config.max_relative_position
    classes = _offsets(sequence.residue_index, rows).clamp_(-limit, limit).add_(limit)
    chain_order = _offsets(sequence.asym_id, rows)
    classes.masked_fill_(chain_order > 0, 2 * limit + 1 if config.multimer else 2 * limit)
    return classes.masked_fill_(chain_order < 0, 2 * limit + 1 if config.multimer else 0)


def _relative_chain(sequence: Sequence, rows: slice, config: FrozenConfigDict) -> Tensor:
    limit = config.max_relative_chain
    classes = _offsets(sequence.sym_id, rows).clamp_(-limit, limit).add_(limit)
    return classes.masked_fill_(_offsets(sequence.entity_id, rows) != 0, 2 * limit + 1)


def embed_pair_(
    ctx: Context,
    z: Tensor,
    sequence: Sequence,
    positions: Tensor,
    weights: Embedding,
    config: FrozenConfigDict,
) -> None:
    """Embed the pairs in z (Algorithms 3 and 32). z and `positions` come from the previous pass, or are zero."""
    first, bins = ctx.shards.own.start, config.recycled_distances
    beta = attempt(lambda: pseudo_beta(sequence.aatype, positions))

    def embed_(local: slice) -> None:
        rows = slice(first + local.start, first + local.stop)
        pair = ctx.kernels.layer_norm(z[local], weights.recycled_pair)
        pair += F.embedding(sequence.aatype[rows, None], weights.left)
        pair += F.embedding(sequence.aatype, weights.right)
        pair += F.embedding(
            distance_bins(beta[rows], beta, bins.first, bins.last, bins.bins), weights.recycled_distance
        )
        pair += F.embedding(_relative_position(sequence, rows, config), weights.relative_position)
        if weights.relative_chain is not None:
            pair += F.embedding(_relative_chain(sequence, rows, config), weights.relative_chain)
        z[local] = pair

    ctx.sweep(ctx.costs.pair_embedding(), z, embed_)


def _embed_rows_(
    ctx: Context,
    m: Tensor,
    sample: MsaRows,
    features: Callable[[slice], Tensor],
    weights: MsaEmbedding,
    target: Tensor | None = None,
) -> None:
    def embed_(rows: slice) -> None:
        chunk = weights.features(features(rows))
        chunk += F.embedding(ctx.upload(sample.tokens[rows]).int(), weights.tokens)
        m[rows] = chunk if target is None else chunk.add_(target)

    ctx.sweep(ctx.costs.msa_embedding(len(m), m.shape[2]), m, embed_)


def embed_msa_(ctx: Context, m: Tensor, sample: MsaRows, weights: MsaEmbedding) -> None:
    """Embed the extra MSA in m (Algorithm 2)."""
    _embed_rows_(ctx, m, sample, partial(deletion_features, ctx, sample), weights)


def embed_centres_(
    ctx: Context, m: Tensor, centres: Centres, sequence: Sequence, first_row: Tensor, weights: Embedding
) -> None:
    """Embed the cluster centres in m (Algorithms 3 and 32).

    `first_row` comes from the previous pass, or is zero. Scratch must not hold m.
    """
    clusters = cluster(ctx, centres)
    target = attempt(lambda: F.embedding(sequence.aatype[ctx.shards.own], weights.target))
    _embed_rows_(ctx, m, centres, partial(clusters.features, ctx), weights.msa, target)
    attempt(lambda: m[0].copy_(residue_norm(ctx, first_row, weights.recycled_row).add_(m[0])))
