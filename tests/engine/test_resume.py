"""Running the same command again."""

import errno
import json
import os
import random
import re
import signal
import time
from dataclasses import replace

import pytest

from foldchunk import AlignmentOptions, Settings, fold, read_results
from foldchunk.base.files import matching
from foldchunk.base.locks import FolderShare
from foldchunk.engine.predict.checkpoint import Checkpoints
from foldchunk.engine.predict.predictor import Predictor
from tests.cases import rms, write_params
from tests.commands import NO_PLOTS, best, finish, fold_sequences, heteromer_fold, in_its_second_pass, run, wait_until
from tests.forks import Forked, forking

EVERY_SEGMENT = ["--num-recycle", 2, "--checkpoint-interval", 0]


def plotless_fold(outdir, data, *flags):
    return heteromer_fold(outdir, data, *NO_PLOTS, *flags)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    write_params(folder, "model_1_multimer_v3", "multimer_v3", blocks=3)
    return folder


@pytest.fixture(scope="module")
def unbroken(data, tmp_path_factory):
    outdir = tmp_path_factory.mktemp("unbroken")
    assert run(*plotless_fold(outdir, data, "--num-recycle", 2)) == 0
    return best(outdir).positions()


def manifest_in(outdir):
    return next(iter(matching(outdir, ".foldchunk/*/*/*/manifest.json")), None)


def cursor_in(outdir):
    cursor = json.loads(manifest.read_text())["cursor"] if (manifest := manifest_in(outdir)) else {}
    return cursor.get("pass_index", 0), cursor.get("stage", 0)


def assert_resumes_to(expected, words, outdir, capfd):
    capfd.readouterr()
    assert run(*words) == 0
    assert "resuming from a checkpoint" in capfd.readouterr().err
    error = rms(best(outdir).positions(), expected)
    print(f"{error:.1e} Å")
    assert error <= 0.002
    assert not (outdir / ".foldchunk").exists()


MOMENTS = [(0, 1), (0, 3), (0, 5), (0, 8), (0, 10), (1, 0), (1, 4), (1, 9), (2, 0), (2, 4)]


@pytest.mark.parametrize("moments", [MOMENTS[::3], pytest.param(MOMENTS, marks=pytest.mark.exhaustive)])
def test_kills(moments, data, unbroken, tmp_path, capfd):
    words, delays = heteromer_fold(tmp_path, data, *EVERY_SEGMENT), random.Random(0)
    for moment in moments:
        before = cursor_in(tmp_path)
        process = Forked(*words)
        wait_until(lambda: cursor_in(tmp_path) >= moment and cursor_in(tmp_path) != before, process)  # noqa: B023
        time.sleep(delays.uniform(0, 0.04))
        process.kill()
        assert ("resuming" in finish(process, -signal.SIGKILL)) == (moment != moments[0])
        assert cursor_in(tmp_path) > before
    assert_resumes_to(unbroken, words, tmp_path, capfd)


@pytest.mark.parametrize(("number", "stopped_on", "resumed_on"), [(signal.SIGTERM, 1, 1), (signal.SIGUSR1, 2, 3)])
def test_a_signal_saves_and_any_number_of_ranks_resumes(
    number, stopped_on, resumed_on, data, unbroken, tmp_path, capfd
):
    words = plotless_fold(tmp_path, data, "--num-recycle", 2)
    process = Forked(*words, "--gpus", stopped_on)
    wait_until(in_its_second_pass(tmp_path), process)
    time.sleep(0.3)
    process.send_signal(number)
    assert "A checkpoint was saved" in finish(process, 75)
    assert cursor_in(tmp_path) > (1, 0)
    with forking():
        assert_resumes_to(unbroken, [*words, "--gpus", resumed_on, "--schedule", "shells"], tmp_path, capfd)


