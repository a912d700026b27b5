"""`plan --sbatch` finds what would make the fold fail, with no request and no new file."""

import re
import shlex
from dataclasses import replace

import pytest

import foldchunk
from foldchunk import fold
from foldchunk.engine import preflight
from foldchunk.engine.login_node import check_before_queueing
from foldchunk.inputs.reading import read_jobs
from foldchunk.outputs.relax.process import RelaxationError
from tests.commands import HETEROMER, fasta, quick_settings, run
from tests.paths import REFERENCE
from tests.search.mock_server import MockServer

STRUCTURE = REFERENCE / "complex_template" / "structure.pdb"
ALONE = ["--msa-mode", "single_sequence"]


@pytest.fixture
def plan(tmp_path, capfd):
    def planned(*flags, source=None, outdir=tmp_path / "out"):
        source = source or fasta(tmp_path, "WWWWWWWWWWCCCCCCCCCC", "HHHHHHHHHHMMMMMMMMMM")
        before = set(tmp_path.rglob("*"))
        status = run("plan", source, "--gpu", "a100-80gb", "--sbatch", outdir, *flags)
        assert set(tmp_path.rglob("*")) == before
        return status, *capfd.readouterr()

    return planned


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([*ALONE, "--complex-template", "absent.pdb"], "absent.pdb"),
        ([*ALONE, "--initial-guess", "absent.pdb"], "absent.pdb"),
        ([*ALONE, "--complex-template", STRUCTURE], "matches no chain"),
        (["--alignments", "not made yet", "--complex-template", STRUCTURE], "matches no chain"),
        (["--alignments", HETEROMER / "msas"], "WWWWWWWWWW"),
        ([*ALONE, "--custom-template-path", STRUCTURE], "structure.pdb"),
        ([*ALONE, "--num-relax", 1], "OpenMM"),
        ([], "gives no alignments"),
        (["--msa-mode", "jackhmmer", "--database", "not made yet"], "needs --pairing-database"),
        (["--pdb-hit-file", "not made yet", "--template-mmcif-dir", "nor this"], "gives no alignments"),
        ([*ALONE, "--alignments", "not made yet"], "Give only one"),
        (["--alignments", STRUCTURE], "not a folder"),
        (["--alignments", HETEROMER / "msas", "--template-mmcif-dir", "not made yet"], "WWWWWWWWWW"),
        (["--msa-mode", "jackhmmer", "--database", STRUCTURE], "uncompressed FASTA"),
        ([*ALONE, "--templates"], "no source"),
    ],
)
def test_what_is_sure_to_fail_gets_no_script(flags, cause, plan, monkeypatch):
    monkeypatch.setattr(preflight, "relaxation_available", lambda: False)
    status, script, errors = plan(*flags)
    assert (status, script) == (2, "") and cause in errors.partition("error:")[2]


def test_an_output_folder_that_cannot_be_made_gets_no_script(plan, tmp_path):
    (tmp_path / "file").touch()
    status, script, errors = plan(*ALONE, outdir=tmp_path / "file" / "out")
    assert (status, script) == (2, "") and "not a folder that you may write to" in errors


def test_a_sound_command_gets_a_script_and_no_remark(plan, small_data):
    folder = STRUCTURE.parent
    flags = ["--alignments", folder / "msas", "--complex-template", STRUCTURE, "--data", small_data, "--num-models", 2]
    status, script, errors = plan(*flags, source=folder / "input.fasta")
    assert status == 0 and "warning" not in errors and "--complex-template" in script


def test_nothing_is_sent_or_downloaded_and_missing_weights_are_named(plan):
    with MockServer() as server:
        status, script, errors = plan("--msa-mode", "mmseqs2_uniref_env", "--templates", "--host-url", server.url)
    assert status == 0 and script and not server.requests
    assert "lacks 5 sets of weights" in errors and "already has the weights" in errors and errors.count("warning") == 1


def test_a_tilde_that_the_shell_left_means_the_home_folder(plan, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "msas").mkdir()
    status, script, errors = plan("--data=~/weights", "--alignments=~/msas", outdir="~/out")
    words = shlex.split(script, comments=True)
    assert {f"--data={tmp_path}/weights", f"--alignments={tmp_path}/msas", f"{tmp_path}/out"} <= set(words)
    assert status == 0 and "msas is empty" in errors


@pytest.mark.parametrize(
    "flags",
    [
        ["--alignments", "not made yet"],
        ["--msa-mode", "jackhmmer", "--database", "not made yet", "--pairing-database", "not made yet"],
        [*ALONE, "--pdb-hit-file", "not made yet", "--template-mmcif-dir", HETEROMER],
    ],
)
def test_a_file_that_may_still_come_is_only_a_warning(flags, plan):
    status, script, errors = plan(*flags)
    assert status == 0 and "srun" in script and re.search("warning: The script will fail unless.*not made yet", errors)


