import errno
import fcntl
import os
import subprocess
import sys

import pytest

from foldchunk.base import locks
from foldchunk.base.errors import InputError
from foldchunk.base.locks import FolderShare, exclusive, if_free, seems_held, still_held
from tests.paths import PROGRAMS


def visit(outdir, purpose):
    """Whether this run was the first in the folder, and whether the last."""
    share = FolderShare(outdir, purpose, "visitor")
    with share.entering() as first:
        pass
    with share.leaving() as last:
        return first, last


@pytest.mark.parametrize("node", ["this node", "another node"])
def test_without_flock_a_second_run_is_refused_until_the_first_is_killed(tmp_path, monkeypatch, node):
    def no_flock(*_):
        raise OSError(errno.ENOLCK, "no flock here")

    monkeypatch.setattr(fcntl, "flock", no_flock)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 3.0)
    outdir = tmp_path / "new" / "out"
    command = [sys.executable, PROGRAMS / "hold_a_folder.py", outdir, node]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"held\n"
        with pytest.raises(InputError, match="Another foldchunk run"):
            visit(outdir, "ours")
        assert visit(outdir, "theirs") == (False, False)
        holder.kill()
    for _ in range(2):
        assert visit(outdir, "ours") == (True, True)
    assert list(outdir.iterdir()) == []


def test_a_holder_knows_when_its_lock_has_passed_to_another(tmp_path):
    path = tmp_path / "claim"
    with if_free(path) as first:
        with if_free(path) as second:
            assert second is None
        assert (first.lost, seems_held(path), list(still_held([path, tmp_path / "free"]))) == (False, True, [path])
        path.unlink()
        assert first.lost
        with if_free(path) as second:
            assert (first.lost, second.lost) == (True, False)
    assert not seems_held(path)


def test_the_empty_lock_file_that_release_0_1_leaves_holds_nobody_up(tmp_path):
    (path := tmp_path / "lock").touch()
    os.utime(path, (0, 0))
    with exclusive(path):
        assert seems_held(path)


def test_a_file_is_refused_as_the_folder(tmp_path):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(InputError, match="Cannot use"):
        visit(tmp_path / "out", "ours")
    assert (tmp_path / "out").read_text() == "mine"
