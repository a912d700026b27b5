import json

import pytest

from foldchunk.checks.doctor import check_card, check_driver, covers
from foldchunk.planning.hardware import Card
from foldchunk.units import GIB
from tests.commands import run


def test_this_machine_with_two_ranks(small_data, capsys, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    assert run("doctor", "--device", "cpu", "--gpus", 2, "--data", small_data, "--json") == 0
    checks = {check["check"]: check for check in json.loads(capsys.readouterr().out)["checks"]}
    assert checks["links"]["status"] == checks["Triton"]["status"] == checks["kernel cache"]["status"] == "ok"
    assert "not official" in checks["weights"]["detail"]
    assert "set CC" in checks["C compiler"]["remedy"]


def test_damaged_weights_fail_both_doctor_and_weights(tmp_path, capsys):
    (tmp_path / "params").mkdir()
    (tmp_path / "params" / "params_model_1_multimer_v3.npz").write_bytes(b"<html>")
    assert run("doctor", "--device", "cpu", "--data", tmp_path) == 1
    assert "Delete the damaged files" in capsys.readouterr().out
    assert run("weights", "--list", "--data", tmp_path) == 1
    assert "damaged" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("build", "driver", "gpus", "status", "remedy"),
    [
        ("12.8", 12040, 1, "ok", ""),
        ("13.0", 12040, 0, "failed", "Update the driver"),
        (None, 12040, 0, "failed", "matching PyTorch"),
        ("12.8", 12080, 0, "failed", "CUDA_VISIBLE_DEVICES"),
        ("12.8", None, 0, "warning", "GPU allocation"),
    ],
)
def test_driver(build, driver, gpus, status, remedy):
    finding = check_driver(build, driver, gpus)
    assert finding.status == status
    assert remedy in (finding.remedy or "")


def test_architectures():
    assert [covers(["sm_75", "sm_80", "sm_90a"], card) for card in (70, 80, 89, 90, 100)] == [
        False,
        True,
        True,
        True,
        False,
    ]
    assert covers(["compute_90"], 120)


def test_an_old_busy_card_gets_a_remedy_for_each_finding():
    findings = list(check_card("GPU 0", Card("V100", 10, 70), 16 * GIB, ["sm_75", "sm_80"]))
    assert [finding.status for finding in findings] == ["failed", "warning", "warning"]
    assert all(finding.remedy for finding in findings)
