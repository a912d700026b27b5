import os
import subprocess
import sys

import pytest
import torch

from foldchunk.bench import correctness
from foldchunk.bench.correctness import first_fault
from foldchunk.bench.kernel_trials import ROW_ARGUMENTS, samples_of
from foldchunk.kernels import TORCH
from tests.paths import ROOT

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


def test_the_example_passes_its_checks_and_is_timed():
    # The interpreter is slow, so only the sample with both a bias and a mask is checked.
    script = """
import sys
from foldchunk.bench import correctness
from foldchunk.cli import main
correctness.samples_of = lambda kernel: ["masked_row_attention"]
assert main("bench --compile-only --gpu a100-80gb --residues 100".split()) == 2
sys.exit(main("bench --plugin examples/my_kernel.py --device cpu --lengths 5 --rows 2 --seconds 0".split()))
"""
    environment = {**os.environ, "TRITON_INTERPRET": "1"}
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Unset TRITON_INTERPRET" in done.stderr and "passed its checks" in done.stderr
    assert "my_kernel.py: ok" in done.stderr and "triton: ok" in done.stderr
    assert "their times say nothing about a GPU" in done.stdout


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_the_example_passes_on_a_gpu(bench):
    status, run, _ = bench("--json --lengths 200 --kernels triton --seconds 0 --plugin", ROOT / "examples/my_kernel.py")
    assert status == 0 and [row["status"] for row in run["rows"]] == ["ok", "ok"]
