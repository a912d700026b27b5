"""Run the benchmark of the host's time, at a toy size."""

import json

import pytest

from benchmarks import host_time
from foldchunk import Settings
from foldchunk.bench.plans import plan_for
from foldchunk.planning.hardware import card_named
from foldchunk.planning.speed import launches_in


def test_every_part_of_a_pass_is_reported(capsys):
    host_time.main(["--residues", "30", "--runs", "1", "--blocks", "1", "--json"])
    report = json.loads(capsys.readouterr().out)
    draws, clustering, blocks, rest = report["parts"].values()
    assert report["cpu"]
    assert draws["operators"] == draws["triton_launches"] == 0
    assert clustering["operators"] > 0 and rest["triton_launches"] > blocks["triton_launches"] > 0


def test_a_pass_of_300_residues_makes_few_launches_and_the_planner_knows_how_many():
    parts = host_time.host_time(300, chains=2, gpus=1, gpu="a100-80gb", blocks=None, runs=1).values()
    launches = sum(part["operators"] + part["triton_launches"] for part in parts)
    assert launches <= 2500
    assert launches_in(plan_for(300, Settings(), card_named("a100-80gb")).one_pass) == pytest.approx(launches, rel=0.05)
