"""Finishing, ranking and resuming: what a folder holds after each thing that can happen to a run."""

import errno
import itertools
import json
import os
import shutil
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from foldchunk.base.errors import FoldchunkError, InputError
from foldchunk.outputs.folder import transaction
from foldchunk.outputs.folder.index import read_results
from foldchunk.outputs.results import ranking_score
from foldchunk.protein.prediction import PAE
from foldchunk.settings.fold import ARRAYS
from tests.commands import modules_loaded_by
from tests.outputs.synthetic import model_id

pytestmark = pytest.mark.usefixtures("blank_plots")

TAG = "alphafold2_multimer_v3_model_1_seed_000"


class Killed(BaseException):
    pass


def kill_at(patch, step):
    """Let `step` renames and deletions through. Nothing after them reaches the disk, as after a SIGKILL."""
    steps = itertools.count()

    def guarded(operation):
        def run(*arguments, **options):
            if next(steps) >= step:
                raise Killed
            return operation(*arguments, **options)

        return run

    for name in ("rename", "replace", "unlink"):
        patch.setattr(Path, name, guarded(getattr(Path, name)))
    patch.setattr(shutil, "rmtree", guarded(shutil.rmtree))
    patch.setattr(transaction, "exclusive", nullcontext)  # A dead writer's lease lapses, but this process lives on.


def after_each_kill(job, monkeypatch, action):
    """Yield a new writer, with the folder as a kill at each step of `action` leaves it."""
    start = shutil.copytree(job.outdir, job.scratch / "start")
    for step in itertools.count():
        shutil.rmtree(job.outdir)
        shutil.copytree(start, job.outdir)
        with monkeypatch.context() as patch:
            kill_at(patch, step)
            try:
                action(job.again())
            except Killed:
                pass
            else:
                assert step > 10
                return
        yield job.again()


def ranks(result):
    return [(model.rank, model.model.number) for model in result.models]


def test_a_job_has_the_documented_files(make_job):
    job = make_job()
    prediction = job.predict()
    assert job.write(prediction=prediction).cif_path.name == f"job_unrelaxed_{TAG}.cif"
    assert not prediction.arrays[PAE].exists()
    result = job.finish(1)
    assert job.names() == [
        "job.done.txt",
        "job_coverage.png",
        "job_interfaces.csv",
        "job_interfaces.png",
        "job_pae.png",
        f"job_pae_{TAG}.npz",
        "job_plddt.png",
        "job_predicted_aligned_error_v1.json",
        f"job_record_{TAG}.json",
        f"job_scores_rank_001_{TAG}.json",
        "job_summary.json",
        f"job_unrelaxed_rank_001_{TAG}.cif",
        f"job_unrelaxed_rank_001_{TAG}.pdb",
        "pairs.csv",
        "results.csv",
    ]
    assert read_results(str(job.outdir)) == [result]
    assert json.loads(result.models[0].record_path.read_text())["run"] == {"seconds": 1.5}


def test_results_read_back_exactly(make_job):
    job = make_job()
    prediction = job.predict()
    pae = np.load(prediction.arrays[PAE])
    job.write(prediction=prediction)
    [result] = read_results(job.outdir)
    [model] = result.models
    assert (result.chains, result.finished, model.rank) == (job.chains, False, None)
    assert isinstance(model.pae(), np.memmap)
    np.testing.assert_array_equal(model.pae(), pae)
    np.testing.assert_array_equal(model.plddt(), prediction.plddt)
    np.testing.assert_array_equal(model.positions(), prediction.positions)


@pytest.mark.parametrize(
    ("rank_by", "of_complex", "of_monomer"),
    [("auto", 36, 80), ("plddt", 80, 80), ("ptm", 60, 60), ("iptm", 30, 60), ("multimer", 36, 60)],
)
def test_ranking_scores(make_job, rank_by, of_complex, of_monomer):
    result = replace(make_job().write(), mean_plddt=80, ptm=0.6, iptm=0.3)
    assert ranking_score(result, rank_by) == pytest.approx(of_complex)
    assert ranking_score(replace(result, iptm=None), rank_by) == pytest.approx(of_monomer)
    with pytest.raises(InputError, match="Cannot rank"):
        ranking_score(result, "best")


