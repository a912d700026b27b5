"""Folds as users start them."""

import json
import logging
import os
import pty
import runpy
import shutil
import signal
import subprocess
import sys
import zipfile
from contextlib import suppress

import gemmi
import numpy as np
import pytest

import foldchunk
from foldchunk import read_results
from foldchunk.checks.selfcheck import ORDERED, SEQUENCE, known_structure, rmsd_from_known
from foldchunk.engine import preparation
from foldchunk.outputs.folder.writer import JobWriter
from tests.cases import rms
from tests.commands import (
    COMMAND,
    HETEROMER,
    NO_PLOTS,
    QUICK,
    best,
    fasta,
    fold_sequences,
    heteromer_fold,
    random_sequence,
    record_of,
    run,
)
from tests.paths import ROOT, external
from tests.search.databases import build_databases
from tests.search.mock_server import MockServer, replaying
from tests.search.structures import pdb_text


def chains_in(model):
    structure = gemmi.read_structure(str(model.cif_path))
    return [gemmi.one_letter_code([residue.name for residue in chain]) for chain in structure[0]]


def test_alternating_chains_keep_their_order(small_data, tmp_path):
    a, b, flags = "ACDEF", "GHIKLMN", ["--no-msa-noise", *NO_PLOTS]
    assert fold_sequences(tmp_path, small_data, a, b, a, b, flags=flags, out="abab") == 0
    assert fold_sequences(tmp_path, small_data, a, a, b, b, flags=flags, out="aabb") == 0
    mixed, grouped = best(tmp_path / "abab"), best(tmp_path / "aabb")
    assert chains_in(mixed) == [a, b, a, b]
    order = np.r_[0:5, 10:17, 5:10, 17:24]
    scores = json.loads(mixed.scores_path.read_text())
    assert rms(mixed.positions(), grouped.positions()[order]) <= 1e-3
    np.testing.assert_allclose(scores["plddt"], grouped.plddt()[order], atol=0.011)
    np.testing.assert_allclose(scores["pae"], grouped.pae()[np.ix_(order, order)], atol=0.011)


def test_seventy_chains(small_data, tmp_path):
    assert fold_sequences(tmp_path, small_data, *["RI", "IK"] * 35) == 0
    assert chains_in(best(tmp_path / "out")) == ["RI", "IK"] * 35
    assert best(tmp_path / "out").pdb_path is None


def test_a_failed_job_does_not_stop_the_batch(small_data, tmp_path, capsys):
    source = tmp_path / "jobs.fasta"
    source.write_text(f">first\nACD:EF\n>huge\n{'A' * 3000}:CC\n>last\nGHIKL\n")
    assert (
        run(
            "fold",
            source,
            tmp_path / "out",
            "--data",
            small_data,
            "--msa-mode",
            "single_sequence",
            *QUICK,
            *NO_PLOTS,
            "--memory-limit",
            "1GiB",
        )
        == 1
    )
    errors = capsys.readouterr().err
    assert "1 of 3 jobs failed:\n  huge does not fit" in errors
    assert errors.index("huge does not fit") < errors.index("pass 1 of")
    types = {job.name: job.models[0].model.model_type for job in read_results(tmp_path / "out")}
    assert types == {"first": "alphafold2_multimer_v3", "last": "alphafold2_ptm"}


def test_models_and_seeds_are_ranked_and_recorded(small_data, tmp_path):
    flags = ["--num-models", 2, "--model-order", "2,1", "--num-seeds", 2, "--random-seed", 5, "--rank", "plddt"]
    flags += NO_PLOTS
    assert fold_sequences(tmp_path, small_data, "ACDEFGHIKL", "MNPQRS", flags=flags) == 0
    models = read_results(tmp_path / "out")[0].models
    assert {(result.model.number, result.model.seed) for result in models} == {(1, 5), (2, 5), (1, 6), (2, 6)}
    assert models[0].mean_plddt > models[-1].mean_plddt
    assert models[0].cif_path.name == f"job_unrelaxed_rank_001_{models[0].model.tag}.cif"
    record = record_of(tmp_path / "out")
    assert record["versions"]["foldchunk"] == foldchunk.__version__
    assert record["settings"]["rank"] == "plddt"
    assert len(record["hashes"]["weights"]) == 64
    assert record["measured"]["seconds"] > 0
    log = (tmp_path / "out" / "log.txt").read_text()
    assert log.index("estimated") < log.index("pass 1 of") < log.index("peak memory measured")

    assert (
        fold_sequences(tmp_path, small_data, "ACDEFGHIKL", "MNPQRS", flags=[*flags, "--stop-at-score", 1], out="early")
        == 0
    )
    assert [result.model.number for result in read_results(tmp_path / "early")[0].models] == [2]


