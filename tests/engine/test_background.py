"""Host work that goes on beside the passes."""

import errno
import json
import logging
import os
import signal
import threading
import time
from dataclasses import replace
from functools import partial

import psutil
import pytest

from foldchunk import FoldchunkError, InputError, StoppedError, fold, read_results
from foldchunk.distributed.helper import Helper, HelperDiedError
from foldchunk.engine import background, batch
from foldchunk.engine.predict.predictor import Predictor
from foldchunk.engine.status import read_status
from tests.commands import quick_settings
from tests.engine import chores
from tests.search.mock_server import MockServer

JOBS = {"one": ["ACDEF", "GHIK"], "two": ["MNPQ", "RSTVW"], "three": ["WYAC", "DEF"]}


@pytest.fixture
def settings(small_data, monkeypatch):
    monkeypatch.setattr(batch, "LEAST_SECONDS_FOR_HELPERS", 0)
    return quick_settings(small_data, num_models=2, num_recycle=0)


def helpers():
    return [child for child in psutil.Process().children() if "helper" in " ".join(child.cmdline())]


def before_each_prediction(monkeypatch, action):
    predict = Predictor.predict
    monkeypatch.setattr(Predictor, "predict", lambda self, task, *rest: (action(task), predict(self, task, *rest))[1])


def results_in(outdir):
    """Without what says when and how they were made."""
    files = {path.name: path.read_bytes() for path in outdir.iterdir() if path.name != "log.txt"}
    records = {name: json.loads(files[name]) for name in files if "_record_" in name}
    return files | {name: {**record, "run": 0, "checksums": 0} for name, record in records.items()}


def test_a_helper_answers_logs_raises_and_starts_again(caplog):
    caplog.set_level(logging.INFO, "foldchunk")
    helper = Helper("The helper")
    try:
        first = helper.call(partial(chores.greet, "100%s"))
        assert first != os.getpid() and caplog.messages == ["Hello, 100%s"]
        with pytest.raises(InputError, match="refused"):
            helper.call(chores.refuse)
        with pytest.raises(HelperDiedError, match="The helper was killed by SIGKILL"):
            helper.call(chores.die)
        assert helper.call(partial(chores.greet, "again")) != first
    finally:
        helper.close()
    assert not helpers()


@pytest.mark.parametrize(("deaths", "failure"), [(2, type(None)), (3, HelperDiedError)])
def test_a_call_is_tried_three_times(deaths, failure, tmp_path):
    worker, tally = background.BackgroundWorker("The helper"), tmp_path / "tally"
    worker.start()
    try:
        worker.submit(lambda: worker.call(partial(chores.outlive, tally, deaths)))
        worker.wait()
    finally:
        worker.close()
    assert isinstance(worker.failure, failure) and tally.read_text() == "xxx"


def test_the_queue_is_bounded_and_in_order():
    worker, release, done = background.BackgroundWorker("The helper"), threading.Event(), []
    worker.start()
    threading.Timer(0.2, release.set).start()
    for number in range(5):
        worker.submit(lambda number=number: release.wait() and done.append(number))
        worker.wait_for_room()
        assert number + 1 - len(done) < background.MOST_WAITING
    worker.wait()
    worker.close()
    assert done == list(range(5))


def test_the_results_are_the_same_and_the_next_job_is_searched_meanwhile(settings, tmp_path, monkeypatch):
    with MockServer() as server:
        settings = replace(settings, search=server.options(tmp_path / "cache"), save_distogram=True)

        def the_next_search_goes_on(task):
            deadline = time.monotonic() + 60
            while task.job == "one" and not list(tmp_path.glob("beside/.foldchunk/.batch/notes/two@search.done")):
                assert time.monotonic() < deadline
                time.sleep(0.01)

        with monkeypatch.context() as patch:
            before_each_prediction(patch, the_next_search_goes_on)
            beside = fold(JOBS, tmp_path / "beside", settings)
        monkeypatch.setattr(batch, "LEAST_SECONDS_FOR_HELPERS", 1e9)
        fold(JOBS, tmp_path / "in turn", settings)
    assert results_in(tmp_path / "beside") == results_in(tmp_path / "in turn")
    assert sorted(beside, key=lambda job: job.name) == read_results(tmp_path / "beside") and not helpers()
    log = (tmp_path / "beside" / "log.txt").read_text()
    assert log.index("model_2_seed_000 recycle=0") < log.index("Query 2/3: two") < log.index("Job two:")


def test_a_prediction_is_finished_only_once_it_is_on_disk_and_a_killed_writer_loses_none(
    settings, tmp_path, monkeypatch
):
    def hold_the_writer(task):
        (writer,) = helpers()
        if (task.job, task.model.number) == ("one", 1):
            writer.suspend()
        elif task.job == "one":
            assert [each.state for each in read_status(tmp_path)][:2] == ["running"] * 2 and not read_results(tmp_path)
            writer.kill()

    start = background.BackgroundWorker.start
    monkeypatch.setattr(
        background.BackgroundWorker,
        "start",
        lambda self, warm_up: (start(self, warm_up), self.wait() if not helpers() else None),
    )
    before_each_prediction(monkeypatch, lambda task: task.job == "one" and hold_the_writer(task))
    assert [(job.finished, len(job.models)) for job in fold(JOBS, tmp_path, settings)] == [(True, 2)] * 3


def test_a_stop_waits_for_what_has_been_predicted(settings, tmp_path, monkeypatch):
    before_each_prediction(monkeypatch, lambda task: task.job == "two" and signal.raise_signal(signal.SIGTERM))
    with pytest.raises(StoppedError):
        fold(JOBS, tmp_path, settings)
    assert [each.state for each in read_status(tmp_path)][:3] == ["done", "done", "stopped"]
    assert read_results(tmp_path)[0].finished and not helpers()


def test_a_full_disk_ends_the_batch_and_the_checkpoint_stays(settings, tmp_path, monkeypatch):
    monkeypatch.setattr(batch, "load_plotting", chores.fill_the_disk)  # It runs in the helper's process alone.
    with pytest.raises(FoldchunkError, match=os.strerror(errno.ENOSPC)):
        fold(JOBS, tmp_path, replace(settings, num_recycle=1, checkpoint_interval=0))
    first, *_, last = read_status(tmp_path)
    assert (first.state, first.checkpoints[0].passes, last.state) == ("failed", 1, "waiting")


def test_a_job_that_fails_ahead_of_its_turn_fails_alone(settings, tmp_path):
    with MockServer(partial(chores.without_an_answer_for, "MNPQ")) as server:
        settings = replace(settings, num_models=1, search=server.options(tmp_path / "cache"))
        with pytest.raises(FoldchunkError, match="1 of 3 jobs failed:\n  two: "):
            fold(JOBS, tmp_path / "out", settings)
    assert [job.name for job in read_results(tmp_path / "out") if job.finished] == ["one", "three"]


def test_a_preview_that_cannot_be_written_is_one_warning(small_data, tmp_path, caplog):
    blocked = tmp_path / "one_preview_alphafold2_multimer_v3_model_1_seed_000.cif"
    blocked.mkdir()
    settings = quick_settings(small_data, num_recycle=2, recycle_early_stop_tolerance=0)
    (job,) = fold({"one": JOBS["one"]}, tmp_path, settings, on_pass=lambda result: result.last and blocked.rmdir())
    assert job.finished and caplog.text.count("one: no preview") == 1
