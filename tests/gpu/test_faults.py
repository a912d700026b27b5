"""A card that fails in the middle of a batch."""

import json
import signal
from contextlib import nullcontext
from subprocess import PIPE
from types import SimpleNamespace

import pytest

from foldchunk import FoldchunkError, Settings, read_results
from foldchunk.device.precompile import CHECKED_SIZE
from foldchunk.distributed.processes import Ending
from foldchunk.engine import launch
from foldchunk.engine.command import Command
from foldchunk.engine.status import read_status
from tests.commands import fasta, finish, in_its_second_pass, run, start, wait_until
from tests.gpu import programs

pytestmark = pytest.mark.stand_in
JOBS = ">first\nACD:EF\n>second\nACDEFGH:IKLMNP\n>third\nGHI:KL\n"
SECOND_LENGTH = 13
ILLEGAL_ACCESS = "The GPU failed (CUDA error: an illegal memory access was encountered)."


@pytest.fixture
def jobs(tmp_path):
    (tmp_path / "jobs.fasta").write_text(JOBS)
    return tmp_path / "jobs.fasta"


@pytest.fixture
def flags(small_data):
    one_pass = "--num-models", 1, "--num-recycle", 0
    return "--data", small_data, "--msa-mode", "single_sequence", *one_pass, "--skip-output", "plots"


def assert_only_the_second_failed(outdir, cause):
    assert [job.name for job in read_results(outdir) if job.finished] == ["first", "third"]
    assert {each.job: each.state for each in read_status(outdir)} == {
        "first": "done",
        "second": "failed",
        "third": "done",
    }
    log = (outdir / "log.txt").read_text()
    assert f"error: second: {cause}" in log and log.count("recycle=0") == 2
    assert "Sharing this batch" not in log


@pytest.mark.parametrize(
    ("crashes", "cause"),
    [(False, ILLEGAL_ACCESS), (True, "The process that folds was killed by SIGKILL.")],
    ids=["error", "crash"],
)
def test_a_fault_in_one_job_costs_the_command_only_that_job(crashes, cause, give_cards, flags, tmp_path):
    """The card admits one process, so the old one must be gone. The jobs come through a pipe, which is read once."""
    give_cards(faulty_length=SECOND_LENGTH, crashes=crashes, exclusive=str(tmp_path))
    process = start("fold", "/dev/stdin", tmp_path / "out", *flags, "--overwrite-existing-results", stdin=PIPE)
    errors = process.communicate(JOBS, timeout=300)[1]
    assert process.returncode == 1 and f"error: 1 of 3 jobs failed:\n  second: {cause}" in errors, errors
    assert "Traceback" not in errors and "terminate called" not in errors
    assert_only_the_second_failed(tmp_path / "out", cause)
    assert "Reading /dev/stdin" in (tmp_path / "out" / "log.txt").read_text()


@pytest.mark.stand_in(faulty_length=SECOND_LENGTH)
def test_a_program_that_calls_fold_outlives_the_fault_and_gets_the_other_jobs(jobs, small_data, tmp_path):
    finish(programs.start(programs.fold_a_batch_from_python, jobs, tmp_path / "out", small_data))
    assert_only_the_second_failed(tmp_path / "out", ILLEGAL_ACCESS)


@pytest.mark.exhaustive
@pytest.mark.parametrize("division", ["--gpus", "--workers"])
def test_a_fault_costs_two_cards_only_that_job(division, give_cards, jobs, flags, tmp_path):
    give_cards(count=2, faulty_length=SECOND_LENGTH, exclusive=str(tmp_path))
    errors = finish(start("fold", jobs, tmp_path / "out", *flags, division, 2), status=1)
    assert "1 of 3 jobs failed:\n  second: " in errors and "illegal memory access" in errors
    assert [job.name for job in read_results(tmp_path / "out") if job.finished] == ["first", "third"]


@pytest.mark.stand_in(count=2)
@pytest.mark.parametrize("finished", [True, False])
def test_a_workers_bad_card_fails_the_command_only_if_no_other_worker_finished(finished, tmp_path, monkeypatch):
    results = [SimpleNamespace(name="job", finished=finished)]
    endings = [Ending(0, FoldchunkError(ILLEGAL_ACCESS), False), Ending(0, results, False)]
    monkeypatch.setattr(launch, "run_children", lambda _: endings)
    with nullcontext() if finished else pytest.raises(FoldchunkError, match="The GPU failed"):
        assert launch.run_workers(Command(list, tmp_path, Settings(workers=2))) == results


@pytest.mark.stand_in(faulty_length=SECOND_LENGTH)
def test_a_fault_in_the_only_job_is_one_message(flags, tmp_path):
    errors = finish(start("fold", fasta(tmp_path, "ACDEFGH", "IKLMNP"), tmp_path / "out", *flags), status=1)
    assert errors.count("error: The GPU") == 1 and errors.endswith("avoids foldchunk's own kernels.\n")
    assert (tmp_path / "out" / "log.txt").read_text().count(ILLEGAL_ACCESS) == 1


def test_a_fault_in_the_first_check_of_the_kernels_is_not_taken_for_the_slow_path(
    give_cards, jobs, flags, capsys, monkeypatch
):
    # Compiling ahead launches nothing on a real card, but the stand-in would already fail there.
    monkeypatch.setattr("foldchunk.device.setup.precompile", lambda *_: None)
    give_cards(faulty_length=CHECKED_SIZE[1])
    assert run("fold", jobs, jobs.parent / "out", *flags) == 1
    errors = capsys.readouterr().err
    assert "Run with --kernels torch" in errors and "SLOW PATH" not in errors and "Query" not in errors
    give_cards(faulty_length=CHECKED_SIZE[1])
    assert run("doctor", "--json") == 1
    (triton,) = (check for check in json.loads(capsys.readouterr().out)["checks"] if check["check"] == "Triton")
    assert triton["status"] == "failed" and "layer_norm" in triton["detail"]


def test_ctrl_c_lets_a_batch_save_what_it_has(jobs, flags, tmp_path):
    passes = "--num-recycle", 500, "--recycle-early-stop-tolerance", 0
    process = start("fold", jobs, tmp_path / "out", *flags, *passes)
    wait_until(in_its_second_pass(tmp_path / "out"), process)
    process.send_signal(signal.SIGINT)
    errors = finish(process, status=75)
    assert errors.count("error:") == 1 and errors.endswith("Interrupted. Run the same command to resume.\n")
    first, *_ = read_status(tmp_path / "out")
    assert first.state == "stopped" and first.checkpoints[0].passes >= 1