def test_ranking_again_with_more_and_fewer_models(make_job):
    job = make_job()
    job.write(1, iptm=0.2)
    job.write(2, iptm=0.4)
    assert ranks(job.finish(1, 2)) == [(1, 2), (2, 1)]
    job.write(3, iptm=0.9)
    assert ranks(job.finish(1, 2, 3)) == [(1, 3), (2, 2), (3, 1)]
    assert ranks(job.finish(1)) == ranks(read_results(job.outdir)[0]) == [(1, 1)]
    assert len(job.names("*rank*")) == 3
    assert job.finished(3).rank is None
    best = json.loads((job.outdir / "job_predicted_aligned_error_v1.json").read_text())
    assert best["predicted_aligned_error"] == json.loads(job.finished(1).scores_path.read_text())["pae"]


def test_models_that_lose_their_rank_are_named(make_job, caplog):
    job = make_job(["MKT"])
    job.write(1)
    job.write(2)
    job.finish(1, 2)
    job = job.again()
    job.write(2, key="other")
    job.write(3)
    job.finish(2, 3)
    assert f"lose their rank: {TAG}. Their files stay" in caplog.text
    caplog.clear()
    job.again().finish(2, 3)
    assert not caplog.text


def test_new_names_reach_a_finished_job_without_predicting(make_job):
    job = make_job(names=["bait", "prey"])
    job.write()
    job.finish(1)
    [model] = job.again(names=["capsid", "portal"]).finish(1).models
    assert read_results(job.outdir)[0].names == ("capsid", "portal") and "portal" in model.cif_path.read_text()
    assert not [name for name, content in job.contents().items() if b"prey" in content]


def test_a_kill_while_zipping_or_unzipping_loses_nothing(make_job, monkeypatch):
    first = make_job(["M"], zip=True, skip_output=("plots", "pae_json"))
    first.write()
    first.finish(1)
    settings = {"zip": True, "rank": "ptm", "skip_output": first.settings.skip_output}
    for job in after_each_kill(first, monkeypatch, lambda job: job.again(**settings).finish(1)):
        assert job.finished()
        job.again(**settings).finish(1)
        assert job.names("job*") == ["job.result.zip"]


def test_finishing_a_finished_job_touches_nothing(make_job):
    job = make_job()
    job.write()
    first = job.finish(1)
    times = {path: path.stat().st_mtime_ns for path in [job.outdir, *job.outdir.iterdir()]}
    assert job.finished() == first.models[0] and job.finish(1) == first
    assert times == {path: path.stat().st_mtime_ns for path in times}


def test_a_kill_while_ranking_loses_nothing_and_never_doubles_a_rank(make_job, monkeypatch):
    first = make_job()
    for number in (1, 2, 3):
        first.write(number, iptm=number / 10)
    first.finish(1, 2)
    for job in after_each_kill(first, monkeypatch, lambda job: job.finish(1, 2, 3)):
        assert len({name.split("_model_")[1][0] for name in job.names("job*rank_001*")}) <= 1
        if job.names("*.done.txt"):
            assert ranks(read_results(job.outdir)[0]) in ([(1, 2), (2, 1)], [(1, 3), (2, 2), (3, 1)])
        assert all(job.finished(number) for number in (1, 2, 3))
        assert ranks(job.finish(1, 2, 3)) == [(1, 3), (2, 2), (3, 1)]
        job.close()
        assert len(job.names("*rank*")) == 9 and not job.names(".*")


def test_what_a_kill_left_of_a_model_is_not_kept_as_an_older_result(make_job, monkeypatch, caplog):
    first = make_job()
    first.write(2)
    for job in after_each_kill(first, monkeypatch, lambda job: job.write()):
        job.write()
        assert job.finished() and not job.names("superseded")
    assert "older results" not in caplog.text


