"""Test foldchunk.ops, called as other programs call it."""

import subprocess
import sys
from functools import partial
from unittest.mock import patch

import pytest
import torch

from foldchunk import InputError, ops
from foldchunk.kernels.compiler import SHARED_MEMORY_LIMITS, compile_launch, variant_key
from foldchunk.kernels.launch import tile_for, using_tiles
from foldchunk.kernels.samples import relative_error, tolerance
from foldchunk.kernels.tiles import table_for
from foldchunk.ops import hosting
from foldchunk.ops.arguments import product_dtype, require_tensors
from foldchunk.ops.attention import _is_worth_reading
from foldchunk.planning.trace import MemoryTrace, tensors_in
from tests.gpu.cards import finds_kernel_faults
from tests.kernels import ops_cases
from tests.kernels.ops_cases import attention_arguments, exact_attention, exact_update, launches_of, update_arguments
from tests.paths import PROGRAMS, ROOT

BF16, FP16, FP32 = DTYPES = torch.bfloat16, torch.float16, torch.float32
SLOW = pytest.mark.exhaustive
needs_triton = pytest.mark.skipif(sys.platform != "linux", reason="Triton has wheels for Linux only")
UPDATE, UPDATE_ = ops.triangle_multiplicative_update, ops.triangle_multiplicative_update_

ATTENTION = [
    {},
    {"strided": True, "by_rows": True, "scale": 0.4, "batch": (1,)},
    {"masked": False, "queries": 67, "keys": 67, "dim": 32, "batch": (1,), "heads": 1},
    {"masked": False, "strided": True, "bias_dtype": FP32, "dim": 5, "batch": (1, 2), "heads": 1},
    {"masked": False, "hidden_by_bias": -torch.inf, "keys": 70, "batch": (1,), "heads": 1},
    {"dim": 48, "queries": 1, "keys": 1, "rows": 1},
]
UPDATES = [
    {"length": 3},
    {"direction": "incoming", "strided": True, "mask": torch.bool, "eps": 0.1, "batch": (), "length": 3},
    {"channels": 48, "hidden": 80, "mask": None, "length": 3, "batch": (1, 1)},
    {"length": 1, "channels": 128, "batch": ()},
]
TIGHT = [{"tight": True, "length": 37, "direction": each, "batch": (1,)} for each in ("outgoing", "incoming")]
AUTOCAST = {"dtype": FP32, "autocast": BF16}
each_form = pytest.mark.parametrize("in_place", [False, True], ids=["plain", "in place"])


@pytest.fixture(params=["twins", "interpreter", pytest.param("gpu", marks=pytest.mark.gpu)])
def check(request):
    """Give a function that holds a case to fp64, and to the kernels that should run it."""

    def run(measure, kernels, case):
        if request.param == "interpreter":
            error, launched = request.getfixturevalue("interpreted")(measure, **case)
        else:
            error, launched = measure(**case, device="cuda" if request.param == "gpu" else "cpu")
        assert error <= tolerance(case.get("autocast") or case["dtype"])
        assert launched == (set() if request.param == "twins" else kernels)

    return run


def in_turn(cases):
    """Return each case in one type by default, and in all three when exhaustive."""
    return [
        pytest.param({**case, "dtype": dtype}, marks=[] if place == index % 3 else [SLOW], id=f"{index}-{dtype}")
        for index, case in enumerate(cases)
        for place, dtype in enumerate((FP32, FP16, BF16))
    ]


@pytest.mark.parametrize("case", [*in_turn(ATTENTION), {**AUTOCAST, "batch": (1,)}])
def test_attention_matches_fp64(check, case):
    check(ops_cases.attention_error, {"attention"}, case)


@each_form
@pytest.mark.parametrize("case", [*in_turn(UPDATES), {**AUTOCAST, "length": 3, "batch": ()}])
def test_multiplication_matches_fp64(check, case, in_place):
    check(ops_cases.update_error, {"project", "triangle_output"}, {**case, "in_place": in_place})


@SLOW
@each_form
@pytest.mark.parametrize("case", [{**TIGHT[1], "dtype": BF16}, {"channels": 256, "length": 3, "dtype": BF16}])
def test_long_and_wide_multiplications_match_fp64(check, case, in_place):
    check(ops_cases.update_error, {"project", "triangle_output"}, {**case, "in_place": in_place})


