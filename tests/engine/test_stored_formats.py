"""What earlier releases stored is still recognised."""

import io
import json
import re
import subprocess
import tarfile
import zipfile
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np
import pytest

import foldchunk
from foldchunk import Settings, read_results
from foldchunk.engine import identity
from foldchunk.engine.identity import Identity
from foldchunk.engine.preparation import WeightFiles
from foldchunk.engine.status import read_status
from foldchunk.protein.prediction import ModelId
from foldchunk.protein.sequences import job_from_sequences
from foldchunk.search.pipeline import prepare_features
from foldchunk.settings.alignments import AlignmentOptions
from tests.cases import rms
from tests.commands import fasta, finish, heteromer_fold, random_sequence, run, run_of, start, wait_until
from tests.paths import ROOT
from tests.search.mock_server import MockServer


def test_the_key_of_a_result_never_changes():
    job = job_from_sequences("job", ["ACDEF", "GHIK", "ACDEF"])
    digest = prepare_features(job, AlignmentOptions(msa_mode="single_sequence"), monomer=False).digest()
    model = ModelId("alphafold2_multimer_v3", 1, 0)
    assert (
        Identity.of(Settings(), model, digest, "0" * 64, "bf16").key
        == "96610b098d52f62249cdd00d96857264b6c05c26940c799cf40aaacbe4541e8f"
    )


def key_of(settings):
    return Identity.of(settings, ModelId("alphafold2_multimer_v3", 1, 0), "features", "weights", "bf16").key


def test_every_setting_is_classed_once():
    groups = identity.KEYED_BY_EFFECT, identity.CHOICE_OF_RESULTS, identity.WAY_OF_WORKING, {"use_dropout", "patience"}
    assert sorted(name for group in groups for name in group) == sorted(field.name for field in fields(Settings))
    assert identity.keyed_by_value(Settings()) == ["patience", "use_dropout"]


def test_settings_that_change_a_result_change_its_key_and_no_others_do():
    changes = {"num_recycle": 1, "recycle_early_stop_tolerance": 0, "max_msa": (4, 8), "msa_noise": False}
    changes |= {"use_dropout": True, "patience": 4}
    keys = {key_of(Settings(**{name: value})) for name, value in changes.items()}
    assert len(keys | {key_of(Settings())}) == len(changes) + 1
    harmless = Settings(gpus=2, workers=2, keep_state=True, save_distogram=True, zip=True, rank="plddt", num_seeds=3)
    assert key_of(Settings(patience=4, rank="plddt")) not in keys
    assert key_of(harmless) == key_of(Settings())


def test_a_setting_that_nobody_classed_changes_the_key_once_it_is_used():
    @dataclass(frozen=True, kw_only=True)
    class Later(Settings):
        temperature: float = 1.0

    assert key_of(Later()) == key_of(Settings()) != key_of(replace(Later(), temperature=2.0))


def stored_by(release, folder, monkeypatch):
    with zipfile.ZipFile(Path(__file__).with_name(f"stored_by_{release}.zip")) as archive:
        archive.extractall(folder)
    # The same arrays make a file of other bytes under other versions of Python.
    models = [model for job in read_results(folder / "out") for model in job.models]
    records = {each.model: json.loads(each.record_path.read_text()) for each in models}
    monkeypatch.setattr(WeightFiles, "digest", lambda _, model: records[model]["run"]["hashes"]["weights"])
    return folder / "out"


def test_results_a_checkpoint_and_alignments_of_release_0_1_open_and_resume(small_data, tmp_path, monkeypatch, capfd):
    """Release 0.1 wrote the archive: `msa` against the mock server, then this fold, stopped in its last prediction."""
    outdir = stored_by("0.1", tmp_path, monkeypatch)
    halfway, ranked = read_results(outdir)
    assert (halfway.finished, len(halfway.models), [model.rank for model in ranked.models]) == (False, 1, [1, 2])
    assert ranked.models[0].pae().shape == (9, 9)
    states = [(each.job, each.model, each.state, each.passes) for each in read_status(outdir)]
    assert states[:2] == [("halfway", 1, "done", 2), ("halfway", 2, "stopped", 1)]

    structure = ranked.models[0].cif_path.read_bytes()
    flags = ["--device", "cpu", "--num-models", 2, "--num-recycle", 1, "--max-msa", "3:4", "--data", small_data]
    assert run("fold", tmp_path / "jobs.csv", outdir, "--alignments", tmp_path / "msas", *flags) == 0
    errors = capfd.readouterr().err
    assert errors.count("already finished") == 3
    assert "halfway, model 2, seed 0: resuming from a checkpoint, in pass 2" in errors
    assert ranked.models[0].cif_path.read_bytes() == structure
    (resumed,) = [each for each in read_results(outdir)[0].models if each.model.number == 2]
    assert rms(resumed.positions(), np.load(tmp_path / "resumed_positions.npy")) <= 0.002


