import os
import subprocess
import sys
from unittest.mock import Mock

import pytest
import torch

from foldchunk import InputError, ops
from foldchunk.bench import correctness, tables
from foldchunk.bench.correctness import first_fault
from foldchunk.bench.kernel_trials import ROW_ARGUMENTS, samples_of
from foldchunk.bench.plugin import load_plugin
from foldchunk.bench.variants import Variant
from foldchunk.kernels import TORCH
from foldchunk.kernels.samples import make_sample
from tests.gpu.cards import finds_kernel_faults
from tests.paths import PROGRAMS, ROOT

CPU = torch.device("cpu")
QUICK = "--device cpu --seconds 0 --json --lengths 6 --kernels torch"


@pytest.mark.parametrize("kernel", vars(TORCH))
def test_the_twins_pass(kernel, monkeypatch):
    assert kernel in ROW_ARGUMENTS
    monkeypatch.setattr(correctness, "samples_of", lambda kernel: samples_of(kernel)[-1:])
    assert first_fault(kernel, getattr(TORCH, kernel), CPU, torch.float32) is None


def drops_the_tail(x, norm):
    out = TORCH.layer_norm(x, norm)
    out[:, x.shape[1] // 16 * 16 :] = 0
    return out


def assumes_row_order(x, norm):
    return TORCH.layer_norm(x.as_strided(x.shape, (x.shape[1] * x.shape[2], x.shape[2], 1)), norm)


def wraps_at_32_bits(x, norm):
    offsets = torch.arange(len(x), dtype=torch.int32) * x.stride(0)
    rows = [x.as_strided(x.shape[1:], x.stride()[1:], x.storage_offset() + int(offset)) for offset in offsets]
    return TORCH.layer_norm(torch.stack(rows), norm)


def overwrites_its_input(x, norm):
    return x.copy_(TORCH.layer_norm(x, norm))


def declines(x, norm):
    raise NotImplementedError


def masks_with_infinity(query, key, value, bias, mask):
    out = TORCH.attention(query, key, value, bias, mask)
    return out if mask is None else out.masked_fill(~mask.any(1)[:, None, None, None], torch.nan)


@pytest.mark.parametrize(
    ("kernel", "function", "cause"),
    [
        ("layer_norm", drops_the_tail, "ragged sizes"),
        ("layer_norm", assumes_row_order, "strided views"),
        ("layer_norm", wraps_at_32_bits, "far offsets"),
        ("layer_norm", overwrites_its_input, "should only read"),
        ("layer_norm", lambda x, norm: None, "must give a tensor"),
        ("layer_norm", lambda x: x, "raised TypeError"),
        ("layer_norm", declines, "declines every case"),
        ("attention", masks_with_infinity, "one fully masked"),
    ],
)
def test_each_kind_of_mistake_is_caught(kernel, function, cause):
    assert cause in first_fault(kernel, function, CPU, torch.float32)


def write_plugin(folder, body):
    path = folder / "mine.py"
    path.write_text(f"from foldchunk.kernels import TORCH\nprint('noise')\n{body}\n")
    return path


def test_a_wrong_plugin_is_never_timed(bench, tmp_path):
    plugin = write_plugin(tmp_path, "def layer_norm(x, norm): return TORCH.layer_norm(x, norm) * 1.001")
    status, out, err = bench(f"{QUICK} --plugin", plugin)
    assert (status, out) == (1, "") and "nothing was timed" in err


def test_a_plugin_runs_inside_a_block_and_ours_takes_what_it_declines(bench, tmp_path):
    body = """
def triangle_output_(z, *rest):
    if z.shape[2] != 128:
        raise NotImplementedError("128 channels only")
    print("called on", z.shape[1])
    TORCH.triangle_output_(z, *rest)
"""
    line = f"template_triangle_output block pass --blocks 1 --max-msa 2:2 {QUICK} --plugin"
    status, run, err = bench(line, write_plugin(tmp_path, body))
    rows = [row for row in run["rows"] if row["implementation"] == "mine.py"]
    assert status == 0 and [row["status"] for row in rows] == ["unavailable", "ok", "ok"]
    assert rows[0]["note"] == "128 channels only" and "called on 6" in err


@pytest.mark.parametrize(
    ("body", "cause"),
    [("def other(): ...", "defines no kernel"), ("def (", "SyntaxError"), ("project = TORCH.project", "does not call")],
)
def test_an_unusable_file_is_refused(bench, tmp_path, body, cause):
    status, _, err = bench(f"layer_norm {QUICK} --plugin", write_plugin(tmp_path, body))
    assert status == 2 and cause in err


@pytest.mark.parametrize(
    ("name", "too_few", "missing"),
    [
        ("project", "x, linear, out, gate=None, scale=1.0", "mask=None, eps=1e-05"),
        ("feed_forward_", "x, hidden, output, values=None", "keep=None"),
        ("triangle_output_", "z, contracted, gate, output, eps", "keep=None, z_eps=1e-05, out=None"),
    ],
)
def test_a_function_with_too_few_arguments_is_told_the_documented_ones(bench, tmp_path, name, too_few, missing):
    signature = f"{name}({too_few}, {missing})"
    assert f"`{signature}`" in (ROOT / "docs/dev/kernels.md").read_text()
    for line in QUICK, "compile --gpu a100-80gb":
        status, _, err = bench(f"{line} --plugin", write_plugin(tmp_path, f"def {name}({too_few}): ..."))
        assert status == 2 and f"Write `def {signature}:`" in err
    assert name in load_plugin(write_plugin(tmp_path, f"def {signature}: ...")).functions


def test_a_function_with_no_readable_signature_is_taken(tmp_path):
    assert load_plugin(write_plugin(tmp_path, "from torch import add as project")).functions == {"project": torch.add}


@pytest.mark.parametrize("body", ["TORCH.project(*args, **keywords)", "raise NotImplementedError"])
def test_keywords_reach_the_plugin_or_our_kernel_behind_it(tmp_path, body):
    plugin = load_plugin(write_plugin(tmp_path, f"def project(*args, **keywords): {body}"))
    x, linear, out = make_sample("pair_qkv", 2, 3, torch.float32, CPU).args
    plugin.backed_by(TORCH).project(x, linear, out, mask=torch.zeros(2, 3))
    assert not out.any()


def test_the_example_passes_its_checks_and_is_timed():
    environment = {**os.environ, "TRITON_INTERPRET": "1"}
    done = subprocess.run(
        [sys.executable, PROGRAMS / "bench_the_example.py"], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "Unset TRITON_INTERPRET" in done.stderr and "passed its checks" in done.stderr
    assert "my_kernel.py: ok" in done.stderr and "triton: ok" in done.stderr
    assert "their times say nothing about a GPU" in done.stdout


@pytest.mark.gpu
@finds_kernel_faults
def test_the_example_passes_on_a_gpu(bench):
    status, run, _ = bench("--json --lengths 200 --kernels triton --seconds 0 --plugin", ROOT / "examples/my_kernel.py")
    assert status == 0 and [row["status"] for row in run["rows"]] == ["ok", "ok"]


def ignores(name, value):
    return lambda x, **keywords: ops.triangle_multiplicative_update(x, **{**keywords, name: value})


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (ignores("mask", None), "with a mask"),
        (ignores("direction", "outgoing"), "incoming"),
        (ignores("norm_out_bias", None), "fp64"),
    ],
)
def test_mistakes_in_a_whole_multiplication_are_caught(function, cause):
    assert cause in first_fault("triangle_multiplicative_update", function, CPU, torch.float32)


