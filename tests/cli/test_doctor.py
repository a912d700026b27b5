import json

import pytest
import torch

import foldchunk
from foldchunk.base.units import GIB
from foldchunk.checks import doctor
from foldchunk.checks.doctor import check_card
from foldchunk.checks.privacy import anonymous
from foldchunk.planning.hardware import Card
from tests.commands import run
from tests.forks import forking


def test_this_machine_with_two_ranks(small_data, capsys, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with forking():
        assert run("doctor", "--device", "cpu", "--gpus", 2, "--data", small_data, "--json") == 0
    checks = {check["check"]: check for check in json.loads(capsys.readouterr().out)["checks"]}
    assert checks["links"]["status"] == checks["Triton"]["status"] == checks["kernel cache"]["status"] == "ok"
    assert "not official" in checks["weights"]["detail"]
    assert "set CC" in checks["C compiler"]["remedy"]


def test_damaged_weights_fail_both_doctor_and_weights(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(doctor, "_compile_fault", lambda: None)
    (tmp_path / "params").mkdir()
    (tmp_path / "params" / "params_model_1_multimer_v3.npz").write_bytes(b"<html>")
    assert run("doctor", "--device", "cpu", "--data", tmp_path) == 1
    assert "Delete the damaged files" in capsys.readouterr().out
    assert run("weights", "--list", "--data", tmp_path) == 1
    assert "damaged" in capsys.readouterr().out


def test_an_old_busy_card_gets_a_remedy_for_each_finding():
    findings = list(check_card("GPU 0", Card("V100", 10, 70), 16 * GIB))
    assert [finding.status for finding in findings] == ["warning", "warning"]
    assert all(finding.remedy for finding in findings)


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_the_report_has_versions_and_nothing_private(form, tmp_path, monkeypatch, capfd):
    home = tmp_path / "people" / "mcurie"
    home.mkdir(parents=True)
    (home / "file").touch()
    private = {
        "HOME": str(home),
        "USER": "mcurie",
        "TRITON_CACHE_DIR": str(home / "file" / "cache"),
        "XDG_CACHE_HOME": str(tmp_path / "scratch" / "mcurie_lab"),
        "FOLDCHUNK_WEIGHTS_URL": "https://mcurie:polonium@mirror.example/params.tar",
        "SLURM_JOB_NAME": "MKTAYIAKQR",
    }
    for name, value in {**private, "NCCL_P2P_DISABLE": "1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("tempfile.tempdir", str(home))
    monkeypatch.setattr(
        doctor, "_compile_fault", lambda: f"{home}/x.c on radium7.example: {private['FOLDCHUNK_WEIGHTS_URL']}"
    )
    monkeypatch.setattr("socket.gethostname", lambda: "radium7.example")
    assert run("doctor", "--device", "cpu", "--data", home / "weights", *form) == 0
    report = "".join(capfd.readouterr())
    for needed in foldchunk.__version__, torch.__version__, "triton", "driver", "NCCL_P2P_DISABLE", "none in ~/weights":
        assert needed in report
    for secret in "mcurie", "people", "polonium", "radium7", "MKTAYIAKQR":
        assert secret not in report


def test_names_are_removed_but_words_that_hold_them_stay(monkeypatch):
    monkeypatch.setenv("HOME", "/u/li")
    monkeypatch.setenv("USER", "li")
    assert anonymous("the limit in /u/li/x, /u/lin, /scratch/li_2 and /home/pierre/env") == (
        "the limit in ~/x, /u/lin, /scratch/<user>_2 and /home/<user>/env"
    )
