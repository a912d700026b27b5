"""Hold the network's weights, in the form its layers use.

A Linear that follows a layer norm has the norm's scale and offset folded in, and queries are already
scaled. A one-hot input is a table with one row for each class.
"""

from dataclasses import dataclass

from torch import Tensor

from foldchunk.kernels import Linear, Norm


@dataclass(frozen=True)
class Transition:
    hidden: Linear
    output: Linear


@dataclass(frozen=True)
class Attention:
    heads: int
    projection: Linear  # queries, keys and values
    gate: Linear
    output: Linear
    pair_bias: Linear | None


@dataclass(frozen=True)
class TriangleMultiplication:
    left: Linear
    left_gate: Linear
    right: Linear
    right_gate: Linear
    gate: Linear
    output: Linear


@dataclass(frozen=True)
class OuterProduct:
    left: Linear
    right: Linear
    output: Linear


@dataclass(frozen=True)
class PairBlock:
    outgoing: TriangleMultiplication
    incoming: TriangleMultiplication
    starting_node: Attention
    ending_node: Attention
    transition: Transition


@dataclass(frozen=True)
class EvoformerBlock:
    row_attention: Attention
    column_attention: Attention
    transition: Transition
    outer_product: OuterProduct
    pair: PairBlock


@dataclass(frozen=True)
class MsaEmbedding:
    tokens: Tensor
    features: Linear


@dataclass(frozen=True)
class Embedding:
    left: Tensor
    right: Tensor
    relative_position: Tensor
    relative_chain: Tensor | None
    recycled_distance: Tensor
    recycled_pair: Norm
    recycled_row: Norm
    target: Tensor
    msa: MsaEmbedding
    extra_msa: MsaEmbedding


@dataclass(frozen=True)
class TemplateInput:
    distance: Tensor
    column_type: Tensor
    row_type: Tensor
    beta_mask: Tensor
    backbone_mask: Tensor
    bias: Tensor
    direction: Tensor | None  # multimer only, like `pair`
    pair: Linear | None


@dataclass(frozen=True)
class PointwiseAttention:
    query: Linear
    key_value: Linear


@dataclass(frozen=True)
class TemplateStack:
    input: TemplateInput
    blocks: tuple[PairBlock, ...]
    norm: Norm
    pointwise: PointwiseAttention | None  # monomer only; multimer takes the mean
    output: Linear
    torsions: tuple[Linear, Linear]


@dataclass(frozen=True)
class PointAttention:
    projection: Linear  # for each head: query, key and value scalars, then value, query and key points
    point_weight: Tensor
    pair_bias: Linear
    output: Linear  # from each head: its scalars, points, their lengths and its pair


@dataclass(frozen=True)
class SideChains:
    current: Linear
    initial: Linear
    residual: tuple[tuple[Linear, Linear], ...]
    angles: Linear


@dataclass(frozen=True)
class StructureModule:
    single: Linear
    single_norm: Norm
    initial: Linear
    attention: PointAttention
    attention_norm: Norm
    transition: tuple[Linear, ...]
    transition_norm: Norm
    backbone: Linear
    side_chains: SideChains


@dataclass(frozen=True)
class Heads:
    lddt_norm: Norm
    lddt: tuple[Linear, ...]
    aligned_error: Linear
    distogram: Linear  # of the sum of a pair and its mirror image


@dataclass(frozen=True)
class Parameters:
    embedding: Embedding
    templates: TemplateStack | None
    extra_blocks: tuple[EvoformerBlock, ...]
    blocks: tuple[EvoformerBlock, ...]
    structure: StructureModule
    heads: Heads
