"""Test every kernel and twin against the dense equations."""

import inspect
import pickle
import sys

import numpy as np
import pytest
import torch

from foldchunk.kernels import TORCH, TRITON, contract, triangle
from foldchunk.kernels.launch import position_tiles
from foldchunk.kernels.samples import DROPOUT_SAMPLES, SAMPLES, make_sample, tolerance
from tests.cases import CPU, rms
from tests.commands import NO_PLOTS, QUICK, best, fasta, finish, run, start
from tests.kernels import measures
from tests.paths import REFERENCE, external

DTYPES = [torch.float32, torch.bfloat16, torch.float16]
needs_triton = pytest.mark.skipif(sys.platform != "linux", reason="Triton has wheels for Linux only")
# Sample, and the arguments that may be views of the pair tensor, an MSA or scratch.
FAR = {
    "layer_norm": [0],
    "pair_qkv": [0, 2],
    "pair_heads": [0],
    "triangle_projection": [0],
    "triangle_attention": [0, 1, 2],
    "pair_attention_output": [0, 3],
    "pair_transition": [0],
    "triangle_output": [0],
    "shallow_outer_product": [0],
    "point_attention": [6],
}
FAR_CASES = [(name, argument, axis) for name, arguments in FAR.items() for argument in arguments for axis in (0, 1)]
FAR_CASES += [("triangle_projection", 2, 0), ("triangle_output", 1, 0), ("triangle_attention", 3, 1)]
ON_THE_PAIRS = ["pair_heads", "pair_bias", "triangle_projection", "triangle_output", "pair_attention_output"]
ON_THE_PAIRS += ["pair_transition", "outer_product"]
ON_THE_MSA = ["msa_heads", "msa_outer_factor", "msa_attention_output", "msa_transition"]


def test_twins_have_the_kernels_signatures():
    for name, twin in vars(TORCH).items():
        assert inspect.signature(twin) == inspect.signature(getattr(TRITON, name))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", SAMPLES | DROPOUT_SAMPLES)
def test_twin(name, dtype):
    for rows, length in (3, 133), (1, 1):
        sample = make_sample(name, rows, length, dtype, CPU)
        assert measures.error_of(measures.with_activations(sample, measures.transposed), TORCH) <= tolerance(dtype)


@pytest.mark.parametrize(
    ("dtype", "rows", "length", "strided"),
    [(torch.float32, 3, 35, True), (torch.bfloat16, 1, 67, False), (torch.float16, 2, 5, True)],
)
@pytest.mark.parametrize("name", SAMPLES | DROPOUT_SAMPLES)
def test_kernel_with_the_a100s_tiles(interpreted, name, dtype, rows, length, strided):
    assert interpreted(measures.ragged_error, name, dtype, rows, length, strided) <= tolerance(dtype)


@pytest.mark.parametrize(("dtype", "length"), [(torch.bfloat16, 131), (torch.float16, 144)])
@pytest.mark.parametrize(
    "name",
    ["pair_heads", "triangle_projection", "template_attention_output_dropout", "triangle_output", "outer_product"],
)
def test_a_tile_runs_on_into_the_next_row_and_writes_nowhere_else(interpreted, name, dtype, length):
    error, untouched = interpreted(measures.error_across_rows, name, dtype, length)
    assert error <= tolerance(dtype) and untouched


def test_tiles_leave_few_places_empty():
    for length in range(300, 1100, 7):
        assert 1 <= position_tiles(length, length, 128) * 128 / length**2 < 1.06


@pytest.mark.parametrize("dtype", DTYPES[1:])
@pytest.mark.parametrize("name", ON_THE_PAIRS + ON_THE_MSA)
def test_kernel_on_trained_activations(interpreted, name, dtype):
    trained = np.load(external("real/trained_activations.npz"))
    pair = trained["pair"]
    largest_row = np.abs(pair).max((1, 2)).argmax()
    activations = trained["msa_first_row"][None] if name in ON_THE_MSA else pair[largest_row, None]
    error, twins = interpreted(measures.error_on_activations, name, dtype, activations)
    assert error <= min(tolerance(dtype), 1.5 * twins)


def test_attention_covers_every_row_when_its_last_group_is_partial(interpreted):
    assert interpreted(measures.ragged_error, "template_attention", torch.float16, 19, 65, False) <= tolerance(
        torch.float16
    )


@pytest.mark.parametrize(("name", "argument", "axis"), FAR_CASES)
def test_offsets_past_32_bits(interpreted, name, argument, axis):
    assert interpreted(measures.far_errors, name, argument, axis) <= tolerance(torch.float16)
    assert not interpreted(measures.far_errors, name, argument, axis, True) <= 10 * tolerance(torch.float16)


