"""Test the paths of other CPUs on this one. oneDNN runs anywhere, and emulates bf16 where it has AVX-512."""

from dataclasses import replace
from random import Random

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from foldchunk.kernels import TORCH, Linear, attention_twin, cpu, normed, onednn_attention
from foldchunk.kernels.linear import product, products
from foldchunk.kernels.samples import SAMPLES, make_sample, relative_error, tolerance
from tests.cases import CASES, CPU, assert_matches_record, fold_case
from tests.kernels import measures

FP32, BF16 = torch.float32, torch.bfloat16
SKYLAKE, ZEN_3 = {"avx512_f": True, "num_physical_cores": 2}, {"sse4a": True, "avx512_f": False}
ZEN_5 = {**SKYLAKE, "sse4a": True, "avx512_bf16": True}
SAPPHIRE_RAPIDS = {**SKYLAKE, "avx512_bf16": True, "amx_bf16": True}

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this PyTorch has no oneDNN")


class Calls(TorchDispatchMode):
    """This mode records the name and the first operand's dtype of each operator."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.seen.add((func.overloadpacket.__name__, getattr(args[0], "dtype", None)))
        return func(*args, **(kwargs or {}))


@pytest.fixture
def pretend(monkeypatch):
    def become(features, small_too=False):
        chosen = cpu.Cpu.of(features)
        if not torch.ops.mkldnn._is_mkldnn_bf16_supported():
            chosen = replace(chosen, onednn_dtypes=chosen.onednn_dtypes - {BF16})
        for module in cpu, attention_twin, normed, onednn_attention:
            monkeypatch.setattr(module, "this_cpu", lambda: chosen)
        if small_too:
            monkeypatch.setattr(cpu, "_LEAST_MULTIPLY_ADDS", 1)
            monkeypatch.setattr(onednn_attention, "_LEAST_KEYS", 1)
            monkeypatch.setattr(onednn_attention, "_LEAST_LOGITS_PER_CORE", 1)
            monkeypatch.setattr(onednn_attention, "_MOST_LOGITS", 3000)
            monkeypatch.setattr(normed, "_LEAST_POSITIONS_PER_CHANNEL", 0)

    return become


@pytest.mark.parametrize(
    ("features", "dtype", "size", "expected"),
    [
        (SKYLAKE, FP32, 171, ("mm", FP32)),
        (SKYLAKE, BF16, 171, ("mm", FP32)),
        (ZEN_3, FP32, 171, ("mm", FP32)),
        ({"neon": True, "bf16": True}, BF16, 171, ("mm", FP32)),
        (ZEN_5, FP32, 171, ("_linear_pointwise", FP32)),
        (ZEN_5, FP32, 17, ("mm", FP32)),
        (ZEN_5, BF16, 171, ("_linear_pointwise", BF16)),
        (ZEN_5, torch.float16, 171, ("_linear_pointwise", FP32)),
        (ZEN_5, torch.float64, 171, ("mm", torch.float64)),
        (SAPPHIRE_RAPIDS, FP32, 171, ("mm", FP32)),
        (SAPPHIRE_RAPIDS, BF16, 171, ("_linear_pointwise", BF16)),
    ],
)
def test_each_cpu_multiplies_with_its_faster_library(pretend, features, dtype, size, expected):
    if expected[1] == BF16 and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        pytest.skip("oneDNN has no bf16 on this CPU")
    pretend(features)
    a, b = torch.randn(2, size, size, generator=torch.Generator().manual_seed(0)).to(dtype)
    with Calls() as calls:
        result = product(a, b)
    assert {call for call in calls.seen if call[0] in ("mm", "_linear_pointwise")} == {expected}
    assert result.dtype == dtype
    assert relative_error(result, a.double() @ b.double()) <= max(torch.finfo(dtype).eps, 1e-6)
    assert torch.equal(product(a, b), result)


def test_onednn_takes_operands_and_results_with_any_strides(pretend):
    pretend(ZEN_5, small_too=True)
    a, b, out = torch.randn(3, 21, 3, 21, generator=torch.Generator().manual_seed(0)).transpose(1, 2)
    for left, right in (a, b), (a.mT, b.mT), (a[..., :1], b[:, :1]), (a[..., ::2], b[:, ::2]):
        products(left, right, out)
        assert relative_error(out, left.double() @ right.double()) <= 1e-6


@pytest.mark.parametrize("channel_first", [False, True])
@pytest.mark.parametrize(
    ("mean", "spread", "bias"), [(0, 1, 1), (0, 1, 1000), (0, 1, 0), (100, 1, 1), (0, 1e-4, 1), (3, 0, 1), (0, 1e6, 1)]
)
def test_weights_that_carry_the_bias_are_as_exact_as_adding_it(pretend, mean, spread, bias, channel_first):
    pretend(SKYLAKE)
    random = torch.Generator().manual_seed(0)
    x = torch.randn(4, 256, 128, generator=random) * spread + mean
    layer = Linear(torch.randn(128, 48, generator=random) / 8 + 0.05, torch.randn(48, generator=random) * bias)
    exact = torch.nn.functional.layer_norm(x.double(), [128]) @ layer.weight.double() + layer.bias
    with Calls() as calls:
        carried = normed.Normed.of(x, FP32).project(layer, channel_first=channel_first)
    assert {name for name, _ in calls.seen if name.endswith("mm")} == {"bmm" if channel_first else "mm"}
    assert (carried.stride(1) == 1) == channel_first
    assert relative_error(carried, exact) <= max(2 * relative_error(layer(normed.standardized(x, FP32)), exact), 1e-6)


@pytest.mark.parametrize(
    ("features", "dtype"), [(SKYLAKE, FP32), (ZEN_5, FP32), (ZEN_5, BF16), (SAPPHIRE_RAPIDS, BF16)]
)
def test_every_twin_is_right_with_either_library(pretend, features, dtype):
    pretend(features, small_too=True)
    for name in SAMPLES:
        sample = measures.with_activations(make_sample(name, 3, 37, dtype, CPU), measures.transposed)
        assert measures.error_of(sample, TORCH) <= tolerance(dtype), name


@pytest.mark.parametrize(
    ("features", "dtype", "expected"),
    [
        (SKYLAKE, BF16, ("_scaled_dot_product_flash_attention_for_cpu", FP32)),
        (SAPPHIRE_RAPIDS, BF16, ("_scaled_dot_product_flash_attention_for_cpu", BF16)),
        (ZEN_5, FP32, ("mkldnn_convolution", FP32)),
        ({**ZEN_5, "num_physical_cores": 64}, FP32, ("_scaled_dot_product_flash_attention_for_cpu", FP32)),
    ],
)
def test_attention_follows_the_cpu_too(pretend, features, dtype, expected):
    pretend(features)
    x = torch.randn(16, 261, 4, 32, generator=torch.Generator().manual_seed(0)).to(dtype)
    with Calls() as calls:
        result = attention_twin.attention_torch(x / 32, x, x)
    assert expected in calls.seen
    exact = x.transpose(1, 2).double()
    assert relative_error(result.transpose(1, 2), (exact @ exact.mT / 32).softmax(-1) @ exact) <= tolerance(dtype)


def attention_inputs(rows, queries, keys, seed=0):
    random = torch.Generator().manual_seed(seed)
    query, (key, value) = (
        torch.randn(rows, queries, 2, 32, generator=random),
        torch.randn(2, rows, keys, 2, 32, generator=random),
    )
    return query / 8, key, value, torch.randn(2, queries, keys, generator=random)


def attention_error(*inputs, mask=None):
    exact = attention_twin.attention_torch(*(x.double() for x in inputs), mask)
    return relative_error(attention_twin.attention_torch(*inputs, mask), exact)


@pytest.mark.parametrize("seed", range(12))
def test_onednns_attention_covers_ragged_groups_of_rows_and_tiles_of_queries(pretend, seed):
    pretend(ZEN_5, small_too=True)
    random = Random(seed)
    rows, queries, keys = random.randint(1, 9), random.choice([1, 7, 19, 83]), random.choice([2, 17, 45, 131])
    inputs = attention_inputs(rows, queries, keys, seed)
    mask = torch.tensor([[random.random() < 0.6 * row for _ in range(keys)] for row in range(rows)])
    assert onednn_attention.is_faster(*inputs[:2])
    assert attention_error(*inputs[:3]) <= tolerance(FP32)
    assert attention_error(*inputs) <= tolerance(FP32)
    assert attention_error(*inputs, mask=mask) <= tolerance(FP32)


@pytest.mark.parametrize(
    ("logit", "keys", "shifted"),
    [
        (200, slice(0, 2), True),
        (200, slice(99, 101), True),
        (-200, slice(None), True),
        (-95, slice(None), True),  # weights that are not zero, but have lost their precision
        (-200, slice(0, 64), False),
        (55, slice(50, 52), False),
        (-55, slice(None), False),
    ],
)
def test_onednns_attention_subtracts_the_maximum_where_it_must(pretend, logit, keys, shifted):
    pretend(ZEN_5, small_too=True)
    query, key, value, bias = attention_inputs(3, 40, 101)
    bias[1, 33, keys] += logit
    with Calls() as calls:
        attention_twin.attention_torch(query, key, value, bias)
    assert (("amax", FP32) in calls.seen) == shifted
    assert attention_error(query, key, value, bias) <= tolerance(FP32)


def test_onednns_attention_passes_a_nan_on(pretend):
    pretend(ZEN_5, small_too=True)
    query, key, value, bias = attention_inputs(3, 20, 20)
    query[1, 7, 0, 0] = torch.nan
    result = attention_twin.attention_torch(query, key, value, bias)
    assert result.isnan().any(3).nonzero().tolist() == [[1, 7, 0]]


@pytest.mark.parametrize(("rows", "length"), [(9, 300), (2, 1100)])
def test_onednns_logits_stay_within_twice_the_queries(pretend, monkeypatch, rows, length):
    pretend(ZEN_5)
    monkeypatch.setattr(onednn_attention, "_LEAST_LOGITS_PER_CORE", 1)
    sizes = []
    monkeypatch.setattr(
        onednn_attention, "onednn_products", lambda a, b: sizes.append(a.numel()) or cpu.onednn_products(a, b)
    )
    inputs = attention_inputs(rows, length, length)
    assert attention_error(*inputs) <= tolerance(FP32)
    assert inputs[0].numel() < max(sizes) <= 2 * inputs[0].numel()


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", CASES)
def test_the_reference_cases_through_onednn(pretend, name):
    pretend(ZEN_5, small_too=True)
    assert_matches_record(fold_case(name), name)
