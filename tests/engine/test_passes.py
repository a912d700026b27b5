"""Watching a prediction's passes, ending them early, and going on from a kept state."""

import logging
import os
import re
import shutil
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch

from foldchunk import AlignmentOptions, Settings, fold
from foldchunk.base.errors import StoppedError
from foldchunk.base.units import MIB
from foldchunk.engine.predict import predictor, weight_cache
from foldchunk.engine.predict.saver import Saver
from foldchunk.engine.predict.weight_cache import WeightCache
from foldchunk.planning.trace import META, tensors_in
from foldchunk.protein.prediction import PAE
from foldchunk.runtime.group import Group
from foldchunk.settings.fold import ARRAYS
from foldchunk.settings.models import model_config
from foldchunk.weights import digests
from foldchunk.weights.source import WeightSource
from tests.cases import CPU
from tests.engine.predictions import Run, assert_same_prediction, predict


@pytest.fixture(scope="module")
def straight(small_data, tmp_path_factory):
    """Three recycles in one go."""
    return predict(tmp_path_factory.mktemp("straight"), small_data, num_recycle=3, save_recycles=True)


@pytest.fixture(scope="module")
def after_one_recycle(small_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kept")
    assert predict(folder, small_data, num_recycle=1, keep_state=True).recycles == [0, 1]
    return folder


@pytest.fixture
def go_on(after_one_recycle, small_data, tmp_path):
    shutil.copytree(after_one_recycle / "state", tmp_path / "state")
    return partial(predict, tmp_path, small_data, keep_state=True)


def test_a_pass_is_scored_as_a_prediction_that_ends_there(straight, small_data, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "foldchunk"):
        short = predict(tmp_path, small_data, num_recycle=1).prediction
    second = straight.seen[1]
    assert (second.ptm, second.iptm) == (short.ptm, short.iptm)
    assert second.mean_plddt == pytest.approx(short.plddt.mean())
    np.testing.assert_array_equal(second.positions, short.positions)
    np.testing.assert_array_equal(np.load(straight.prediction.snapshots[1])["positions"], short.positions)
    assert [result.last for result in straight.seen] == [False, False, False, True]
    assert short.snapshots == {}
    assert not (tmp_path / "state").exists()

    pattern = r"alphafold2_multimer_v3_model_1_seed_000 recycle=(\d) pLDDT=(\S+) pTM=(\S+) ipTM=(\S+) tol=(\S+)"
    logged = [list(map(float, match.groups())) for line in caplog.messages if (match := re.fullmatch(pattern, line))]
    np.testing.assert_allclose(logged, [list(vars(scores).values()) for scores in short.history], rtol=5e-3)


def test_one_recycle_and_then_two_more_are_three(straight, go_on):
    further = go_on(num_recycle=3, save_recycles=True)
    assert further.recycles == [2, 3]
    assert_same_prediction(further.prediction, straight.prediction)
    assert list(further.prediction.snapshots) == [0, 1, 2, 3]
    for recycle, path in further.prediction.snapshots.items():
        np.testing.assert_array_equal(np.load(path)["plddt"], straight.seen[recycle].plddt)

    assert go_on(num_recycle=0).recycles == [0]
    again = go_on(num_recycle=3, save_distogram=True)
    assert again.recycles == [], "the shorter prediction must have left the longer one's state"
    assert_same_prediction(again.prediction, straight.prediction)
    assert set(again.prediction.arrays) == {PAE, ARRAYS["distogram"], ARRAYS["contacts"]}


@pytest.mark.parametrize(("converged", "further"), [(1, []), (3, [2, 3])])
def test_a_kept_state_stops_early_where_one_run_would(converged, further, straight, go_on):
    tolerance, last = straight.seen[converged].distance_change * 1.001, straight.seen[converged]
    for recycles, expected in (10, further), (20, []):
        run = go_on(num_recycle=recycles, recycle_early_stop_tolerance=tolerance)
        assert run.recycles == expected
        assert (run.prediction.passes, run.prediction.cut_short) == (converged + 1, False)
        np.testing.assert_array_equal(run.prediction.positions, last.positions)
        np.testing.assert_array_equal(run.prediction.plddt, last.plddt)


@pytest.mark.parametrize("segment", [0, 3, None], ids=["saved before it", "saved within it", "kept after it"])
def test_a_state_that_went_on_to_the_pass_after_convergence_ends_there(segment, straight, small_data, tmp_path):
    """Releases up to 0.3 ran that pass. Here a run with no early stop leaves the same states."""
    fold_to, reached = partial(predict, tmp_path, small_data, keep_state=True), Saver.reached
    tolerance = straight.seen[1].distance_change * 1.001
    assert straight.seen[2].distance_change > tolerance, "only the pass before may end this run"

    def stop_there(saver, cursor):
        saver.stop.pending = (cursor.pass_index, cursor.segment) == (2, segment)
        reached(saver, cursor)

    with mock.patch.object(Saver, "reached", stop_there), suppress(StoppedError):
        fold_to(lambda result: result.recycle == 2, num_recycle=20)
    rest = fold_to(num_recycle=20, recycle_early_stop_tolerance=tolerance)
    assert (rest.recycles, rest.prediction.cut_short) == ([] if segment is None else [2], False)
    np.testing.assert_array_equal(rest.prediction.positions, straight.seen[2].positions)
    np.testing.assert_array_equal(rest.prediction.plddt, straight.seen[2].plddt)


def test_on_pass_ends_the_prediction_and_its_state_goes_on(straight, go_on):
    ended = go_on(num_recycle=3, answer=lambda result: result.recycle == 2).prediction
    assert (ended.passes, ended.cut_short, ended.ptm) == (3, True, straight.seen[2].ptm)
    rest = go_on(num_recycle=3, answer=lambda result: True)
    assert (rest.recycles, rest.prediction.cut_short) == ([3], False)
    assert_same_prediction(rest.prediction, straight.prediction)


def test_a_stop_after_the_kept_state_resumes_from_the_checkpoint(straight, go_on):
    run = Run()
    with pytest.raises(StoppedError):
        go_on(num_recycle=3, run=run, answer=lambda result: setattr(run.stop, "pending", True))
    rest = go_on(num_recycle=3, save_recycles=True)
    assert (run.recycles, rest.recycles, list(rest.prediction.snapshots)) == ([2], [3], [0, 1, 2, 3])
    assert_same_prediction(rest.prediction, straight.prediction)


@pytest.mark.parametrize("damaged", [False, True])
def test_a_kept_state_is_not_used_if_damaged_or_overwritten(damaged, straight, go_on, tmp_path):
    if damaged:
        next(tmp_path.glob("state/*/*.pieces")).write_bytes(b"")
    run = go_on(num_recycle=1, overwrite_existing_results=not damaged)
    assert run.recycles == [0, 1]
    np.testing.assert_array_equal(run.prediction.positions, straight.seen[1].positions)
    assert go_on(num_recycle=1).recycles == []


@pytest.fixture
def sources(small_data, monkeypatch):
    """Three models, and the list of those that have been read."""
    path, loads, load = small_data / "params" / "params_model_1_multimer_v3.npz", [], WeightSource.load
    first = WeightSource.open(model_config("alphafold2_multimer_v3", 1), path)
    weights = load(first, CPU, torch.float32)
    monkeypatch.setattr(WeightSource, "load", lambda source, *_: loads.append(source.name) or weights)
    return [replace(first, name=name) for name in "abc"], loads


@pytest.mark.parametrize(("models_of_room", "read"), [(2, "abc"), (0, "abcabcabc"), (1, "abcbac")])
def test_weights_are_read_once_as_far_as_there_is_room(models_of_room, read, sources):
    (models, loads), cache = sources, WeightCache()
    room = models_of_room * models[0].layout.device_bytes(4)
    for source in models * 3:
        cache.get(source, CPU, torch.float32, room)
        assert cache.host_bytes <= room
    assert "".join(loads) == read
    cache.get(models[2], CPU, torch.float32, 0)
    assert cache.host_bytes == 0


def test_weights_stay_on_the_card_as_far_as_the_plan_has_room(sources, monkeypatch):
    (models, loads), cache, moves = sources, WeightCache(), []
    monkeypatch.setattr(weight_cache, "_moved", lambda weights, device: moves.append(device) or weights)
    size = models[0].layout.device_bytes(4)
    for source in models * 2:
        cache.get(source, META, torch.float32, 2**40, device_room=2 * size)
    assert (moves, cache.device_bytes, "".join(loads)) == ([], 3 * size, "abc")
    cache.get(models[0], META, torch.float32, 2**40, device_room=size)
    assert (moves, cache.device_bytes, cache.host_bytes) == ([CPU], 2 * size, size)


@pytest.mark.parametrize(("room", "read_ahead"), [(2**40, "ab"), (MIB, "a")])
def test_the_next_model_is_read_meanwhile_if_there_is_room(room, read_ahead, sources):
    (models, loads), cache = sources, WeightCache()
    cache.get(models[0], CPU, torch.float32, 0)
    with cache.loading_ahead(models[1], torch.float32, room, Group(CPU)):
        pass
    assert "".join(loads) == read_ahead
    cache.get(models[1], CPU, torch.float32, 0)
    assert "".join(loads) == "ab" and cache.host_bytes == 0


def test_a_file_is_hashed_once_until_it_changes(tmp_path, monkeypatch):
    path, hashed, sha256_of = tmp_path / "weights", [], digests.sha256_of
    monkeypatch.setattr(digests, "sha256_of", lambda path: hashed.append(path) or sha256_of(path))
    path.write_bytes(b"first")
    first, dates = digests.remembered_sha256(path), path.stat()
    monkeypatch.setattr(digests, "_SETTLING_SECONDS", -1)
    assert [digests.remembered_sha256(path) for _ in range(3)] == [first] * 3 and len(hashed) == 2
    time.sleep(0.02)
    path.write_bytes(b"other")
    os.utime(path, ns=(dates.st_atime_ns, dates.st_mtime_ns))
    assert digests.remembered_sha256(path) == sha256_of(path) != first


def test_waiting_weights_return_to_the_device_whole(sources):
    (models, _), cache = sources, WeightCache()
    first = cache.get(models[0], CPU, torch.float32, 2**40)
    cache.get(models[1], CPU, torch.float32, 2**40)
    back = cache.get(models[0], META, torch.float32, 2**40)
    assert [(x.shape, x.stride(), META) for x in tensors_in(first)] == [
        (x.shape, x.stride(), x.device) for x in tensors_in(back)
    ]
    assert type(back.heads.distogram) is type(first.heads.distogram)


@pytest.mark.parametrize(("limit", "reads"), [(None, 2), (128 * MIB, 4)])
def test_a_batch_reads_each_model_once_unless_memory_is_limited(limit, reads, small_data, tmp_path, monkeypatch):
    loads, load = [], WeightSource.load
    monkeypatch.setattr(WeightSource, "load", lambda source, *args: loads.append(source.name) or load(source, *args))
    monkeypatch.setattr(predictor, "host_free_bytes", lambda: 2**40)
    settings = Settings(data=small_data, device="cpu", memory_limit=limit, num_models=2, num_recycle=0)
    settings = replace(settings, search=AlignmentOptions(msa_mode="single_sequence"), skip_output=("plots", "msa"))
    first, second = fold({"first": ["ACD", "EF"], "second": ["ACD", "EF"]}, tmp_path, settings)
    assert len(loads) == reads
    assert [result.ptm for result in first.models] == [result.ptm for result in second.models]
