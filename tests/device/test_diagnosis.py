"""Test which PyTorch builds are advised for which drivers and cards."""

import os
import shlex
import subprocess
import sys
import tomllib
import venv
import zipfile

import pytest

from foldchunk.device.diagnosis import TORCH_REQUIREMENT, check_driver, covers, suitable_torch
from tests.paths import ROOT


@pytest.mark.parametrize(
    ("build", "driver", "gpus", "status", "remedy"),
    [
        ("12.8", 12040, 1, "ok", ""),
        ("13.0", 12040, 0, "failed", "whl/cu126"),
        ("13.0", 11080, 0, "failed", "Have it updated"),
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
    assert [card for card in (70, 80, 89, 90, 100) if covers(["sm_75", "sm_80", "sm_90a"], card)] == [80, 89, 90]
    assert covers(["compute_90"], 120)


@pytest.mark.parametrize(
    ("driver", "capability", "ending"),
    [(13000, 80, "<2.15'"), (13000, 100, "<2.15'"), (13000, 70, "cu126"), (12020, 80, "cu126"), (12080, 100, "cu128")],
)
def test_the_command_suits_the_driver_and_the_card(driver, capability, ending):
    assert suitable_torch(driver, capability).endswith(ending)


def test_the_manual_gives_the_same_commands():
    commands = suitable_torch(12020).partition(": ")[2].split(" && ")
    assert set(commands) <= set((ROOT / "docs/installing.md").read_text().splitlines())


def publish(index, name, version, module, needs=()):
    """Write a wheel whose one module says which wheel it came from."""
    stem = f"{name.replace('-', '_')}-{version}"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    files = {
        f"{module}.py": f"{name} {version}",
        f"{stem}.dist-info/METADATA": "\n".join([*metadata, *(f"Requires-Dist: {each}" for each in needs)]),
        f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
        f"{stem}.dist-info/RECORD": "",
    }
    index.mkdir(exist_ok=True)
    with zipfile.ZipFile(index / f"{stem}-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)


@pytest.mark.parametrize("drivers", [[12020], pytest.param([12020, 13000], marks=pytest.mark.exhaustive)])
def test_pip_changes_the_build_and_its_libraries_and_nothing_else(tmp_path, drivers):
    """Folders of made-up wheels stand for the two indexes. PyTorch's has an old filelock."""
    builds = {13: ("default", "2.14.0", "4.7.0"), 12: ("cu126", "2.14.0+cu126", "3.13.1")}
    for cuda, (index, torch, filelock) in builds.items():
        publish(tmp_path / index, "torch", torch, "torch", ["filelock", f"nvidia-nccl-cu{cuda}"])
        publish(tmp_path / index, f"nvidia-nccl-cu{cuda}", "2.30", "nccl")
        publish(tmp_path / index, "filelock", filelock, "filelock")
    venv.create(tmp_path / "env")
    pip = f'pip() {{ {shlex.quote(sys.executable)} -m pip --python env/bin/python "$@"; }}; '
    offline = {"PATH": os.environ["PATH"], "PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1"}

    def installed_by(command):
        local = command.replace("--index-url https://download.pytorch.org/whl/", "--find-links ")
        local += "" if local != command else " --find-links default"
        subprocess.run(["bash", "-c", pip + local], cwd=tmp_path, env=offline, check=True)
        return {path.read_text() for path in tmp_path.glob("env/lib/*/site-packages/*.py")}

    installed_by("pip install torch")
    for driver in drivers:
        cuda = driver // 1000
        expected = {f"torch {builds[cuda][1]}", f"nvidia-nccl-cu{cuda} 2.30", "filelock 4.7.0"}
        assert installed_by(suitable_torch(driver).partition(": ")[2]) == expected


def test_the_libraries_whose_private_names_are_used_are_bounded():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert TORCH_REQUIREMENT in dependencies
    assert any(each.startswith("triton") and ",<" in each for each in dependencies)
