"""Run the benchmark of the host's time, at a toy size."""

import json

from benchmarks import host_time


def test_every_part_of_a_pass_is_reported(capsys):
    host_time.main(["--residues", "30", "--runs", "1", "--blocks", "1", "--json"])
    report = json.loads(capsys.readouterr().out)
    draws, clustering, rest = report["parts"].values()
    assert report["cpu"]
    assert draws["operators"] == draws["triton_launches"] == 0
    assert clustering["operators"] > 0 and rest["triton_launches"] > clustering["triton_launches"]