def test_an_input_that_the_job_could_not_read_gets_no_script(plan, tmp_path):
    (folder := tmp_path / "inputs").mkdir()
    with fasta(folder, "ACDEF").open() as file:
        status, script, errors = plan(*ALONE, source=f"/dev/fd/{file.fileno()}")
    assert (status, script) == (2, "") and "Save it as a file" in errors
    (folder / "empty.fasta").touch()
    assert plan(*ALONE, source=folder)[:2] == (2, "")


def test_one_doomed_job_of_a_batch_is_refused_with_its_own_status(plan, tmp_path):
    chains = ":".join((HETEROMER / "input.fasta").read_text().split()[1::2])
    (source := tmp_path / "jobs.csv").write_text(f"id,sequence\ngood,{chains}\nbad,{'ACD' * 1000}:GHIK\n")
    status, script, errors = plan("--alignments", HETEROMER / "msas", source=source)
    assert (status, script) == (2, "") and "1 of 2 jobs" in errors
    assert plan(*ALONE, "--memory-limit", "4GiB", source=source)[:2] == (3, "")


def test_a_job_too_long_for_a_cpu_that_nobody_asked_for_gets_no_script(tmp_path, capfd, monkeypatch):
    monkeypatch.setattr("foldchunk.planning.hardware.visible_gpus", lambda: 0)
    assert run("plan", fasta(tmp_path, "ACD" * 150), *ALONE, "--sbatch", tmp_path / "out") == 2
    script, errors = capfd.readouterr()
    assert not script and "--device cpu" in errors


def test_an_openmm_that_does_not_load_is_refused(plan, monkeypatch):
    def platforms():
        raise RelaxationError("no libOpenMM")

    monkeypatch.setattr(preflight, "relaxation_available", lambda: True)
    monkeypatch.setattr(preflight, "openmm_platforms", platforms)
    status, script, errors = plan(*ALONE, "--num-relax", 1)
    assert (status, script) == (2, "") and "no libOpenMM" in errors


def test_only_the_work_that_is_left_is_counted(plan, small_data, tmp_path):
    def counts(*flags, search=ALONE):
        usual = "--data", small_data, "--num-models", 2, "--num-recycle", 0, "--workers", 8
        status, script, errors = plan(*search, *usual, *flags, source=source)
        assert status == 0
        return re.search(r"# (\d+) jobs?, (\d+) predictions?, (\d+) worker", script).groups(), errors

    (source := tmp_path / "jobs.csv").write_text("id,sequence\na,ACDEF:GHIK\n")
    fold(source, tmp_path / "out", quick_settings(small_data, num_models=2, num_recycle=0))
    left, errors = counts()
    assert left == ("0", "0", "1") and "Nothing is left" in errors and "computed again" not in errors
    assert counts("--num-seeds", 2)[0] == counts("--save-distogram")[0] == ("1", "2", "2")
    assert counts("--num-seeds", 2, "--stop-at-score", 1, "--rank", "plddt")[0] == ("0", "0", "1")
    left, errors = counts("--num-recycle", 1)
    assert left == ("1", "2", "2") and re.search(r"a: 2 finished models will be .* --num-recycle 0 \(now 1\)", errors)
    left, errors = counts(search=["--alignments", "not made yet"])
    assert left == ("1", "2", "2") and "computed again" in errors
    source.write_text(f"{source.read_text()}b,ACDEF:LMNP\n")
    left, errors = counts()
    assert left == ("1", "2", "2") and "2 of 4 predictions" in errors


def test_results_of_the_same_search_count_as_finished_with_no_request(plan, small_data, tmp_path):
    source = fasta(tmp_path, "ACDEF", "GHIK")
    fold(source, tmp_path / "out", quick_settings(small_data, num_recycle=0))
    (record,) = (tmp_path / "out").glob("*_record_*")
    record.write_text(record.read_text().replace("single_sequence", "mmseqs2_uniref_env"))
    with MockServer() as server:
        flags = ["--data", small_data, "--num-models", 1, "--num-recycle", 0]
        flags += ["--msa-mode", "mmseqs2_uniref_env", "--host-url", server.url]
        assert "0 predictions" in plan(*flags, source=source)[1]
        assert "1 prediction," in plan(*flags, "--pair-mode", "unpaired", source=source)[1]
    assert not server.requests


def test_passes_that_a_kept_state_holds_are_not_counted(small_data, tmp_path):
    source = fasta(tmp_path, "ACDEF", "GHIK")
    settings = quick_settings(small_data, num_recycle=1, keep_state=True, recycle_early_stop_tolerance=0)
    fold(source, tmp_path / "out", settings)
    longer = replace(settings, num_recycle=4)
    (whole,) = foldchunk.plan(source, longer)
    (left,) = check_before_queueing(read_jobs(source), [whole], longer, tmp_path / "out")
    assert (whole.max_passes, left.max_passes) == (5, 3) and left.total_seconds < whole.total_seconds
