"""No rerun, and no copy that wakes up late, loses work or misreports it."""

import itertools
import os
import shutil
import socket
import time
from dataclasses import replace
from pathlib import Path

import pytest

import foldchunk
from foldchunk import FoldchunkError, Settings, fold, read_results
from foldchunk.base import locks
from foldchunk.base.units import MIB
from foldchunk.engine import plans
from foldchunk.engine.job_run import JobRun
from foldchunk.engine.status import read_status
from foldchunk.outputs.folder import index
from foldchunk.outputs.results import ranking_score
from foldchunk.runtime import memory
from tests.commands import quick_settings, random_sequence, run, run_of
from tests.outputs.conftest import Job

JOB = {"job": ["ACDEF", "GHIK"]}


@pytest.fixture
def settings(small_data):
    return quick_settings(small_data, num_recycle=0)


def files_in(outdir):
    return {path: path.read_bytes() for path in outdir.rglob("*") if path.is_file() and path.name != "log.txt"}


def take_for_dead(outdir):
    """What another node does to the leases of a copy that has been suspended."""
    for lease in *outdir.glob(".foldchunk.runs/*"), *outdir.glob(".foldchunk/.batch/claims/*"):
        lease.unlink()


@pytest.mark.parametrize("recycles", [0, 2], ids=["in its last pass", "with passes to go"])
def test_a_woken_copy_leaves_a_corrected_sequences_results_alone(recycles, settings, tmp_path):
    settings, corrected = replace(settings, num_models=2, num_recycle=recycles, checkpoint_interval=0), {}

    def while_suspended(_):
        assert not corrected, "it must stop at once"
        take_for_dead(tmp_path)
        fold({"job": ["ACDEW", "GHIK"]}, tmp_path, replace(settings, num_recycle=0))
        corrected.update(files_in(tmp_path))

    with pytest.raises(FoldchunkError, match="another run has used the folder since") as raised:
        fold({**JOB, "later": ["MNP", "QRS"]}, tmp_path, settings, on_pass=while_suspended)
    assert raised.value.exit_status == 1  # Under 75 a script would requeue it.
    assert files_in(tmp_path).items() <= corrected.items()
    assert [(job.chains[0], job.finished) for job in read_results(tmp_path)] == [("ACDEW", True)]


def test_a_woken_copy_joins_again_while_the_folder_is_still_its_commands(settings, tmp_path):
    woken = []
    (job,) = fold(JOB, tmp_path, settings, on_pass=lambda _: woken.append(woken or take_for_dead(tmp_path)))
    assert job.finished and len(woken) == 2


@pytest.mark.parametrize("dated", [0, 3600], ids=["a copy of a live folder", "a dead node whose clock ran ahead"])
def test_leases_that_nobody_holds_do_not_stand_for_work(dated, settings, tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.5)
    live, copy, results = tmp_path / "live", tmp_path / "copy", []

    def meanwhile(_):
        shutil.copytree(live, copy)
        for lease in (*copy.glob(".foldchunk.runs/*"), *copy.glob(".foldchunk/.batch/claims/*")) if dated else ():
            lease.write_text(lease.read_text().replace(socket.gethostname(), "elsewhere"))
            os.utime(lease, (time.time() + dated,) * 2)
        assert [each.state for each in read_status(copy)] == ["stopped"]
        results.extend(fold(JOB, copy, settings))

    fold(JOB, live, settings, on_pass=meanwhile)
    assert [job.finished for job in results] == [True]


def test_results_of_a_gpu_are_zipped_on_a_node_that_could_not_have_made_them(settings, tmp_path, monkeypatch, caplog):
    (before,) = fold(JOB, tmp_path, replace(settings, precision="bf16"))[0].models
    structure = before.cif_path.read_bytes()
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr(plans, "MAX_RESIDUES_ON_UNASKED_CPU", 5)
    elsewhere = replace(settings, device=None, zip=True)
    (job,) = fold(JOB, tmp_path, elsewhere, on_pass=pytest.fail)
    assert job.finished and structure in (tmp_path / "job.result.zip").read_bytes()
    with pytest.raises(FoldchunkError, match="--device cpu runs it anyway"):
        fold(JOB, tmp_path, replace(elsewhere, num_models=2))
    assert "job, model 1, seed 0 was made in bf16, and the job's other models will be made in fp32" in caplog.text


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"precision": "bf16"}, "--precision fp32 (now bf16)"),
        ({"num_recycle": 1}, "--num-recycle 0 (now 1)"),
        ({"use_dropout": True}, "--use-dropout off (now on)"),
    ],
)
def test_the_log_names_what_differs_before_a_result_is_computed_again(change, named, settings, tmp_path):
    fold(JOB, tmp_path, settings)
    (tmp_path / "log.txt").unlink()
    fold(JOB, tmp_path, replace(settings, **change))
    before_the_first_pass = (tmp_path / "log.txt").read_text().partition("recycle=")[0]
    assert f"1 finished model will be computed again, having been made with {named}." in before_the_first_pass


