"""Takes a place in an output folder, on this node or another, and keeps it until its input ends."""

import pathlib
import socket
import sys

from foldchunk.base import locks

locks.LEASE_SECONDS = 3.0
if sys.argv[2] == "another node":
    socket.gethostname = lambda: "elsewhere"
share = locks.FolderShare(pathlib.Path(sys.argv[1]), "theirs", "holder")
with share.entering():
    pass
print("held", flush=True)
sys.stdin.read()
