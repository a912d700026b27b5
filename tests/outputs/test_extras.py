"""What flags add to a job's files or take from them, on a first run and on a finished job."""

import json
import os
import zipfile

import gemmi
import numpy as np
import pytest

from foldchunk.base.errors import InputError, WriteError
from foldchunk.outputs import arrays
from foldchunk.outputs.file_names import preview_path
from foldchunk.outputs.folder.index import read_results
from foldchunk.outputs.formats import scores
from foldchunk.protein.prediction import DISTOGRAM_BIN_EDGES, PAE, PassResult
from foldchunk.settings.fold import ARRAYS
from tests.outputs.synthetic import model_id

pytestmark = pytest.mark.usefixtures("blank_plots")

TAG = "alphafold2_multimer_v3_model_1_seed_000"
SAVES = ["save_recycles", "save_single_representations", "save_pair_representations", "save_distogram"]
EVERYTHING = dict.fromkeys([*SAVES, "calc_extra_ptm"], True)


def first_atom(path):
    return gemmi.read_structure(str(path))[0][0][0][0]


def assert_arrays_equal(model, expected):
    np.testing.assert_array_equal(model.pae(), expected[PAE])
    np.testing.assert_array_equal(model.single_representation(), expected[ARRAYS["single"]])
    np.testing.assert_array_equal(model.pair_representation(), expected[ARRAYS["pair"]])
    np.testing.assert_array_equal(model.distogram(), expected[ARRAYS["distogram"]])
    np.testing.assert_array_equal(model.distogram_bin_edges(), DISTOGRAM_BIN_EDGES)
    np.testing.assert_array_equal(model.contacts(), expected[ARRAYS["contacts"]])


def write_with_arrays(job):
    prediction = job.predict(iptm=0.1)
    expected = {array: np.load(path) for array, path in prediction.arrays.items()}
    job.write(prediction=prediction)
    assert not any(path.exists() for path in prediction.arrays.values())
    return prediction, expected


def test_saved_arrays_and_recycles_have_colabfolds_names_and_follow_the_rank(make_job, monkeypatch):
    monkeypatch.setattr(arrays, "_CHUNK_ELEMENTS", 2000)
    job = make_job(**EVERYTHING)
    prediction, expected = write_with_arrays(job)
    job.finish(1)
    job.write(2)
    model, tag = job.finish(1, 2).models[1], f"rank_002_{TAG}"
    assert read_results(job.outdir)[0].models[1] == model and len(job.names(f"*_{tag}.*")) == 3 + 4 + 4
    assert_arrays_equal(model, expected)
    for array in ARRAYS["single"], ARRAYS["pair"], ARRAYS["contacts"]:
        np.testing.assert_array_equal(np.load(job.outdir / f"job_{array.word}_{tag}.npy"), expected[array])
    with np.load(job.outdir / f"job_distogram_{tag}.npz") as distogram:
        np.testing.assert_array_equal(distogram["logits"], expected[ARRAYS["distogram"]])
    assert [path.name for path in model.recycle_paths] == [f"job_unrelaxed_{tag}.r{number}.pdb" for number in range(4)]
    for recycle, atom in enumerate(map(first_atom, model.recycle_paths)):
        assert atom.pos.tolist() == pytest.approx(prediction.positions[0, 0] + recycle, abs=0.00051)
        assert atom.b_iso == pytest.approx(prediction.plddt[0] / (4 - recycle), abs=0.0051)


def test_recycles_are_mmcif_where_pdb_cannot_hold_them(make_job):
    job = make_job(["G"] * 63, save_recycles=True)
    assert [path.name for path in job.write().recycle_paths] == [f"job_unrelaxed_{TAG}.r{n}.cif" for n in range(4)]


def test_an_array_that_was_not_saved_names_its_flag(make_job):
    with pytest.raises(InputError, match="without --save-distogram"):
        make_job().write().contacts()


def test_extra_ptm_has_colabfolds_keys(make_job):
    job = make_job(["MK", "GS", "W"], calc_extra_ptm=True)
    prediction = job.predict()
    written = json.loads(job.write(prediction=prediction).scores_path.read_text())
    assert written["actifptm"] == 0.765
    assert written["pairwise_actifptm"] == {"A-B": 0.048, "A-C": 0.095, "B-C": 0.143}
    assert written["pairwise_iptm"] == {"A-B": 0.024, "A-C": 0.048, "B-C": 0.071}
    assert list(written["per_chain_ptm"]) == ["A", "B", "C"]
    assert list(written["per_chain_ptm"].values()) == pytest.approx(prediction.chain_pair_tm.diagonal(), abs=0.00051)
    assert job.again(calc_extra_ptm=True, use_probs_extra=False).finished() is None


def test_each_added_flag_predicts_again_and_keeps_what_the_others_saved(make_job, caplog):
    caplog.set_level("INFO")
    job = make_job()
    job.write()
    for flag in reversed(EVERYTHING):
        job.finish(1)
        job = job.again(**{flag: True})
        assert job.finished() is None and f"--{flag.replace('_', '-')} is missing" in caplog.text
        job.write()
    [model] = job.finish(1).models
    assert job.again(**EVERYTHING).finished() == job.again().finished() == model
    assert "actifptm" in model.scores_path.read_text() and not job.names("superseded")


