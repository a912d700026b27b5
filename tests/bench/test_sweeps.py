import json
import types
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from matplotlib.image import imread

from foldchunk.bench import sweep
from foldchunk.bench.kernel_trials import with_rows
from foldchunk.bench.measuring import allocated_peak, held_bytes
from foldchunk.bench.results import Row, Run, Status
from foldchunk.bench.trial import Implementation, Work
from foldchunk.kernels import TORCH
from foldchunk.kernels.samples import SAMPLES, make_sample, relative_error
from tests.commands import modules_loaded_by

CPU = torch.device("cpu")
QUICK = "--device cpu --seconds 0 --json"


def by_name(run):
    return {row["implementation"]: row for row in run["rows"]}


def test_a_kernel_sweep_gives_every_figure_and_saves_it(bench, tmp_path):
    saved, plot = tmp_path / "run.json", tmp_path / "run.png"
    line = f"triangle_attention --lengths 9,20 --precision fp32,bf16 --implementations torch,sdpa {QUICK}"
    status, run, _ = bench(line, "--output", saved, "--plot", plot)
    assert status == 0 and run == json.loads(saved.read_text())
    assert run["format_version"] == 1 and "CPU" in run["card"] and run["versions"]["torch"] == torch.__version__
    assert len({(row["precision"], row["length"], row["implementation"]) for row in run["rows"]}) == 8
    for row in run["rows"]:
        ceilings, exact = run["ceilings"][row["precision"]], row["precision"] == "fp32"
        assert row["flops"] == 4 * 128 * row["length"] ** 3
        assert row["compute_share"] == pytest.approx(row["flops"] / row["seconds"] / ceilings["flops_per_second"])
        assert row["bandwidth_share"] == pytest.approx(
            row["least_bytes"] / row["seconds"] / ceilings["bytes_per_second"]
        )
        assert 0 < row["error"] < 1e-5 if exact else 1e-4 < row["error"] < 2e-2
        assert row["peak_z"] >= 4  # queries, keys, values and the result
    assert imread(plot).std() > 0


def test_layers_a_block_and_a_pass_are_held_to_fp64(bench):
    subjects = "triangle_multiplication_layer triangle_attention_layer block pass"
    status, out, _ = bench(f"{subjects} --lengths 7 --blocks 1 --max-msa 4:4 --templates --kernels torch {QUICK}")
    assert status == 0 and [row["subject"] for row in out["rows"]] == subjects.split()
    assert all(0 < row["error"] < 1e-5 and "7 residues" in row["error_basis"] for row in out["rows"])
    assert out["rows"][-1]["size"].endswith("MSA 4:4, 1 block, 4 templates")


def test_the_last_rows_of_a_sample_give_the_last_rows_of_its_result():
    for name in SAMPLES:
        sample = make_sample(name, 4, 5, torch.float32, CPU)
        assert relative_error(with_rows(sample, lambda x: x[-2:]).exact(), sample.exact()[-2:]) < 1e-12, name


def test_memory_is_the_peak_and_counts_a_storage_once():
    def work():
        torch.ones(1000)
        return torch.ones(500) + 1

    whole = torch.ones(100)
    assert 4000 <= allocated_peak(work, CPU) < 4100
    assert held_bytes([whole, whole[:10], torch.ones(3)]) == 412


def test_a_peer_in_trouble_is_a_row(bench, monkeypatch):
    def raising(error):
        def prepare(*operands):
            raise error

        return prepare

    peers = (
        Implementation("sdpa", attention=raising(RuntimeError("no kernel image"))),
        Implementation("sdpa-cudnn", attention=raising(torch.OutOfMemoryError("CUDA out of memory"))),
        Implementation("cuequivariance", attention=lambda query, *rest: Work(lambda: query, (), lambda out: out)),
        sweep.PEERS[-1],
    )
    monkeypatch.setattr(sweep, "PEERS", peers)
    status, run, _ = bench(f"triangle_attention --lengths 8 {QUICK}")
    rows = by_name(run)
    assert status == 0 and rows["torch"]["status"] == "ok"
    assert [rows[peer.name]["status"] for peer in peers] == ["failed", "out of memory", "wrong", "unavailable"]
    assert "no kernel image" in rows["sdpa"]["note"] and rows["cuequivariance"]["seconds"] is None