def test_results_a_checkpoint_and_kept_states_of_release_0_2_open_and_resume(small_data, tmp_path, monkeypatch, capfd):
    """Release 0.2 wrote the archive: this fold with one recycle, stopped within its last pass, and unbroken runs."""
    outdir, unbroken = stored_by("0.2", tmp_path, monkeypatch), np.load(tmp_path / "unbroken.npz")
    finished, halfway = read_results(outdir)
    assert (finished.finished, halfway.finished, len(halfway.models)) == (True, False, 1)
    best = finished.models[0]
    arrays = best.single_representation(), best.pair_representation(), best.distogram(), best.contacts()
    assert [array.shape for array in arrays] == [(7, 256), (7, 7, 128), (7, 7, 64), (7, 7)]
    states = [(each.state, each.passes, [kept.kind for kept in each.checkpoints]) for each in read_status(outdir)]
    assert states == [("done", 2, ["state"])] * 3 + [("stopped", 1, ["checkpoint"])]

    def log_of_fold_with(recycles):
        flags = "--device cpu --num-models 2 --msa-mode single_sequence --keep-state --save-all --skip-output plots"
        words = ["fold", tmp_path / "jobs.csv", outdir, "--data", small_data, "--num-recycle", recycles]
        assert run(*words, *flags.split()) == 0
        for job in read_results(outdir):
            for each in job.models:
                assert rms(each.positions(), unbroken[f"{job.name} {each.model.number} {recycles}"]) <= 0.002
                assert len(each.recycle_paths) == recycles + 1
        return capfd.readouterr().err

    files = {path: path.read_bytes() for path in outdir.glob("finished*")}
    log = log_of_fold_with(1)
    assert log.count("already finished") == 3
    assert "halfway, model 2, seed 0: resuming from a checkpoint, in pass 2 at Evoformer block 1 of 1" in log
    assert files == {path: path.read_bytes() for path in outdir.glob("finished*")}
    log = log_of_fold_with(2)
    assert log.count("continuing from the state kept after pass 2") == log.count(" recycle=") == 4


RELEASES = {"0.1.0": "53a0dae", "0.2.0": "036db25", "0.3.0": "2b67f78"}


def source_of(release, folder):
    """A folder in which `python -m foldchunk` runs that release."""
    words = ["git", "archive", RELEASES[release], "foldchunk", "kernels", "configs"]
    if (source := subprocess.run(words, cwd=ROOT, stdout=subprocess.PIPE)).returncode:
        pytest.skip("this clone's history lacks the release")
    with tarfile.open(fileobj=io.BytesIO(source.stdout)) as archive:
        archive.extractall(folder / "source", filter="data")
    return folder / "source"


@pytest.mark.exhaustive
@pytest.mark.parametrize("release", RELEASES)
def test_what_a_release_searched_finished_and_began_is_not_done_again(release, small_data, tmp_path, capfd):
    old, outdir = source_of(release, tmp_path), tmp_path / "out"
    source = fasta(tmp_path, random_sequence(30), "GHIKLMN")
    with MockServer() as server:
        search = "--msa-mode", "mmseqs2_uniref_env", "--host-url", server.url
        finish(start("msa", source, tmp_path / "msas", *search, cwd=old))
        searches = len(server.submissions)
        assert run("msa", source, tmp_path / "from_cache", *search) == 0
        assert len(server.submissions) == searches > 0

    flags = ["--device", "cpu", "--data", small_data, "--num-models", 2, "--num-recycle", 3]
    flags += ["--recycle-early-stop-tolerance", 0, "--alignments", tmp_path / "msas"]
    process, log = start("fold", source, outdir, *flags, cwd=old), outdir / "log.txt"
    wait_until(lambda: log.exists() and "model 2, seed 0: pass 1 of" in log.read_text(), process)
    process.terminate()
    finish(process, 75)
    assert run("fold", source, outdir, *flags) == 0
    errors = capfd.readouterr().err
    assert "model 1, seed 0: already finished" in errors and "model 2, seed 0: resuming from a checkpoint" in errors
    assert run("fold", source, tmp_path / "unbroken", *flags[:-1], tmp_path / "from_cache") == 0
    (resumed,), (unbroken,) = read_results(outdir), read_results(tmp_path / "unbroken")
    for ours, theirs in zip(resumed.models, unbroken.models, strict=True):
        assert rms(ours.positions(), theirs.positions()) <= 0.002
    assert {run_of(model)["versions"]["foldchunk"] for model in resumed.models} == {release, foldchunk.__version__}
    assert resumed.finished and not (outdir / "superseded").exists()


