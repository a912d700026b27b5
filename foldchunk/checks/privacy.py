"""Take out of a report what would identify its sender."""

import getpass
import os
import re
import socket
from contextlib import suppress


def anonymous(text: str) -> str:
    """Return the text without the home folder, the user's and the host's names, or an address's credentials."""
    text = re.sub(r"(?<=://)\S*@", "", text)
    home = os.path.expanduser("~").rstrip("/")  # noqa: PTH111  Path.home() raises for a user with no account entry.
    for folder in sorted({home, os.path.realpath(home)} if home.startswith("/") else (), key=len, reverse=True):
        text = re.sub(rf"(?<![\w/.-]){re.escape(folder)}(?![\w.-])", "~", text)
    text = re.sub(r"(/home/|/Users/)[^/\s]+", r"\1<user>", text)

    users = {os.environ.get(name, "") for name in ("USER", "LOGNAME", "SLURM_JOB_USER")} | {home.rpartition("/")[2]}
    with suppress(KeyError, OSError):
        users.add(getpass.getuser())
    host = socket.gethostname()
    stand_ins = dict.fromkeys(users, "<user>") | dict.fromkeys([host, host.partition(".")[0]], "<host>")
    for name in sorted(filter(None, stand_ins), key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]|<){re.escape(name)}(?![^\W\d_]|>)", stand_ins[name], text)
    return text
