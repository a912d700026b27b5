"""Relaxation with the real OpenMM."""

import importlib.util
import re
import subprocess
from dataclasses import replace

import gemmi
import numpy as np
import pytest

from foldchunk.outputs.archive import read_bytes
from foldchunk.outputs.relax.process import relaxation_available
from foldchunk.outputs.relax.violations import violations
from foldchunk.protein.constructs import Construct
from foldchunk.protein.residues import ATOM_INDEX, ATOM_MASK, GEOMETRY, encode_sequence
from tests.paths import external

pytestmark = [
    pytest.mark.usefixtures("blank_plots"),
    pytest.mark.skipif(not relaxation_available(), reason="OpenMM is not installed"),
]


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    monkeypatch.setenv("OPENMM_CPU_THREADS", "1")


def finish_with(job, positions):
    prediction = job.predict()
    positions = positions * ATOM_MASK[prediction.residues.aatype][..., None]
    job.write(prediction=replace(prediction, positions=positions.astype(np.float32)))
    return job.finish(1).models[0]


def relax(job, **settings):
    return job.again(num_relax=5, **settings).finish(1).models[0]


def glycines(count):
    """A flat strand of ideal backbones whose peptide bonds are stretched to 1.7 Å."""
    backbone = {name: position for name, (_, position) in GEOMETRY["GLY"]["atoms"].items()}
    backbone["O"] = 2.15, -1.06, 0
    positions = np.zeros((count, 37, 3))
    for name, position in backbone.items():
        positions[:, ATOM_INDEX[name]] = position + np.arange(count)[:, None] * [2.9, 0.11, 0] + 10
    return positions


def atoms_of(path):
    model = gemmi.read_structure(str(path))[0]
    return np.array([site.atom.pos.tolist() for site in model.all()])


def peptide_bonds(path):
    chain = gemmi.read_structure(str(path))[0][0]
    pairs = [(chain[i].find_atom("C", "*"), chain[i + 1].find_atom("N", "*")) for i in range(len(chain) - 1)]
    return np.array([carbon.pos.dist(nitrogen.pos) for carbon, nitrogen in pairs if carbon and nitrogen])


@pytest.mark.usefixtures("in_process")
def test_a_real_prediction_is_relaxed_once(make_job):
    job = make_job(["IKKILSKIKKLLK"])
    real = np.load(external("real/6a5j_prediction.npz"))["structure_module.final_atom_positions"]
    before = finish_with(job, real)
    relax(job)
    relaxed = job.finished().relaxed_cif_path
    assert relaxed.name == before.cif_path.name.replace("unrelaxed", "relaxed")
    np.testing.assert_allclose(atoms_of(relaxed.with_suffix(".pdb")), atoms_of(relaxed))
    assert 0.01 < np.sqrt(np.square(atoms_of(relaxed) - atoms_of(before.cif_path)).sum(1).mean()) < 0.5
    assert abs(peptide_bonds(relaxed) - 1.335).max() < 0.02
    written = relaxed.stat().st_mtime_ns
    relax(job)
    assert relaxed.stat().st_mtime_ns == written


def test_a_chain_with_unknown_residues_is_relaxed_around_them_and_follows_its_rank(make_job, caplog):
    caplog.set_level("INFO", "foldchunk")
    job = make_job(["GGGXGGXG"])
    before = finish_with(job, glycines(8))
    relax(job)
    relaxed = job.finished().relaxed_cif_path
    assert re.search(r"model_1_seed_000 was relaxed on OpenMM's (CPU|CUDA|OpenCL) platform", caplog.text)
    assert peptide_bonds(before.cif_path).min() > 1.65 > 1.45 > peptide_bonds(relaxed).max()
    np.testing.assert_array_equal(atoms_of(relaxed)[-4:], atoms_of(before.cif_path)[-4:])
    job.write(2, prediction=replace(job.predict(2), ptm=0.9))
    assert "_relaxed_rank_002_" in job.again(rank="ptm").finish(1, 2).models[1].relaxed_cif_path.name


def test_the_two_sides_of_a_gap_are_not_pulled_together(make_job):
    job, positions = make_job(["GGGGGG"], constructs=[Construct("G" * 20, ((3, 5), (11, 13)))]), glycines(6)
    positions[3:] += [12, 0, 0]
    finish_with(job, positions)
    relaxed = relax(job).relaxed_cif_path
    assert (peptide_bonds(relaxed) > 1.45).tolist() == [False, False, True, False, False]
    assert peptide_bonds(relaxed)[2] > 10, "it began at 13 Å"
    assert [residue.seqid.num for residue in gemmi.read_structure(str(relaxed))[0][0]] == [3, 4, 5, 11, 12, 13]


