"""Test the scripts in benchmarks/."""

import json
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest
from matplotlib.image import imread

import foldchunk
from benchmarks import capacity, gpu_report, scaling, whole_folds
from foldchunk.planning.hardware import card_named
from tests.paths import PROGRAMS
from tests.stand_in.machine import CONTEXT_BYTES


@pytest.mark.exhaustive
@pytest.mark.stand_in
def test_the_gpu_report_runs_on_the_stand_in_at_toy_sizes(tmp_path):
    tests = tmp_path / "test_marked.py"
    tests.write_text("import pytest\n@pytest.mark.gpu\ndef test_chosen(): assert 1\ndef test_left_out(): assert 0\n")
    assert gpu_report.main([str(tmp_path), "--tiny", "--tests", str(tests)]) == 0
    report, text = json.loads((tmp_path / "report.json").read_text()), (tmp_path / "report.md").read_text()
    statuses = {step["name"]: step["status"] for step in report["steps"]}
    assert statuses.pop("colabfold") == ("done" if find_spec("colabfold") else "skipped")
    assert list(statuses.values()) == ["done"] * 8
    assert list(statuses)[:5] == ["doctor", "reference", "passes", "batch", "tests"]
    (batch,), (beside,) = report["folds"]["batch"], report["beside_colabfold"]
    assert 0 < batch["busy_share"] < 1 and beside["seconds"] > 0 and beside["target_met"] is None
    assert [(row["residues"], row["context_bytes"]) for row in report["folds"]["passes"]] == [
        (12, CONTEXT_BYTES),
        (20, CONTEXT_BYTES),
    ]
    assert all(line["seconds"] > 0 and line["time_met"] is None for line in report["headline"])
    for words in "1 passed", "341 ms", "say nothing about a GPU", "Å from AlphaFold's result", "GPU 0 allocator":
        assert words in text


@pytest.mark.parametrize("part", gpu_report.PARTS)
def test_the_steps_of_a_part_share_less_than_ten_minutes(tmp_path, monkeypatch, part):
    deadlines = []
    monkeypatch.setattr(gpu_report, "visible_gpus", lambda: 1)
    monkeypatch.setattr(gpu_report, "write_report", lambda *_: None)
    monkeypatch.setattr(
        gpu_report,
        "_run_step",
        lambda step, _, allowed: deadlines.append(allowed) or gpu_report.StepResult(step.name, "done", 0, ""),
    )
    assert gpu_report.main([str(tmp_path), "--part", part]) == 0
    assert deadlines == sorted(deadlines) and 500 < deadlines[-1] < 590


def colabfold_log(seconds, notice="Running on GPU"):
    """Return a log whose first pass takes minutes, and ends just before midnight."""
    tag = "alphafold2_multimer_v3_model_1_seed_000"
    lines = ["Running colabfold 1.6.3", notice, "Setting max_seq=508, max_extra_seq=2048"]
    return "\n".join(
        [f"2026-01-01 23:55:00,000 {line}" for line in lines]
        + [f"2026-01-01 23:59:59,500 {tag} recycle=0 pLDDT=50"]
        + [f"2026-01-02 00:00:{n * seconds - 1:02},500 {tag} recycle={n} pLDDT=50 tol=1" for n in (1, 2, 3)]
    )


@pytest.mark.parametrize(
    ("logs", "status", "met", "words"),
    [
        ([colabfold_log(5), colabfold_log(18)], "done", [True, False], "| 2.50 | yes |"),
        ([colabfold_log(5)], "cut", [True, None], "Not measured. The step `colabfold` ended as cut: why"),
        ([colabfold_log(5, "WARNING: no GPU detected")], "cut", [None, None], "did not run its fast kernels"),
        ([], "skipped", [None, None], "Not measured. The step `colabfold` ended as skipped: why"),
    ],
    ids=["both", "cut", "on a cpu", "not installed"],
)
def test_the_pass_beside_colabfold_is_judged_only_against_its_fast_kernels(tmp_path, logs, status, met, words):
    ours = [
        {"residues": residues, "seconds": seconds, "program": "ours"} for residues, seconds in ((1000, 2), (2000, 10))
    ]
    size = whole_folds.FULL
    theirs = [
        whole_folds.read_colabfold_log(log, length, size) for log, length in zip(logs, size.lengths, strict=False)
    ]
    (tmp_path / "steps").mkdir()
    for name, rows in ("ours", ours), ("colabfold", theirs):
        (tmp_path / "steps" / f"{name}.json").write_text(json.dumps(rows))
        (tmp_path / "steps" / f"{name}.log").touch()
    outcomes = [gpu_report.StepResult("ours", "done", 1, ""), gpu_report.StepResult("colabfold", status, 1, "why")]
    gpu_report.write_report(tmp_path, outcomes, tiny=False)
    lines = json.loads((tmp_path / "report.json").read_text())["beside_colabfold"]
    assert [line["target_met"] for line in lines] == met and words in (tmp_path / "report.md").read_text()


