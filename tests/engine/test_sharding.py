"""Several gloo ranks give the answer of one."""

import itertools
from functools import partial

import numpy as np
import pytest

from foldchunk.runtime.sizes import SCHEDULES
from tests.cases import CASES, assert_matches_record, case_config, case_features, fold, fold_case, rms
from tests.engine.on_ranks import fold_with_shortages_on_rank_1, on_ranks, worst_contraction_error
from tests.engine.predictions import predict
from tests.model.readouts import LENGTHS, arrays_of_case, assert_arrays_match_record, assert_matches_dense, read_made_up
from tests.runtime.test_recovery import cropped


def assert_same(folded, expected):
    assert rms(folded.positions, expected.positions) <= 1e-4
    np.testing.assert_allclose(folded.pae, expected.pae, atol=5e-3)
    np.testing.assert_allclose(folded.plddt, expected.plddt, atol=5e-3)
    assert folded.ptm == pytest.approx(expected.ptm, abs=1e-5)


@pytest.mark.parametrize("ranks", [3, *(pytest.param(ranks, marks=pytest.mark.exhaustive) for ranks in (2, 4))])
def test_each_schedule_on_uneven_shards(ranks):
    fewer_rows_than_ranks = cropped("layers", slice(6, 6 + ranks - 1))
    noisy_recycling = case_config("heteromer", 1, msa_noise=True)
    cases = [
        (partial(fold_case, "templates", blocks=1, rows=5), SCHEDULES),
        (partial(fold_case, "monomer_templates", blocks=1), SCHEDULES),
        (partial(fold, fewer_rows_than_ranks, case_config("layers"), blocks=1), SCHEDULES),
        (partial(fold, case_features("heteromer"), noisy_recycling, seed=7, blocks=1), ["whole"]),
    ]
    folds = [partial(case, schedule=schedule) for case, schedules in cases for schedule in schedules]
    sizes = itertools.product([1, 2, 5, 9, 23, 50], [1, 3, 16], ["whole", "shells"])
    contractions = [
        partial(worst_contraction_error, residues=n, rows=rows, schedule=schedule) for n, rows, schedule in sizes
    ]
    shortages = [partial(fold_with_shortages_on_rank_1, schedule=schedule) for schedule in ("whole", "shells")]

    chains = [LENGTHS, LENGTHS, (1, 1)]
    readouts = [
        partial(read_made_up, lengths, rows=rows, precision=precision)
        for lengths, rows, precision in zip(chains, [None, 4, None], ["fp32", "bf16", "fp32"], strict=True)
    ]

    results = iter(on_ranks(ranks, [*folds, *contractions, *readouts, *shortages]))
    for case, schedules in cases:
        alone = case(schedule="whole", rows=None)
        for _ in schedules:
            assert_same(next(results), alone)
    assert all(next(results) <= 1e-6 * ranks for _ in contractions)
    for lengths in chains:
        assert_matches_dense(next(results), lengths)
    unhindered = fold_case("layers", blocks=1).positions
    for positions, recoveries in results:
        assert recoveries > 5
        assert rms(positions, unhindered) <= 1e-4


@pytest.mark.exhaustive
@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_reference_cases(ranks):
    runs = list(itertools.product(CASES, SCHEDULES))
    results = on_ranks(ranks, [partial(fold_case, name, schedule=schedule, rows=16) for name, schedule in runs])
    for (name, _), folded in zip(runs, results, strict=True):
        assert_matches_record(folded, name, whole=False)


def end_now(result):
    return True


@pytest.fixture(scope="module")
def kept(small_data, tmp_path_factory):
    return partial(predict, tmp_path_factory.mktemp("kept"), small_data, keep_state=True)


@pytest.fixture(scope="module")
def on_three(kept, full_data):
    """One start of three ranks, for the tests below."""
    kept(num_recycle=0)
    params = full_data / "params" / "params_model_1_multimer_v3.npz"
    calls = {
        "arrays": partial(arrays_of_case, "initial_guess", schedule="shells", rows=16, params=params),
        "rescored": partial(kept, num_recycle=0),
        "ended": partial(kept, end_now, num_recycle=5),
    }
    return dict(zip(calls, on_ranks(3, list(calls.values())), strict=True))


def test_saved_arrays_match_alphafolds(on_three):
    assert_arrays_match_record(on_three["arrays"], "initial_guess")


def test_rank_0_ends_a_prediction_for_all_and_any_number_of_ranks_goes_on(on_three, kept, small_data, tmp_path):
    further, straight = kept(num_recycle=2), predict(tmp_path, small_data, num_recycle=2)
    assert (on_three["rescored"].recycles, on_three["ended"].recycles, further.recycles) == ([], [1], [2])
    np.testing.assert_allclose(on_three["rescored"].prediction.plddt, straight.seen[0].plddt, atol=5e-3)
    assert rms(further.prediction.positions, straight.prediction.positions) <= 1e-4
