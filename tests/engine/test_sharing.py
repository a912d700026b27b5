"""Copies of one command in one folder."""

import json
import os
import random
import secrets
import signal
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from unittest import mock

import psutil
import pytest

from foldchunk import AlignmentOptions, InputError, Settings, fold, read_results
from foldchunk.base.errors import NonFiniteError
from foldchunk.base.locks import if_free
from foldchunk.engine import batch, launch
from foldchunk.engine.claims import Claims
from foldchunk.engine.predict.predictor import Predictor
from foldchunk.engine.status import read_status
from tests.cases import rms
from tests.commands import finish, run, wait_until
from tests.forks import Forked, forking
from tests.search.mock_server import MockServer

JOBS = {"one": ["ACDEF", "GHIK"], "two": ["MNPQ", "RSTVW"]}
ONE = {"one": JOBS["one"]}
PASSES, PREDICTIONS = 2, 8


@pytest.fixture(scope="module")
def settings(small_data):
    return Settings(
        data=small_data,
        device="cpu",
        num_models=2,
        num_seeds=2,
        num_recycle=PASSES - 1,
        skip_output=("plots",),
        search=AlignmentOptions(msa_mode="single_sequence"),
    )


@pytest.fixture(scope="module")
def words(small_data, tmp_path_factory):
    """The command that does what `settings` do."""
    source = tmp_path_factory.mktemp("input") / "jobs.csv"
    source.write_text("id,sequence\n" + "".join(f"{name},{':'.join(chains)}\n" for name, chains in JOBS.items()))
    flags = f"--device cpu --num-models 2 --num-seeds 2 --num-recycle {PASSES - 1} --skip-output plots".split()
    return lambda outdir: ["fold", source, outdir, "--data", small_data, "--msa-mode", "single_sequence", *flags]


@pytest.fixture(scope="module")
def alone(settings, tmp_path_factory):
    return fold(JOBS, tmp_path_factory.mktemp("alone"), settings)


def assert_same(outdir, expected):
    jobs = read_results(outdir)
    assert [(job.name, job.finished) for job in jobs] == [(job.name, True) for job in expected]
    for job, other in zip(jobs, expected, strict=True):
        assert [each.cif_path.name for each in job.models] == [each.cif_path.name for each in other.models]
        for ours, theirs in zip(job.models, other.models, strict=True):
            assert rms(ours.positions(), theirs.positions()) <= 1e-3
            assert (ours.mean_plddt, ours.iptm) == pytest.approx((theirs.mean_plddt, theirs.iptm), abs=1e-3)
    assert len(list(outdir.glob("*.cif"))) == sum(len(job.models) for job in expected)


def passes_run(outdir):
    return (outdir / "log.txt").read_text().count("recycle=") if (outdir / "log.txt").exists() else 0


def states(outdir):
    return [each.state for each in read_status(outdir)]


def at_first_pass(action):
    """A callback that lets another copy act while the caller's is in the middle of its first prediction."""
    outcomes = []

    def on_pass(_):
        if not outcomes:
            outcomes.append(action())

    return on_pass, outcomes


def with_a_writer():
    batch.LEAST_SECONDS_FOR_HELPERS = 0


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(1, 8))])
def test_copies_killed_at_random_moments_give_what_one_command_does(seed, words, alone, tmp_path):
    chance, copies, kills = random.Random(seed), [Forked(*words(tmp_path), before=with_a_writer) for _ in range(3)], 0
    # The last round takes another copy's writer, since three deaths in one write fail the job, as they should.
    for moment, other in zip(sorted(chance.sample(range(PASSES * PREDICTIONS - 3), 3)), (0, 0, 1), strict=True):
        victim = copies.pop(chance.randrange(3))
        while passes_run(tmp_path) < moment and victim.poll() is None:
            time.sleep(0.01)
        time.sleep(chance.uniform(0, 0.3))
        with suppress(psutil.Error):  # First only the process that writes for another copy, then this whole copy.
            for writer in psutil.Process(copies[other].pid).children():
                writer.kill()
        victim.kill()
        victim.communicate(60)
        kills += victim.returncode == -signal.SIGKILL
        copies.append(Forked(*words(tmp_path), before=with_a_writer))
    for copy in copies:
        assert "warning: Moving" not in finish(copy)
    assert_same(tmp_path, alone)
    assert kills > 0
    assert passes_run(tmp_path) <= PASSES * (PREDICTIONS + kills)
    assert states(tmp_path) == ["done"] * PREDICTIONS
    assert len((tmp_path / "results.csv").read_text().splitlines()) == 1 + len(JOBS)

    query = None
    for line in (tmp_path / "log.txt").read_text().splitlines():
        query = line.split()[4] if "Query" in line else query
        if "recycle=1" in line:
            (job,) = [job for job in alone if job.name == query]
            (result,) = [each for each in job.models if each.model.tag == line.split()[2]]
            assert float(line.partition("pLDDT=")[2].split()[0]) == pytest.approx(result.mean_plddt, abs=0.06)


