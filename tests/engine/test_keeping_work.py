"""Slips and mishaps that must not cost finished or half-finished work."""

import errno
import logging
import os
import signal

import psutil
import pytest

from foldchunk import AlignmentOptions, Settings, StoppedError, fold, read_results
from foldchunk.engine.log_file import logging_to_file
from foldchunk.engine.status import read_status
from tests.commands import QUICK, fasta, finish, fold_sequences, run, start, wait_until

CHAINS = "ACDEF", "GHIK"


def test_status_before_the_fold_has_started_points_to_the_queue(tmp_path, capfd):
    assert run("status", tmp_path / "out") == 2
    assert "may still be in the queue" in capfd.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_checkpoint_of_other_settings_stays_until_it_is_discarded(small_data, tmp_path, capfd):
    outdir, search = tmp_path / "out", AlignmentOptions(msa_mode="single_sequence")
    settings = Settings(data=small_data, device="cpu", num_models=1, num_recycle=2, search=search)
    with pytest.raises(StoppedError):
        fold({"job": CHAINS}, outdir, settings, on_pass=lambda _: signal.raise_signal(signal.SIGTERM))
    (stopped,) = read_status(outdir)
    assert (stopped.state, stopped.passes) == ("stopped", 1)
    assert stopped.iptm > 0

    def said(*flags):
        capfd.readouterr()
        assert fold_sequences(tmp_path, small_data, *CHAINS, flags=["--skip-output", "plots", *flags]) == 0
        return capfd.readouterr().err

    assert "because it was made with --num-recycle 2 (now 0). It stays" in said()
    assert "--discard-checkpoints" in (outdir / "log.txt").read_text().partition("warning: job, model 1")[2]
    (done,) = read_status(outdir)
    (kept,) = done.checkpoints
    assert (done.state, kept.passes, kept.other_settings) == ("done", 1, True)
    assert kept.bytes > 4 * 128 * 9**2
    assert run("status", outdir) == 0
    assert "KiB  checkpoint after 1 pass, of other settings" in capfd.readouterr().out

    other_seed = said("--random-seed", 7)
    assert "--random-seed or --num-seeds leave it out" in other_seed
    assert "lose their rank" in other_seed
    assert kept.path.exists()
    assert "discarding a checkpoint" in said("--discard-checkpoints")
    assert not (outdir / ".foldchunk").exists()


def test_a_full_disk_costs_one_message_and_no_line_of_the_log(tmp_path, capfd, caplog):
    log = logging.getLogger("foldchunk.test")
    (tmp_path / "log.txt").symlink_to("/dev/full")
    with logging_to_file(tmp_path) as log_file:
        log_file.start()
        for number in range(30):
            log.info("line %d", number)
        (tmp_path / "log.txt").unlink()
        log.warning("room again")
    assert caplog.text.count("No space left on device") == 1
    assert "Traceback" not in capfd.readouterr().err
    text = (tmp_path / "log.txt").read_text()
    assert text.count(" line ") == 30
    assert text.endswith(" warning: room again\n")


def test_a_full_disk_ends_the_batch_with_one_message(small_data, tmp_path, monkeypatch, capfd):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (tmp_path / "jobs.csv").write_text("id,sequence\na,ACD:EF\nb,GHI:KL\n")
    monkeypatch.setattr("foldchunk.engine.batch.check_run", lambda *_: monkeypatch.setattr(os, "fsync", full))
    flags = ["--data", small_data, "--msa-mode", "single_sequence", *QUICK]
    assert run("fold", tmp_path / "jobs.csv", tmp_path / "out", *flags) == 1
    (_, error) = capfd.readouterr().err.split("error:")
    assert "No space left" in error
    assert [each.state for each in read_status(tmp_path / "out")] == ["failed", "waiting"]


def test_one_bad_file_does_not_stop_the_batch_and_the_log_names_each_job_first(small_data, tmp_path):
    (folder := tmp_path / "in").mkdir()
    fasta(folder, "ACDEF", "ACDEF", "GHIK", name="good")
    (folder / "empty.fasta").touch()
    flags = ["--data", small_data, "--msa-mode", "single_sequence", "--skip-output", "plots", *QUICK]
    assert run("fold", folder, tmp_path / "out", *flags) == 2
    assert [job.name for job in read_results(tmp_path / "out") if job.finished] == ["good"]
    log = (tmp_path / "out" / "log.txt").read_text()
    assert log.index("empty.fasta") < log.index(" Query 1/1: good (length 14)\n") < log.index("= 14 residues")
    assert log.index("= 14 residues") < log.index("the network is shown")


@pytest.mark.parametrize(
    ("flag", "number"),
    [
        ("--gpus", signal.SIGUSR1),
        ("--workers", signal.SIGINT),
        pytest.param("--gpus", signal.SIGINT, marks=pytest.mark.exhaustive),
        pytest.param("--workers", signal.SIGTERM, marks=pytest.mark.exhaustive),
    ],
)
def test_a_signal_while_ranks_or_workers_start_gives_status_75(flag, number, small_data, tmp_path):
    words = ["fold", fasta(tmp_path, *CHAINS), tmp_path / "out", "--data", small_data, "--msa-mode", "single_sequence"]
    process = start(*words, *QUICK, flag, 2, start_new_session=True)
    wait_until(psutil.Process(process.pid).children, process)
    os.killpg(process.pid, number)
    errors = finish(process, 75)
    assert errors.count("error:") == 1
    assert "Traceback" not in errors
