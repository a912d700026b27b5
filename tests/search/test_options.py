"""Options are refused before any work, and decide between sources."""

import pickle
from pathlib import Path

import numpy as np
import pytest

from foldchunk.base.errors import InputError
from foldchunk.inputs.reading import read_jobs
from foldchunk.protein.sequences import job_from_sequences
from foldchunk.search.checks import check_options
from foldchunk.search.pipeline import prepare_features
from foldchunk.settings.alignments import AlignmentOptions
from tests.commands import modules_loaded_by
from tests.paths import REFERENCE
from tests.search.mock_server import MockServer
from tests.search.support import rows_of

JOB = job_from_sequences("job", ["ACDE"])
FASTA = REFERENCE / "monomer" / "input.fasta"
ALONE = {"msa_mode": "single_sequence"}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, r"(?s)mmseqs2_uniref_env.*jackhmmer.*--alignments.*single_sequence"),
        ({"msa_mode": "mmseqs"}, "Choose from"),
        ({**ALONE, "pair_mode": "both"}, "--pair-mode cannot be"),
        ({**ALONE, "alignments": REFERENCE}, "only one"),
        ({"alignments": Path("absent")}, "not a folder"),
        ({"msa_mode": "jackhmmer"}, "needs at least one --database"),
        ({"msa_mode": "jackhmmer", "databases": (Path("absent"),)}, "Cannot read the database"),
        ({**ALONE, "databases": (FASTA,)}, "only with --msa-mode jackhmmer"),
        ({**ALONE, "templates": True}, "--templates has no source"),
        ({**ALONE, "template_database": FASTA}, "--template-mmcif-dir"),
        ({**ALONE, "custom_template_path": REFERENCE}, "no .pdb or .cif"),
        ({**ALONE, "max_template_date": "01/02/2024"}, "like 2021-09-30"),
        ({**ALONE, "max_template_date": "20240102"}, "like 2021-09-30"),
        ({**ALONE, "timeout": float("nan")}, "above 0"),
        ({"msa_mode": "mmseqs2_uniref", "host_url": "localhost"}, "https://"),
    ],
)
def test_unworkable_options_are_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        check_options([JOB], AlignmentOptions(**settings))


def test_missing_program_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="jackhmmer is not on PATH"):
        check_options([JOB], AlignmentOptions(msa_mode="jackhmmer", databases=(FASTA,)))


def test_own_alignments_stay_local_and_yield_only_to_single_sequence(tmp_path, caplog):
    (tmp_path / "job.a3m").write_text(">q\nACDE\n>hit\nACKK\n")
    (job,) = read_jobs(tmp_path / "job.a3m")
    with MockServer() as server:
        assert rows_of(prepare_features(job, server.options(tmp_path), monomer=True)) == ["ACDE", "ACKK"]
        with pytest.raises(InputError, match="--templates has no source"):
            prepare_features(job, server.options(tmp_path, msa_mode=None, templates=True), monomer=True)
    assert server.requests == []
    assert rows_of(prepare_features(job, AlignmentOptions(**ALONE), monomer=True)) == ["ACDE"]
    assert "job.a3m are not used" in caplog.text


def pickled(tmp_path, case, **changes):
    arrays = {**np.load(REFERENCE / case / "features.npz"), **changes}
    (tmp_path / "features.pkl").write_bytes(pickle.dumps(arrays))
    return read_jobs(tmp_path / "features.pkl")[0]


def test_monomer_features_are_cropped_only_for_multimer_weights(tmp_path):
    rows = np.zeros((3000, 41), np.int32)
    job = pickled(tmp_path, "monomer", msa=rows, deletion_matrix_int=rows)
    assert prepare_features(job, AlignmentOptions(), monomer=True).msa.depth == 3000
    assert prepare_features(job, AlignmentOptions(), monomer=False).msa.depth == 2048
    assert prepare_features(job, AlignmentOptions(**ALONE), monomer=True).msa.depth == 1


def test_multimer_features_lose_their_templates_under_monomer_weights(tmp_path, caplog):
    job = pickled(tmp_path, "templates")
    assert job.template_slots == 3
    features = prepare_features(job, AlignmentOptions(), monomer=True)
    assert (features.msa.depth, len(features.templates)) == (28, 0)
    assert "take no templates for a complex" in caplog.text


def test_reading_and_searching_do_not_import_torch():
    assert "torch" not in modules_loaded_by("import", "foldchunk.inputs.reading", "foldchunk.search.pipeline")
