import errno
import fcntl
import subprocess
import sys

import pytest

from foldchunk import locks
from foldchunk.errors import InputError
from foldchunk.locks import lock_folder

LEASE_SECONDS = 0.6
HOLDER = f"""
import errno, fcntl, pathlib, sys
from foldchunk import locks

def no_flock(*_):
    raise OSError(int(sys.argv[2]), "no flock here")

if int(sys.argv[2]):
    fcntl.flock, locks.LEASE_SECONDS = no_flock, {LEASE_SECONDS}
with locks.lock_folder(pathlib.Path(sys.argv[1])):
    print("held", flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize("flock_error", [0, errno.ENOSYS, errno.ENOLCK], ids=["flock", "ENOSYS", "ENOLCK"])
def test_a_second_run_is_refused_until_the_first_is_killed(tmp_path, monkeypatch, flock_error):
    def no_flock(*_):
        raise OSError(flock_error, "no flock here")

    if flock_error:
        monkeypatch.setattr(fcntl, "flock", no_flock)
        monkeypatch.setattr(locks, "LEASE_SECONDS", LEASE_SECONDS)
    outdir = tmp_path / "new" / "out"
    command = [sys.executable, "-c", HOLDER, outdir, str(flock_error)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"held\n"
        with pytest.raises(InputError, match="Another foldchunk run"), lock_folder(outdir):
            pass
        holder.kill()
    for _ in range(2):
        with lock_folder(outdir):
            assert outdir.is_dir()


def test_a_file_is_refused_as_the_folder(tmp_path):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(InputError, match="Cannot use"), lock_folder(tmp_path / "out"):
        pass
    assert (tmp_path / "out").read_text() == "mine"
