"""What is found at the start of a run, before any search or download."""

import resource
import shutil
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

import foldchunk
from foldchunk import AlignmentOptions, InputError, Settings
from foldchunk.base.units import GIB, MIB
from foldchunk.engine import preflight
from foldchunk.protein.sequences import job_from_sequences
from tests.commands import QUICK, fasta, run
from tests.search.mock_server import MockServer


@pytest.fixture(scope="module")
def large_plan():
    (plan,) = foldchunk.plan(5000, Settings(gpus=2), gpu="a100-40gb")
    return plan


@pytest.fixture
def machine(large_plan, tmp_path, monkeypatch, caplog):
    """An ample machine. `check` gives the warnings about it."""
    free, limits = {}, {}
    monkeypatch.setattr(
        shutil, "disk_usage", lambda path: SimpleNamespace(total=10**4 * GIB, free=free.get(str(path), 10**4 * GIB))
    )
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (limits.get(kind, resource.RLIM_INFINITY),) * 2)
    monkeypatch.setattr(preflight, "host_free_bytes", lambda: free.get("memory", 500 * GIB))

    def check(settings=None, plan=large_plan):
        caplog.clear()
        preflight.check_run(settings or Settings(), [job_from_sequences("job", ["ACD"])], [plan], tmp_path, 2)
        return caplog.text

    return SimpleNamespace(total=10**4 * GIB, free=free, limits=limits, check=check)


def test_an_ample_machine_gets_no_remark(machine):
    assert machine.check() == ""


@pytest.mark.parametrize(
    ("kind", "value", "remedy"),
    [
        (resource.RLIMIT_NOFILE, 64, "ulimit -n"),
        (resource.RLIMIT_CPU, 3600, "ulimit -t"),
        (resource.RLIMIT_AS, 64 * GIB, "ulimit -v"),
        (resource.RLIMIT_FSIZE, GIB, "ulimit -f"),
    ],
)
def test_the_shells_limits(kind, value, remedy, machine):
    machine.limits[kind] = value
    assert remedy in machine.check()


def test_host_memory_scratch_and_time(machine, monkeypatch):
    monkeypatch.setattr(preflight, "resident_bytes", lambda: 0)
    machine.free |= {"memory": GIB, "/dev/shm": 64 * MIB, preflight.tempfile.gettempdir(): MIB}
    monkeypatch.setenv("SLURM_JOB_END_TIME", str(int(time.time()) + 60))
    warnings = machine.check()
    assert all(remedy in warnings for remedy in ("host RAM", "--shm-size", "TMPDIR", "same command resumes"))


def test_a_short_disk_is_warned_of_and_a_hopeless_one_refused(machine, large_plan, tmp_path):
    machine.free[str(tmp_path)] = GIB
    assert "may need" in machine.check()
    machine.free[str(tmp_path)] = MIB
    with pytest.raises(InputError, match="Make room"):
        machine.check()
    (tmp_path / "checkpoint").write_bytes(bytes(1000))
    assert machine.check(plan=replace(large_plan, residues=10, disk_bytes=MIB + 1000)) == ""


def test_a_search_cache_that_cannot_be_written(machine, tmp_path):
    (tmp_path / "file").touch()
    search = AlignmentOptions(msa_mode="mmseqs2_uniref", cache_dir=tmp_path / "file")
    assert "searches again" in machine.check(Settings(search=search))


def test_a_full_disk_stops_a_fold_before_any_search_or_download(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(total=10**4 * GIB, free=100))
    with MockServer() as server:
        search = ["--msa-mode", "mmseqs2_uniref_env", "--host-url", server.url]
        assert run("fold", fasta(tmp_path, "ACDEF", "GHIK"), tmp_path / "out", *search, *QUICK) == 2
    assert "Make room" in capsys.readouterr().err
    assert not server.submissions