@each_form
@pytest.mark.parametrize("case", [*TIGHT, {**TIGHT[0], "hidden": 12}, {"dtype": torch.float64}])
def test_panels_shells_and_fp64_on_the_twins(case, in_place):
    assert ops_cases.update_error(in_place, **case)[0] <= (1e-12 if "dtype" in case else tolerance(FP32))


def test_widths_that_the_kernels_lack_run_on_the_twins(check):
    check(ops_cases.attention_error, set(), {"dtype": BF16, "dim": 132, "bias_dtype": FP32})
    check(ops_cases.update_error, set(), {"dtype": FP32, "channels": 20, "hidden": 7})


@pytest.mark.parametrize(("spread", "in_place"), [("x", False), ("x", True), ("mask", False)])
def test_multiplication_past_32_bits(interpreted, spread, in_place):
    case = {"dtype": FP16, "length": 3, "batch": (1,), "mask": FP16}
    assert interpreted(ops_cases.update_error, in_place, spread=spread, **case)[0] <= tolerance(FP16)


def test_attention_past_32_bits(interpreted):
    assert interpreted(ops_cases.attention_error, spread="k", dtype=FP16, batch=(1,))[0] <= tolerance(FP16)


@pytest.mark.gpu
@finds_kernel_faults
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_many_tiles_on_a_gpu(dtype):
    case = {"dtype": dtype, "device": "cuda"}
    for masked in False, True:
        sizes = {"rows": 19, "queries": 261, "keys": 261, "heads": 4, "dim": 32, "strided": masked}
        assert ops_cases.attention_error(masked=masked, **sizes, **case)[0] <= tolerance(dtype)
    for in_place in False, True:
        assert ops_cases.update_error(in_place, tight=True, length=261, channels=128, **case)[0] <= tolerance(dtype)


def test_the_other_forms_of_attentions_arguments():
    arguments = attention_arguments(batch=(), masked=False)
    lengths = torch.tensor([0, 4, 99], dtype=torch.int32).view(1, 3, 1, 1, 1)
    mask = torch.arange(11) < lengths
    exact = exact_attention(**arguments, mask=mask)
    for given in {"kv_lengths": lengths}, {"mask": mask[0].float()}:
        result = ops.triangle_attention(**arguments, **given)
        assert result.shape == (1, 3, 2, 7, 16) and relative_error(result, exact) <= 1e-5
    shared = ops.triangle_attention(**arguments, mask=torch.ones(11))
    assert relative_error(shared, exact_attention(**arguments)) <= 1e-5


def test_a_mask_that_hides_nothing_takes_the_loop_without_one(monkeypatch):
    masks = []
    monkeypatch.setattr("foldchunk.ops.attention._attend", lambda q, k, v, bias, mask, *rest: masks.append(mask))
    ops.triangle_attention(**attention_arguments(masked=False), mask=torch.ones(2, 3, 1, 1, 11))
    assert masks == [None, None]


def test_a_card_is_asked_what_it_can_run(give_cards):
    give_cards(count=2, capability=75)
    assert not hosting.triton_runs_on(torch.ones(1, device="cuda:1"))
    give_cards(count=2, capability=90)
    x = torch.ones(512, 512, device="cuda:1")
    require_tensors({"x": x}, {})
    assert hosting.triton_runs_on(x)
    assert _is_worth_reading(x, 512) and not _is_worth_reading(x, 511)
    with patch.object(torch.cuda, "is_current_stream_capturing", return_value=True):
        assert not _is_worth_reading(x, 512)

    with torch.autocast("cuda", BF16):
        assert product_dtype("x", x) == BF16
        with hosting.hosted(x):
            assert tile_for("fast_attention", x.to(BF16), 32) == table_for(90).entries["fast_attention/16"]
            assert torch.cuda.current_device() == 1 and not torch.is_autocast_enabled("cuda")
    assert torch.cuda.current_device() == 0


