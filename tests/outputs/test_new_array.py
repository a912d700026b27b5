"""What it takes to save one more array, tried on a copy of the source."""

import json
import shutil
import subprocess

import numpy as np

from tests.commands import COMMAND, QUICK, fasta
from tests.paths import ROOT

DECLARATION = """\
    save_means: bool = _saving("Save each pair's mean.", Array("means", "pair_means"))
"""
COMPUTATION = """\
        case "means":
            send(costs.pair(), network.pair, lambda z: z.mean(-1))
"""


def insert(text, before, path):
    source = path.read_text()
    assert source.count(before) == 1
    path.write_text(source.replace(before, text + before))


def test_one_declaration_gives_an_array_its_flag_its_room_and_its_file(small_data, tmp_path):
    source = shutil.copytree(ROOT / "foldchunk", tmp_path / "foldchunk")
    insert(DECLARATION, "    pae_json: bool", source / "settings/fold.py")
    insert(COMPUTATION, '        case "pair":', source / "model" / "readout.py")
    job = fasta(tmp_path, "ACDEF", "GHIK")
    flags = [*QUICK, "--data", small_data, "--msa-mode", "single_sequence", "--skip-output", "plots"]

    def run(*words):
        done = subprocess.run([*COMMAND, *words, *flags], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    without, with_it = (json.loads(run("plan", job, "--json", *more))[0] for more in ([], ["--save-means"]))
    assert with_it["result_bytes"] - without["result_bytes"] >= 4 * 9**2
    run("fold", job, "out", "--save-means", "--save-pair-representations")
    (means,), (pair,) = ((tmp_path / "out").glob(f"job_pair_{word}_rank_001_*.npy") for word in ("means", "repr"))
    np.testing.assert_allclose(np.load(means), np.load(pair).mean(-1), atol=1e-5)