@pytest.mark.parametrize("argument", [1, 2])
def test_outer_product_of_factors_past_32_bits(interpreted, argument):
    assert interpreted(measures.far_errors, "shallow_outer_product", argument, 0) <= tolerance(torch.float16)


@pytest.mark.parametrize(
    ("logit", "keys", "redone"),
    [
        (200, slice(5, 7), False),
        (200, slice(70, 72), True),
        (200, slice(99, 101), True),
        (-200, slice(0, 64), True),
        (-200, slice(32, 64), False),
        (-200, slice(96, 101), False),
        (100, slice(70, 72), False),
    ],
)
def test_fixed_offset_is_exact_or_redone(interpreted, logit, keys, redone):
    error, redos = interpreted(measures.planted_error, "triangle_attention", logit, keys)
    assert error <= tolerance(torch.bfloat16)
    assert redos == (4 if redone else 0)  # The last row's heads, and no other row.


def test_outer_product_in_several_parts(interpreted):
    assert interpreted(measures.error_in_parts, "shallow_outer_product", 2, 8) <= tolerance(torch.float32)


def test_outer_product_with_a_tile_narrower_than_its_factors(interpreted):
    error = interpreted(measures.error_with_tile, "shallow_outer_product", "outer_output/32", {"BLOCK_IN": 16})
    assert error <= tolerance(torch.float32)


@pytest.mark.parametrize("order", [(2, 0, 1), (0, 2, 1)], ids=["channels outermost", "rows outermost"])
def test_contraction_keeps_each_operand_within_the_reach_of_blas(order, monkeypatch):
    left, right, out = (torch.empty_permuted(shape, order).normal_() for shape in [(5, 16, 6), (7, 16, 6), (5, 7, 6)])
    spans = []

    def recording(a, b, out):
        spans.extend(1 + sum((n - 1) * step for n, step in zip(x.shape, x.stride(), strict=True)) for x in (a, b, out))
        torch.bmm(a, b, out=out)

    monkeypatch.setattr(triangle, "MOST_BLAS_ELEMENTS", 100)
    monkeypatch.setattr(triangle, "products", recording)
    contract(left, right, out)
    assert 50 < max(spans) <= 100
    torch.testing.assert_close(out, (left[:, None] * right[None]).sum(2))


def test_relu_does_not_hide_a_nan(interpreted):
    assert interpreted(measures.hidden_nan_survives)


def test_the_interpreter_runs_an_autotuned_kernel_that_computes_in_bf16(interpreted):
    result, expected = interpreted(measures.authors_kernel)
    assert result == pytest.approx(expected, rel=tolerance(torch.bfloat16))


def test_first_use_check_accepts_the_kernels(interpreted):
    assert interpreted(measures.first_use_fault, ["layer_norm", "pair_bias", "triangle_output"]) is None


@needs_triton
def test_launcher_refuses_what_a_kernel_would_misread():
    sample = make_sample("pair_transition", 2, 4, torch.float32, CPU)
    with pytest.raises(ValueError, match="stride 1"):
        TRITON.feed_forward_(torch.zeros(2, 4, 256)[..., ::2], *sample.args[1:])
    with pytest.raises(ValueError, match="tensors on"):
        TRITON.feed_forward_(sample.args[0].to("meta"), *sample.args[1:])


@needs_triton
@pytest.mark.parametrize(
    "case", [None, *(pytest.param(name, marks=pytest.mark.exhaustive) for name in ("layers", "heteromer"))]
)
def test_fold_under_the_interpreter_equals_the_torch_path(case, small_data, tmp_path, monkeypatch):
    if case:
        source, flags = tmp_path / "features.pkl", ["--max-msa", "6:9"]
        source.write_bytes(pickle.dumps(dict(np.load(REFERENCE / case / "features.npz"))))
    else:
        source, flags = fasta(tmp_path, "ACD", "EF"), ["--max-msa", "2:1", "--msa-mode", "single_sequence"]
    flags += ["--data", small_data, *QUICK, *NO_PLOTS]
    assert run("fold", source, tmp_path / "torch", *flags, "--kernels", "torch") == 0
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    assert "triton kernels" in finish(start("fold", source, tmp_path / "triton", *flags, "--kernels", "triton"))
    error = rms(best(tmp_path / "triton").positions(), best(tmp_path / "torch").positions())
    print(f"{case}: {error:.1e} Å")
    assert 0 < error <= 0.002
