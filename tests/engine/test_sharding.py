"""Several gloo ranks give the answer of one."""

import itertools
from functools import partial

import numpy as np
import pytest

from foldchunk.runtime.costs import SCHEDULES
from tests.cases import CASES, assert_matches_record, case_config, case_features, fold, fold_case, rms
from tests.engine.on_ranks import fold_with_shortages_on_rank_1, on_ranks, worst_contraction_error
from tests.runtime.test_recovery import cropped


def assert_same(folded, expected):
    assert rms(folded.positions, expected.positions) <= 1e-4
    np.testing.assert_allclose(folded.pae, expected.pae, atol=5e-3)
    np.testing.assert_allclose(folded.plddt, expected.plddt, atol=5e-3)
    assert folded.ptm == pytest.approx(expected.ptm, abs=1e-5)


@pytest.mark.parametrize("ranks", [2, 3, pytest.param(4, marks=pytest.mark.exhaustive)])
def test_each_schedule_on_uneven_shards(ranks):
    folds = [
        partial(fold_case, name, blocks=1, schedule=schedule, rows=rows)
        for name, rows in [("templates", 5), ("monomer_templates", None)]
        for schedule in SCHEDULES
    ]
    # Fewer rows than ranks, then MSA noise with recycling.
    folds += [
        partial(fold, cropped("layers", slice(6, 6 + ranks - 1)), case_config("layers"), blocks=1, schedule=name)
        for name in SCHEDULES
    ]
    folds.append(
        partial(fold, case_features("heteromer"), case_config("heteromer", 1, msa_noise=True), seed=7, blocks=1)
    )
    sizes = itertools.product([1, 2, 5, 9, 23, 50], [1, 3, 16], ["whole", "shells"])
    contractions = [
        partial(worst_contraction_error, residues=n, rows=rows, schedule=schedule) for n, rows, schedule in sizes
    ]
    shortages = [partial(fold_with_shortages_on_rank_1, schedule=schedule) for schedule in ("whole", "shells")]

    results = iter(on_ranks(ranks, [*folds, *contractions, *shortages]))
    for alone in folds:
        assert_same(next(results), alone(schedule="whole", rows=None))
    assert all(next(results) <= 1e-6 * ranks for _ in contractions)
    for positions, recoveries in results:
        assert recoveries > 5
        assert rms(positions, fold_case("layers", blocks=1).positions) <= 1e-4


@pytest.mark.parametrize(
    ("ranks", "names", "schedules"),
    [
        (3, ["layers"], ["shells-parked"]),
        *(pytest.param(ranks, CASES, list(SCHEDULES), marks=pytest.mark.exhaustive) for ranks in (2, 3, 4)),
    ],
)
def test_reference_cases(ranks, names, schedules):
    runs = list(itertools.product(names, schedules))
    results = on_ranks(ranks, [partial(fold_case, name, schedule=schedule, rows=16) for name, schedule in runs])
    for (name, _), folded in zip(runs, results, strict=True):
        assert_matches_record(folded, name, whole=False)
