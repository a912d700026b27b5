"""Runs a foldchunk command, and then prints the most memory that was resident."""

import sys

from foldchunk.cli import main
from foldchunk.runtime.memory import peak_resident_bytes

status = main()
print(peak_resident_bytes(), file=sys.stderr)
sys.exit(status)
