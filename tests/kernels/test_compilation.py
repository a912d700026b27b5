"""What the compiler makes of every kernel variant that a fold launches."""

import sys

import pytest

from foldchunk import AlignmentOptions, Settings
from foldchunk.bench.variants import compile_variants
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
        ("h100-80gb", 6007, "bf16"),
        pytest.param("a100-80gb", 6007, "bf16", marks=SLOW),
        pytest.param("h100-80gb", 5128, "bf16", marks=SLOW),
        *(pytest.param(card, 6007, "fp16", marks=SLOW) for card in ("a100-80gb", "h100-80gb")),
        *(pytest.param(card, 5128, "bf16", marks=SLOW) for card in ("a40-48gb", "l40s-48gb")),
    ],
)
def test_half_precision_kernels_do_not_spill(card, residues, precision):
    assert [variant for variant in variants_of(card, residues, precision) if variant.spill_bytes] == []


@SLOW
@pytest.mark.parametrize("card", ["a100-80gb", "h100-80gb", "a40-48gb"])
def test_fp32_kernels_fit(card):
    spills = [
        (variant.kernel, variant.spill_bytes) for variant in variants_of(card, 5128, "fp32") if variant.spill_bytes
    ]
    print(spills)
