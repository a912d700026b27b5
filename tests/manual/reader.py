"""Follow the users' pages as a reader would: save each file that they show, and run each command, in order.

It runs inside the private Slurm, which has no network, so the MSA server's stand-in is started here.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.paths import ROOT
from tests.search.mock_server import MockServer

PAGES = "README", "docs/installing", "docs/folding", "docs/screening", "docs/large-assembly", "docs/judging"
PAGES += "docs/offline", "docs/reference"
STEP = re.compile(
    r"Save (?:this|it) as `(?P<name>[^`]+)`[^`]*```text\n(?P<text>.*?)```"
    r"|```sh\n(?P<block>.*?)```"
    r"|`(?P<inline>(?:foldchunk|sbatch) [a-z-]+ [^`A-Z]+(?<!\.\.\.))`",
    re.DOTALL,
)
# The test does the installing itself, and .ci/run runs the Makefile's targets.
INSTALLING = "make ", "python -m venv", "source ", "pip "
CHANGES = {
    "/data/alphafold": "$FOLDCHUNK_DATA",
    "/data/colabfold": "$PWD/colabfold",
    "foldchunk selfcheck": "foldchunk selfcheck | grep FAIL",  # With seeded weights, it has to fail.
    # The page asks for this edit in words.
    "foldchunk compare pairs": "foldchunk compare pairs\nsed -i 's/^>ring/& range=7-20/' assembly.fasta",
}
WAIT_FOR_SLURM = 'while [ -n "$(squeue -h)" ]; do sleep 1; done'


def script_of(page):
    lines = ["set -ex"]
    for step in STEP.finditer((ROOT / f"{page}.md").read_text()):
        if step["name"]:
            lines.append(f"cat > {step['name']} <<'END'\n{step['text']}END")
            continue
        commands = step["block"] or step["inline"]
        if folder := re.search(r"--sbatch (\w+)", commands):  # A script is offered in place of the fold before it.
            lines.append(f"rm -rf {folder[1]}")
        for shown, run in CHANGES.items():
            commands = commands.replace(shown, run)
        lines += [line for line in commands.splitlines() if not line.startswith(INSTALLING)]
        lines.append(f"{{ set +x; {WAIT_FOR_SLURM}; set -x; }} 2>/dev/null")
    return "\n".join(lines)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with MockServer(at_once=True) as server:
        for page in PAGES:
            environment = os.environ | {"FOLDCHUNK_HOST_URL": server.url}
            subprocess.run(["bash", "-c", script_of(page)], cwd=folder, env=environment, check=True)
    (folder / "jobs.txt").write_bytes(subprocess.check_output(["scontrol", "--oneliner", "show", "job"]))