def stop_after_saves(count, words, monkeypatch):
    save, saves = Checkpoints.save, []

    def counting(self, *args):
        saves.append(args)
        if len(saves) == count:
            os.kill(os.getpid(), signal.SIGTERM)
        return save(self, *args)

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "save", counting)
        assert run(*words) == 75


@pytest.fixture(scope="module")
def clean(small_data, tmp_path_factory):
    outdir = tmp_path_factory.mktemp("clean")
    assert run(*plotless_fold(outdir, small_data)) == 0
    return best(outdir).positions()


@pytest.mark.parametrize("damage", ["flipped bit", "cut short", "missing", "manifest"])
def test_a_damaged_checkpoint_is_reported_and_the_model_starts_again(
    damage, small_data, clean, tmp_path, monkeypatch, capfd
):
    words = plotless_fold(tmp_path / "out", small_data, "--checkpoint-interval", 0)
    stop_after_saves(3, words, monkeypatch)
    manifest = manifest_in(tmp_path / "out")
    (pieces,) = manifest.parent.glob("*/*.pieces")
    content = pieces.read_bytes()
    if damage == "manifest":
        manifest.write_text(manifest.read_text().replace('"stage": ', '"stage": 1'))
    elif damage == "missing":
        pieces.unlink()
    else:
        pieces.write_bytes(content[:-9] + (bytes([content[-9] ^ 1]) + content[-8:]) * (damage == "flipped bit"))
    assert run(*words) == 0
    assert "is damaged" in capfd.readouterr().err
    assert rms(best(tmp_path / "out").positions(), clean) <= 1e-4


def test_a_checkpoint_resumes_after_a_run_with_other_settings(small_data, clean, tmp_path, monkeypatch, capfd):
    words = heteromer_fold(tmp_path, small_data, "--checkpoint-interval", 0, "--skip-output", "plots,msa")
    stop_after_saves(2, words, monkeypatch)
    assert run(*words, "--max-msa", "4:2") == 0
    assert "--max-msa 14:21 (now 4:2)" in capfd.readouterr().err
    assert_resumes_to(clean, words, tmp_path, capfd)


def test_a_kept_state_saves_the_passes_that_have_run(data, unbroken, tmp_path, capfd):
    def recycles_run(*flags):
        assert run(*heteromer_fold(tmp_path, data, "--skip-output", "plots,msa", *flags)) == 0
        return re.findall(r" recycle=(\d)", (tmp_path / "log.txt").read_text())

    assert recycles_run("--keep-state") == ["0"]
    assert recycles_run("--keep-state", "--num-recycle", 2, "--save-recycles") == ["0", "1", "2"]
    assert rms(best(tmp_path).positions(), unbroken) <= 1e-4
    assert len(best(tmp_path).recycle_paths) == 3
    assert recycles_run("--num-recycle", 2, "--save-all", "--calc-extra-ptm") == ["0", "1", "2"]
    assert best(tmp_path).distogram().shape == (61, 61, 64)
    assert 0 < json.loads(best(tmp_path).scores_path.read_text())["actifptm"] < 1
    assert recycles_run("--num-recycle", 2, "--discard-checkpoints") == ["0", "1", "2"]
    assert not (tmp_path / ".foldchunk").exists()


@pytest.mark.parametrize("gpus", [1, pytest.param(2, marks=pytest.mark.exhaustive)])
def test_what_a_callback_ended_is_finished_only_for_a_run_with_one(gpus, small_data, tmp_path):
    search, seen = AlignmentOptions(msa_mode="single_sequence"), []
    settings = Settings(data=small_data, device="cpu", gpus=gpus, num_models=1, search=search)
    settings = replace(settings, num_recycle=2, recycle_early_stop_tolerance=0, skip_output=("plots", "msa"))

    def passes(**callback):
        (job,) = fold({"job": ["ACDEF", "GHIK"]}, tmp_path, settings, **callback)
        return job.models[0].passes

    def end_after_two(result):
        seen.append((result.recycle, len(list(tmp_path.glob("*preview*")))))
        return result.recycle == 1

    assert [passes(on_pass=end_after_two), passes(on_pass=end_after_two), passes()] == [2, 2, 3]
    assert seen == [(0, 1), (1, 1)]
    assert not list(tmp_path.glob("*preview*"))