def test_gpu_peers_get_operands_in_their_documented_layouts(bench, monkeypatch):
    """Each stand-in computes what its peer documents, from the shapes that it documents."""

    def attend(q, k, v, bias, mask, scale):  # [B, N, H, S, D], [B, 1, H, Q, K], [B, N, 1, 1, K]
        logits = q @ k.mT * scale + bias
        return (logits if mask is None else logits.masked_fill(~mask, -1e9)).softmax(-1) @ v

    def trifast(q, k, v, bias, hidden):  # [B, H, N, N, D], [B, H, N, N], [B, N, N]
        return attend(q, k, v, bias[:, :, None], ~hidden[:, None, :, None], q.shape[-1] ** -0.5)

    def multiply(x, direction, mask, eps, **weights):
        def apply(name, value):
            parameters = weights[f"{name}_weight"], weights[f"{name}_bias"]
            return F.layer_norm(value, (128,), *parameters, eps) if "norm" in name else F.linear(value, *parameters)

        x = apply("norm_in", x)
        left, right = (apply("p_in", x) * apply("g_in", x).sigmoid() * mask[..., None]).chunk(2, -1)
        sums = torch.einsum({"outgoing": "bikc,bjkc->bijc"}[direction], left, right)
        return apply("p_out", apply("norm_out", sums)) * apply("g_out", x).sigmoid()

    packages = {
        "cuequivariance_torch": types.SimpleNamespace(
            triangle_attention=attend, triangle_multiplicative_update=multiply
        ),
        "trifast": types.SimpleNamespace(triangle_attention=trifast),
    }
    monkeypatch.setattr(
        "foldchunk.bench.peers._gpu_function", lambda package, name, _: getattr(packages[package], name)
    )
    subjects = "triangle_attention masked_row_attention triangle_multiplication_layer"
    _, run, _ = bench(f"{subjects} --lengths 9 --implementations cuequivariance,trifast {QUICK}")
    assert len(run["rows"]) == 5 and all(row["status"] == "ok" and row["error"] < 1e-5 for row in run["rows"])


def test_a_size_beyond_memory_is_a_row(bench):
    status, run, _ = bench(f"pair_transition block --lengths 8,90000 --max-msa 2:2 --kernels torch {QUICK}")
    assert status == 0 and [row["status"] for row in run["rows"]] == ["ok", "out of memory"] * 2


def test_a_wrong_kernel_of_ours_fails_the_command_and_is_not_timed(bench, monkeypatch):
    broken = replace(TORCH, layer_norm=lambda x, norm: torch.full_like(x, torch.nan))
    monkeypatch.setattr(sweep, "OURS", (Implementation("torch", broken),))
    status, run, err = bench(f"layer_norm --lengths 8 {QUICK}")
    assert status == 1 and "NaN" in err and run["rows"][0]["seconds"] is None


def test_two_runs_are_compared_row_by_row(bench, tmp_path):
    def save(name, *cases):
        rows = [Row("block", "bf16", n, "triton", Status.OK, "", size, time, 0.02, 9, 99) for n, size, time in cases]
        (tmp_path / name).write_text(Run(name, {}, "today", rows=rows).to_json())
        return tmp_path / name

    before = save("old", (1, "", 4.0), (2, "", 1.0), (3, "8 rows", 1.0), (4, "", 1.0))
    after = save("new", (1, "", 2.0), (2, "", 1.01), (3, "9 rows", 1.0), (5, "", 1.0))
    changes = bench("compare --json", before, after)[1]["changes"]
    assert [change["speedup"] for change in changes] == [2, pytest.approx(1 / 1.01), None, None, None]
    assert [change["within_noise"] for change in changes[:2]] == [False, True]
    assert "not comparable: 8 rows against 9 rows" in bench("compare", before, after)[1]
    for text, cause in ('{"format_version": 2}', "format version 2"), ("[]", "not a run"), ("{", "not a run"):
        after.write_text(text)
        status, _, err = bench("compare", before, after)
        assert status == 2 and cause in err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("attention", "no subject 'attention'"),
        ("--lengths 1,x", "--lengths takes numbers"),
        ("--lengths 0", "--lengths must be from 1"),
        ("--precision fp8", "no precision 'fp8'"),
        ("--implementations xformers", "no implementation 'xformers'"),
        ("--seconds nan", "--seconds must be"),
        ("--gpus 2", "one device"),
        ("--gpu a100-80gb", "No such option"),
        ("--plot run.txt", "--plot needs"),
        ("--output missing/run.json", "folder that exists"),
        ("--plugin missing.py --device cpu", "needs a Python file"),
        ("--compile-only --residues 9", "No such option"),
        ("list --device cpu", "No such option"),
        ("compare a b --templates", "No such option"),
        ("tune --max-msa 4:4", "No such option"),
        ("traffic --gpu a100-80gb", "--residues"),
        ("compile --residues 100 --device cpu", "Name a type of GPU"),
        ("compile --residues 0 --gpu a100-80gb", "must be from 1"),
        ("compile --residues 100 --gpu v100-16gb", "below sm_80"),
        ("tune --device cpu", "needs a GPU"),
    ],
)
def test_bad_input_names_its_cause(bench, line, cause):
    status, out, err = bench(line)
    assert (status, out) == (2, "") and cause in err


def test_the_command_line_loads_without_torch():
    assert "torch" not in modules_loaded_by("import", "foldchunk.cli")
