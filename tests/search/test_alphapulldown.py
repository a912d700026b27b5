"""AlphaPulldown's pickles as `--alignments`. The pickles are made here, in the layout that its releases write."""

import logging
import lzma
import os
import pickle
import sys
import types
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from foldchunk.base.errors import InputError
from foldchunk.inputs.reading import read_jobs
from foldchunk.search.pipeline import prepare_features, save_alignments
from foldchunk.settings.alignments import AlignmentOptions
from tests.search.support import a3m_text, assert_same_features, dense, mutated, random_sequence, rows_of, write

HHBLITS, MODEL = "ACDEFGHIKLMNPQRSTVWYX-", "ARNDCQEGHILKMFPSTWYVX-"
A, B, C = random_sequence(31, 1), random_sequence(23, 2), random_sequence(17, 3)
MNEMONICS = [b"HUMAN", b"MOUSE", b"", b"HUMAN", b"9BACT"], [b"MOUSE", b"YEAST", b"HUMAN", b"", b"HUMAN", b"HUMAN"]
# These agree in their first five digits, and 427686 is written 9606 in base 36.
TAXA = [b"1234567", b"9606", b"", b"1234568", b"562"], [b"562", b"427686", b"1234568", b"", b"1234569"]


def feature_dict(chain, species=(b"HUMAN", b"MOUSE"), templates=0):
    """Each row for pairing has its own number of gaps, so no two are equally similar. One is also an unpaired row."""
    rng = np.random.default_rng(len(chain))
    candidates = [chain, *("-" * (n + 1) + chain[n + 1 :] for n in rng.permutation(len(species)))]
    own = [chain, *(mutated(chain, 0.4, seed) for seed in range(3)), candidates[-1]]
    features = {
        "aatype": np.eye(21, dtype=np.int32)[[MODEL.index(letter) for letter in chain]],
        "residue_index": np.arange(len(chain), dtype=np.int32),
        "sequence": np.array([chain.encode()], object),
        "msa_species_identifiers_all_seq": np.array([b"", *species], object),
    }
    for suffix, rows in ("", own), ("_all_seq", candidates):
        tokens = np.array([[HHBLITS.index(letter) for letter in row] for row in rows], np.int32)
        deletions = rng.choice([0, 0, 0, 1, 300], tokens.shape).astype(np.int32)
        deletions[(tokens == tokens[0]).all(1)] = 0
        features |= {f"msa{suffix}": tokens, f"deletion_matrix_int{suffix}": deletions}
    shape, real = (max(templates, 1), len(chain)), bool(templates)  # Without any, there is one empty slot.
    mask = (rng.random((*shape, 37)) < 0.5).astype(np.float32) * real
    return features | {
        "template_aatype": np.eye(22, dtype=np.float32)[rng.integers(0, 22, shape) * real],
        "template_all_atom_masks": mask,
        "template_all_atom_positions": rng.normal(size=(*shape, 37, 3)).astype(np.float32) * mask[..., None],
        "template_domain_names": np.array([b"%dabc_A" % n for n in range(templates)], object) if real else [b"none"],
        "template_release_date": np.array(["none"]),
    }


def save(path, chain, features=None, protocol=4, kind="MonomericObject", runner=None):
    module = types.ModuleType("alphapulldown.objects")
    setattr(module, kind, type(kind, (), {"__module__": module.__name__}))
    protein, features = getattr(module, kind)(), features or feature_dict(chain)
    vars(protein).update(description=path.stem, sequence=chain, feature_dict=features, _uniprot_runner=runner)
    with mock.patch.dict(sys.modules, {"alphapulldown": module, module.__name__: module}):
        content = pickle.dumps(protein, protocol)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(lzma.compress(content, preset=0) if path.suffix == ".xz" else content)
    return features


def job_of(*chains):
    return read_jobs({"job": list(chains)})[0]


def prepared(folder, *chains, **options):
    return prepare_features(job_of(*chains), AlignmentOptions(alignments=folder, **options), monomer=False)


def numbered_rows(features, suffix=""):
    letters = ["".join(HHBLITS[token] for token in row) for row in features[f"msa{suffix}"]]
    return list(zip(letters, features[f"deletion_matrix_int{suffix}"].tolist(), strict=True))


