"""Run a search program in a scratch folder. Neither of them outlives this process, however it ends."""

import logging
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT
from typing import IO

from foldchunk.base.errors import FoldchunkError, NotThereYetError, WriteError

log = logging.getLogger(__name__)

# A shell reads the number of each program that is started. Its input also ends if this process is killed outright.
_CLEANER = """trap '' HUP INT TERM USR1
while read -r number; do group=$number; done
[ -z "$group" ] || kill -9 "-$group"
rm -rf "$0" || { sleep 1; rm -rf "$0"; }"""
_LINES_KEPT, _LETTERS_SHOWN = 8, 500


def find_program(name: str, remedy: str) -> Path:
    if (found := shutil.which(name)) is None:
        raise NotThereYetError(f"{name} is not on PATH. {remedy}")
    return Path(found).absolute()


class Scratch:
    def __init__(self, folder: Path, to_cleaner: IO[bytes]) -> None:
        self.folder, self._to_cleaner = folder, to_cleaner

    def run(
        self,
        *command: object,
        subject: object,
        variables: Mapping[str, str] = {},
        on_line: Callable[[str], object] = log.debug,
    ) -> None:
        """Run the command in the folder. If it fails, raise an error with the end of its output."""
        words, last = list(map(str, command)), deque[str](maxlen=_LINES_KEPT)
        log.debug("Running %s", shlex.join(words))
        pipes: dict = {"stdin": DEVNULL, "stdout": PIPE, "stderr": STDOUT, "errors": "replace"}
        with subprocess.Popen(words, cwd=self.folder, env={**os.environ, **variables}, process_group=0, **pipes) as run:
            try:
                self._to_cleaner.write(b"%d\n" % run.pid)
                for line in run.stdout or ():
                    last.append(line)
                    on_line(line.rstrip())
                run.wait()
            finally:
                with suppress(ProcessLookupError):  # It may have started other programs.
                    os.killpg(run.pid, signal.SIGKILL)
                self._to_cleaner.write(b"\n")
        if run.returncode:
            said = " ".join(" ".join(last).split())[-_LETTERS_SHOWN:]
            killed = run.returncode in (-signal.SIGKILL, 128 + signal.SIGKILL) or "Killed" in said
            cause = " It was killed, which usually means that memory ran out." if killed else ""
            name = Path(words[0]).name
            raise FoldchunkError(f"{name} failed on {subject} with status {run.returncode}.{cause} {said}".strip())


@contextmanager
def scratch_folder() -> Iterator[Scratch]:
    try:
        folder = Path(tempfile.mkdtemp(prefix="foldchunk-search-")).absolute()
        pipes: dict = {"stdin": PIPE, "stdout": DEVNULL, "stderr": DEVNULL, "bufsize": 0}
        with subprocess.Popen(["/bin/sh", "-c", _CLEANER, folder], start_new_session=True, **pipes) as cleaner:
            assert cleaner.stdin
            yield Scratch(folder, cleaner.stdin)
    except OSError as error:
        raise WriteError.at(error.filename or tempfile.gettempdir(), error, "use") from error


def output_of(*command: object, variables: Mapping[str, str] = {}) -> str:
    lines: list[str] = []
    with scratch_folder() as scratch:
        scratch.run(*command, subject=command[-1], variables=variables, on_line=lines.append)
    return "\n".join(lines).strip()
