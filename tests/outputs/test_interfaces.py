"""Contacts, clashes and the scores of each pair of chains, against counts and formulas over whole arrays."""

import csv
import importlib.util
import itertools
import json
import os
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import gemmi
import numpy as np
import pytest

from foldchunk.outputs import arrays
from foldchunk.outputs.scoring import contacts
from foldchunk.outputs.structure import PredictedStructure
from foldchunk.protein.chain_names import PDB_CHAIN_NAMES
from foldchunk.protein.prediction import PAE
from foldchunk.protein.residues import ATOM_INDEX, ATOM_MASK
from tests.outputs.synthetic import random_sequence

pytestmark = pytest.mark.usefixtures("blank_plots")

CHAINS = [random_sequence(45, 0), "GXWGA", random_sequence(37, 1) + "X", "XX", random_sequence(18, 2)]
NAMES = ["capsid", "", "portal", "unknown", "capsid"]


def scattered(job, spread, seed=1):
    """Residues all over a ball, with a PAE on both sides of each cutoff."""
    prediction, rng = job.predict(seed), np.random.default_rng(seed)
    length = len(prediction.plddt)
    positions = rng.normal(0, spread, (length, 1, 3)) + rng.normal(0, min(spread, 1.5), (length, 37, 3)) + 300
    np.save(prediction.arrays[PAE], rng.uniform(0.25, 18, (length, length)).astype(np.float32))
    positions *= ATOM_MASK[prediction.residues.aatype][..., None]
    return replace(prediction, positions=positions.astype(np.float32))


