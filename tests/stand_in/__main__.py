"""Run a command on stand-in cards."""

import argparse
import os
import subprocess
import sys
import tempfile

from tests.stand_in import Cards

parser = argparse.ArgumentParser("python -m tests.stand_in", description=__doc__)
parser.add_argument("--cards", type=int, default=1, help="how many the machine has")
parser.add_argument("command", nargs=argparse.REMAINDER)
options = parser.parse_args()
if not options.command:
    parser.error("Give the command that is to run on the cards.")

# With the user's own cache, later plans would take these passes' times for an A100's. The operations are small, so
# further threads would only wait for one another.
with tempfile.TemporaryDirectory() as cache:
    environment = {"OMP_NUM_THREADS": "1"} | os.environ | Cards(options.cards).environment() | {"XDG_CACHE_HOME": cache}
    sys.exit(subprocess.call(options.command, env=environment))
