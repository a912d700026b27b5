"""Scores files, the summary, and ipSAE."""

import itertools
import json
import os
import subprocess
import sys

import gemmi
import numpy as np
import pytest

from foldchunk.outputs import arrays
from foldchunk.outputs.formats import scores
from foldchunk.protein.prediction import PAE
from tests.outputs.synthetic import random_sequence

pytestmark = pytest.mark.usefixtures("blank_plots")

CHAINS = [random_sequence(length, seed) for seed, length in enumerate((90, 12, 61, 40))]


def summary_of(job):
    job.finish(1)
    return json.loads((job.outdir / "job_summary.json").read_text())


def ipsae_by_definition(pae, aligned, scored):
    best = 0
    for row in pae[aligned, scored]:
        if confident := [error for error in row if error < 10]:
            d0 = 1.24 * (len(confident) - 15) ** (1 / 3) - 1.8 if len(confident) > 26 else 1
            best = max(best, sum(1 / (1 + (error / d0) ** 2) for error in confident) / len(confident))
    return best


def test_the_scores_file_has_the_documented_keys_and_decimals(make_job, monkeypatch):
    monkeypatch.setattr(arrays, "_CHUNK_ELEMENTS", 70)
    result = make_job().write(iptm=0.123456)
    written = json.loads(result.scores_path.read_text())
    assert (written["ptm"], written["iptm"]) == (0.6123, 0.1235)
    assert written["pae"] == result.pae().astype(float).round(2).tolist()
    assert written["plddt"] == result.plddt().astype(float).round(2).tolist()
    assert written["max_pae"] == np.max(written["pae"])
    model = gemmi.read_structure(str(result.cif_path))[0]
    atoms = [site.atom for site in model.all()]
    assert [written["atom_plddts"][atom.serial - 1] for atom in atoms] == [round(atom.b_iso, 2) for atom in atoms]


def test_a_single_chain_has_no_iptm(make_job):
    job = make_job(["M"])
    assert "iptm" not in json.loads(job.write().scores_path.read_text())
    summary = summary_of(job)
    assert summary["rank_by"] == "plddt" and summary["models"][0]["chain_pair_ipsae"] == [[None]]


def test_a_long_job_names_its_binary_pae_instead(make_job, monkeypatch):
    job = make_job()
    job.write()
    job.finish(1)
    monkeypatch.setattr(scores, "MAX_RESIDUES_FOR_PAE_JSON", 12)
    job.write(key="long")
    [result] = job.finish(1).models
    written = json.loads(result.scores_path.read_text())
    assert "pae" not in written and not job.names("*_v1.json")
    np.testing.assert_array_equal(np.load(job.outdir / written["pae_file"])["pae"], result.pae())


@pytest.mark.parametrize("rows_per_chunk", [1, 7, 1000])
def test_the_summary_scores_each_chain_and_pair(make_job, monkeypatch, rows_per_chunk):
    monkeypatch.setattr(arrays, "_CHUNK_ELEMENTS", rows_per_chunk * sum(map(len, CHAINS)))
    job = make_job(CHAINS)
    prediction = job.predict()
    np.load(prediction.arrays[PAE], "r+")[:90, 163:] = 20  # confident in one direction only
    pae = np.array(json.loads(job.write(prediction=prediction).scores_path.read_text())["pae"])
    summary = summary_of(job)
    [model] = summary["models"]
    assert summary["chains"] == dict(zip("ABCD", CHAINS, strict=True))
    spans = [slice(*ends) for ends in itertools.pairwise((0, 90, 102, 163, 203))]
    assert model["chain_plddt"] == pytest.approx([prediction.plddt[span].mean() for span in spans], abs=0.0051)
    assert model["chain_ptm"] == pytest.approx(prediction.chain_pair_tm.diagonal(), abs=0.000051)
    for (i, one), (j, other) in itertools.permutations(enumerate(spans), 2):
        expected = max(ipsae_by_definition(pae, one, other), ipsae_by_definition(pae, other, one))
        assert model["chain_pair_ipsae"][i][j] == pytest.approx(expected, abs=0.000051)
        assert model["chain_pair_iptm"][i][j] == pytest.approx(prediction.chain_pair_tm[i, j], abs=0.000051)


@pytest.mark.skipif("IPSAE_SCRIPT" not in os.environ, reason="IPSAE_SCRIPT is not the path of DunbrackLab's ipsae.py")
@pytest.mark.parametrize("pae_file", ["scores_path", "arrays_path"], ids=["json", "npz"])
@pytest.mark.parametrize("structure_file", ["pdb_path", "cif_path"])
def test_the_dunbrack_script_reads_the_files_and_agrees(make_job, monkeypatch, pae_file, structure_file):
    job = make_job(CHAINS)
    prediction = job.predict()
    if pae_file == "arrays_path":
        monkeypatch.setattr(scores, "MAX_RESIDUES_FOR_PAE_JSON", 100)
        np.save(prediction.arrays[PAE], np.load(prediction.arrays[PAE]).astype(np.float16))
    job.write(prediction=prediction)
    [ours] = summary_of(job)["models"]
    names = [getattr(job.finished(), file).name for file in (pae_file, structure_file)]
    subprocess.run([sys.executable, os.environ["IPSAE_SCRIPT"], *names, "10", "10"], cwd=job.outdir, check=True)

    header, *rows = map(str.split, filter(None, next(job.outdir.glob("*_10_10.txt")).read_text().splitlines()))
    pairs = [dict(zip(header, row, strict=True)) for row in rows if "max" in row]
    assert len(pairs) == 6
    for pair in pairs:
        i, j = "ABCD".index(pair["Chn1"]), "ABCD".index(pair["Chn2"])
        assert ours["chain_pair_ipsae"][i][j] == pytest.approx(float(pair["ipSAE"]), abs=0.000051)
    by_residue = next(job.outdir.glob("*_byres.txt")).read_text().splitlines()
    assert float(by_residue[1].split()[5]) == pytest.approx(prediction.plddt[0], abs=0.0051)
