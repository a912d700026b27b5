"""Run the layers of each kind of block in their order."""

from torch import Tensor

from foldchunk.model.dropout import NO_DROPOUT, Dropout
from foldchunk.model.layers import transition_
from foldchunk.model.msa import (
    MsaState,
    column_attention_,
    global_column_attention_,
    outer_product_mean_,
    row_attention_,
)
from foldchunk.model.parameters import EvoformerBlock, PairBlock
from foldchunk.model.triangle import attention_updates_, multiplicative_updates_
from foldchunk.runtime.context import Context


def pair_block_(
    ctx: Context, z: Tensor, block: PairBlock, dropout: Dropout = NO_DROPOUT, attention_first: bool = False
) -> None:
    """Update z in place (Algorithm 6, lines 6 to 10). The monomer template stack (Algorithm 16) attends first."""
    updates = multiplicative_updates_, attention_updates_
    for update_ in reversed(updates) if attention_first else updates:
        update_(ctx, z, block, dropout)
    transition_(ctx, z, block.transition)


def evoformer_block_(
    ctx: Context,
    msa: MsaState,
    z: Tensor,
    block: EvoformerBlock,
    *,
    multimer: bool,
    extra: bool,
    last: bool = False,
    dropout: Dropout = NO_DROPOUT,
) -> None:
    """Apply one block to the MSA and z in place (Algorithm 6, or Algorithm 18 for the extra MSA).

    Multimer models take the outer product first. So after their last block nothing reads the extra MSA, nor any row
    of the main one but the first, and those updates are left out.
    """
    m, read_later = msa.values, slice(None)
    if multimer:
        outer_product_mean_(ctx, z, msa, block.outer_product)
        if last:
            read_later = slice(0 if extra else 1)
    if len(m[read_later]):
        row_attention_(ctx, msa, z, block.row_attention, dropout.sequencewise(ctx, "row_attention", m))
        if extra:
            global_column_attention_(ctx, msa, block.column_attention)
        else:
            column_attention_(ctx, msa, block.column_attention, read_later)
        transition_(ctx, m[read_later], block.transition)
    if not multimer:
        outer_product_mean_(ctx, z, msa, block.outer_product)
    pair_block_(ctx, z, block.pair, dropout)