def moved(job, **settings):
    """How far relaxation moves the atoms, RMS in Å."""
    model = relax(job, **settings)
    return np.sqrt(np.square(atoms_of(model.relaxed_cif_path) - atoms_of(model.cif_path)).sum(1).mean())


@pytest.fixture
def in_process(monkeypatch):
    from foldchunk.outputs.relax.minimize import answer

    def run(command, input, **_):
        return subprocess.CompletedProcess(command, 0, answer(input))

    monkeypatch.setattr(subprocess, "run", run)


@pytest.mark.usefixtures("in_process")
def test_each_setting_reaches_the_minimiser(make_job):
    job = make_job(["GGG"])
    finish_with(job, glycines(3))
    usual = moved(job)
    assert moved(job, relax_tolerance=1e9) < 0.01 < 0.1 < usual
    assert moved(job, relax_max_iterations=1, relax_max_outer_iterations=1) < usual / 2
    # Held this stiffly, the bonds stay too long, so a second round frees their residues.
    assert moved(job, relax_stiffness=1e5, relax_max_outer_iterations=1) < usual / 4
    assert moved(job, relax_stiffness=1e5, relax_max_outer_iterations=2) > usual / 2


@pytest.mark.usefixtures("in_process")
def test_a_zipped_job_is_relaxed_when_asked_and_again_only_with_other_settings(make_job):
    job = make_job(["GG"], zip=True)
    finish_with(job, glycines(2))
    settings = {"zip": True, "relax_max_iterations": 3, "relax_max_outer_iterations": 1}
    first, times = read_bytes(relax(job, **settings).relaxed_cif_path), job.times()
    assert read_bytes(relax(job, **settings).relaxed_cif_path) == first and job.times() == times
    pdb = relax(job, **settings, relax_stiffness=2.5).relaxed_cif_path.with_suffix(".pdb")
    assert b"--relax-stiffness" in read_bytes(pdb) and max(map(len, read_bytes(pdb).splitlines())) <= 80
    assert next(job.outdir.glob("superseded/*.cif")).read_bytes() == first and job.names("job*") == ["job.result.zip"]


def test_violations_are_bad_peptide_bonds_and_overlaps():
    real = np.load(external("real/6a5j_prediction.npz"))["structure_module.final_atom_positions"]
    aatype, peptides = encode_sequence("IKKILSKIKKLLK"), [np.arange(13)]
    before = violations(aatype, real, peptides)
    assert np.linalg.norm(real[2, ATOM_INDEX["C"]] - real[3, ATOM_INDEX["N"]]) < 1.329 - 12 * 0.014
    assert np.flatnonzero(before).tolist() == [2, 3]
    real[1, ATOM_INDEX["NZ"]] = real[8, ATOM_INDEX["NZ"]] + [1.5, 0, 0]
    assert np.flatnonzero(violations(aatype, real, peptides) & ~before).tolist() == [1, 8]


def test_overlapping_chains_do_not_fail_the_job(make_job, caplog):
    job = make_job(["GGG", "GGG"])
    before = finish_with(job, np.concatenate([glycines(3)] * 2))
    relax(job, relax_timeout=5)
    after = job.finished()
    assert after.cif_path == before.cif_path and job.names("*.done.txt")
    if after.relaxed_cif_path:
        assert np.isfinite(atoms_of(after.relaxed_cif_path)).all()
    else:
        assert "rank 1 was not relaxed" in caplog.text


def test_relaxation_stops_at_its_time_limit(make_job, caplog):
    job = make_job(["G" * 300])
    finish_with(job, glycines(300))
    relax(job, relax_timeout=0.2)
    assert "did not converge in 0.2 s" in caplog.text and not job.names("*_relaxed_*")


def test_a_failure_in_the_minimiser_or_a_missing_openmm_is_a_warning(make_job, monkeypatch, caplog):
    job = make_job(["GXG"])
    finish_with(job, glycines(3))
    relax(job)
    assert "no two standard residues are adjacent" in caplog.text
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    relax(job)
    assert "pip install openmm" in caplog.text