def merged_by_the_paper(first, second):
    """Section 2.1 of AlphaFold-Multimer, for two chains: the paired rows, then each chain's others beside gaps."""
    both, pairs = (first, second), []
    candidates = [numbered_rows(each, "_all_seq") for each in both]
    species = [list(each["msa_species_identifiers_all_seq"]) for each in both]
    for name in (set(species[0]) & set(species[1])) - {b""}:
        ranked = [
            sorted((n for n, own in enumerate(names) if own == name), key=lambda n, rows=rows: rows[n][0].count("-"))
            for names, rows in zip(species, candidates, strict=True)
        ]
        pairs += zip(*ranked, strict=False)
    paired = [(candidates[0][i], candidates[1][j]) for i, j in [(0, 0), *sorted(pairs, key=np.prod)]]
    gaps = [("-" * len(each["aatype"]), [0] * len(each["aatype"])) for each in both]
    left = [(row, gaps[1]) for row in numbered_rows(first) if row[0] not in [pair[0][0] for pair in paired]]
    right = [(gaps[0], row) for row in numbered_rows(second) if row[0] not in [pair[1][0] for pair in paired]]
    return [(a[0] + b[0], a[1] + b[1]) for a, b in paired + left + right]


def merged(features):
    return list(zip(rows_of(features), dense(features)[1].tolist(), strict=True))


@pytest.mark.parametrize(
    ("species", "protocol"), [(MNEMONICS, 2), (MNEMONICS, 3), (TAXA, 4), (([b"HUMAN"], [b"YEAST"]), 5)]
)
def test_rows_are_merged_as_by_alphafold_multimer_and_again_once_saved(tmp_path, species, protocol):
    first = save(tmp_path / "x.pkl", A, feature_dict(A, species[0]), protocol)
    second = save(tmp_path / "more" / "y.pkl.xz", B, feature_dict(B, species[1]), protocol)
    features = prepared(tmp_path, A, B)
    assert merged(features) == merged_by_the_paper(first, second)
    assert merged(prepared(tmp_path, A)) == numbered_rows(first)
    save_alignments(job_of(A, B), AlignmentOptions(alignments=tmp_path), tmp_path / "saved")
    assert_same_features(prepared(tmp_path / "saved", A, B), features)


def test_a_construct_is_cut_from_the_whole_proteins_pickle(tmp_path):
    whole = save(tmp_path / "x.pkl", A)
    (job,) = read_jobs(write(tmp_path, {"job.fasta": f">x range=5-20\n{A}\n"}) / "job.fasta")
    features = prepare_features(job, AlignmentOptions(alignments=tmp_path), monomer=False)
    assert merged(features)[:4] == [(row[4:20], counts[4:20]) for row, counts in numbered_rows(whole)[:4]]


def test_pickles_that_name_no_species_are_not_silently_left_unpaired(tmp_path):
    save(tmp_path / "x.pkl", A)
    save(tmp_path / "y.pkl", B, feature_dict(B, [b"", b""]))
    with pytest.raises(InputError, match="no pairing was tried for chain B"):
        prepared(tmp_path, A, B)
    assert prepared(tmp_path, A, B, pair_mode="unpaired").msa.depth == 9


def test_other_alignments_come_first_unless_they_cannot_be_paired(tmp_path):
    first, second = save(tmp_path / "x.pkl", A), save(tmp_path / "y.pkl", B)
    write(tmp_path, {"x.a3m": a3m_text(A, "UniRef100_1"), "z.a3m": a3m_text(C, "sp|P12345|Z_MOUSE")})
    assert rows_of(prepared(tmp_path, A)) == [A, mutated(A, 0.4, 0)]
    assert rows_of(prepared(tmp_path, B, C))[1] == numbered_rows(second, "_all_seq")[2][0] + mutated(C, 0.4, 0)
    assert merged(prepared(tmp_path, A, B)) == merged_by_the_paper(first, second)
    write(tmp_path, {"y.a3m": a3m_text(B, "UniRef100_2")})
    assert merged(prepared(tmp_path, A, B)) == merged_by_the_paper(first, second)


@pytest.mark.parametrize("beside", [{}, {"x.a3m": a3m_text(A, "sp|P12345|X_HUMAN")}])
def test_templates_are_used_only_on_request_and_never_with_a_date(tmp_path, beside):
    given = save(write(tmp_path, beside) / "x.pkl", A, feature_dict(A, templates=5))
    save(tmp_path / "y.pkl", B)
    assert len(prepared(tmp_path, A, B, max_template_date="2020-01-01").templates) == 0
    templates = prepared(tmp_path, A, B, templates=True).templates
    letters = np.array(list(HHBLITS))[given["template_aatype"][:4].argmax(-1)]
    np.testing.assert_array_equal(np.array(list(MODEL))[templates.aatype[:, : len(A)]], letters)
    np.testing.assert_array_equal(templates.positions[:, : len(A)], given["template_all_atom_positions"][:4])
    np.testing.assert_array_equal(templates.mask[:, : len(A)], given["template_all_atom_masks"][:4])
    assert not templates.mask[:, len(A) :].any()
    assert len(prepared(tmp_path, B, templates=True, max_template_date="2020-01-01").templates) == 0
    save_alignments(job_of(A, B), AlignmentOptions(alignments=tmp_path, templates=True), tmp_path / "saved")
    for folder in tmp_path, tmp_path / "saved":
        with pytest.raises(InputError, match=r"no release dates.*--template-database"):
            prepared(folder, A, B, templates=True, max_template_date="2020-01-01")


