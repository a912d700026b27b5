"""Each kernel and each twin on a card."""

from dataclasses import replace
from itertools import product

import pytest
import torch

from foldchunk.device import tile_choice
from foldchunk.device.setup import kernel_fault
from foldchunk.kernels import TORCH, TRITON, contract
from foldchunk.kernels.samples import DROPOUT_SAMPLES, SAMPLES, make_sample, relative_error, tolerance
from foldchunk.runtime.execution import Execution
from foldchunk.runtime.group import Group
from foldchunk.runtime.precision import full_precision_products
from tests.gpu.cards import CUDA, finds_kernel_faults, finds_races
from tests.kernels import measures

pytestmark = pytest.mark.gpu
each_path = pytest.mark.parametrize(
    "fused", [pytest.param(True, marks=finds_kernel_faults), False], ids=["triton", "torch"], indirect=True
)


@each_path
@pytest.mark.parametrize("name", SAMPLES | DROPOUT_SAMPLES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float16], ids=str)
def test_every_kernel_matches_fp64(fused, dtype, name):
    assert kernel_fault(CUDA, dtype, TRITON if fused else TORCH, [name]) is None


@each_path
@pytest.mark.parametrize("name", SAMPLES | DROPOUT_SAMPLES)
def test_strided_views(fused, name):
    sample = measures.with_activations(make_sample(name, 19, 261, torch.bfloat16, CUDA), measures.transposed)
    with full_precision_products():
        assert measures.error_of(sample, TRITON if fused else TORCH) <= tolerance(torch.bfloat16)


@finds_kernel_faults
@pytest.mark.parametrize("name", SAMPLES)
def test_sizes_below_one_tile_and_of_whole_tiles(name):
    for rows, length in (1, 5), (2, 32), (17, 128):
        with full_precision_products():
            error = measures.ragged_error(name, torch.bfloat16, rows, length, False, CUDA)
        assert error <= tolerance(torch.bfloat16), (rows, length)


@finds_races
@pytest.mark.parametrize(
    "name",
    [
        "pair_transition",
        "pair_attention_output",
        "triangle_output",
        "outer_product",
        "triangle_attention",
        "pair_heads",
    ],
)
def test_kernels_do_not_race_on_a_full_card(name):
    sample = make_sample(name, 256, 1021, torch.bfloat16, CUDA)
    first = sample.run(sample.function(TRITON))
    assert all(torch.equal(sample.run(sample.function(TRITON)), first) for _ in range(20))


@finds_kernel_faults
@pytest.mark.parametrize("name", ["msa_heads", "triangle_projection", "pair_transition", "outer_product"])
def test_a_tile_runs_on_into_the_next_row_and_writes_nowhere_else(name):
    with full_precision_products():
        error, untouched = measures.error_across_rows(name, torch.bfloat16, 131, CUDA)
    assert error <= tolerance(torch.bfloat16) and untouched


@finds_kernel_faults
@pytest.mark.parametrize("length", [4097, 5793])
def test_last_rows_of_a_pair_tensor_past_32_bits(length):
    if torch.cuda.mem_get_info()[0] < 300 * length**2:
        pytest.skip("not enough free memory")
    sample = make_sample("pair_transition", length, length, torch.bfloat16, CUDA)
    z = sample.args[0].transpose(0, 1)
    expected = replace(sample, args=(z[-2:].clone(), *sample.args[1:])).exact()
    TRITON.feed_forward_(z, *sample.args[1:])
    assert relative_error(z[-2:], expected) <= tolerance(torch.bfloat16)


@finds_kernel_faults
def test_rows_and_positions_past_32_bits():
    if torch.cuda.mem_get_info()[0] < 12 * 2**30:
        pytest.skip("not enough free memory")
    arguments = ("pair_heads", 0), ("triangle_attention", 1), ("triangle_output", 0), ("shallow_outer_product", 0)
    with full_precision_products():
        for (name, argument), axis in product(arguments, (0, 1)):
            assert measures.far_errors(name, argument, axis, device=CUDA) <= tolerance(torch.float16), (name, axis)
    torch.cuda.empty_cache()


@finds_kernel_faults
def test_contraction_of_factors_past_32_bits():
    if torch.cuda.mem_get_info()[0] < 6 * 2**30:
        pytest.skip("not enough free memory")
    left, right = (
        torch.randn(128, rows, 4112, dtype=torch.bfloat16, device=CUDA).permute(1, 2, 0) for rows in (16, 4112)
    )
    out = left.new_empty(128, 16, 4112).permute(1, 2, 0)
    with full_precision_products():
        contract(left, right, out)
    expected = torch.einsum("ikc,jkc->ijc", left.double(), right[-3:].double())
    assert relative_error(out[:, -3:], expected.cpu()) <= tolerance(torch.bfloat16)


@finds_kernel_faults
@pytest.mark.parametrize("name", ["triangle_attention", "msa_row_attention", "msa_column_attention"])
def test_attention_with_extreme_logits(name):
    for logit, keys in product([200, -200], [slice(0, 128), slice(130, 260), slice(299, 301)]):
        sample = measures.with_planted_logits(name, logit, keys, 301, CUDA)
        assert measures.error_of(sample) <= tolerance(torch.bfloat16), (logit, keys)


def test_the_card_picks_its_tiles_once(tmp_path, monkeypatch, caplog, machine):
    if machine:  # The stand-in times nothing, so a large sample would only be slow to draw.
        monkeypatch.setattr(tile_choice, "_TIMED_LENGTH", 24)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    caplog.set_level("INFO")
    execution = Execution("whole", 2**30, "bf16", fused=True, gpu=True)
    for timed in True, False:
        caplog.clear()
        with tile_choice.chosen_tiles(execution, Group(CUDA), tile_choice.WORTHWHILE_SECONDS):
            assert kernel_fault(CUDA, torch.bfloat16, names=["triangle_attention"]) is None
        assert ("Timing" in caplog.text) == timed
        print(caplog.text)
