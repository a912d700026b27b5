"""Translate DeepMind's names and layouts to model.parameters. No other module knows those names."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from foldchunk.kernels import Linear, Norm
from foldchunk.model import parameters as p
from foldchunk.protein.residues import GAP, MASKED
from foldchunk.runtime.workspace import attempt
from foldchunk.weights.layout import ROOT, Layout

_HEADS, _SCALARS, _QUERY_POINTS, _VALUE_POINTS = 12, 16, 4, 8


@dataclass(frozen=True)
class _Scope:
    """A scope is a prefix of keys and, in a stack, one block. It reads and combines arrays in fp32 on the host."""

    read: Callable[[str], Tensor]
    layout: Layout
    device: torch.device
    trunk_dtype: torch.dtype
    prefix: str = ROOT
    block: int | None = None

    def __truediv__(self, name: str) -> "_Scope":
        return replace(self, prefix=f"{self.prefix}{name}/")

    def __getitem__(self, name: str) -> Tensor:
        array = self.read(f"{self.prefix}/{name}")
        return array if self.block is None else array[self.block]

    def stack(self, name: str) -> list["_Scope"]:
        read = cache(self.read)  # Each stacked array is read once, and let go with these scopes.
        return [replace(self, read=read, block=index) for index in range(self.layout.blocks(name))]

    def raw(self, name: str) -> Linear:
        return Linear((self / name)["weights"], (self / name)["bias"])

    def put(self, tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        dtype = dtype or (torch.float32 if self.block is None else self.trunk_dtype)
        return attempt(lambda: torch.empty(tensor.shape, dtype=dtype, device=self.device)).copy_(tensor)

    def place(self, layer: Linear, after: str | None = None, dtype: torch.dtype | None = None) -> Linear:
        """Move a layer to the device, with the layer norm that it comes `after` folded in."""
        if after is not None:
            layer = layer.after(Norm((self / after)["scale"], (self / after)["offset"]))
        return Linear(self.put(layer.weight, dtype), self.put(layer.bias, dtype))

    def linear(self, name: str, after: str | None = None) -> Linear:
        return self.place(self.raw(name), after)

    def norm(self, name: str) -> Norm:
        return Norm(self.put((self / name)["scale"]), self.put((self / name)["offset"]))


def _unbiased(*weights: Tensor) -> Linear:
    joined = torch.cat([weight.flatten(1) for weight in weights], 1)
    return Linear(joined, joined.new_zeros(joined.shape[1]))


def _scaled_query(attention: _Scope) -> Tensor:
    return attention["query_w"] * attention["query_w"].shape[-1] ** -0.5


def _attention(scope: _Scope, bias_norm: str | None = None) -> p.Attention:
    inner = scope / "attention"
    query, key, value = _scaled_query(inner), inner["key_w"], inner["value_w"]
    return p.Attention(
        heads=query.shape[1],
        projection=scope.place(_unbiased(query, key, value), "query_norm"),
        gate=scope.place(Linear(inner["gating_w"].flatten(1), inner["gating_b"].flatten()), "query_norm"),
        output=scope.place(Linear(inner["output_w"].flatten(0, 1), inner["output_b"])),
        pair_bias=scope.place(_unbiased(scope["feat_2d_weights"]), bias_norm) if bias_norm else None,
    )


def _transition(scope: _Scope) -> p.Transition:
    return p.Transition(scope.linear("transition1", after="input_layer_norm"), scope.linear("transition2"))


def _triangle_multiplication(scope: _Scope) -> p.TriangleMultiplication:
    if scope.layout.name == "multimer_v3":
        norm, centre_norm = "left_norm_input", "center_norm"
        halves = [[part.chunk(2, -1) for part in scope.raw(name)] for name in ("projection", "gate")]
        factors = [Linear(weights[side], biases[side]) for side in (0, 1) for weights, biases in halves]
    else:
        norm, centre_norm = "layer_norm_input", "center_layer_norm"
        factors = [scope.raw(f"{side}_{name}") for side in ("left", "right") for name in ("projection", "gate")]
    left, left_gate, right, right_gate = (scope.place(factor, norm) for factor in factors)
    gate, output = scope.linear("gating_linear", norm), scope.linear("output_projection", centre_norm)
    return p.TriangleMultiplication(left, left_gate, right, right_gate, gate, output)


def _pair_block(scope: _Scope) -> p.PairBlock:
    return p.PairBlock(
        outgoing=_triangle_multiplication(scope / "triangle_multiplication_outgoing"),
        incoming=_triangle_multiplication(scope / "triangle_multiplication_incoming"),
        starting_node=_attention(scope / "triangle_attention_starting_node", "query_norm"),
        ending_node=_attention(scope / "triangle_attention_ending_node", "query_norm"),
        transition=_transition(scope / "pair_transition"),
    )


def _outer_product(scope: _Scope) -> p.OuterProduct:
    return p.OuterProduct(
        left=scope.linear("left_projection", "layer_norm_input"),
        right=scope.linear("right_projection", "layer_norm_input"),
        output=scope.place(Linear(scope["output_w"].flatten(0, 1), scope["output_b"])),
    )


def _evoformer_stack(scope: _Scope, stack: str, column_attention: str) -> tuple[p.EvoformerBlock, ...]:
    """Convert a stack one layer at a time across all blocks, so that only that layer's arrays are held twice."""
    rows = scope / "msa_row_attention_with_pair_bias"
    return tuple(
        map(
            p.EvoformerBlock,
            [_attention(block, "feat_2d_norm") for block in rows.stack(stack)],
            [_attention(block) for block in (scope / column_attention).stack(stack)],
            [_transition(block) for block in (scope / "msa_transition").stack(stack)],
            [_outer_product(block) for block in (scope / "outer_product_mean").stack(stack)],
            [_pair_block(block) for block in scope.stack(stack)],
        )
    )