def locks_that_reach_no_other_copy():
    node, path = secrets.token_hex(4), Claims.path
    Claims.path = lambda self, job, work: path(self, job, f"{work}.{node}")


def test_where_claims_are_not_seen_work_is_only_repeated(words, alone, tmp_path):
    for copy in [Forked(*words(tmp_path), before=locks_that_reach_no_other_copy) for _ in range(2)]:
        finish(copy)
    assert_same(tmp_path, alone)


def test_a_copy_takes_what_is_free_and_the_last_to_finish_ranks(settings, alone, tmp_path, capsys):
    def second_copy():
        before = states(tmp_path)
        results = fold(JOBS, tmp_path, replace(settings, memory_limit=2**30))
        with pytest.raises(InputError, match=r"Another foldchunk run .* differs in --num-recycle\."):
            fold(JOBS, tmp_path, replace(settings, num_recycle=3))
        with pytest.raises(InputError, match=r"differs in the input\."):
            fold(ONE, tmp_path, settings)
        files = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.json")}
        assert run("status", tmp_path, "--json") == 0
        assert files == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.json")}
        return before, results, json.loads(capsys.readouterr().out)

    on_pass, outcomes = at_first_pass(second_copy)
    results = fold(JOBS, tmp_path, settings, on_pass=on_pass)
    ((before, second, during),) = outcomes
    assert before == ["running"] + ["waiting"] * 7
    assert [(job.finished, len(job.models)) for job in second] == [(False, 3), (True, 4)]
    assert [(each["state"], each["passes"]) for each in during] == [("running", 1)] + [("done", PASSES)] * 7
    assert (during[0]["job"], during[0]["model"], during[0]["seed"]) == ("one", 1, 0)
    assert "preview" in during[0]["structure"]
    assert 0 < during[0]["iptm"] < 1 < during[0]["plddt"]
    assert sorted(each["rank"] for each in during[1:4]) == [1, 2, 3]
    assert results == read_results(tmp_path)
    assert_same(tmp_path, alone)
    assert not list(tmp_path.glob(".foldchunk*"))
    assert "Another" not in (tmp_path / "log.txt").read_text().partition("recycle=")[0]


def test_copies_search_once_even_with_caches_of_their_own(settings, tmp_path):
    with MockServer() as server:

        def copy(cache, **options):
            searching = replace(settings, search=server.options(tmp_path / cache), num_seeds=1, num_recycle=0)
            return fold(ONE, tmp_path / "out", searching, **options)

        on_pass, outcomes = at_first_pass(lambda: copy("second"))
        assert copy("first", on_pass=on_pass)[0].finished
    assert len(outcomes[0][0].models) == 1
    assert len(server.submissions) == len(set(server.submissions)) > 0


def test_a_copy_waits_for_anothers_search_and_takes_it_over_if_that_ends_without_one(settings, tmp_path, caplog):
    with ExitStack() as search, mock.patch("foldchunk.engine.claims.shutil"):
        search.enter_context(if_free(Claims(tmp_path).path("one", "search")))
        with mock.patch("foldchunk.engine.batch.time", sleep=lambda _: search.close()):
            (job,) = fold(ONE, tmp_path, replace(settings, num_models=1, num_seeds=1, num_recycle=0))
    assert job.finished
    assert caplog.text.index("waiting for another worker's search") < caplog.text.index("Query")


def test_stop_at_score_holds_across_copies(settings, tmp_path):
    stopping = replace(settings, stop_at_score=0)
    on_pass, _ = at_first_pass(lambda: fold(ONE, tmp_path, stopping))
    (job,) = fold(ONE, tmp_path, stopping, on_pass=on_pass)
    assert [(each.model.number, each.model.seed, each.rank) for each in job.models] == [(1, 0, 1)]
    assert len(list(tmp_path.glob("*_record_*"))) == 2  # The second copy's first model reached the score too.


def test_a_model_under_way_is_given_up_once_an_earlier_one_reaches_the_score(settings, tmp_path):
    stopping, seen = replace(settings, stop_at_score=0, num_recycle=2), []
    with ExitStack() as first_model:
        first_model.enter_context(if_free(Claims(tmp_path).path("one", "alphafold2_multimer_v3_model_1_seed_000")))
        on_pass, _ = at_first_pass(lambda: first_model.close() or fold(ONE, tmp_path, stopping))
        with mock.patch("foldchunk.engine.claims.shutil"):  # The first copy would clear the claim away.
            (job,) = fold(ONE, tmp_path, stopping, on_pass=lambda result: seen.append(result) or on_pass(result))
    assert [(each.model.number, each.recycle) for each in seen] == [(2, 0)]
    assert job.finished
    assert list(tmp_path.glob("*.cif")) == [job.models[0].cif_path]
    assert not list(tmp_path.glob(".foldchunk*"))