def test_a_checkpoint_from_a_newer_release_is_left_alone(small_data, tmp_path, monkeypatch, capfd):
    words = plotless_fold(tmp_path, small_data, "--checkpoint-interval", 0)
    stop_after_saves(1, words, monkeypatch)
    manifest = manifest_in(tmp_path)
    manifest.write_text(manifest.read_text().replace('"format_version": 1', '"format_version": 2'))
    assert run(*words) == 1
    assert "newer foldchunk" in capfd.readouterr().err
    assert manifest.exists()


def test_a_full_disk_keeps_the_earlier_checkpoint(small_data, tmp_path, monkeypatch, capfd):
    words = plotless_fold(tmp_path, small_data, "--checkpoint-interval", 0)
    stop_after_saves(1, words, monkeypatch)
    before = cursor_in(tmp_path)

    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def filling_the_disk(*args, predict=Predictor.predict):
        patch.setattr(os, "fsync", full)
        return predict(*args)

    with monkeypatch.context() as patch:
        patch.setattr(Predictor, "predict", filling_the_disk)
        assert run(*words, "--save-recycles") == 1
    errors = capfd.readouterr().err
    assert "Cannot write a checkpoint" in errors
    assert "structure of a pass was not saved" in errors
    assert "No space left" in errors.partition("error:")[2]
    assert cursor_in(tmp_path) == before
    assert run(*words) == 0
    assert "resuming" in capfd.readouterr().err


def test_a_stop_during_the_second_model_keeps_the_first(small_data, tmp_path, monkeypatch, capfd):
    words = plotless_fold(tmp_path, small_data, "--num-models", 2, "--checkpoint-interval", 0)
    stop_after_saves(8, words, monkeypatch)  # A pass of these weights has six places to save at.
    (job,) = read_results(tmp_path)
    assert (job.finished, [result.model.number for result in job.models]) == (False, [1])
    capfd.readouterr()
    assert run(*words) == 0
    errors = capfd.readouterr().err
    assert "model 1, seed 0: already finished" in errors
    assert "model 2, seed 0: resuming" in errors
    assert [result.rank for result in read_results(tmp_path)[0].models] == [1, 2]


def test_only_a_change_that_matters_makes_a_result_stale(small_data, tmp_path, capfd):
    def skipped(*flags, chains=("ACDEF", "GHIK"), data=small_data):
        assert fold_sequences(tmp_path, data, *chains, flags=[*flags, "--skip-output", "plots"]) == 0
        return "already finished" in capfd.readouterr().err

    assert not skipped()
    assert skipped("--memory-limit", "1GiB", "--schedule", "shells", "--recycle-early-stop-tolerance", "0.5")
    assert not skipped("--overwrite-existing-results")
    changes = []
    for change in ["--num-recycle", 1], ["--max-msa", "2:1"], ["--no-msa-noise"], ["--precision", "bf16"]:
        changes += change
        assert not skipped(*changes)
    assert not skipped(*changes, chains=("ACDEF", "GHIR"))
    write_params(tmp_path, "model_1_multimer_v3", "multimer_v3", blocks=2)
    assert not skipped(*changes, chains=("ACDEF", "GHIR"), data=tmp_path)
    assert len(list((tmp_path / "out").glob("*.cif"))) == 1


def test_a_second_run_cannot_write_into_the_folder(small_data, tmp_path):
    other = FolderShare(tmp_path, "another command", "copy")
    with other.entering():
        pass
    assert "Another foldchunk run" in finish(Forked(*plotless_fold(tmp_path, small_data)), 2)