def test_norms_and_biases_may_be_left_out():
    arguments = {name: x for name, x in update_arguments().items() if "norm" not in name and "bias" not in name}
    assert relative_error(UPDATE(**arguments), exact_update(**arguments)) <= 1e-5


def test_empty_inputs_give_empty_results():
    assert ops.triangle_attention(**attention_arguments(batch=(0,))).shape == (0, 3, 2, 7, 16)
    assert UPDATE(**update_arguments(length=0, mask=None)).shape == (2, 0, 0, 32)


def refusal(function, arguments):
    with pytest.raises(ValueError) as raised:
        function(**arguments)
    assert isinstance(raised.value, InputError)
    return str(raised.value)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("q", torch.zeros(7, 16)),
        ("q", torch.zeros(2, 3, 2, 7, 16, dtype=torch.long)),
        ("k", torch.zeros(2, 3, 2, 11, 8)),
        ("k", torch.zeros(2, 3, 2, 11, 16, dtype=BF16)),
        ("v", torch.zeros(2, 3, 2, 11, 16, device="meta")),
        ("bias", None),
        ("bias", torch.zeros(2, 2, 7, 11)),
        ("bias", torch.zeros(2, 3, 2, 7, 11)),
        ("mask", torch.zeros(2, 3, 11)),
        ("scale", torch.nan),
        ("return_aux", True),
        ("kv_lengths", torch.ones(2, 3, 1, 1, 1, dtype=torch.int32)),
    ],
)
def test_attention_refuses_by_name(name, value):
    assert refusal(ops.triangle_attention, {**attention_arguments(), name: value}).startswith(f"{name}")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("x", torch.zeros(2, 7, 6, 32)),
        ("x", torch.zeros(2, 1, 7, 32).expand(2, 7, 7, 32)),
        ("direction", "out"),
        ("mask", torch.zeros(2, 7)),
        ("p_in_weight", None),
        ("p_in_weight", torch.zeros(63, 32)),
        ("g_in_weight", torch.zeros(32, 64)),
        ("norm_out_bias", torch.zeros(31)),
        ("p_out_weight", torch.zeros(32, 32, dtype=torch.int8)),
        ("eps", -1),
        ("precision", "IEEE"),
    ],
)
def test_multiplication_refuses_by_name_and_changes_nothing(name, value):
    arguments = {**update_arguments(), name: value}
    before = arguments["x"].clone()
    assert refusal(UPDATE_, arguments).startswith(f"{name} ")
    assert torch.equal(arguments["x"], before)


@pytest.mark.parametrize(
    ("function", "make", "name"),
    [
        (ops.triangle_attention, attention_arguments, "bias"),
        (UPDATE, update_arguments, "g_out_bias"),
        (UPDATE_, update_arguments, "x"),
    ],
)
def test_gradients_are_refused_unless_they_are_off(function, make, name):
    arguments = make()
    arguments[name].requires_grad_()
    assert refusal(function, arguments).startswith(f"{name} requires grad")
    for mode in torch.no_grad, torch.inference_mode:
        with mode():
            assert function(**arguments).isfinite().all()


def test_a_shortage_of_memory_is_pytorchs_error(monkeypatch):
    def exhausted(*args, **keywords):
        raise torch.OutOfMemoryError

    monkeypatch.setattr("foldchunk.runtime.contraction.contract", exhausted)
    with pytest.raises(torch.OutOfMemoryError, match="out of memory"):
        UPDATE(**update_arguments())


@SLOW
def test_a_compiled_model_can_call_them():
    for function, arguments in (ops.triangle_attention, attention_arguments()), (UPDATE, update_arguments()):
        compiled = torch.compile(lambda inner=function, **given: 2 * inner(**given), backend="eager")
        assert torch.equal(compiled(**arguments), 2 * function(**arguments))


def test_importing_and_calling_load_no_more_and_change_no_setting():
    loaded = subprocess.run(
        [sys.executable, PROGRAMS / "call_the_ops.py"], cwd=ROOT, capture_output=True, text=True, check=True
    )
    parts = "engine", "inputs", "outputs", "search", "planning", "weights", "cli", "bench"
    unwanted = {"matplotlib", "gemmi", "Bio", "httpx", "torch._dynamo", *(f"foldchunk.{part}" for part in parts)}
    assert unwanted & set(loaded.stdout.split()) == set()


