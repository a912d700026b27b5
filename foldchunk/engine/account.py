"""Say which command ran, and where. No password from a server's address is ever part of that."""

import os
import re
import shlex
import socket
from collections.abc import Sequence

from foldchunk.base.version import versions_of


def without_password(address: str) -> str:
    return re.sub(r"(?s)^(.*?://)?.*@", r"\1", address)


def command_line(words: Sequence[str], host_url: str) -> str:
    """Return the command as a shell would take it. An address may have been given twice, or without its scheme."""
    words = [word.replace(host_url, without_password(host_url)) if host_url else word for word in words]
    return shlex.join(["foldchunk", *(without_password(word) if "://" in word else word for word in words)])


def account_of(line: str) -> list[str]:
    """Return the first lines of a log."""
    versions, variables = versions_of(), os.environ
    job = variables.get("SLURM_JOB_ID")
    if job and "SLURM_ARRAY_JOB_ID" in variables:
        job += f" ({variables['SLURM_ARRAY_JOB_ID']}_{variables.get('SLURM_ARRAY_TASK_ID')})"
    place = socket.gethostname() + (f", in Slurm job {job}" if job else "")
    return [f"foldchunk {versions['foldchunk']} with Python {versions['python']} on {place}", f"Command: {line}"]