def test_fold_follows_the_plan_that_plan_prints(small_data, tmp_path, capsys):
    fold, source, outdir, *flags = heteromer_fold(tmp_path, small_data, "--memory-limit", "30MiB", *NO_PLOTS)
    assert run("plan", source, *flags, "--json") == 0
    (printed,) = json.loads(capsys.readouterr().out)
    assert run(fold, source, outdir, *flags) == 0
    assert record_of(tmp_path)["plan"] == printed


@pytest.mark.parametrize(
    ("flags", "status", "message"), [(["--memory-limit", "2GiB"], 3, "What would fit"), ([], 2, "--device cpu")]
)
def test_a_large_job_is_refused_before_any_search_or_download(flags, status, message, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with MockServer() as server:
        source = fasta(tmp_path, "A" * 1500, "C" * 1500)
        assert (
            run("fold", source, tmp_path / "out", "--msa-mode", "mmseqs2_uniref_env", "--host-url", server.url, *flags)
            == status
        )
    assert message in capsys.readouterr().err
    assert not server.submissions


def test_fasta_against_a_recorded_server_then_offline(small_data, tmp_path):
    source, flags = external("real/3g5o/3g5o.fasta"), ["--data", small_data, "--max-msa", "16:32", *QUICK]
    with MockServer(replaying(external("real/3g5o/server")), at_once=True) as server:
        search = ["--msa-mode", "mmseqs2_uniref_env", "--host-url", server.url]
        assert run("fold", source, tmp_path / "out", *search, *flags) == 0
        assert run("msa", source, tmp_path / "msas", *search) == 0
    assert "the alignment has 4,081 rows" in (tmp_path / "out" / "log.txt").read_text()
    assert run("fold", source, tmp_path / "out", "--alignments", tmp_path / "msas", *flags) == 0
    assert "already finished" in (tmp_path / "out" / "log.txt").read_text()


@pytest.mark.skipif(not shutil.which("jackhmmer"), reason="HMMER is not installed")
def test_jackhmmer_and_a_template_lead_to_a_fold(small_data, tmp_path):
    chains = random_sequence(44, 1), random_sequence(41, 2)
    search = build_databases(tmp_path, chains)
    (tmp_path / "my model.pdb").write_text(pdb_text({"B": chains[0]}))
    flags = [
        "--msa-mode",
        "jackhmmer",
        "--database",
        search.databases[0],
        "--pairing-database",
        search.pairing_database,
    ]
    flags += ["--custom-template-path", tmp_path / "my model.pdb"]
    assert run("fold", fasta(tmp_path, *chains), tmp_path / "out", "--data", small_data, *QUICK, *flags) == 0
    assert "5 paired rows" in (tmp_path / "out" / "log.txt").read_text()
    assert record_of(tmp_path / "out")["plan"]["template_slots"] == 4


@pytest.mark.parametrize(
    ("model_type", "order"), [("alphafold2_ptm", "1"), ("alphafold2_ptm", "3"), ("alphafold2_multimer_v2", "1")]
)
def test_other_models_fold_a_complex(model_type, order, small_data, tmp_path):
    assert (
        fold_sequences(
            tmp_path, small_data, "ACDXEF", "GHIK", flags=["--model-type", model_type, "--model-order", order]
        )
        == 0
    )
    assert best(tmp_path / "out").model.tag == f"{model_type}_model_{order}_seed_000"
    assert 0 < best(tmp_path / "out").iptm < 1


def test_missing_weights_are_never_replaced_by_untrained_ones(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("FOLDCHUNK_OFFLINE", "1")
    assert fold_sequences(tmp_path, tmp_path / "empty", "ACDEF", "GHIK") == 1
    assert "foldchunk weights --data" in capsys.readouterr().err
    assert read_results(tmp_path / "out") == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--msa-mode"),
        (["--max-msa", "512"], "508:2048"),
        (["--max-msa", "4:8", "--model-type", "alphafold2_ptm", "--msa-mode", "single_sequence"], "at least 5"),
        (["--model-order", "1,7"], "1 to 5"),
        (["--memory-limit", "lots"], "20GiB"),
        (["--precision", "fp8"], "bf16, fp16, fp32"),
        (["--num-recycle", "-1"], "at least 0"),
        (["--num-models", "9"], "--num-seeds"),
        (["--kernels", "triton"], "TRITON_INTERPRET"),
        (["--num-ensemble", "8"], "--num-seeds"),
        (["--chunk_size=4"], "--memory-limit"),
    ],
)
def test_bad_usage_exits_2_with_the_remedy(flags, message, tmp_path, capsys):
    assert run("fold", fasta(tmp_path, "ACD", "EF"), tmp_path / "out", *QUICK, *flags) == 2
    errors = capsys.readouterr().err
    assert message in errors.partition("error:")[2]
    assert "Traceback" not in errors