@pytest.mark.parametrize("dropout", [False, True])
def test_seeds_are_said_to_rank_together_only_if_they_can(dropout, settings, tmp_path, caplog):
    fold(JOB, tmp_path, settings)
    fold(JOB, tmp_path, replace(settings, random_seed=1, use_dropout=dropout))
    assert ("To rank all together" in caplog.text) != dropout
    assert ("--use-dropout off (now on), so no command ranks both" in caplog.text) == dropout
    if not dropout:
        assert len(fold(JOB, tmp_path, replace(settings, num_seeds=2), on_pass=pytest.fail)[0].models) == 2
    assert not (tmp_path / "superseded").exists()


def test_models_added_to_a_finished_job_are_placed_by_their_scores(tmp_path):
    job = Job(tmp_path, ["MKT", "GS"], skip_output=["plots"])
    job.write(1, iptm=0.2)
    job.finish(1)
    job.writer.reopen()
    job.write(2, iptm=0.9)
    assert [(each.model, each.rank) for each in read_status(job.outdir)] == [(2, 1), (1, 2)]
    scores = [ranking_score(each, "auto") for each in read_results(job.outdir)[0].models]
    assert scores == sorted(scores, reverse=True)


def test_status_between_two_jobs_knows_that_the_batch_is_alive(settings, tmp_path, monkeypatch, capsys):
    introduce, shown = JobRun._introduce, []

    def asking(self):
        if not shown:
            assert run("status", tmp_path) == 0
            shown.append(capsys.readouterr().out)
        introduce(self)

    monkeypatch.setattr(JobRun, "_introduce", asking)
    fold(JOB, tmp_path, settings)
    assert "The fold is running" in shown[0] and "resume" not in shown[0]


def test_status_reads_the_names_in_a_zip_file_once(tmp_path, monkeypatch):
    job, parsed, parse = Job(tmp_path, ["M"], zip=True, skip_output=["plots"]), [], index.parse
    for number in range(1, 6):
        job.write(number)
    job.finish(*range(1, 6))
    monkeypatch.setattr(index, "parse", lambda folder, name: parsed.append(name) or parse(folder, name))
    assert len(read_status(job.outdir)) == 5
    assert len(parsed) == len(set(parsed))


class Killed(BaseException):
    pass


def test_a_kill_at_any_rename_leaves_the_kept_state_whole(settings, tmp_path, monkeypatch):
    settings, replace_file = replace(settings, keep_state=True), Path.replace

    def kept_files(outdir):
        (state,) = outdir.glob(".foldchunk/job/*/state-*")
        return sorted(path.name for path in state.rglob("*.*") if not path.name.startswith("."))

    fold(JOB, tmp_path / "unbroken", settings)
    for fatal in itertools.count():
        outdir, renames = tmp_path / str(fatal), itertools.count()

        def dying(path, target, fatal=fatal, renames=renames):
            # Only those from the first into the kept state until the model's record can matter.
            if ("state-" in str(target) or "_record_" in str(target)) and next(renames) == fatal:
                raise Killed
            return replace_file(path, target)

        try:
            with monkeypatch.context() as patch:
                patch.setattr(Path, "replace", dying)
                fold(JOB, outdir, settings)
            break
        except Killed:
            fold(JOB, outdir, settings)
        assert kept_files(outdir) == kept_files(tmp_path / "unbroken"), fatal
    assert fatal >= 4 and "identity.json" in kept_files(outdir)


@pytest.mark.parametrize(
    ("chains", "more"),
    [
        (["W" * 150, "W" * 130], {}),
        (["WW"] * 40, {"calc_extra_ptm": True}),
        (["W" * 40], {"save_recycles": True, "save_distogram": True, "save_pair_representations": True, "zip": True}),
    ],
)
def test_the_plan_bounds_what_is_written(chains, more, tmp_path):
    more = {"num_models": 2, "num_recycle": 3, "skip_output": ["plots"], **more}
    job = Job(tmp_path, chains, **more)
    job.write(1)
    job.write(2)
    job.finish(1, 2)
    (plan,) = foldchunk.plan({"job": chains}, Settings(**more), gpu="a100-80gb")
    written = sum(map(len, job.contents().values()))
    assert written <= plan.result_bytes <= 1.5 * written + MIB


def test_the_plan_for_4096_residues_counts_both_copies_of_the_pae():
    (plan,) = foldchunk.plan(4096, Settings(num_models=1), gpu="a100-80gb")
    assert 254e6 < plan.result_bytes < 300e6  # A fold wrote 254 MB.


@pytest.mark.parametrize("can_reset", [True, False])
def test_a_small_job_does_not_record_the_peak_of_a_larger_one(can_reset, settings, tmp_path, monkeypatch):
    if not can_reset:
        monkeypatch.setattr(memory, "_PEAK_RESET", tmp_path / "absent" / "file")
    jobs = {name: [random_sequence(length), "AC"] for name, length in (("large", 140), ("small", 18))}
    results = fold(jobs, tmp_path, settings)
    large, small = (run_of(job.models[0])["measured"] for job in results)
    assert small["peak_bytes"] < 0.6 * large["peak_bytes"] if can_reset else small["peak_bytes"] is None