def test_an_edit_to_what_a_kill_left_of_a_model_is_kept(make_job, monkeypatch):
    first, edits = make_job(), 0
    first.write(2)
    for job in after_each_kill(first, monkeypatch, lambda job: job.write()):
        if not job.finished() and (path := job.outdir / f"job_unrelaxed_{TAG}.pdb").exists():
            path.write_text(mine := path.read_text() + "REMARK mine\n")
            job.write()
            assert [path.read_text() for path in job.outdir.glob("superseded/*")] == [mine]
            edits += 1
    assert edits


@pytest.mark.parametrize("has_links", [True, False])
def test_an_overwriting_writer_that_is_killed_at_any_step_can_repeat_its_write(has_links, make_job, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "no links here")

    def write(job):
        return job.writer.write(model_id(1), "key", made[-1], {"seconds": 2.5}, overwrite=True)

    def predict_and_write(job):
        made.append(saving.predict(2))
        write(job.again(save_pair_representations=True))

    saving, made = make_job(save_pair_representations=True), []
    saving.write()
    pair = np.load(saving.predict(2).arrays[ARRAYS["pair"]])
    monkeypatch.setattr(transaction, "PAUSES", ())
    if not has_links:
        monkeypatch.setattr(Path, "hardlink_to", refuse)
    for job in after_each_kill(saving, monkeypatch, predict_and_write):
        model = write(job.again(save_pair_representations=True))
        np.testing.assert_array_equal(model.pair_representation(), pair)
        assert not any(path.exists() for path in made[-1].arrays.values())
    assert write(job.again(save_pair_representations=True)) == model, "It was killed before it could answer."


def test_a_model_that_lost_its_record_is_kept_as_an_older_result(make_job):
    job = make_job()
    old_cif = job.write().cif_path.read_bytes()
    (job.outdir / f"job_record_{TAG}.json").unlink()
    job.again().write(prediction=job.predict(2))
    assert (job.outdir / "superseded" / f"job_unrelaxed_{TAG}.cif").read_bytes() == old_cif


def test_a_kill_while_replacing_a_model_never_mixes_old_and_new(make_job, monkeypatch):
    first = make_job()
    first.write(key="old")
    old_cif = first.finish(1).models[0].cif_path.read_bytes()

    def write_new(job):
        return job.write(key="new", prediction=job.predict(2))

    for job in after_each_kill(first, monkeypatch, write_new):
        if old := job.finished(key="old"):
            assert old.cif_path.read_bytes() == old_cif
        new = job.finished(key="new") or write_new(job)
        np.testing.assert_array_equal(new.plddt(), job.predict(2).plddt)
        assert new.cif_path.read_bytes() != old_cif
        assert old_cif in [path.read_bytes() for path in (job.outdir / "superseded").rglob("*.cif")]
        job.finish(1)
        assert len(job.names("*.cif")) == 1 and not job.names(".*")


def test_another_key_is_not_finished_and_its_files_are_kept(make_job):
    job = make_job()
    job.write(1, key="first")
    job.write(2, key="first")
    old_cif = job.finish(1, 2).models[0].cif_path.read_bytes()
    assert job.finished(key="second") is None
    job.writer.reopen()
    assert not job.names("*.done.txt")
    job.write(1, key="second")
    assert not job.names("*rank*") + job.names("*summary*")
    job.write(1, key="third")
    assert (job.outdir / "superseded" / f"job_unrelaxed_{TAG}.cif").read_bytes() == old_cif
    assert len(job.names("superseded/**/*.cif")) == 2


def test_overwriting_with_the_same_key_keeps_no_copy(make_job):
    job = make_job()
    job.write()
    job.finish(1)
    job.write(overwrite=True)
    assert job.names("**/*.cif") == [f"job_unrelaxed_{TAG}.cif"]