def test_a_screen_opens_other_pickles_once_and_only_if_no_name_fits(tmp_path, monkeypatch):
    preys = [random_sequence(20, seed) for seed in range(10, 16)]
    for name, chain in [("bait", A), *enumerate(preys)]:
        save(tmp_path / f"p{name}.pkl.xz", chain)
    write(tmp_path, {"z.a3m": a3m_text(C, "x")})
    opened, original = Counter(), Path.open
    monkeypatch.setattr(Path, "open", lambda path, *a, **k: opened.update([path.name]) or original(path, *a, **k))

    def pickles_opened(jobs):
        opened.clear()
        for job in jobs:
            prepare_features(job, AlignmentOptions(alignments=tmp_path), monomer=False)
        return {name.removesuffix(".pkl.xz"): count for name, count in opened.items() if ".pkl" in name}

    assert pickles_opened([job_of(C)]) == {}
    assert pickles_opened(read_jobs({"p0": [preys[0]]}, bait={"pbait": [A]})) == {"pbait": 2, "p0": 2}
    unnamed = read_jobs({"x": [preys[1]], "y": [preys[2]], "z": [preys[3]]}, bait={"w": [A]})
    assert pickles_opened(unnamed) == {"pbait": 3, "p1": 2, "p2": 2, "p3": 2, "p4": 1, "p5": 1}


class Hostile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def changed(**arrays):
    return lambda path: save(path, A, feature_dict(A) | arrays)


def without_pairing_rows(path):
    save(path, A, {key: value for key, value in feature_dict(A).items() if key != "msa_all_seq"})


def swollen(path):
    msa = np.repeat(feature_dict(A)["msa"], 120, axis=0)
    changed(msa=msa, deletion_matrix_int=np.outer(np.arange(len(msa)) > 0, [65535] * len(A)))(path)


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("x.pkl", lambda path: os.truncate(path, 2000), "truncated"),
        ("x.pkl", lambda path: save(path, A, runner=Hostile(path.with_name("ran"))), "it names 'posix.mkdir'"),
        ("x.pkl", changed(msa=feature_dict(A)["msa"][::-1]), "does not start with its sequence"),
        ("x.pkl", changed(msa_all_seq=np.full((3, len(A)), 22)), "outside 0 to 21"),
        ("x.pkl", changed(msa_species_identifiers_all_seq=[b""]), "3 rows for pairing, but 1 species"),
        ("x.pkl", without_pairing_rows, "has no 'msa_all_seq'"),
        ("x.pkl", swollen, "insertions pass the limit"),
        ("job.pkl", lambda path: os.truncate(path, 0), "exhausted"),
        ("job.pkl.xz", lambda path: os.truncate(path, 100), "damaged or cut off"),
    ],
)
def test_a_bad_pickle_stops_only_the_job_that_needs_it(tmp_path, name, damage, cause):
    save(tmp_path / name, A)
    damage(tmp_path / name)
    good = save(tmp_path / "y.pkl", B)
    assert merged(prepared(tmp_path, B)) == numbered_rows(good)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        prepared(tmp_path, A)
    assert not (tmp_path / "ran").exists()


def test_other_pickles_are_passed_over_and_a_missing_chain_is_explained(tmp_path, caplog):
    (tmp_path / "features.pkl").write_bytes(pickle.dumps(feature_dict(A)))
    (tmp_path / "result_model_1.pkl").write_bytes(pickle.dumps({"plddt": np.ones(50_000)}))
    save(tmp_path / "part.pkl", A, kind="ChoppedObject")
    with pytest.raises(InputError, match=r"no alignment for chain.*pickles of one protein are read, not features\.pkl"):
        prepared(tmp_path, A)
    save(tmp_path / "job.pkl", A[:-1])
    with pytest.raises(InputError, match=r"nearest query is in .*job\.pkl, but it has 30 residues"):
        prepared(tmp_path, A)
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_a_pickle_as_the_input_says_how_to_fold_a_complex(tmp_path, caplog):
    save(tmp_path / "x.pkl.xz", A)
    with caplog.at_level(logging.INFO, "foldchunk"):
        assert read_jobs(tmp_path / "x.pkl.xz")[0].chains == (A,)
    assert "their pickles as --alignments DIR" in caplog.text
