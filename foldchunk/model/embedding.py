"""Input and recycling embeddings. One-hot features become table lookups, summed in fp32 a block at a time."""

from dataclasses import dataclass

import torch.nn.functional as F
from ml_collections import FrozenConfigDict
from torch import Tensor

from foldchunk.features import Residues
from foldchunk.geometry import distance_bins, pseudo_beta
from foldchunk.model.layers import residue_norm
from foldchunk.model.parameters import Embedding, MsaEmbedding
from foldchunk.runtime.context import Context
from foldchunk.runtime.workspace import attempt
from foldchunk.sampling import MsaRows


@dataclass(frozen=True)
class Sequence:
    """`Residues` on the device."""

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
    """Algorithm 4. Multimer has a class for other chains; to a monomer model they are just far along the chain."""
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
    """Algorithms 3 and 32. z and `positions` come from the previous pass, or are zero."""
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


def embed_msa_(ctx: Context, m: Tensor, sample: MsaRows, weights: MsaEmbedding, target: Tensor | None = None) -> None:
    def embed_(rows: slice) -> None:
        block = weights.features(ctx.upload(sample.features[rows]))
        block += F.embedding(ctx.upload(sample.tokens[rows]).int(), weights.tokens)
        m[rows] = block if target is None else block.add_(target)

    ctx.sweep(ctx.costs.msa_embedding(len(m), m.shape[2]), m, embed_)


def embed_centres_(
    ctx: Context, m: Tensor, sample: MsaRows, sequence: Sequence, first_row: Tensor, weights: Embedding
) -> None:
    """Algorithms 3 and 32. `first_row` comes from the previous pass, or is zero."""
    target = attempt(lambda: F.embedding(sequence.aatype[ctx.shards.own], weights.target))
    embed_msa_(ctx, m, sample, weights.msa, target)
    attempt(lambda: m[0].copy_(residue_norm(ctx, first_row, weights.recycled_row).add_(m[0])))