@pytest.mark.parametrize(("floor", "models"), [(25, [1]), (0.001, [1, 2])])
def test_a_job_waits_for_its_first_score_while_the_next_job_runs(settings, tmp_path, caplog, floor, models):
    settings, seen = replace(settings, give_up_below=floor, num_seeds=1, num_recycle=0), []
    caplog.set_level("INFO", "foldchunk")
    with ExitStack() as first_model, mock.patch("foldchunk.engine.claims.shutil"):
        first_model.enter_context(if_free(Claims(tmp_path).path("one", "alphafold2_multimer_v3_model_1_seed_000")))
        with mock.patch.object(batch, "time", mock.Mock(sleep=lambda _: first_model.close())):
            jobs = fold(JOBS, tmp_path, settings, on_pass=seen.append)
    assert [(each.job, each.model.number) for each in seen] == [(job, n) for job in ("two", "one") for n in models]
    assert all(job.finished for job in jobs) and "one: waiting for another worker's first prediction" in caplog.text


def test_overwriting_copies_compute_each_model_once(settings, tmp_path):
    settings, seen = replace(settings, num_seeds=1, num_recycle=0), []
    fold(ONE, tmp_path, settings)
    settings = replace(settings, overwrite_existing_results=True)
    on_pass, _ = at_first_pass(lambda: fold(ONE, tmp_path, settings, on_pass=seen.append))
    fold(ONE, tmp_path, settings, on_pass=lambda result: seen.append(result) or on_pass(result))
    assert [result.model.number for result in seen] == [1, 2]


def test_a_copy_that_was_taken_for_dead_leaves_the_prediction_to_the_other(settings, tmp_path, caplog):
    settings = replace(settings, num_models=1, num_seeds=1)

    def take_over():
        for claim in (Claims(tmp_path).folder / "claims").iterdir():
            claim.unlink()
        (job,) = fold(ONE, tmp_path, settings)
        return job, job.models[0].cif_path.stat().st_mtime_ns

    on_pass, outcomes = at_first_pass(take_over)
    (job,) = fold(ONE, tmp_path, settings, on_pass=on_pass)
    assert [(job, job.models[0].cif_path.stat().st_mtime_ns)] == outcomes
    assert job.finished
    assert not list(tmp_path.glob(".foldchunk*"))


def test_a_failure_shows_in_the_status_and_a_rerun_tries_again(settings, tmp_path, monkeypatch, capsys):
    settings, predict = replace(settings, num_seeds=1, num_recycle=0), Predictor.predict

    def failing(self, task, *arguments):
        if task.model.number == 1:
            raise NonFiniteError("A NaN appeared.")
        return predict(self, task, *arguments)

    with monkeypatch.context() as patch, pytest.raises(NonFiniteError, match="1 other model finished"):
        patch.setattr(Predictor, "predict", failing)
        fold(ONE, tmp_path, settings)
    assert states(tmp_path) == ["failed", "done"]
    assert run("status", tmp_path) == 0
    shown = capsys.readouterr().out
    assert "2 predictions in 1 job: 1 done, 1 failed." in shown
    assert "A NaN appeared." in shown
    assert fold(ONE, tmp_path, settings)[0].finished


def test_workers_share_the_batch_and_call_back_here(settings, alone, tmp_path):
    seen = []
    with forking():
        results = fold(JOBS, tmp_path, replace(settings, workers=2), on_pass=lambda result: seen.append(os.getpid()))
    assert seen == [os.getpid()] * PASSES * PREDICTIONS
    assert results == read_results(tmp_path)
    assert_same(tmp_path, alone)


@pytest.mark.exhaustive
def test_a_signal_stops_every_worker_and_its_ranks(words, alone, tmp_path):
    process = Forked(*words(tmp_path), "--workers", 2, "--gpus", 2)
    wait_until(lambda: passes_run(tmp_path), process)
    process.send_signal(signal.SIGUSR1)
    assert finish(process, 75).count("error:") == 1
    assert "running" not in states(tmp_path)
    assert run(*words(tmp_path)) == 0
    assert_same(tmp_path, alone)


def test_each_worker_gets_cards_of_its_own(monkeypatch):
    monkeypatch.setattr(launch, "uses_gpu", lambda _: True)
    monkeypatch.setattr(launch, "visible_gpus", lambda: 5)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,GPU-1f,0,7,2")
    settings = Settings(workers=2, gpus=2)
    environments = launch.worker_environments(settings, launch.visible_cards(settings))
    assert [each["CUDA_VISIBLE_DEVICES"] for each in environments] == ["3,GPU-1f", "0,7"]
    with pytest.raises(InputError, match="--workers 3 with --gpus 2 needs 6 GPUs, but only 5"):
        launch.visible_cards(Settings(workers=3, gpus=2))


def test_each_worker_gets_a_mig_slice_though_pytorch_counts_one(monkeypatch):
    monkeypatch.setattr(launch, "uses_gpu", lambda _: True)
    monkeypatch.setattr(launch, "visible_gpus", lambda: 1)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-a,MIG-b")
    assert launch.visible_cards(Settings(workers=2)) == ["MIG-a", "MIG-b"]
    with pytest.raises(InputError, match="MIG slices cannot share"):
        launch.visible_cards(Settings(gpus=2))
