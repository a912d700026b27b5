"""After which pass a prediction ends."""

import json
from dataclasses import replace

import numpy as np
import pytest

import foldchunk
from foldchunk.engine.predict.checkpoint import Cursor
from foldchunk.engine.predict.patience import NO_PATIENCE
from foldchunk.engine.predict.recycling import _is_complete
from foldchunk.protein.prediction import PassScores
from tests.cases import assert_matches_record, case_config, case_features, fold, recorded
from tests.commands import quick_settings
from tests.engine.predictions import public_histories
from tests.runtime.test_recovery import cropped


def folded(recycles, tolerance):
    config = case_config("layers", recycles, early_stop_tolerance=tolerance)
    return fold(cropped("layers"), config, blocks=1)


def change_between(*structures):
    before, after = (np.linalg.norm(each[:, None, 1] - each[None, :, 1], axis=-1) for each in structures)
    return float(np.sqrt(np.square(after - before).mean()))


def passes_due(history, recycles, tolerance):
    """None if the prediction goes on after these passes."""
    config = case_config("layers", recycles, early_stop_tolerance=tolerance)
    cursors = (Cursor(count, 0, tuple(history[:count])) for count in range(len(history) + 1))
    return next((cursor.pass_index for cursor in cursors if _is_complete(cursor, config, NO_PATIENCE)), None)


@pytest.mark.parametrize(
    ("changes", "tolerance", "passes"),
    [
        ([20, 3, 0.4, 0.1], 0.5, 3),
        ([0.1, 3, 0.4, 0.1], 0.5, 3),  # The first pass may be close to an initial guess.
        ([0.1, 0.1, 0.1, 0.1], 0.5, 2),
        ([20, 0.5, 0.4, 0.1], 0.5, 3),
        ([20, 3, 2, 1, 1, 0.1], 0.5, 5),
        ([0, 0, 0, 0, 0, 0], 0, 5),
    ],
)
def test_the_rule(changes, tolerance, passes):
    history = [PassScores(recycle, 0, 0, None, change) for recycle, change in enumerate(changes)]
    assert passes_due(history, 4, tolerance) == passes


def test_predictions_end_where_colabfold_ended_them():
    histories = [history for job in public_histories() for history in job]
    assert [passes_due(history, 20, 0.5) for history in histories] == list(map(len, histories))
    assert sum(len(history) < 21 for history in histories) > 200


@pytest.mark.exhaustive
def test_a_prediction_that_converges_is_alphafolds_with_that_many_recycles():
    name = "single_sequence"
    change = change_between(*(recorded(name, recycles)["atom_positions"] for recycles in range(2)))
    found = fold(case_features(name), case_config(name, 3, early_stop_tolerance=change * 1.001))
    assert found.passes == 2
    assert_matches_record(found, name, 1)


def test_the_first_recycle_that_is_within_the_tolerance_is_the_last():
    change = change_between(*(folded(recycles, 0.0).positions for recycles in range(2)))
    assert folded(5, 1000.0).passes == folded(5, change * 1.001).passes == 2
    assert folded(5, change * 0.999).passes > 2


@pytest.mark.parametrize("recycles", [0, 1, 3])
def test_without_early_stop_every_pass_runs(recycles):
    assert folded(recycles, 0.0).passes == recycles + 1


@pytest.mark.parametrize("gpus", [1, pytest.param(2, marks=pytest.mark.exhaustive)])
def test_the_files_are_those_of_a_run_with_that_many_recycles(gpus, small_data, tmp_path):
    saved = ["save_recycles", "save_distogram", "save_pair_representations", "save_single_representations"]
    settings = quick_settings(small_data, gpus=gpus, block_rows=4, calc_extra_ptm=True, **dict.fromkeys(saved, True))
    files = []
    for recycles, tolerance in (20, 1000), (1, 0):
        outdir, limits = tmp_path / str(recycles), {"num_recycle": recycles, "recycle_early_stop_tolerance": tolerance}
        (job,) = foldchunk.fold({"job": ["ACDEF", "GHIK"]}, outdir, replace(settings, **limits))
        record = job.models[0].record_path
        files.append({path.name: path.read_bytes() for path in outdir.glob("job*") if "summary" not in path.name})
        files[-1][record.name] = json.loads(record.read_text()) | dict.fromkeys(["run", "key", "checksums"])
    assert files[0] == files[1] and len(files[0]) > 10
