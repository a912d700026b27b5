"""--use-dropout has AlphaFold's rates and shared axes, and gives one result for one seed."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest
import torch

from foldchunk.kernels import Linear
from foldchunk.model.dropout import NO_DROPOUT, Dropout
from foldchunk.model.evoformer import evoformer_block_
from foldchunk.model.msa import MsaState
from foldchunk.runtime.group import Group
from tests.cases import build_network, case_config, case_features, fold, relative, rms
from tests.runtime.test_recovery import cropped

# From CONFIG and CONFIG_MULTIMER in AlphaFold's model/config.py. dropout_wrapper broadcasts along axis 0 for the
# orientation per_row, and along axis 1 for per_column. Every other layer has the rate 0.
ALPHAFOLD = {
    "row_attention": (0.15, 0),
    "column_attention": (0.0, 1),
    "transition": (0.0, 0),
    "outer_product": (0.0, 0),
    "pair.outgoing": (0.25, 0),
    "pair.incoming": (0.25, 0),
    "pair.starting_node": (0.25, 0),
    "pair.ending_node": (0.25, 1),
    "pair.transition": (0.0, 0),
}


def with_dropout(name, seed=3, recycles=1, residues=slice(None), **options):
    return fold(cropped(name, residues), case_config(name, recycles, use_dropout=True), seed, blocks=1, **options)


expected = cache(with_dropout)


def only(layer, weights, path=""):
    """Return the block with every other layer's output zeroed."""
    if hasattr(weights, "output"):
        return weights if path == layer else replace(weights, output=Linear(*map(torch.zeros_like, weights.output)))
    return replace(weights, **{k: only(layer, v, f"{path}.{k}".lstrip(".")) for k, v in vars(weights).items()})


@pytest.mark.parametrize("extra", [False, True])
@pytest.mark.parametrize("layer", ALPHAFOLD)
def test_rates_and_shared_axes_are_alphafolds(layer, extra):
    network = build_network(case_features("layers"), case_config("layers"), blocks=1, rows=7)
    block = only(layer, (network.weights.extra_blocks if extra else network.weights.blocks)[0])
    random = torch.Generator().manual_seed(0)
    before = torch.randn(5, 19, 64 if extra else 256, generator=random), torch.randn(19, 19, 128, generator=random)

    def update(dropout):
        m, z = (x.clone() for x in before)
        msa = MsaState(m, torch.zeros(0, 19, dtype=torch.bool))
        evoformer_block_(network.ctx, msa, z, block, multimer=True, extra=extra, dropout=dropout)
        return z - before[1] if layer.startswith(("pair", "outer")) else m - before[0]

    plain, dropped = update(NO_DROPOUT), update(Dropout(network.config.dropout_rates, 1).in_block("Evoformer", 0))
    rate, axis = ALPHAFOLD[layer]
    survives = (dropped != 0).any(axis, keepdim=True)
    assert relative(dropped, plain * survives / (1 - rate)) <= 1e-5
    deviation = (rate * (1 - rate) / survives.numel()) ** 0.5
    assert 1 - survives.float().mean() == pytest.approx(rate, abs=4 * deviation)
    if rate:  # It varies along the other two axes.
        assert all(line.any() and not line.all() for line in survives.squeeze(axis))
        assert len(survives.squeeze(axis).unique(dim=0)) == 19


@pytest.mark.parametrize(("name", "template_runs"), [("layers", 4), ("monomer_templates", None)])
def test_every_stack_block_template_and_pass_has_masks_of_its_own(name, template_runs, monkeypatch):
    masks, draw = [], Dropout._mask
    monkeypatch.setattr(Dropout, "_mask", lambda *args: masks.append(draw(*args)) or masks[-1])
    features, config = cropped(name), case_config(name, 1, use_dropout=True)
    fold(features, config, blocks=2)
    runs = template_runs or len(features.templates)
    unread = config.multimer  # the last extra block's row attention
    assert len(masks) == 2 * (2 * (4 * runs + 5 + 5) - unread)
    assert len({mask.numpy().tobytes() for mask in masks}) == len(masks)


@pytest.mark.parametrize(
    ("name", "schedule", "rows"),
    [("layers", "whole", 3), ("layers", "shells-parked", 7), ("monomer_templates", "shells", 5)],
)
def test_one_seed_gives_one_result_at_any_chunk_size(name, schedule, rows):
    folded = with_dropout(name, schedule=schedule, rows=rows)
    assert rms(folded.positions, expected(name).positions) <= 1e-4
    assert relative(folded.pair, expected(name).pair) <= 2e-6


def test_another_seed_gives_another_result_and_none_without_the_flag():
    assert relative(with_dropout("layers", seed=4).pair, expected("layers").pair) > 1e-2
    plain = partial(fold, cropped("layers"), case_config("layers"), blocks=1)
    np.testing.assert_array_equal(plain(seed=3).pair, plain(seed=4).pair)


@pytest.mark.exhaustive
def test_one_seed_gives_one_result_on_both_kernel_paths(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    small = partial(with_dropout, "layers", recycles=0, residues=slice(4, 9), rows=3)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        fused = pool.submit(small, fused=True).result()
    assert relative(fused.pair, small().pair) <= 1e-5
    assert rms(fused.positions, small().positions) <= 1e-3


@pytest.mark.gpu
@pytest.mark.parametrize("fused", [False, True])
def test_a_gpu_draws_the_masks_of_a_cpu(fused):
    folded = with_dropout("layers", recycles=0, rows=7, fused=fused, group=Group(torch.device("cuda", 0)))
    assert relative(folded.pair, expected("layers", recycles=0).pair) <= 1e-4
