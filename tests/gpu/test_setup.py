"""Setting up a card. Each test has a process of its own, since the allocator's settings last."""

import json
import subprocess

import pytest

from foldchunk.outputs.relax.process import relaxation_available
from tests.commands import COMMAND, finish
from tests.gpu import programs

pytestmark = pytest.mark.gpu


def test_the_allocator_expands_is_capped_and_recovers():
    finish(programs.start(programs.allocate_past_the_cap))


def test_refused_expandable_segments_are_turned_off():
    finish(programs.start(programs.allocate_after_a_refusal))


@pytest.mark.gpu(compiles=True)
def test_processes_compile_together_and_a_later_one_compiles_nothing(tmp_path):
    for process in [programs.start(programs.compile_a_kernel, TRITON_CACHE_DIR=str(tmp_path)) for _ in range(3)]:
        finish(process)
    finish(programs.start(programs.compile_a_kernel, "cache", TRITON_CACHE_DIR=str(tmp_path), CC="false"))


def test_doctor_passes():
    finished = subprocess.run([*COMMAND, "doctor", "--json"], capture_output=True, text=True, timeout=600)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    report = json.loads(finished.stdout)
    statuses = {check["check"]: check["status"] for check in report["checks"]}
    assert statuses["driver"] == statuses["GPU 0 architecture"] == statuses["Triton"] == "ok", report
    assert "GPU 0 allocator" in statuses and ("OpenMM" in statuses) == relaxation_available()
    assert report["versions"]["cuda"] != "none"