@pytest.mark.parametrize(
    ("whole", "damaged", "words"), [("recycle=3", "failed", "3 of 4 passes"), ("=2048", "=1152", "508:2048")]
)
def test_colabfold_is_not_timed_on_other_work(whole, damaged, words):
    with pytest.raises(SystemExit, match=words):
        whole_folds.read_colabfold_log(colabfold_log(5).replace(whole, damaged), 1000, whole_folds.FULL)


def test_a_step_is_cut_with_its_children_and_the_report_says_so(tmp_path):
    steps = [
        gpu_report.Step("passes", 0.01, ("-S", str(PROGRAMS / "stall_with_a_child.py"))),
        gpu_report.Step("tests", 0.99, ("-c", f"print('In {Path.home()}/env'); exit('broke')")),
    ]
    (tmp_path / "steps").mkdir()
    outcomes = gpu_report.run_steps(steps, tmp_path / "steps", budget=70)
    assert [outcome.status for outcome in outcomes] == ["cut", "failed"] and outcomes[1].detail == "broke"
    child = int((tmp_path / "steps" / "passes.log").read_text().split()[0])
    with suppress(psutil.NoSuchProcess):
        deadline = time.monotonic() + 10
        while psutil.Process(child).status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline, "the step's child is still running"
            time.sleep(0.01)
    gpu_report.write_report(tmp_path, outcomes, tiny=False)
    text = (tmp_path / "report.md").read_text()
    assert "| passes | cut |" in text and "No whole pass was measured" in text
    assert "    Interrupted, and says what it found.\n" in text
    assert "    In ~/env\n    broke\n" in text, "the one file holds the logs, without the user's name"


@pytest.mark.exhaustive
def test_scaling_measures_a_fold_on_two_ranks(capfd):
    line = "measure --residues 12 --ranks 2 --device cpu --blocks 1 --msa-depth 4 --json"
    assert scaling.main(line.split()) == 0
    document = json.loads(capfd.readouterr().out)
    (point,) = document["points"]
    assert set(document["basis"].values()) == {"measured"} and point["ranks"] == 2
    assert point["seconds"] > 0 and point["peak_bytes"] > 0 and point["received_bytes"] > 12 * 12 * 128 * 4


def test_traced_scaling_agrees_with_the_planner():
    (point,) = scaling.trace(1024, [2], "a100-80gb", "whole", None)
    (plan,) = foldchunk.plan(1024, foldchunk.Settings(gpus=2, untrained=True), gpu="a100-80gb")
    assert point.received_bytes == pytest.approx(plan.traffic_bytes_per_pass, rel=0.1)
    assert point.peak_bytes == pytest.approx(plan.tensor_bytes, rel=0.1)


def test_the_capacity_page_holds_the_planners_figures(tmp_path, monkeypatch):
    monkeypatch.setattr(capacity, "shipped_cards", lambda: [card_named("a100-80gb")])
    monkeypatch.setattr(capacity, "GPU_COUNTS", (1,))
    capacity.write_capacity(tmp_path)
    (plan,) = foldchunk.plan(10_000, foldchunk.Settings(untrained=True), gpu="a100-80gb")
    text = (tmp_path / "capacity.md").read_text()
    assert (
        f"| a100-80gb | {plan.max_fast_residues:,} | {plan.max_residues:,} |" in text
        and "planned, not measured" in text
    )
    assert imread(tmp_path / "capacity.png").std() > 0
