"""--patience and --give-up-below."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import foldchunk
from foldchunk import Settings, StoppedError, fold, read_results
from foldchunk.engine.predict import patience
from foldchunk.engine.predict.patience import Patience
from foldchunk.engine.status import read_status
from foldchunk.outputs.results import ranking_score
from foldchunk.protein.prediction import PassScores
from tests.commands import quick_settings, run
from tests.engine.predictions import Run, predict, public_histories

JOB = {"job": ["ACDEF", "GHIK"]}
EVERYTHING = dict.fromkeys(
    ["save_distogram", "save_pair_representations", "save_single_representations", "calc_extra_ptm"], True
)


def history_of(scores):
    return [PassScores(recycle, score, 0, None, 0) for recycle, score in enumerate(scores)]


def passes_run(rule, history):
    return next((count for count in range(1, len(history)) if rule.has_run_out(history[:count])), len(history))


@pytest.mark.parametrize(
    ("scores", "passes", "written"),
    [
        ([50, 51, 51, 60], 3, 1),  # A rise of exactly 1 is no gain, but it is the best.
        ([50, 50.6, 51.2, 51.8, 52.1, 99], 5, 4),  # Small rises add up, from the last pass that gained.
        ([50, 40, 52, 30, 30, 99], 5, 2),
        ([50, 50, 50, 99], 3, 0),
        ([10, 20, 30], 3, 2),
    ],
)
def test_the_rule(scores, passes, written):
    rule, history = Patience(2), history_of(scores)
    assert passes_run(rule, history) == passes and rule.chosen(history[:passes]).recycle == written


@given(st.lists(st.floats(0, 100), min_size=1, max_size=21), st.integers(1, 6))
def test_more_patience_never_ends_sooner_or_writes_a_worse_pass(scores, passes):
    history = history_of(scores)
    (short, worse), (long, better) = (
        (count := passes_run(rule, history), rule.chosen(history[:count]).mean_plddt)
        for rule in (Patience(passes), Patience(passes + 1))
    )
    assert min(passes + 1, len(scores)) <= short <= long and worse <= better == max(scores[:long])
    assert not Patience().has_run_out(history) and Patience().chosen(history) is history[-1]


@pytest.mark.parametrize(
    ("recycles", "passes", "figures"),
    [
        (20, None, (67, 0, 2.1, 8)),
        (20, 4, (31, 1.6, 0.6, 2)),
        (20, 3, (26, 1.4, 0.7, 4)),
        (5, 5, (28, 1.2, 1.0, 4)),
        (5, None, (28, -0.7, 2.8, 11)),
    ],
)
def test_the_rule_on_public_histories_gives_the_manuals_figures(recycles, passes, figures):
    def best(chosen):
        return max(ranking_score(each, "auto") for each in chosen)

    rule, rows = Patience(passes), []
    for job in public_histories():
        cut = [history[: passes_run(rule, history[: recycles + 1])] for history in job]
        score = best(map(rule.chosen, cut))
        rows.append((sum(map(len, cut)), score - best(each[-1] for each in job), max(map(best, job)) - score))
    run, gain, loss = np.transpose(rows)
    assert len(rows) == 68
    assert (round(run.mean()), round(gain.mean(), 1), round(loss.mean(), 1), sum(loss > 5)) == figures


@pytest.fixture
def second_pass_is_best(monkeypatch):
    """Seeded weights hardly change their scores, so the rule is given others."""
    monkeypatch.setattr(
        patience, "ranking_score", lambda scores, _: [10, 50, 40, 45, 30, 70, 20, 20, 20][scores.recycle]
    )


def assert_same_pass(found, expected):
    assert (found.recycle, found.ptm, found.iptm) == (expected.recycle, expected.ptm, expected.iptm)
    assert found.interface_scores.actifptm == expected.interface_scores.actifptm
    for name in "positions", "plddt", "chain_pair_tm":
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))
    assert found.arrays.keys() == expected.arrays.keys()
    for array, path in found.arrays.items():
        np.testing.assert_array_equal(np.load(path), np.load(expected.arrays[array]))


@pytest.fixture(scope="module")
def ended_at_the_second(small_data, tmp_path_factory):
    return predict(tmp_path_factory.mktemp("second"), small_data, num_recycle=1, **EVERYTHING).prediction


@pytest.mark.usefixtures("second_pass_is_best")
class TestTheBestPass:
    def test_everything_is_that_of_a_run_that_ends_there(self, ended_at_the_second, small_data, tmp_path):
        found = predict(tmp_path, small_data, num_recycle=8, patience=2, **EVERYTHING)
        assert [result.last for result in found.seen] == [False, False, False, True]
        assert (found.prediction.passes, found.prediction.cut_short) == (4, False)
        assert_same_pass(found.prediction, ended_at_the_second)
        assert not list(tmp_path.glob("*/pass_0*"))

    def test_it_is_written_though_a_later_pass_converges(self, ended_at_the_second, small_data, tmp_path):
        tolerance = ended_at_the_second.history[1].distance_change * 0.999
        options = {"num_recycle": 8, "patience": 6, "recycle_early_stop_tolerance": tolerance, **EVERYTHING}
        found = predict(tmp_path, small_data, **options)
        assert [result.last for result in found.seen] == [False, False, False, True]
        assert_same_pass(found.prediction, ended_at_the_second)

    @pytest.mark.parametrize(("lost", "repeated"), [(None, [3]), ("pass_1.pae.npy", [0, 1, 2, 3])])
    def test_it_outlasts_a_stop(self, lost, repeated, ended_at_the_second, small_data, tmp_path):
        options, first = {"num_recycle": 8, "patience": 2, **EVERYTHING}, Run()
        with pytest.raises(StoppedError):
            predict(tmp_path, small_data, lambda r: setattr(first.stop, "pending", r.recycle == 2), first, **options)
        if lost:
            next(tmp_path.glob(f"*/{lost}")).unlink()
        rest = predict(tmp_path, small_data, **options)
        assert rest.recycles == repeated
        assert_same_pass(rest.prediction, ended_at_the_second)

    def test_it_stays_with_a_kept_state(self, ended_at_the_second, small_data, tmp_path):
        def go_on(**options):
            for folder in tmp_path.glob("*-recycles"):  # as when the model has been written
                shutil.rmtree(folder)
            return predict(tmp_path, small_data, keep_state=True, **EVERYTHING, **options)

        assert go_on(num_recycle=1).recycles == [0, 1]
        assert go_on(num_recycle=2, patience=2).recycles == [2]
        ended = go_on(num_recycle=8, patience=2)
        assert ended.recycles == [3]
        assert_same_pass(ended.prediction, ended_at_the_second)
        assert go_on(num_recycle=8, patience=2).recycles == []
        assert go_on(num_recycle=8, patience=1).recycles == [0, 1, 2], "that would have ended before the kept state"
        further = go_on(num_recycle=6, patience=4)
        assert (further.recycles, further.prediction.recycle) == ([4, 5, 6], 5)


@pytest.fixture
def settings(small_data):
    return quick_settings(small_data)


@pytest.mark.parametrize("gpus", [1, pytest.param(2, marks=pytest.mark.exhaustive)])
def test_the_files_are_those_of_a_run_whose_recycles_end_at_the_chosen_pass(gpus, settings, tmp_path):
    settings = replace(settings, gpus=gpus, recycle_early_stop_tolerance=0, rank="plddt", block_rows=4, **EVERYTHING)
    (patient,) = fold(JOB, tmp_path / "patient", replace(settings, patience=2))[0].models
    record = json.loads(patient.record_path.read_text())
    scores = [each["mean_plddt"] for each in record["history"]]
    assert record["written_recycle"] == patient.written_recycle == np.argmax(scores) < record["passes"] - 1 < 20
    fold(JOB, tmp_path / "fixed", replace(settings, num_recycle=patient.written_recycle))
    for path in (tmp_path / "fixed").glob("job*"):
        if "record" not in path.name and "summary" not in path.name:
            assert (tmp_path / "patient" / path.name).read_bytes() == path.read_bytes(), path.name


def test_a_job_whose_first_model_is_poor_is_given_up_until_the_flag_is_left_out(settings, tmp_path, caplog):
    settings, seen = replace(settings, num_models=2, num_recycle=0), []
    (job,) = fold(JOB, tmp_path, replace(settings, give_up_below=25))
    assert job.finished and [(each.model.number, each.rank) for each in job.models] == [(1, 1)]
    assert "under --give-up-below 25" in caplog.text and [each.state for each in read_status(tmp_path)] == ["done"]
    fold(JOB, tmp_path, replace(settings, give_up_below=25, rank="plddt"), on_pass=seen.append)
    assert [result.model.number for result in seen] == [2] and len(read_results(tmp_path)[0].models) == 2


def test_only_a_long_job_without_it_is_told_of_patience(capsys):
    def hinted(residues, **settings):
        return any(
            "--patience" in hint for hint in foldchunk.plan(residues, Settings(**settings), gpu="a100-80gb")[0].hints
        )

    assert hinted(5000) and not (hinted(500) or hinted(5000, patience=4) or hinted(12000, num_recycle=3))
    assert run("plan", "--residues", 5000, "--gpu", "a100-80gb") == 0 and "--patience 4" in capsys.readouterr().out
