"""Test fp16's narrow range, and stopping on a NaN."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from foldchunk.base.errors import NonFiniteError
from foldchunk.kernels import TORCH, Linear, contract
from foldchunk.kernels.linear import EPSILON
from foldchunk.model.evoformer import evoformer_block_
from foldchunk.model.msa import MsaState
from foldchunk.protein.features import Features, Msa, MsaBlock, Residues, Templates
from foldchunk.runtime.precision import PRECISIONS, full_precision_products
from tests.cases import build_network, case_config, case_features, finish, fold, relative, seeded_arrays
from tests.commands import fold_sequences
from tests.paths import external


def test_fp16_block_at_trained_magnitudes():
    trained = np.load(external("real/trained_activations.npz"))
    residues = Residues.of(["A" * 48])
    block = MsaBlock(np.zeros((14, 48), np.uint8), np.zeros((14, 48), np.uint16), np.arange(48))
    features, results = Features(residues, Msa((block,)), Templates.empty(0, 48)), {}
    for precision in "fp16", "fp32":
        network = build_network(features, case_config("heteromer"), blocks=1, precision=precision)
        z, row = (torch.from_numpy(trained[name]).to(network.pair.dtype) for name in ("pair", "msa_first_row"))
        msa = MsaState(row.repeat(14, 1, 1), torch.zeros(2, 48, dtype=torch.bool))  # two fully masked rows
        for _ in range(4):
            evoformer_block_(network.ctx, msa, z, network.weights.blocks[0], multimer=True, extra=False)
        results[precision] = torch.cat([z.flatten(), msa.values.flatten()]).float().numpy()
    assert np.abs(results["fp32"]).max() > 1500
    assert relative(results["fp16"], results["fp32"]) <= 3e-3


def test_fp16_sums_over_30000_residues():
    """Run a triangle update for 16 rows of 30,000 residues, with products whose plain sum would overflow."""
    generator = torch.Generator().manual_seed(0)
    z, weights = torch.randn(16, 30_000, 64, generator=generator), torch.randn(3, 64, 64, generator=generator) / 8
    projection, gate, output = (
        Linear(weights[0], torch.linspace(2, 12, 64)),
        *(Linear(w, torch.ones(64)) for w in weights[1:]),
    )

    def update(dtype, scale):
        x, *layers = (
            z.to(dtype, copy=True),
            *(Linear(*(part.to(dtype) for part in layer)) for layer in (projection, gate, output)),
        )
        factor, sums = (torch.empty(64, 16, length, dtype=dtype).permute(1, 2, 0) for length in (30_000, 16))
        TORCH.project(x, layers[0], factor, layers[1], scale)
        contract(factor, factor, sums)
        TORCH.triangle_output_(x[:, :16], sums, layers[1], layers[2], EPSILON * scale**4)
        return x[:, :16].float().numpy()

    assert not np.isfinite(update(torch.float16, 1.0)).all()
    assert relative(update(torch.float16, PRECISIONS["fp16"].factor_scale(30_000)), update(torch.float32, 1.0)) <= 2e-3


@pytest.mark.parametrize(
    ("key", "stage"),
    [
        ("left_single//weights", "the pair embedding"),
        ("template_embedding_iteration/pair_transition/transition1//bias", "the template stack"),
        ("extra_msa_stack/pair_transition/transition1//bias", "extra MSA block 1"),
        ("evoformer_iteration/msa_transition/transition1//weights", "Evoformer block 1"),
        ("quat_rigid/rigid//bias", "the structure module"),
        ("predicted_lddt_head/logits//bias", "the pLDDT head"),
        ("predicted_aligned_error_head/logits//bias", "the PAE head"),
    ],
)
def test_planted_nan_stops_the_run_and_names_the_stage(key, stage, tmp_path, capsys):
    arrays = seeded_arrays("multimer_v3", blocks=1)
    (name,) = (name for name in arrays if name.endswith(key))
    arrays[name] = arrays[name].copy()
    arrays[name].flat[0] = np.nan
    (tmp_path / "params").mkdir()
    np.savez(tmp_path / "params" / "params_model_1_multimer_v3.npz", **arrays)
    assert fold_sequences(tmp_path, tmp_path, "ACDEF", "GHIK") == 1
    assert f"NaN or infinity appeared in {stage}" in capsys.readouterr().err
    assert not list((tmp_path / "out").glob("job*"))


def test_nan_in_a_template_coordinate_is_stopped():
    features = case_features("layers")
    positions = features.templates.positions.copy()
    positions[0, features.templates.mask[0, :, 1].argmax(), 1, 0] = np.nan
    with pytest.raises(NonFiniteError, match="template stack"):
        fold(
            replace(features, templates=replace(features.templates, positions=positions)),
            case_config("layers"),
            blocks=1,
        )


def test_fp16_overflow_suggests_another_precision():
    features = case_features("single_sequence")
    network = build_network(features, case_config("single_sequence"), blocks=1, precision="fp16")
    network.pair[0, 0, 0] = torch.inf
    with pytest.raises(NonFiniteError, match="--precision bf16"):
        finish(network, features)


@pytest.mark.parametrize(
    ("backend", "operator", "lax"),
    [("cuda", "matmul", "tf32"), ("mkldnn", "matmul", "bf16"), ("mkldnn", "conv", "bf16")],
)
def test_lax_products_are_off_during_a_fold_and_restored_after(backend, operator, lax):
    matmul = getattr(getattr(torch.backends, backend), operator)
    previous, matmul.fp32_precision = matmul.fp32_precision, lax
    try:
        with full_precision_products():
            assert matmul.fp32_precision == "ieee"
            assert not torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction
        assert matmul.fp32_precision == lax
    finally:
        matmul.fp32_precision = previous