def test_a_bad_file_is_named_before_weights_are_looked_for(tmp_path, capsys):
    assert fold_sequences(tmp_path, tmp_path / "empty", "ACDEF", "GH?K", flags=["--debug"]) == 2
    errors = capsys.readouterr().err
    assert "job.fasta, line 4" in errors
    assert "Traceback" in errors


def test_a_colabfold_command_line_works(small_data, tmp_path):
    source = tmp_path / "query.csv"
    source.write_text("id,sequence\npair,ACDEF:GHIK\n")
    flags = (
        "--msa-mode single_sequence --model-type alphafold2_multimer_v3 --num-recycle 1 --num-models 1 --max-seq 16 "
    )
    flags += "--max-extra-seq 32 --use-gpu-relax --sort-queries-by length "
    flags += "--use-pallas true --recompile-padding=10 --num-ensemble 1 --rank multimer"
    assert run("fold", "--data", small_data, *flags.split(), source, tmp_path / "out", "--device", "cpu") == 0
    assert (tmp_path / "out" / "pair_scores_rank_001_alphafold2_multimer_v3_model_1_seed_000.json").exists()
    assert record_of(tmp_path / "out")["model"]["extra_rows"] == 32


def test_colabfolds_output_flags_work_together(small_data, tmp_path):
    flags = "--jobname_prefix my_run --zip --save_all --skip-output plots --calc-extra-ptm --use-dropout --copies 2:1"
    assert fold_sequences(tmp_path, small_data, "ACDEF", "GHIK", flags=flags.split()) == 0
    names = zipfile.ZipFile(tmp_path / "out" / "my_run_0.result.zip").namelist()
    for part in ".r0.pdb", "_single_repr_", "_pair_repr_", "_distogram_", "_contacts_", "_scores_":
        assert any(part in name for name in names)
    assert not any(name.endswith(".png") for name in names)
    assert "Query 1/1: my_run_0 (length 14)" in (tmp_path / "out" / "log.txt").read_text()


def test_relaxation_of_a_nonsense_model_cannot_fail_the_job(small_data, tmp_path):
    pytest.importorskip("openmm")
    flags = ["--amber", "--relax-timeout", 3, *NO_PLOTS]
    assert fold_sequences(tmp_path, small_data, "ACXEF", "GHIK", flags=flags) == 0
    assert "relaxing rank 1" in (tmp_path / "out" / "log.txt").read_text()
    assert best(tmp_path / "out").cif_path.exists()


def test_a_terminal_gets_a_progress_bar(small_data, tmp_path):
    reader, terminal = pty.openpty()
    words = map(str, heteromer_fold(tmp_path, small_data, "--num-recycle", 1, *NO_PLOTS))
    with subprocess.Popen(
        [*COMMAND, *words], stderr=terminal, env={**os.environ, "TERM": "xterm", "COLUMNS": "200"}
    ) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # Linux reports the end of a terminal's output as an error.
            while chunk := os.read(reader, 4096):
                shown += chunk
    os.close(reader)
    assert process.returncode == 0
    assert b"%" in shown.partition(b"pass 1 of at most 2")[2]
    assert "\x1b" not in (tmp_path / "log.txt").read_text()


