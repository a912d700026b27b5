"""Features made here equal those that AlphaFold and ColabFold made from the same alignments."""

import pickle

import numpy as np
import pytest

from foldchunk.inputs.arrays import features_from_arrays
from foldchunk.inputs.reading import read_jobs
from foldchunk.search.pipeline import prepare_features
from foldchunk.settings.alignments import AlignmentOptions
from tests.paths import REFERENCE, external
from tests.search.support import assert_same_features, dense


def prepared(path, *, monomer=False, **options):
    (job,) = read_jobs(path)
    return prepare_features(job, AlignmentOptions(**options), monomer=monomer)


@pytest.mark.parametrize("case", ["heteromer", "single_sequence", "monomer"])
def test_alphafold_folders_give_alphafolds_features(case):
    folder = REFERENCE / case
    features = prepared(folder / "input.fasta", monomer=case == "monomer", alignments=folder / "msas")
    assert_same_features(features, features_from_arrays(np.load(folder / "features.npz")))


def test_multimer_arrays_are_read_as_they_stand():
    arrays = np.load(REFERENCE / "templates" / "features.npz")
    features = features_from_arrays(arrays)
    tokens, deletions = dense(features)
    np.testing.assert_array_equal(tokens, arrays["msa"][:28])
    np.testing.assert_array_equal(deletions, arrays["deletion_matrix"][:28])
    np.testing.assert_array_equal(features.residues.sym_id, arrays["sym_id"] - 1)
    np.testing.assert_array_equal(features.templates.aatype, arrays["template_aatype"][:3])
    np.testing.assert_array_equal(features.templates.positions, arrays["template_all_atom_positions"][:3])


def test_single_sequence_mode_gives_the_features_of_empty_searches():
    folder = REFERENCE / "single_sequence"
    features = prepared(folder / "input.fasta", msa_mode="single_sequence")
    assert_same_features(features, features_from_arrays(np.load(folder / "features.npz")))


@pytest.mark.parametrize("case", sorted(path.parent.name for path in REFERENCE.glob("*/features.npz")))
def test_pickled_arrays_give_the_same_features(case, tmp_path):
    arrays = dict(np.load(REFERENCE / case / "features.npz"))
    (tmp_path / "features.pkl").write_bytes(pickle.dumps(arrays))
    features = prepared(tmp_path / "features.pkl", monomer=case.startswith("monomer"))
    assert_same_features(features, features_from_arrays(arrays))


def test_real_complex_a3m_gives_colabfolds_features():
    expected = features_from_arrays(np.load(external("reference/cases/3g5o/features.npz")))
    assert expected.msa.depth == 4081
    assert_same_features(prepared(external("real/3g5o/3g5o.a3m")), expected)


def test_real_search_output_gives_alphafolds_monomer_msa():
    folder = external("real/alphafold_monomer")
    ours = dense(prepared(folder / "input.fasta", monomer=True, alignments=folder / "msas"))
    theirs = dense(prepared(folder / "features.pkl", monomer=True))
    assert ours[0].shape == (1136, 73)
    np.testing.assert_array_equal(ours, theirs)