@pytest.mark.parametrize("direction", ["incoming", pytest.param("outgoing", marks=SLOW)])
@pytest.mark.parametrize(("function", "most"), [(UPDATE, 2.5), (UPDATE_, 1.5)])
def test_peak_memory_at_4096_residues(function, most, direction):
    arguments = update_arguments(BF16, (1,), 4096, 128, direction=direction, device="meta")
    trace = MemoryTrace()
    for tensor in tensors_in(arguments):
        trace.track(tensor)
    with trace:
        function(**arguments)
    print(f"{trace.peak / arguments['x'].nbytes:.3f} Z")
    assert most - 0.5 < trace.peak / arguments["x"].nbytes <= most


_attention = partial(attention_arguments, BF16, (1,), 8, 1001, 1001, 4, device="meta")
_update = partial(update_arguments, BF16, (1,), 301, device="meta")
COMPILED = {
    "plain": (UPDATE, partial(_update, 128)),
    "in place": (UPDATE_, partial(_update, 128, mask=torch.bool)),
    "width 96": (UPDATE, partial(_update, 96, mask=None)),
    "width 256": (UPDATE, partial(_update, 256)),
    "width 256 in place": (UPDATE_, partial(_update, 256)),
    "masked": (ops.triangle_attention, partial(_attention, 32, strided=True)),
    "fp32 bias": (ops.triangle_attention, partial(_attention, 32, masked=False, bias_dtype=FP32)),
    "heads of 24": (ops.triangle_attention, partial(_attention, 24, masked=False)),
    "heads of 64": (ops.triangle_attention, partial(_attention, 64, masked=False, strided=True, bias_dtype=FP32)),
    "heads of 128": (ops.triangle_attention, partial(_attention, 128, masked=False, strided=True, bias_dtype=FP32)),
    "masked heads of 128": (ops.triangle_attention, partial(_attention, 128)),
}


@needs_triton
@SLOW
@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize("name", COMPILED)
def test_bf16_compiles_with_no_spill(name, capability):
    function, make = COMPILED[name]
    with using_tiles(table_for(capability)):
        _, launches = launches_of(function, make())
    variants = {variant_key(launch, capability): launch for launch in launches}
    assert 0 < len(variants) <= 2
    for compiled in (compile_launch(launch, capability) for launch in variants.values()):
        assert compiled.spill_bytes == 0 and compiled.tensor_cores
        assert compiled.shared_bytes <= SHARED_MEMORY_LIMITS[capability]


def test_the_manuals_line_leaves_the_package_importable(tmp_path, monkeypatch):
    """The package here imports the names that cuequivariance-torch 0.14 does."""
    names = "mask_to_kv_lengths, triangle_attention, triangle_multiplicative_update, attention_pair_bias"
    (tmp_path / "cuequivariance_torch").mkdir()
    (tmp_path / "cuequivariance_torch/__init__.py").write_text(
        f"from .primitives.triangle import {names}, TriMulPrecision"
    )
    monkeypatch.syspath_prepend(tmp_path)
    recipe = (ROOT / "docs/dev/kernels.md").read_text().split("```python\n")[1].partition("```")[0]
    with patch.dict(sys.modules):
        sys.modules.pop("cuequivariance_torch", None)
        exec(recipe)
        import cuequivariance_torch as package
    assert package.triangle_attention is ops.triangle_attention and package.TriMulPrecision.IEEE == 3
    with pytest.raises(ops.ArgumentError, match="no attention_pair_bias"):
        package.attention_pair_bias(None, None)


def test_a_mask_of_last_keys_becomes_lengths_and_any_other_is_refused():
    lengths = torch.tensor([0, 2, 5], dtype=torch.int32).view(1, 3, 1, 1, 1)
    mask = torch.arange(5) < lengths
    for given in mask, mask[0].float():
        torch.testing.assert_close(ops.mask_to_kv_lengths(given), lengths)
    for bad in mask.flip(-1), mask.expand(1, 3, 2, 1, 5):
        with pytest.raises(ops.ArgumentError, match="mask"):
            ops.mask_to_kv_lengths(bad)