def table_of(job):
    with (job.outdir / "job_interfaces.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def counted_in(path):
    """Contacts, clashes and each side's residues for every pair of chains, atom by atom."""
    chains = {
        chain.name: [(residue.seqid.num, *atom.pos.tolist()) for residue in chain for atom in residue if atom.occ]
        for chain in gemmi.read_structure(str(path))[0]
    }
    counts = {}
    for a, b in itertools.combinations(filter(chains.get, chains), 2):
        one, other = np.array(chains[a]), np.array(chains[b])
        distances = np.linalg.norm(one[:, None, 1:] - other[:, 1:], axis=-1)
        rows, columns = np.nonzero(distances <= 5)
        if pairs := set(zip(one[rows, 0].tolist(), other[columns, 0].tolist(), strict=True)):
            counts[a, b] = [
                len(pairs),
                (distances <= 1.5).sum(),
                *(len(set(side)) for side in zip(*pairs, strict=True)),
            ]
    return counts


def scores_by_definition(pae, plddt, asym_id, atom_positions, atom_mask):
    placed = np.flatnonzero(atom_mask[:, ATOM_INDEX["CA"]])
    beta = {i: atom_positions[i, ATOM_INDEX["CB" if atom_mask[i, ATOM_INDEX["CB"]] else "CA"]] for i in placed}
    scores = {"ipsae": {}, "pdockq": {}, "pdockq2": {}}
    for a, b in itertools.permutations(range(asym_id.max() + 1), 2):
        key = f"{PDB_CHAIN_NAMES[a]}-{PDB_CHAIN_NAMES[b]}"
        rows, columns = np.flatnonzero(asym_id == a), np.flatnonzero(asym_id == b)
        by_row = [0]
        for errors in pae[np.ix_(rows, columns)]:
            if count := (errors < 15).sum():
                d0 = 1.24 * (count - 15) ** (1 / 3) - 1.8 if count > 26 else 1
                by_row.append(np.mean(1 / (1 + (errors[errors < 15] / d0) ** 2)))
        scores["ipsae"][key] = max(by_row)
        pairs = [
            (i, j) for i in rows for j in columns if {i, j} <= beta.keys() and np.linalg.norm(beta[i] - beta[j]) <= 8
        ]
        first = second = 0
        if pairs:
            confidence, tm = plddt[np.unique(pairs)].mean(), np.mean([1 / (1 + (pae[at] / 10) ** 2) for at in pairs])
            first = 0.018 + 0.724 / (1 + np.exp(0.052 * (152.611 - confidence * np.log10(len(pairs)))))
            second = 0.005 + 1.31 / (1 + np.exp(0.075 * (84.733 - confidence * tm)))
        scores["pdockq2"][key] = second
        if a < b:
            scores["pdockq"][key] = first
    return scores


@pytest.fixture(params=["definition", "colabfold"])
def oracle(request, monkeypatch):
    if request.param == "definition":
        return scores_by_definition
    folders = filter(None, os.environ.get("FOLDCHUNK_TEST_COLABFOLD", "").split(os.pathsep))
    if not (files := [file for folder in folders for file in Path(folder).glob("colabfold/alphafold/ipsae.py")]):
        pytest.skip("FOLDCHUNK_TEST_COLABFOLD is not a PYTHONPATH that holds ColabFold 1.6")
    # Its module needs only two tables from AlphaFold's package.
    monkeypatch.setitem(sys.modules, "alphafold", SimpleNamespace())
    constants = SimpleNamespace(residue_constants=SimpleNamespace(atom_order=ATOM_INDEX))
    monkeypatch.setitem(sys.modules, "alphafold.common", constants)
    monkeypatch.setitem(sys.modules, "alphafold.common.protein", SimpleNamespace(PDB_CHAIN_IDS=PDB_CHAIN_NAMES))
    spec = importlib.util.spec_from_file_location("theirs", files[0])
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.get_interface_scores


@pytest.mark.parametrize("spread", [0.01, 3, 9, 25], ids=["one point", "collapsed", "packed", "sparse"])
def test_counts_equal_those_made_atom_by_atom(make_job, monkeypatch, spread):
    monkeypatch.setattr(contacts, "_COLUMNS", 97)
    job = make_job(CHAINS)
    job.write(prediction=scattered(job, spread))
    [model] = job.finish(1).models
    columns = "contacts", "clashes", "residues_a", "residues_b"
    found = {(row["chain_a"], row["chain_b"]): [int(row[name]) for name in columns] for row in table_of(job)}
    assert found == counted_in(model.cif_path) != {}


@pytest.mark.parametrize(("gap", "expected"), [(1.5, (1, 1)), (1.501, (1, 0)), (5, (1, 0)), (5.001, (0, 0))])
def test_a_distance_at_a_limit_counts_even_far_from_the_origin(gap, expected):
    positions = np.zeros((3, 37, 3)) + 5000.123
    positions[:2, :, 0] += np.outer([-20, 20], np.arange(37)) + np.array([[0], [gap]])
    positions[2] = -900
    counts = contacts.count_contacts(PredictedStructure("job", "", "", False, ("G", "G", "G"), positions, np.ones(3)))
    assert (counts.contacts[0, 1], counts.clashes[0, 1]) == expected


@pytest.mark.parametrize(("spread", "dtype"), [(4, np.float32), (15, np.float32), (9, np.float16)])
def test_the_scores_file_has_colabfolds_scores_for_each_pair(make_job, monkeypatch, oracle, spread, dtype):
    monkeypatch.setattr(arrays, "_CHUNK_ELEMENTS", 750)
    job = make_job(CHAINS)
    prediction = scattered(job, spread)
    np.save(prediction.arrays[PAE], np.load(prediction.arrays[PAE]).astype(dtype))
    model, residues = job.write(prediction=prediction), prediction.residues
    theirs = oracle(
        model.pae().astype(float), model.plddt(), residues.asym_id, model.positions(), ATOM_MASK[residues.aatype]
    )
    ours = json.loads(model.scores_path.read_text())
    for name, tolerance in ("ipsae", 1.1e-6), ("pdockq", 5.1e-5), ("pdockq2", 5.1e-5):
        assert ours[name] == pytest.approx(theirs[name], abs=tolerance) and len(set(ours[name].values())) > 2
    job.finish(1)
    for row in table_of(job):
        pair = "{chain_a}-{chain_b}".format(**row)
        assert float(row["pdockq"]) == ours["pdockq"][pair]
        assert float(row["pdockq2"]) == max(ours["pdockq2"][pair], ours["pdockq2"][pair[::-1]])


def test_the_table_has_each_model_best_first_with_names_and_the_summarys_scores(make_job):
    job = make_job(CHAINS, names=NAMES)
    for number in 1, 2:
        job.write(number, prediction=replace(scattered(job, 6, number), iptm=number / 10))
    assert job.finish(1, 2).names == tuple(NAMES)
    summary, rows = json.loads((job.outdir / "job_summary.json").read_text()), table_of(job)
    assert summary["chain_names"] == dict(zip("ABCDE", NAMES, strict=True))
    assert list(dict.fromkeys((row["rank"], row["model"]) for row in rows)) == [("1", "2"), ("2", "1")]
    assert rows == sorted(rows, key=lambda row: (row["rank"], -float(row["ipsae"])))
    for row in rows:
        a, b, entry = (
            *("ABCDE".index(row[side]) for side in ("chain_a", "chain_b")),
            summary["models"][int(row["rank"]) - 1],
        )
        assert (row["name_a"], row["name_b"]) == (NAMES[a], NAMES[b]) and entry["file"].endswith(f"{row['tag']}.cif")
        assert [float(row[key]) for key in ("iptm", "ipsae")] == [
            entry[f"chain_pair_{key}"][a][b] for key in ("iptm", "ipsae")
        ]


def test_the_log_ends_with_the_best_doubtful_clashing_and_lone_chains(make_job, caplog):
    caplog.set_level("INFO")
    job = make_job(["G", "G", "G", "G"], names=["bait", "prey", "", "stray"])
    prediction = job.predict()
    prediction.positions[:] = np.array([0, 4, 5.2, 99])[:, None, None] * [1, 0, 0] + np.arange(37)[:, None] * [0, 9, 0]
    pae = np.full((4, 4), 20, np.float32)
    pae[0, 1] = 0.5
    np.save(prediction.arrays[PAE], pae)
    job.write(prediction=replace(prediction, chain_pair_tm=np.full((4, 4), 0.25)))
    job.finish(1)
    assert [(record.levelname, record.message) for record in caplog.records[-5:]] == [
        ("INFO", "job: the best model has 2 interfaces, listed in job_interfaces.csv"),
        ("INFO", "job: best interfaces: A (bait) with B (prey): ipSAE 0.80, ipTM 0.25"),
        ("INFO", "job: doubtful interfaces (ipSAE under 0.3): B (prey) with C: ipSAE 0.00, ipTM 0.25"),
        ("WARNING", "job: chains clash in the best model, with atoms within 1.5 Å. B (prey) with C: 4 pairs"),
        (
            "WARNING",
            "job: these chains touch nothing within 5 Å in the best model, so their places mean nothing: D (stray)",
        ),
    ]


@pytest.mark.parametrize("name", ["=1+1", "@SUM(A1)", "+2", "-x"])
def test_a_name_is_never_a_formula(make_job, name):
    job = make_job(names=[name, 'α, "β"'], description=f"\t{name}\r\n=2")
    job.write(prediction=scattered(job, 1))
    job.finish(1)
    [row], [result] = table_of(job), csv.DictReader((job.outdir / "results.csv").read_text("utf-8").splitlines())
    assert (row["name_a"], row["name_b"]) == (f"'{name}", 'α, "β"')
    assert (result["names"], result["description"]) == (f'\'{name} + α, "β"', f"'{name} =2")