def test_a_failed_self_check_says_that_it_has_never_passed(small_data, capsys):
    assert run("selfcheck", "--data", small_data, "--num-recycle", 0, "--device", "cpu") == 1
    output = capsys.readouterr()
    assert output.out.startswith("FAIL: the GCN4 leucine zipper is")
    assert "never been seen to pass" in output.err


@pytest.mark.exhaustive
def test_untrained_weights_fail_the_self_check_and_say_what_they_are(capsys):
    assert run("selfcheck", "--untrained", "--num-recycle", 0, "--device", "cpu") == 1
    output = capsys.readouterr()
    assert output.out.startswith("FAIL: the GCN4 leucine zipper is")
    assert "gcn4_UNTRAINED_unrelaxed_rank_001" in output.err


def test_the_self_check_accepts_the_known_structure_but_not_its_mirror_image():
    known = known_structure()
    np.testing.assert_allclose(np.linalg.norm(np.diff(known, axis=1), axis=-1), 3.8, atol=0.15)
    positions = np.zeros((2, len(SEQUENCE), 37, 3))
    positions[:, ORDERED, 1] = known[..., [1, 2, 0]] + 30
    assert rmsd_from_known(positions.reshape(-1, 37, 3)) < 1e-6
    assert rmsd_from_known(-positions.reshape(-1, 37, 3)) > 2.5


def test_the_python_example(small_data, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("FOLDCHUNK_DATA", str(small_data))
    monkeypatch.setattr(sys, "argv", ["example", str(tmp_path)])
    runpy.run_path(str(ROOT / "examples" / "fold_from_python.py"))
    assert best(tmp_path).pae().shape == (2 * len(SEQUENCE),) * 2
    assert "Recycle 1: ipTM" in capsys.readouterr().out


def test_python_callers_see_warnings_and_may_give_paths_as_text(small_data, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(logging.getLogger("foldchunk"), "propagate", False)  # as if logging were not set up
    search = foldchunk.AlignmentOptions(alignments=str(HETEROMER / "msas"))
    quick = {"num_models": 1, "num_recycle": 0, "device": "cpu", "skip_output": ("plots",)}
    settings = foldchunk.Settings(data=str(small_data / "params"), search=search, **quick)
    foldchunk.fold(str(HETEROMER / "input.fasta"), str(tmp_path), settings)
    errors = capsys.readouterr().err
    assert "not the official file" in errors
    assert "pass 1 of" not in errors


def test_input_and_output_folder_cannot_be_swapped_or_the_same(tmp_path, capsys):
    assert run("fold", tmp_path / "out", tmp_path / "new.fasta") == 2
    assert not (tmp_path / "new.fasta").exists()
    assert run("fold", fasta(tmp_path, "ACD").parent, tmp_path) == 2
    assert "is the input folder" in capsys.readouterr().err


def test_a_job_that_exhausts_the_host_fails_alone_and_a_late_signal_ends_the_batch(
    small_data, tmp_path, monkeypatch, capsys
):
    prepare, write, prepared = preparation.prepare_features, JobWriter.write, []

    def preparing(job, *args, **options):
        prepared.append(job.name)
        if job.name == "a":
            raise MemoryError
        return prepare(job, *args, **options)

    monkeypatch.setattr(preparation, "prepare_features", preparing)
    monkeypatch.setattr(
        JobWriter, "write", lambda *args, **options: os.kill(os.getpid(), signal.SIGTERM) or write(*args, **options)
    )
    (tmp_path / "jobs.csv").write_text("id,sequence\na,ACD:EF\nb,GHI:KL\nc,MNP:QR\n")
    flags = ["--data", small_data, "--msa-mode", "single_sequence", *QUICK]
    assert run("fold", tmp_path / "jobs.csv", tmp_path / "out", *flags) == 75
    assert prepared == ["a", "b"]
    assert "The host ran out of memory" in capsys.readouterr().err
    assert [job.name for job in read_results(tmp_path / "out") if job.finished] == ["b"]
