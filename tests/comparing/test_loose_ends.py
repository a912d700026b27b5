"""The ranges without loose ends, and which B-factors are pLDDT."""

from dataclasses import replace

import numpy as np
import pytest

import foldchunk
from foldchunk.comparing.results import Trim
from foldchunk.outputs.formats.structure_text import as_cif
from foldchunk.outputs.structure import PredictedStructure
from tests.comparing.assemblies import rod, write
from tests.outputs.synthetic import random_sequence

TAILED = rod(40).unsure_of((1, 10), (20, 22), (36, 40))


def test_an_end_is_loose_only_where_every_prediction_is_unsure(compared):
    assert compared([TAILED]).ranges == {"A": "11-35"}
    assert compared([TAILED], [rod(40).unsure_of((1, 6), (8, 10), (30, 40))]).ranges == {"A": "7-35"}
    assert compared([TAILED], [rod(40)]).ranges == {"A": "1-40"}


def test_an_end_that_touches_another_chain_in_any_prediction_stays(compared):
    partner = rod(12, seed=1, start=(0, 4, 0))
    far, near = partner.moved(shift=(0, 50, 0)), partner.moved(shift=(-39, 0, 0))
    assert compared([TAILED, far], [near, TAILED]).ranges == {"A": "1-35", "B": "1-12"}


def test_a_construct_keeps_its_numbers_and_its_gap(compared):
    construct = rod(80).unsure_of((1, 14), (75, 80)).only((11, 40), (61, 80))
    comparison = compared([construct], [construct.mutated(30)])
    assert comparison.ranges == {"A": "15-40,61-74"}
    assert comparison.trims == (Trim(("A",), "", "15-40,61-74", 10),)


def test_copies_have_their_own_ranges_and_one_word(compared):
    other = rod(40, start=(0, 30, 0)).unsure_of((1, 4), (31, 40))
    comparison = compared([TAILED, other])
    assert comparison.ranges == {"A": "11-35", "B": "5-30"}
    assert comparison.trims == (Trim(("A", "B"), "", "5-35", 9),)
    assert (comparison.saving.residues, comparison.saving.trimmed_residues) == (80, 62)


def test_the_saving_is_the_planners(compared):
    saving = compared([rod(600).unsure_of((1, 200))]).saving
    (plan,) = foldchunk.plan(600, gpu="a100-80gb")
    assert saving.estimated_seconds_per_pass == pytest.approx(plan.estimated_seconds_per_pass, abs=0.005)
    assert 0.3 < saving.trimmed_seconds_per_pass / saving.estimated_seconds_per_pass < 0.75


def test_a_chain_that_is_loose_throughout_is_kept_whole(compared, caplog):
    comparison = compared([rod(20).unsure_of((1, 20)), rod(20, seed=1, start=(0, 30, 0))])
    assert (comparison.ranges["A"], comparison.trims) == ("1-20", ())
    assert "loose from end to end, and their ranges are left whole: A" in caplog.text


def test_ranges_have_the_numbers_of_a_known_structure_and_words_those_of_the_prediction(tmp_path):
    known = replace(TAILED, numbers=TAILED.numbers + 100).only((105, 140))
    reference = write(tmp_path / "known.cif", [known], header="_exptl.method 'X-RAY DIFFRACTION'\n")
    (comparison,) = foldchunk.compare(write(tmp_path / "model.cif", [TAILED]), reference=reference)
    assert (comparison.ranges, comparison.predictions) == ({"A": "111-135"}, 1)
    assert [trim.range for trim in comparison.trims] == ["11-35"]


OUTER = np.where(TAILED.atoms == "CA", 0, 3)
B_FACTORS = {
    "0 to 100": (TAILED.b_factors, "", True),
    "0 to 1": (TAILED.b_factors / 100, "", True),
    "for each atom": (TAILED.b_factors - OUTER, "", True),
    "a theoretical model": (TAILED.b_factors, "EXPDTA    THEORETICAL MODEL\n", True),
    "a crystal": (TAILED.b_factors, "EXPDTA    X-RAY DIFFRACTION\n", False),
    "a map": (TAILED.b_factors, "EXPDTA    ELECTRON MICROSCOPY\n", False),
    "a crystal with no header": (TAILED.b_factors + OUTER, "", False),
    "above 100": (TAILED.b_factors + 15, "", False),
    **{f"all {value}": (0 * OUTER + value, "", False) for value in (0, 1, 20)},
}


@pytest.mark.parametrize("name", B_FACTORS)
def test_which_b_factors_are_plddt(tmp_path, name):
    values, header, is_plddt = B_FACTORS[name]
    (comparison,) = foldchunk.compare(write(tmp_path / "a.pdb", [replace(TAILED, b_factors=values)], header=header))
    assert (comparison.predictions, comparison.ranges) == (is_plddt, {"A": "11-35" if is_plddt else "1-40"})


@pytest.mark.parametrize("unknown", ["XXXXX", "X" * 12])
def test_the_placeholder_of_an_unknown_residue_touches_nothing(tmp_path, unknown):
    chains = random_sequence(12, 0), unknown + random_sequence(12 - len(unknown), 1)
    positions = np.zeros((24, 37, 3))
    positions[:12, :, 0] = positions[12:, :, 0] = 3.8 * np.arange(1, 13)[:, None]
    positions[12:, :, 1] = np.where(np.arange(12) < len(unknown), 4, 9)[:, None]
    structure = PredictedStructure("job", "", "model", False, chains, positions, np.full(24, 90.0))
    (tmp_path / "model.cif").write_text(as_cif(structure))
    (comparison,) = foldchunk.compare(tmp_path / "model.cif")
    assert (comparison.kinds, comparison.ranges) == ((), {"A": "1-12", "B": "1-12"})


def test_a_range_to_paste_counts_from_1_though_the_file_begins_lower(tmp_path):
    (comparison,) = foldchunk.compare(write(tmp_path / "a.cif", [replace(TAILED, numbers=TAILED.numbers - 20)]))
    assert [trim.range for trim in comparison.trims] == ["11-35"]


@pytest.mark.parametrize("start", [40, 240])
def test_a_range_to_paste_counts_in_its_own_chain_though_the_file_is_numbered_straight_through(compared, start):
    later = replace(TAILED.moved(shift=(0, 30, 0)), numbers=TAILED.numbers + start)
    comparison = compared([TAILED, later])
    assert comparison.trims == (Trim(("A", "B"), "", "11-35", 15),)
    assert comparison.ranges["B"] == f"{start + 11}-{start + 35}"


def test_a_folds_own_constructs_keep_their_numbers_though_one_follows_the_other(tmp_path):
    later = replace(TAILED.moved(shift=(0, 30, 0)), numbers=TAILED.numbers + 40)
    (comparison,) = foldchunk.compare(write(tmp_path / "a.cif", [TAILED, later], header="_software.name foldchunk\n"))
    assert [trim.range for trim in comparison.trims] == ["11-35", "51-75"]
