"""Test what the compiler makes of every kernel variant that a fold launches."""

import sys

import pytest
import torch

from foldchunk import AlignmentOptions, Settings
from foldchunk.bench.launches import distinct_launches
from foldchunk.bench.plans import traceable_plan
from foldchunk.bench.variants import compile_variants
from foldchunk.kernels import TRITON
from foldchunk.kernels.compiler import compile_launch, variant_key
from foldchunk.kernels.launch import observing, using_tiles
from foldchunk.kernels.samples import DROPOUT_SAMPLES, SAMPLES, cases_by_entry, make_sample
from foldchunk.kernels.tiles import table_for
from foldchunk.planning.hardware import card_named

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Triton has wheels for Linux only")
SLOW = pytest.mark.exhaustive
KERNELS = {"layer_norm", "project", "attention", "feed_forward", "triangle_output", "outer_product"}
KERNELS |= {"point_attention", "pair_attention"}


def variants_of(card, residues, precision):
    settings = Settings(precision=precision, search=AlignmentOptions(templates=True))
    variants = compile_variants(residues, card_named(card), settings)
    assert {variant.kernel for variant in variants} == KERNELS
    assert [variant for variant in variants if variant.shared_bytes > variant.shared_limit_bytes] == []
    assert {variant.kernel for variant in variants if not variant.tensor_cores} == {"layer_norm"}
    return variants


@pytest.mark.parametrize(
    ("card", "residues", "precision"),
    [
        ("a100-80gb", 5128, "bf16"),
        pytest.param("h100-80gb", 6007, "bf16", marks=SLOW),
        pytest.param("a100-80gb", 6007, "bf16", marks=SLOW),
        pytest.param("h100-80gb", 5128, "bf16", marks=SLOW),
        *(pytest.param(card, 6007, "fp16", marks=SLOW) for card in ("a100-80gb", "h100-80gb")),
        *(pytest.param(card, 5128, "bf16", marks=SLOW) for card in ("a40-48gb", "l40s-48gb")),
    ],
)
def test_half_precision_kernels_do_not_spill(card, residues, precision):
    variants = variants_of(card, residues, precision)
    spilling = [variant for variant in variants if variant.spill_bytes]
    assert not spilling, [(variant.kernel, variant.variant, variant.spill_bytes) for variant in spilling]
    assert min(variant.resident_warps for variant in variants) >= (4 if card.endswith("48gb") else 8)


@pytest.mark.parametrize(
    ("residues", "model_type", "gpus"), [(1024, "auto", 1), (1011, "auto", 3), (777, "alphafold2_ptm", 1)]
)
def test_the_first_use_check_covers_every_variant_of_a_fold(residues, model_type, gpus):
    checked = set()
    with observing(lambda launch: checked.add(variant_key(launch, 80))):
        for name in SAMPLES:
            sample = make_sample(name, 3, 150, torch.bfloat16, torch.device("meta"))
            sample.run(sample.function(TRITON))
    settings = Settings(model_type=model_type, gpus=gpus, search=AlignmentOptions(templates=True))
    launched = distinct_launches(traceable_plan(residues, settings, card_named("a100-80gb")))
    assert [
        (each.first.kernel.__name__, each.first.constants) for key, each in launched.items() if key not in checked
    ] == []


def compiled_sample(name, table, capability, dtype=torch.bfloat16):
    launches, sample = [], make_sample(name, 8, 5128, dtype, torch.device("meta"))
    with using_tiles(table), observing(launches.append):
        sample.run(sample.function(TRITON))
    return launches[0].constants, compile_launch(launches[0], capability)


def test_triangle_attentions_main_loop_is_short_and_never_waits_for_a_load():
    tile, compiled = compiled_sample("triangle_attention", table_for(80), 80)
    logits_per_warp = tile["ROWS"] * tile["BLOCK_Q"] * tile["BLOCK_K"] / tile["num_warps"]
    assert compiled.loop["MUFU.EX2"] * 32 == logits_per_warp  # It is the whole loop, and the fast one.
    assert compiled.loop_instructions * 2048 / logits_per_warp <= 430
    assert [opcode for opcode in compiled.loop if opcode.split(".")[0] == "LDG"] == []


@pytest.mark.parametrize("name", ["extra_heads", "triangle_projection", "triangle_output", "outer_product"])
def test_results_are_stored_sixteen_bytes_at_a_time(name):
    compiled = compiled_sample(name, table_for(80), 80)[1]
    assert {opcode for opcode in compiled.loop + compiled.outside if opcode.startswith("STG")} == {"STG.E.128"}


@pytest.mark.parametrize(
    ("name", "positions_a_warp"), [("msa_heads", 32), ("pair_transition", 32), ("msa_transition", 16)]
)
def test_a_loop_of_products_reads_only_weights_from_shared_memory(name, positions_a_warp):
    """One load brings the weights of two products for every 16 positions. `project` also turns its result there."""
    loop = compiled_sample(name, table_for(80), 80)[1].loop
    loads, products = (sum(count for opcode, count in loop.items() if kind in opcode) for kind in ("LDSM", "HMMA"))
    assert loads <= 1.15 * products * 8 / positions_a_warp


@SLOW
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("capability", [80, 86, 90])
def test_candidate_tiles_and_dropout_do_not_spill(capability, dtype):
    table = table_for(capability)
    users = cases_by_entry(table, [(name, dtype) for name in SAMPLES])
    trials = [(name, table) for name in DROPOUT_SAMPLES]
    for entry in table.candidates.keys() & users.keys():
        trials += [
            (name, table.updated({entry: tile})) for name, _ in users[entry] for tile in table.choices(entry)[1:]
        ]
    compiled = [(name, *compiled_sample(name, each, capability, dtype)) for name, each in trials]
    assert [(name, tile) for name, tile, kernel in compiled if kernel.spill_bytes] == []


@SLOW
@pytest.mark.parametrize("card", ["a100-80gb", "h100-80gb", "a40-48gb"])
def test_fp32_kernels_fit_and_spill_little(card):
    spills = [(variant.kernel, variant.spill_bytes) for variant in variants_of(card, 5128, "fp32")]
    assert [(kernel, size) for kernel, size in spills if size > 56] == []