def _with_zero_row(table: Tensor) -> Tensor:
    """Return the table with a first row of zeros, which serves distances that fall in no bin."""
    return F.pad(table, (0, 0, 1, 0))


def _embedding(scope: _Scope) -> p.Embedding:
    def by_type(name: str) -> Tensor:
        # The monomer models' first input flags a domain break, which is never set at inference.
        weight, bias = scope.raw(name)
        return scope.put(weight[-GAP:] + bias)

    def msa(name: str) -> p.MsaEmbedding:
        weight, bias = scope.raw(name)
        return p.MsaEmbedding(scope.put(weight[: MASKED + 1]), scope.place(Linear(weight[MASKED + 1 :], bias)))

    chain = None
    if scope.layout.multimer:
        weight, bias = scope.raw("~_relative_encoding/position_activations")
        position, same_entity, copies, other_entity = weight.split([66, 1, 5, 1])
        chain = scope.put(torch.cat([copies + same_entity, other_entity]))
    else:
        position, bias = scope.raw("pair_activiations")
    distance, distance_bias = scope.raw("prev_pos_linear")
    return p.Embedding(
        left=by_type("left_single"),
        right=by_type("right_single"),
        relative_position=scope.put(position + bias),
        relative_chain=chain,
        recycled_distance=scope.put(_with_zero_row(distance) + distance_bias),
        recycled_pair=scope.norm("prev_pair_norm"),
        recycled_row=scope.norm("prev_msa_first_row_norm"),
        target=by_type("preprocess_1d"),
        msa=msa("preprocess_msa"),
        extra_msa=msa("extra_msa_activations"),
    )


def _templates(evoformer: _Scope) -> p.TemplateStack:
    scope = evoformer / "template_embedding"
    single = scope / "single_template_embedding"
    direction = pair = pointwise = None
    if scope.layout.multimer:
        weights, biases = zip(*(single.raw(f"template_pair_embedding_{index}") for index in range(9)), strict=True)
        distance, beta_mask, column_type, row_type, *axes, backbone_mask, from_pair = weights
        bias, direction = torch.stack(biases).sum(0), scope.put(torch.stack(axes))
        pair = single.place(_unbiased(from_pair), "query_embedding_norm", scope.trunk_dtype)
        stack, output = single / "template_embedding_iteration", scope.linear("output_linear")
    else:
        # These models were trained with the three direction inputs set to zero.
        weight, bias = single.raw("embedding2d")
        distance, beta_mask, column_type, row_type, _, backbone_mask = weight.split([39, 1, 22, 22, 3, 1])
        attention = scope / "attention"
        query = _unbiased(_scaled_query(attention))
        key_value = _unbiased(attention["key_w"], attention["value_w"])
        pointwise = p.PointwiseAttention(scope.place(query), scope.place(key_value))
        stack = single / "template_pair_stack" / "__layer_stack_no_state"
        output = scope.place(Linear(attention["output_w"].flatten(0, 1), attention["output_b"]))
    return p.TemplateStack(
        input=p.TemplateInput(
            distance=scope.put(_with_zero_row(distance)),
            column_type=scope.put(column_type),
            row_type=scope.put(row_type),
            beta_mask=scope.put(beta_mask.flatten()),
            backbone_mask=scope.put(backbone_mask.flatten()),
            bias=scope.put(bias),
            direction=direction,
            pair=pair,
        ),
        blocks=tuple(_pair_block(block) for block in stack.stack("template")),
        norm=single.norm("output_layer_norm"),
        pointwise=pointwise,
        output=output,
        torsions=(evoformer.linear("template_single_embedding"), evoformer.linear("template_projection")),
    )