def test_a_plugin_replaces_the_whole_multiplication(bench, tmp_path):
    body = """
from foldchunk import ops
def triangle_multiplicative_update(x, direction, **keywords):
    if x.shape[-1] != 128:
        raise NotImplementedError("128 channels only")
    print(direction, x.shape[1], x.is_contiguous())
    return ops.triangle_multiplicative_update(x, direction, **keywords)
"""
    plugin = write_plugin(tmp_path, body)
    for subjects, subject in ("", "triangle_multiplication_layer"), ("block --max-msa 2:2", "block"):
        status, run, err = bench(f"{subjects} {QUICK} --precision fp32 --plugin", plugin)
        (row,) = (row for row in run["rows"] if row["implementation"] == "mine.py")
        assert (status, row["subject"], row["status"]) == (0, subject, "ok") and row["error"] < 1e-5
        assert "outgoing 6 True" in err and ("incoming 6 True" in err) == (subject == "block")


@pytest.mark.parametrize(
    ("in_bf16", "flags", "status", "said"),
    [
        ("return -TORCH.layer_norm(x, norm)", "", 1, "failed its check in bf16"),
        ("return -TORCH.layer_norm(x, norm)", "--precision fp32", 0, "passed its checks in fp32"),
        ("raise NotImplementedError", "", 0, "declines every case in bf16"),
        ("raise NotImplementedError", "--precision bf16", 1, "declines every case"),
    ],
)
def test_without_a_gpu_bf16_is_checked_too(bench, tmp_path, monkeypatch, in_bf16, flags, status, said):
    monkeypatch.setattr(correctness, "samples_of", lambda kernel: ["layer_norm"])
    body = f"def layer_norm(x, norm):\n    if x.itemsize == 2: {in_bf16}\n    return TORCH.layer_norm(x, norm)"
    outcome, _, err = bench(f"{QUICK} {flags} --plugin", write_plugin(tmp_path, body))
    assert outcome == status and said in " ".join(err.split())


