"""Test the plans that rest on timed passes."""

import json
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

import foldchunk
from foldchunk import Settings
from foldchunk.bench.plans import plan_for
from foldchunk.planning import timings
from foldchunk.planning.hardware import card_named
from foldchunk.planning.speed import estimate
from foldchunk.weights.layout import Layout
from tests.commands import QUICK, fasta, fold_sequences, run


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


def record(residues, slower, block_rows=None):
    """Record a pass on an A100 that took so many times its estimate."""
    plan = plan_for(residues, Settings(block_rows=block_rows), card_named("a100-80gb"))
    timings.record_pass(plan.execution(), plan.costs, plan.workload.layout, slower * estimate(plan).seconds)


def slower(residues, gpu="a100-80gb", **settings):
    """Return the basis of the plan's time, and its ratio to the estimate."""
    (plan,) = foldchunk.plan(residues, Settings(untrained=True, **settings), gpu=gpu)
    ratio = (
        plan.estimated_seconds_per_pass / estimate(plan_for(residues, Settings(**settings), card_named(gpu))).seconds
    )
    return plan.time_basis, pytest.approx(ratio, rel=0.02)


def test_a_fold_times_its_passes_and_the_next_plan_says_so(tmp_path, small_data, capsys):
    words = "plan", fasta(tmp_path, "ACDEFG", "HIKL"), "--data", small_data, "--msa-mode", "single_sequence", *QUICK
    assert fold_sequences(tmp_path, small_data, "ACDEFG", "HIKL", flags=["--skip-output", "plots"]) == 0
    (path,) = tmp_path.glob("cache/foldchunk/timings/*/*/*.json")
    assert run(*words, "--json") == 0
    (plan,) = json.loads(capsys.readouterr().out)
    assert plan["time_basis"] == "measured" and "a pass of 10 residues" in plan["time_source"]
    assert plan["estimated_seconds_per_pass"] == pytest.approx(json.loads(path.read_text())["seconds"], rel=0.1)
    assert run(*words) == 0 and "Time (measured)" in capsys.readouterr().out


def test_a_time_serves_only_its_kind_of_card_and_its_kernels():
    record(3000, 2)
    assert slower(3000) == slower(5000) == ("measured", 2)
    assert (
        slower(3000, "h100-80gb") == slower(3000, precision="fp32") == slower(3000, kernels="torch") == ("estimated", 1)
    )


def test_a_plan_is_estimated_until_a_pass_of_a_like_size_has_been_timed():
    record(66, 10)  # as `selfcheck` does
    assert slower(66) == ("measured", 10) and slower(132)[0] == slower(33)[0] == "measured"
    assert slower(133) == slower(32) == slower(1000) == slower(5128) == ("estimated", 1)
    record(4000, 0.8)
    record(2600, 2)
    assert slower(66) == ("measured", 10) and slower(5128) == ("measured", 0.8) and slower(2700) == ("measured", 2)


def test_a_pass_of_the_same_length_but_far_less_work_is_no_measurement():
    plan = plan_for(3000, Settings(), card_named("a100-80gb"))
    timings.record_pass(plan.execution(), plan.costs, Layout.official("multimer_v3", 1), 5)
    assert slower(3000) == ("estimated", 1)


def test_a_slow_first_pass_gives_way_and_so_does_an_old_time(monkeypatch):
    for ratio in 9, 2, 3:
        record(3000, ratio)
    record(3000, 1, block_rows=7)
    assert slower(3000) == ("measured", 2)
    monkeypatch.setattr(timings, "_FRESH_SECONDS", 0)
    record(3000, 3)
    assert slower(3000) == ("measured", 3)


def test_damaged_files_later_formats_and_an_unwritable_cache_are_passed_over(cache, monkeypatch):
    record(3000, 2)
    (path,) = cache.rglob("*.json")
    whole = json.loads(path.read_text())
    assert whole["format_version"] == 1
    for text in (
        "",
        "[]",
        "null",
        *(
            json.dumps(whole | each)
            for each in ({"format_version": 2}, {"seconds": 0}, {"shape": 1}, {"ranks": 0}, {"blocks": {}})
        ),
    ):
        path.write_text(text)
        assert slower(3000) == ("estimated", 1)
    record(3000, 4)
    assert slower(3000) == ("measured", 4)
    monkeypatch.setenv("XDG_CACHE_HOME", str(path))
    record(3000, 2)
    assert slower(3000) == ("estimated", 1)


def test_concurrent_writers_leave_a_whole_file_at_every_moment(cache):
    record(3000, 99)
    plan = plan_for(3000, Settings(), card_named("a100-80gb"))
    timed = plan.execution(), plan.costs, plan.workload.layout
    with ProcessPoolExecutor(3, get_context("fork")) as pool:
        for written in [pool.submit(timings.record_pass, *timed, seconds) for seconds in range(90, 50, -1)]:
            assert len(timings.timed_passes(plan.hardware)) == 1
            written.result()
    assert timings.timed_passes(plan.hardware)[0].seconds <= 90 and len([*cache.rglob("*.*json*")]) == 1