def _point_projection(scope: _Scope) -> Linear:
    """Pack the projections of point attention into one layer, which has the same form for both model families.

    The bias is carried as a last input row while the parts are arranged.
    """

    def augmented(name: str) -> Tensor:
        weight, bias = scope.raw(name)
        return torch.cat([weight, bias[None]])

    if scope.layout.multimer:
        query, key, value = (
            F.pad((scope / f"{part}_scalar_projection")["weights"], (0, 0, 0, 0, 0, 1)) for part in "qkv"
        )
        query_points, key_points, value_points = (
            rearrange(augmented(f"{part}_point_projection/point_projection"), "c h (xyz p) -> c h (p xyz)", xyz=3)
            for part in "qkv"
        )
    else:
        query = augmented("q_scalar").unflatten(1, (_HEADS, -1))
        key, value = augmented("kv_scalar").unflatten(1, (_HEADS, -1)).chunk(2, -1)
        query_points, both = (
            rearrange(augmented(name), "c (xyz h p) -> c h (p xyz)", xyz=3, h=_HEADS)
            for name in ("q_point_local", "kv_point_local")
        )
        key_points, value_points = both.tensor_split([3 * _QUERY_POINTS], -1)
    packed = torch.cat(
        [query * (3 * _SCALARS) ** -0.5, key, value, value_points, query_points, key_points], -1
    ).flatten(1)
    return scope.place(Linear(packed[:-1], packed[-1]))


def _point_output(scope: _Scope, pair_norm: _Scope) -> Linear:
    """Order the inputs of point attention's output by head, and fold in the norm of the pairs that it averages."""
    weight, bias = scope.raw("output_projection")
    scalars, points, lengths, pairs = weight.tensor_split(
        [_HEADS * end for end in (_SCALARS, _SCALARS + 3 * _VALUE_POINTS, _SCALARS + 4 * _VALUE_POINTS)]
    )
    pairs, bias = Linear(pairs, bias).after(Norm(*(pair_norm[name].repeat(_HEADS) for name in ("scale", "offset"))))
    points = rearrange(points, "(xyz h p) c -> (h p xyz) c", xyz=3, h=_HEADS)
    by_head = torch.cat([each.unflatten(0, (_HEADS, -1)) for each in (scalars, points, lengths, pairs)], 1)
    return scope.place(Linear(by_head.flatten(0, 1), bias))


def _structure_module(root: _Scope) -> p.StructureModule:
    scope = root / "structure_module"
    layer = scope / "fold_iteration"
    attention, side = layer / "invariant_point_attention", layer / "rigid_sidechain"
    # Each of the three terms of a logit is weighted by 1/sqrt(3); the points' variance is 9/2 each.
    point_weight = F.softplus(attention["trainable_point_weights"]) * 0.5 * (3 * _QUERY_POINTS * 4.5) ** -0.5
    pair_bias = Linear(*(part * 3**-0.5 for part in attention.raw("attention_2d")))
    return p.StructureModule(
        single=(root / "evoformer").linear("single_activations"),
        single_norm=scope.norm("single_layer_norm"),
        initial=scope.linear("initial_projection"),
        attention=p.PointAttention(
            projection=_point_projection(attention),
            point_weight=scope.put(point_weight),
            pair_bias=scope.place(pair_bias, "pair_layer_norm"),
            output=_point_output(attention, scope / "pair_layer_norm"),
        ),
        attention_norm=layer.norm("attention_layer_norm"),
        transition=tuple(layer.linear(f"transition{suffix}") for suffix in ("", "_1", "_2")),
        transition_norm=layer.norm("transition_layer_norm"),
        backbone=layer.linear("quat_rigid/rigid" if root.layout.multimer else "affine_update"),
        side_chains=p.SideChains(
            current=side.linear("input_projection"),
            initial=side.linear("input_projection_1"),
            residual=tuple(
                (side.linear(f"resblock1{suffix}"), side.linear(f"resblock2{suffix}")) for suffix in ("", "_1")
            ),
            angles=side.linear("unnormalized_angles"),
        ),
    )


def convert(read: Callable[[str], Tensor], layout: Layout, device: torch.device, dtype: torch.dtype) -> p.Parameters:
    """Return the network's weights on `device`, with the stacks in `dtype`. `read` gives the fp32 array of a key."""
    root = _Scope(read, layout, device, dtype)
    trunk, lddt = root / "evoformer", root / "predicted_lddt_head"
    half = (root / "distogram_head").raw("half_logits")
    return p.Parameters(
        embedding=_embedding(trunk),
        templates=None if layout.name == "monomer_ptm" else _templates(trunk),
        extra_blocks=_evoformer_stack(trunk / "extra_msa_stack", "extra", "msa_column_global_attention"),
        blocks=_evoformer_stack(trunk / "evoformer_iteration", "evoformer", "msa_column_attention"),
        structure=_structure_module(root),
        heads=p.Heads(
            lddt_norm=lddt.norm("input_layer_norm"),
            lddt=tuple(lddt.linear(name) for name in ("act_0", "act_1", "logits")),
            aligned_error=(root / "predicted_aligned_error_head").linear("logits"),
            distogram=root.place(Linear(half.weight, 2 * half.bias)),
        ),
    )