@pytest.mark.parametrize("pattern", ["*.r2.pdb", "*single_repr*", "*pair_repr*", "*distogram*", "*contacts*"])
def test_a_saved_file_cut_short_is_predicted_again_only_if_it_is_asked_for(make_job, pattern):
    job = make_job(**EVERYTHING)
    job.write()
    [path] = job.outdir.glob(pattern)
    whole = path.read_bytes()
    os.truncate(path, len(whole) - 90)
    assert job.again().finished() and job.finished() is None
    job.write()
    assert job.finished() and path.read_bytes() == whole


def test_pae_json_is_added_to_a_long_finished_job_without_predicting(make_job, monkeypatch):
    monkeypatch.setattr(scores, "MAX_RESIDUES_FOR_PAE_JSON", 12)
    job = make_job()
    job.write()
    short = json.loads(job.finish(1).models[0].scores_path.read_text())
    job = job.again(pae_json=True)
    assert job.finished()
    [model] = job.finish(1).models
    pae = model.pae().astype(float).round(2).tolist()
    assert json.loads(model.scores_path.read_text()) == {**short, "pae": pae}
    assert json.loads(next(job.outdir.glob("*_v1.json")).read_text())["predicted_aligned_error"] == pae
    times = job.times()
    assert job.finish(1) == job.again().finish(1) and job.times() == times


@pytest.mark.parametrize(("skipped", "pattern", "count"), [("plots", "*.png", 4), ("pae_json", "*_v1.json", 1)])
def test_skipped_outputs_can_be_made_later(make_job, skipped, pattern, count):
    job = make_job(skip_output=(skipped, "msa"))
    job.write()
    assert "pae" in json.loads(job.finish(1).models[0].scores_path.read_text())
    assert job.names("*.done.txt") and not job.names(pattern)
    job.again().finish(1)
    job.finish(1)
    assert len(job.names(pattern)) == count


def test_a_zipped_job_holds_every_file_and_is_read_and_resumed_as_it_is(make_job):
    job = make_job(**EVERYTHING)
    prediction, expected = write_with_arrays(job)
    job.finish(1)
    loose = {name: content for name, content in job.contents().items() if name not in ("results.csv", "pairs.csv")}
    result = job.again(zip=True).finish(1)
    assert job.names() == ["job.result.zip", "pairs.csv", "results.csv"] and read_results(job.outdir) == [result]
    with zipfile.ZipFile(job.outdir / "job.result.zip") as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == loose
    assert_arrays_equal(result.models[0], expected)
    np.testing.assert_array_equal(result.models[0].positions(), prediction.positions)
    times = job.times()
    for again in job.again(zip=True, **EVERYTHING), job.again():
        assert again.finished() == result.models[0] and again.finished(key="other") is None
        assert again.finish(1) == result
        again.close()
    assert job.times() == times


@pytest.mark.parametrize("zip_again", [False, True])
def test_a_zipped_job_takes_more_models(make_job, zip_again):
    job = make_job(zip=True)
    job.write(1, iptm=0.1)
    job.finish(1)
    job = job.again(zip=zip_again)
    job.write(2, iptm=0.2)
    assert [model.model.number for model in job.finish(1, 2).models] == [2, 1]
    assert len(job.names("job*")) == (1 if zip_again else 18) and len(read_results(job.outdir)[0].models) == 2


@pytest.mark.parametrize("fault", ["cut short", "another program's"])
def test_a_zip_file_that_cannot_be_used_is_kept_and_made_again(make_job, fault):
    job = make_job(zip=True)
    job.write()
    job.finish(1)
    archive = job.outdir / "job.result.zip"
    if fault == "cut short":
        os.truncate(archive, 5000)
    else:
        with zipfile.ZipFile(archive, "w") as theirs:
            theirs.writestr(f"job_unrelaxed_rank_001_{TAG}.pdb", "END\n")
    old, job = archive.read_bytes(), job.again(zip=True)
    assert job.finished() is None and read_results(job.outdir) == []
    job.write()
    assert read_results(job.outdir) != [job.finish(1)] == read_results(job.outdir)
    assert (job.outdir / "superseded" / archive.name).read_bytes() == old


def test_a_preview_shows_the_latest_pass_until_the_model_is_written(make_job, caplog):
    job = make_job(names=["bait", "prey"])
    prediction, path = job.predict(), preview_path(job.outdir, "job", model_id(1))

    def preview(recycle):
        about = "job", model_id(1), job.chains, prediction.positions + recycle, prediction.plddt, 1.0, False
        job.writer.preview(PassResult(recycle, 50.0, 0.5, 0.5, 1.0, *about))

    for recycle in 0, 1:
        preview(recycle)
        assert first_atom(path).pos.tolist() == pytest.approx(prediction.positions[0, 0] + recycle, abs=0.00051)
    assert job.names() == [path.name] and "bait" in path.read_text() and read_results(job.outdir) == []
    job.write()
    assert not path.exists()
    path.mkdir()
    with pytest.raises(WriteError, match="Is a directory"):
        preview(2)