def test_every_model_of_a_changed_sequence_is_set_aside(make_job):
    before = make_job(["MKTAY", "GSH"])
    before.write(2)
    before.finish(2)
    after = make_job(["MKTAW", "GSH"])
    after.write(1)
    [result] = read_results(after.outdir)
    assert (result.chains, len(result.models)) == (("MKTAW", "GSH"), 1)
    assert len(after.names("superseded/*model_2*")) == 5


def test_ranked_files_from_elsewhere_are_set_aside(make_job):
    job = make_job()
    job.write()
    ranked = job.finish(1).models[0].cif_path
    shutil.copy(ranked, str(ranked).replace("rank_001", "rank_002"))
    (job.outdir / "job_unrelaxed_rank_001_alphafold2_ptm_model_3_seed_000.pdb").write_text("theirs")
    job.again(rank="ptm").finish(1)
    assert len(job.names("*rank*")) == 3 and len(job.names("superseded/*")) == 2


def test_jobs_whose_names_overlap_keep_apart(make_job):
    jobs = [make_job(name=name) for name in ("a", "a_scores", "a_unrelaxed_rank_001", "a*", "[a]")]
    for job in jobs:
        job.write()
        job.finish(1)
    assert all(job.finished().rank == 1 for job in jobs)
    assert [result.name for result in read_results(jobs[0].outdir)] == sorted(job.writer.name for job in jobs)


@pytest.mark.parametrize("name", ["", "../up", "a\nb", "é" * 80])
def test_a_name_that_cannot_start_a_file_name_is_refused(make_job, name):
    with pytest.raises(InputError, match="cannot start a file name"):
        make_job(name=name)


def test_the_longest_name_fits(make_job):
    job = make_job(name="n" * 150, untrained=True)
    job.write()
    assert job.finish(1).finished


@pytest.mark.parametrize("path", ["cif_path", "pdb_path", "scores_path", "arrays_path", "record_path"])
def test_a_model_with_a_file_missing_is_not_finished(make_job, path):
    job = make_job()
    getattr(job.write(), path).unlink()
    assert job.finished() is None and read_results(job.outdir) == []


@pytest.mark.parametrize("path", ["arrays_path", "record_path"])
def test_a_model_with_a_file_cut_short_is_made_again(make_job, path):
    job = make_job()
    os.truncate(getattr(job.write(), path), 500)
    assert job.finished() is None
    assert job.write() == job.finished()


def test_a_newer_result_format_is_refused_and_left_alone(make_job):
    job = make_job()
    record = job.write().record_path
    record.write_text('{"format_version": 2}')
    for attempt in (job.finished, job.write, lambda: read_results(job.outdir)):
        with pytest.raises(InputError, match=r"format 2.*Upgrade"):
            attempt()
    assert record.read_text() == '{"format_version": 2}'


@pytest.mark.parametrize("field", ["positions", "plddt", "pae_file", "ptm", "iptm", "chain_pair_tm"])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_values_that_are_not_finite_are_refused(make_job, field, value):
    job = make_job()
    prediction = job.predict()
    if field in ("ptm", "iptm"):
        prediction = replace(prediction, **{field: value})
    else:
        array = np.load(prediction.arrays[PAE], "r+") if field == "pae_file" else getattr(prediction, field)
        array.flat[-1] = value
    with pytest.raises(FoldchunkError, match="not finite"):
        job.write(prediction=prediction)
    assert job.names() == []


def test_a_full_disk_is_named_and_loses_nothing(make_job, monkeypatch):
    job = make_job()
    job.write(key="old")
    names, prediction = job.names(), job.predict(2)

    def no_space(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(np.lib.format, "write_array", no_space)
        with pytest.raises(FoldchunkError, match=r"job_pae_.*No space left"):
            job.write(key="new", prediction=prediction)
    assert job.names() == names and job.finished(key="old")
    assert job.write(key="new", prediction=prediction) == job.finished(key="new")


def test_importing_the_outputs_loads_no_heavy_library():
    assert not {"torch", "matplotlib", "openmm"} & modules_loaded_by("import", "foldchunk.outputs.folder.result_folder")
