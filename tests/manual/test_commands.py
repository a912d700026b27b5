"""Every command of the users' pages runs from an installed wheel, on a real Slurm whose GPUs are stand-ins."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig

import gemmi
import pytest

from foldchunk import read_results
from tests.cases import write_params
from tests.commands import fasta, record_of
from tests.paths import ROOT
from tests.search.colabfold_search import needs_mmseqs
from tests.search.databases import build_databases, needs_hmmer
from tests.search.structures import pdb_text
from tests.search.tiny_databases import build
from tests.slurm.cluster import PRIVATE_SLURM, skip_without_slurm
from tests.stand_in import STARTUP, Cards

INSULIN = {"A": "GIVEQCCTSICSLYQLENYCN", "B": "FVNQHLCGSHLVEALYLVCGERGFFYTPKT"}
JOBS_IN = {"trial": 1, "out": 1, "batch": 2, "variants": 4, "screen": 2, "refolded": 1, "result": 1}
JOBS_IN |= {"pairs": 6, "rings": 5, "look": 1, "whole": 1}


def install_wheel(folder):
    """Return the programs' folder of a new environment, which borrows this one's libraries."""
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True, capture_output=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "env"], check=True)
    pip = sys.executable, "-m", "pip", "--python", folder / "env/bin/python"
    subprocess.run([*pip, "install", "--quiet", "--no-deps", *folder.glob("*.whl")], check=True)
    (packages,) = folder.glob("env/lib/python*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "env/bin"


def write_the_readers_own_files(folder):
    """These are the files that the pages name but do not show."""
    shutil.copytree(ROOT / "examples", folder / "examples")
    queries = build(folder / "colabfold")["queries"]
    fasta(folder, queries["A"], queries["D"], name="complex")
    build_databases(folder, [queries["A"], queries["D"]])
    for name in "uniref90", "mgnify":
        shutil.copy(folder / "uniref.fasta", folder / f"{name}.fasta")
    (folder / "bait.fasta").write_text(">bait\nMKWQERTYLHNPD\n")
    (folder / "preys.fasta").write_text(">first\nMDEKLRWYHQ\n>second\nMPQHFEKDLWRS\n")
    (folder / "designs").mkdir()
    (folder / "designs/design.pdb").write_text(pdb_text({"A": "MKEELLRKWE", "B": "DEELIRQYL"}))
    (folder / "known.pdb").write_text(pdb_text(INSULIN))
    gemmi.read_structure(str(folder / "known.pdb")).make_mmcif_document().write_file(str(folder / "known.cif"))


@pytest.mark.exhaustive
@needs_mmseqs
@needs_hmmer
def test_every_command_runs(tmp_path):
    skip_without_slurm()
    programs, work = install_wheel(tmp_path / "installed"), tmp_path / "work"
    write_the_readers_own_files(work)
    for number in range(1, 6):
        write_params(tmp_path, f"model_{number}_multimer_v3", "multimer_v3", blocks=1)
    write_params(tmp_path, "model_1_ptm", "monomer_ptm_templates", blocks=1)
    environment = os.environ | Cards(2).environment() | {"FOLDCHUNK_DATA": str(tmp_path), "OMP_NUM_THREADS": "1"}
    environment |= {"PYTHONPATH": str(STARTUP), "PATH": f"{programs}:{os.environ['PATH']}"}

    subprocess.run(
        [*PRIVATE_SLURM, sys.executable, "-m", "tests.manual.reader", work], cwd=ROOT, env=environment, check=True
    )

    assert set(re.findall(r"JobState=(\w+)", (work / "jobs.txt").read_text())) == {"COMPLETED"}
    assert str(programs) in (work / "whole.sh").read_text()
    for name, count in JOBS_IN.items():
        assert [job.finished for job in read_results(work / name)] == [True] * count, name
    plan = record_of(work / "whole")["plan"]
    assert plan["gpus"] == 2 and "stand-in" in plan["device"]
    assert {path.stem for path in work.glob("*.html")} == {"report", "variants", "screen", "rings", "whole"}
