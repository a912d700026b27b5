"""Chunk sizes, schedules and stale memory change nothing."""

from functools import cache

import numpy as np
import pytest

from foldchunk.runtime.sizes import SCHEDULES
from tests.cases import fill_new_memory_with_nans, fold_case, relative, rms


@cache
def in_one_chunk(name):
    return fold_case(name, blocks=1, rows=10_000)


@pytest.fixture(autouse=True)
def new_memory_holds_nans():
    fill_new_memory_with_nans(True)
    yield
    fill_new_memory_with_nans(False)


@pytest.mark.parametrize("name", ["layers", "single_sequence", "monomer_templates"])
@pytest.mark.parametrize(
    ("schedule", "rows"), [*((name, 7) for name in SCHEDULES), ("whole", 1), ("shells-parked", 1), ("shells", None)]
)
def test_chunks_give_the_result_of_one_whole_chunk(name, schedule, rows):
    folded, whole = fold_case(name, blocks=1, schedule=schedule, rows=rows), in_one_chunk(name)
    assert rms(folded.positions, whole.positions) <= 1e-4
    assert relative(folded.pair, whole.pair) <= 2e-6
    np.testing.assert_allclose(folded.pae, whole.pae, atol=5e-3)