COMPILE = "compile --max-msa 16:16 --json"
AUTOTUNED = """
import triton, triton.language as tl
@triton.autotune([triton.Config({"BLOCK": 128}), triton.Config({"BLOCK": 256}, num_warps=8)], key=["size"])
@triton.jit
def doubled(x, out, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + offsets, 2 * tl.load(x + offsets, offsets < size), offsets < size)
def triangle_multiplicative_update(x, **keywords):
    if x.shape[-1] != 128:
        raise NotImplementedError
    out = x.new_empty(x.shape)
    doubled[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, out=out, size=x.numel())
    return out
"""


@pytest.mark.exhaustive
def test_the_example_is_compiled_beside_the_kernel_that_it_replaces(bench):
    status, variants, _ = bench("compile --device cpu --json --plugin", ROOT / "examples/my_kernel.py")
    assert status == 0
    assert {(each["implementation"], each["kernel"]) for each in variants} == {
        ("my_kernel.py", "attention_kernel"),
        ("triton", "attention"),
    }
    assert "row_attention" in {
        layer for each in variants if each["estimated_seconds"] is None for layer in each["layers"]
    }
    for variant in variants:
        assert variant["registers"] > 0 and variant["loop_instructions"] > 0 and variant["tensor_cores"]


def test_a_compiler_report_needs_only_a_plugin(bench, monkeypatch):
    monkeypatch.setattr(
        "foldchunk.bench.variants.compile_variants", stand_in := Mock(side_effect=InputError("Far enough."))
    )
    assert "--residues" in bench("compile --gpu a100-80gb")[2]
    assert "Far enough" in bench("compile --device cpu --plugin mine.py")[2]
    residues, card, _, plugin = stand_in.call_args.args
    assert (residues, card.name, plugin.name) == (2048, "a100-80gb", "mine.py")


def test_each_configuration_of_an_autotuned_kernel_is_compiled(bench, tmp_path):
    status, variants, _ = bench(f"{COMPILE} --gpu a100-80gb --residues 64 --plugin", write_plugin(tmp_path, AUTOTUNED))
    assert status == 0 and all(variant["layers"] == ["triangle_multiplication"] for variant in variants)
    assert [variant["kernel"] for variant in variants] == ["doubled", "doubled", "project", "triangle_output"]
    assert all("CHANNELS=128" in variant["variant"] for variant in variants[2:])
    theirs = variants[1]
    assert theirs["variant"].startswith("bfloat16, BLOCK=256 num_warps=8") and theirs["implementation"] == "mine.py"
    assert theirs["registers"] > 0 and theirs["estimated_seconds"] is None
    table = tables.variant_table("", [Variant(**variant) for variant in variants])
    assert [row[0] for row in table.rows[:2]] == ["doubled (mine.py)"] * 2


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("body", "flags", "status", "cause"),
    [
        ("layer_norm = TORCH.layer_norm", "", 2, "launches no Triton kernel"),
        ("def layer_norm(x, norm): x.sum().item()", "", 1, "meta tensors"),
        (AUTOTUNED.replace("0, BLOCK", "0, 3"), "", 1, "does not compile"),
        (AUTOTUNED, "--gpus 2", 2, "--gpus"),
    ],
    ids=["no kernel", "reads values", "compiler error", "sharded"],
)
def test_a_plugin_that_cannot_be_compiled_says_why(bench, tmp_path, body, flags, status, cause):
    outcome, _, err = bench(f"{COMPILE} --gpu a100-80gb --residues 64 {flags} --plugin", write_plugin(tmp_path, body))
    assert outcome == status and cause in " ".join(err.split())
