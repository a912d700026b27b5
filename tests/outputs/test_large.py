import json
import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path

import gemmi
import pytest

from foldchunk.outputs import arrays
from foldchunk.outputs.folder.index import read_results
from foldchunk.outputs.formats import scores
from foldchunk.protein.prediction import PAE
from foldchunk.settings.fold import ARRAYS
from tests.paths import ROOT


def test_no_large_array_is_ever_whole_in_memory(make_job, monkeypatch):
    monkeypatch.setattr(arrays, "_CHUNK_ELEMENTS", 1 << 14)
    monkeypatch.setattr(scores, "MAX_RESIDUES_FOR_PAE_JSON", 100)
    skipped = "plots", "pae_json"
    for chains, saves in (["X" * 1500, "GG"], False), (["G" * 100, "G" * 100], True):
        job = make_job(chains, save_distogram=saves, save_pair_representations=saves, zip=True, skip_output=skipped)
        prediction = job.predict()
        size = prediction.arrays[ARRAYS["distogram"] if saves else PAE].stat().st_size
        tracemalloc.start()
        job.write(key=chains[0], prediction=prediction)  # The second job also unzips the first.
        job.finish(1)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < size / 2


@pytest.mark.exhaustive
@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
def test_15000_residues_are_written_in_less_memory_than_their_pae():
    # Not tmp_path, which pytest keeps: this folder holds 470 MB.
    with tempfile.TemporaryDirectory() as folder:
        command = [
            sys.executable,
            "-m",
            "benchmarks.output_memory",
            folder,
            "--residues=15000",
            "--chains=70",
        ]
        measured = json.loads(subprocess.check_output([*command, "--msa-depth=200"], cwd=ROOT))
        pae_bytes = 2 * 15_000**2
        assert measured["peak_rss_bytes"] < pae_bytes
        assert measured["disk_bytes"] < 1.1 * pae_bytes

        [job] = read_results(folder)
        [model] = job.models
        assert model.pdb_path is None and model.pae().shape == (15_000, 15_000)
        assert model.pae()[-1, 0] == 31.75 > model.pae()[-1, -1] > 0
        assert max(path.stat().st_size for path in Path(folder).glob("*.json")) < 1e6
        structure = gemmi.read_structure(str(model.cif_path))[0]
        assert len(structure) == 70
        assert structure[-1][-1][-1].serial == structure.count_atom_sites() > 99_999
