"""features.pkl and its arrays."""

import gzip
import pickle
from pathlib import Path

import numpy as np
import pytest

from foldchunk.base.errors import InputError
from foldchunk.inputs.arrays import features_from_arrays
from foldchunk.inputs.pickles import read_features
from tests.paths import REFERENCE

MONOMER, MULTIMER = (dict(np.load(REFERENCE / case / "features.npz")) for case in ("monomer_templates", "templates"))


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_every_pickle_protocol_and_array_layout(tmp_path, protocol):
    arrays = {
        **MONOMER,
        "msa": np.asfortranarray(MONOMER["msa"]),
        "residue_index": MONOMER["residue_index"].astype(">i8"),
        "sequence": np.array([b"ACD"], object),
        "resolution": np.float32(2),
        "nothing": np.zeros(0),
    }
    (tmp_path / "x.pkl.gz").write_bytes(gzip.compress(pickle.dumps(arrays, protocol), 1))
    assert read_features(tmp_path / "x.pkl.gz").digest() == features_from_arrays(MONOMER).digest()


def test_npz_with_object_arrays(tmp_path):
    np.savez(tmp_path / "x.npz", **MONOMER, sequence=np.array([b"ACD"], object))
    assert read_features(tmp_path / "x.npz").digest() == features_from_arrays(MONOMER).digest()


def test_no_code_in_a_pickle_runs(read, tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    with pytest.raises(InputError, match=r"x\.pkl.*pathlib.*only NumPy arrays"):
        read("x.pkl", pickle.dumps({**MONOMER, "extra": Touch()}))
    assert not (tmp_path / "ran").exists()


def test_job_is_named_for_the_folder_and_lists_the_chains(read, tmp_path):
    (job,) = read("features.pkl", pickle.dumps(MULTIMER))
    assert job.name == tmp_path.name
    assert [len(chain) for chain in job.chains] == [29, 12, 12]


def test_own_numbering_and_ids_are_kept():
    with_break = np.arange(43) + 200 * (np.arange(43) >= 20)
    np.testing.assert_array_equal(
        features_from_arrays({**MONOMER, "residue_index": with_break}).residues.residue_index, with_break
    )
    distinct = features_from_arrays({**MULTIMER, "entity_id": 9 - MULTIMER["asym_id"]}).residues
    np.testing.assert_array_equal(distinct.entity_id, distinct.asym_id)


def test_monomer_types_are_put_in_model_order():
    features = features_from_arrays(MONOMER)
    np.testing.assert_array_equal(features.msa.blocks[0].tokens[0], features.residues.aatype)
    assert len(features.templates) == 2
    assert len(features_from_arrays({**MONOMER, "template_aatype": np.zeros(0)}).templates) == 0


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"plddt": np.zeros(3)}, "no numeric array 'aatype'"),
        ([1], "does not hold a dictionary"),
        ({**MULTIMER, "msa": MULTIMER["msa"][:, 1:]}, r"'msa' has shape \[512, 52\], not \[any, 53\]"),
        ({**MULTIMER, "msa": MULTIMER["msa"] + 9}, "'msa' holds values outside 0 to 21"),
        ({**MULTIMER, "deletion_matrix": MULTIMER["deletion_matrix"] * np.nan}, "'deletion_matrix' holds"),
        ({**MULTIMER, "msa_mask": np.tri(512, 53)}, "hides part of a row"),
        ({**MULTIMER, "asym_id": np.arange(53) % 2}, "returns to an earlier chain"),
        ({**MULTIMER, "template_all_atom_positions": np.full((4, 53, 37, 3), np.nan)}, "not a finite number"),
    ],
)
def test_bad_features_name_the_cause(read, content, cause):
    with pytest.raises(InputError, match=rf"x\.pkl.*{cause}"):
        read("x.pkl", pickle.dumps(content))