@pytest.mark.exhaustive
def test_a_result_with_a_pass_after_convergence_stays_finished_and_can_be_had_again(small_data, tmp_path, capfd):
    source, outdir = fasta(tmp_path, "ACDEF", "GHIK"), tmp_path / "out"
    flags = ["--device", "cpu", "--data", small_data, "--num-models", 1, "--msa-mode", "single_sequence"]
    tolerance = "--recycle-early-stop-tolerance"
    finish(start("fold", source, outdir, *flags, tolerance, 5, cwd=source_of("0.3.0", tmp_path)))
    assert run("fold", source, outdir, *flags, tolerance, 5) == 0
    assert "already finished" in capfd.readouterr().err
    (then,) = read_results(outdir)[0].models
    assert run("fold", source, tmp_path / "now", *flags, tolerance, 5) == 0
    assert read_results(tmp_path / "now")[0].models[0].passes == then.passes - 1
    assert run("fold", source, tmp_path / "again", *flags, tolerance, 0, "--num-recycle", then.passes - 1) == 0
    assert rms(read_results(tmp_path / "again")[0].models[0].positions(), then.positions()) <= 0.002


@pytest.mark.exhaustive
@pytest.mark.parametrize("release", ["0.2.0", "0.3.0"])
@pytest.mark.parametrize(
    "flags",
    [
        "--schedule whole --block-rows 16",
        "--schedule shells-parked --block-rows 7 --precision bf16 --use-dropout",
        "--schedule shells --block-rows 16 --gpus 2",
    ],
)
def test_a_fold_gives_the_bits_of_a_release(flags, release, small_data, tmp_path):
    """Bits depend on the processor, so the release is taken from the history and run here.

    The structure module rounds differently from release 0.4 on, so only its atoms and pLDDT may differ at all.
    """
    flags = [*flags.split(), "--num-models", 2, "--num-recycle", 2, "--save-all", "--calc-extra-ptm"]
    for name, folder in ("then", source_of(release, tmp_path)), ("now", ROOT):
        finish(start(*heteromer_fold(tmp_path / name, small_data, *flags), cwd=folder))

    names = sorted(path.name for path in (tmp_path / "then").glob("input*"))
    assert len(names) > 30 and names == sorted(path.name for path in (tmp_path / "now").glob("input*"))
    for name in names:
        then, now = ((tmp_path / folder / name).read_bytes() for folder in ("then", "now"))
        if name.endswith((".cif", ".pdb")):
            now = now.replace(foldchunk.__version__.encode(), release.encode())
        if "_record_" in name or "_summary" in name:
            then, now = json.loads(then), json.loads(now)
            keys = then.keys() - {"run", "foldchunk_version", "checksums"}  # The last covers the versions too.
            then, now = (json.dumps({key: each[key] for key in keys}).encode() for each in (then, now))
        if "_pae_alphafold" in name:
            then, now = (np.load(io.BytesIO(each)) for each in (then, now))
            assert then.keys() == now.keys() and np.array_equal(now["pae"], then["pae"])
            for key in then:
                np.testing.assert_allclose(now[key], then[key], rtol=0, atol=2e-4)
        elif name.endswith((".cif", ".pdb", ".json")) and "aligned_error" not in name:
            assert_alike_but_for_rounding(now, then)
        else:
            assert now == then or name.endswith(".png" if release == "0.2.0" else "_plddt.png"), name


def assert_alike_but_for_rounding(now, then):
    """Require the same words, and numbers that differ only in their last digit or by the rounding of fp32."""
    now, then = (re.split(rb" *(-?\d+\.\d+)", each) for each in (now, then))
    assert now[::2] == then[::2]
    for ours, theirs in zip(now[1::2], then[1::2], strict=True):
        last_digit = 10.0 ** -max(len(each.split(b".")[1]) for each in (ours, theirs))
        assert float(ours) == pytest.approx(float(theirs), abs=1.01 * last_digit, rel=1e-5)
