"""One copy of a command deletes folders while another is listing them."""

import os
import shutil
from pathlib import Path

import pytest

from foldchunk.base.files import bytes_under, matching
from foldchunk.engine.workdir import checkpoint_folder, find_kept

JOBS = "first", "second", "third"


@pytest.fixture(params=JOBS)
def remaining(request, tmp_path, monkeypatch):
    """The jobs whose checkpoints stay. The other one's folder goes just as it is about to be listed."""
    for job in JOBS:
        folder = checkpoint_folder(tmp_path, job, "alphafold2_multimer_v3_model_1_seed_000", "0" * 16)
        folder.mkdir(parents=True)
        (folder / "manifest.json").write_bytes(bytes(100))
    scandir, doomed = os.scandir, [tmp_path / ".foldchunk" / request.param]

    def after_deleting(path):
        if not isinstance(path, int) and Path(path) in doomed:
            shutil.rmtree(doomed.pop())
        return scandir(path)

    monkeypatch.setattr(os, "scandir", after_deleting)
    return [job for job in JOBS if job != request.param]


def test_the_other_checkpoints_are_still_found(remaining, tmp_path):
    assert [kept.job for kept in find_kept(tmp_path)] == remaining


def test_the_other_files_are_still_counted(remaining, tmp_path):
    assert bytes_under(tmp_path) == 100 * len(remaining)


def test_a_folder_is_not_read_as_a_pattern(tmp_path):
    folder = tmp_path / "run [1]*"
    assert matching(folder, "*") == []
    (folder / ".hidden").mkdir(parents=True)
    assert matching(folder, "*") == [folder / ".hidden"]
