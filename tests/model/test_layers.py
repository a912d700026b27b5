"""Test each layer alone, on the arguments of its first call in AlphaFold. These show where a departure begins."""

import numpy as np
import pytest
import torch

from foldchunk.model.geometry import distance_bins
from foldchunk.model.layers import transition_
from foldchunk.model.msa import (
    MsaState,
    column_attention_,
    global_column_attention_,
    outer_product_mean_,
    row_attention_,
)
from foldchunk.model.templates import add_templates_
from foldchunk.model.triangle import triangle_attention_, triangle_multiplication_
from tests.cases import build_network, case_config, case_features, relative
from tests.paths import external

TEMPLATE_STACK = "template_embedding/single_template_embedding/template_embedding_iteration"


@pytest.fixture(scope="module")
def calls():
    return {
        key.removeprefix("evoformer/"): torch.from_numpy(value)
        for key, value in np.load(external("reference/cases/layers/layers.npz")).items()
    }


@pytest.fixture
def network():
    return build_network(case_features("layers"), case_config("layers"), blocks=1, rows=7)


def first_block(network, stack):
    weights = network.weights
    return {
        "evoformer_iteration": weights.blocks,
        "extra_msa_stack": weights.extra_blocks,
        TEMPLATE_STACK: weights.templates.blocks,
    }[stack][0]


def assert_adds(calls, name, before, after):
    assert relative(after.numpy(), (before + calls[f"{name}:out"]).numpy()) <= 1e-5


@pytest.mark.parametrize("stack", ["evoformer_iteration", "extra_msa_stack", TEMPLATE_STACK])
@pytest.mark.parametrize(
    ("name", "layer", "field", "transposed"),
    [
        ("triangle_multiplication_outgoing", triangle_multiplication_, "outgoing", False),
        ("triangle_multiplication_incoming", triangle_multiplication_, "incoming", True),
        ("triangle_attention_starting_node", triangle_attention_, "starting_node", False),
        ("triangle_attention_ending_node", triangle_attention_, "ending_node", True),
        ("pair_transition", transition_, "transition", False),
    ],
)
def test_pair_layers(calls, network, stack, name, layer, field, transposed):
    block, before = first_block(network, stack), calls[f"{stack}/{name}:in.0"]
    z = before.clone()
    layer(network.ctx, z.transpose(0, 1) if transposed else z, getattr(getattr(block, "pair", block), field))
    assert_adds(calls, f"{stack}/{name}", before, z)


@pytest.mark.parametrize(("stack", "sequences"), [("evoformer_iteration", 6), ("extra_msa_stack", 9)])
def test_msa_layers(calls, network, stack, sequences):
    block, ctx = first_block(network, stack), network.ctx
    z = calls[f"{stack}/msa_row_attention_with_pair_bias:in.pair_act"]
    column = (
        ("msa_column_attention", column_attention_)
        if sequences == 6
        else ("msa_column_global_attention", global_column_attention_)
    )

    def state(name):
        return MsaState(calls[f"{stack}/{name}:in.0"].clone(), calls[f"{stack}/{name}:in.1"][sequences:].bool())

    for name, layer in {
        "msa_row_attention_with_pair_bias": lambda msa: row_attention_(ctx, msa, z, block.row_attention),
        column[0]: lambda msa: column[1](ctx, msa, block.column_attention),
        "msa_transition": lambda msa: transition_(ctx, msa.values, block.transition),
    }.items():
        msa = state(name)
        layer(msa)
        assert_adds(calls, f"{stack}/{name}", state(name).values, msa.values)

    update = torch.zeros_like(z)
    outer_product_mean_(ctx, update, state("outer_product_mean"), block.outer_product)
    assert_adds(calls, f"{stack}/outer_product_mean", 0, update)


def test_template_stack(calls):
    network = build_network(case_features("layers"), case_config("layers"), blocks=2)
    before, asym_id = calls["template_embedding:in.query_embedding"], torch.from_numpy(network.residues.asym_id)
    assert [template.copies for template in network.templates.distinct] == [1, 3]
    z = before.clone()
    add_templates_(network.ctx, z, asym_id, network.templates.distinct, network.weights.templates, network.config)
    assert_adds(calls, "template_embedding", before, z)


def test_distance_bins_are_open_intervals():
    points = torch.tensor([[x, 0, 0] for x in (0, 3.0, 3.25, 3.3, 4.5, 4.6, 20.8, 2e4)])
    assert distance_bins(points[:1], points, 3.25, 20.75, 15)[0].tolist() == [0, 0, 0, 1, 0, 2, 15, 0]


def test_context_is_replaced_not_mutated_by_carving(network):
    first, rest = network.ctx.carve(5, 3)
    second, _ = rest.carve(7, dtype=torch.float16)
    assert second.data_ptr() >= first.data_ptr() + first.nbytes
    assert network.ctx.carve(5, 3)[0].data_ptr() == first.data_ptr()
