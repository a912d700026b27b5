"""Time and peak memory of the interface table for a made-up result: counts, ipSAE, pDockQ, pDockQ2 and the CSV text.

From the repository root: python -m benchmarks.interface_table --residues 15000 --chains 30 --shape packed
"""

import argparse
import json
import math
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.output_memory import peak_rss_bytes, random_chains
from foldchunk.outputs.arrays import StoredArray
from foldchunk.outputs.formats.model_files import ModelContent
from foldchunk.outputs.formats.tables import interfaces_csv
from foldchunk.outputs.structure import PredictedStructure
from foldchunk.protein.prediction import PAE
from tests.outputs.synthetic import make_prediction, model_id

RESIDUE_SPACING = 5.2  # Å: one residue in a cube of this side is a protein's density


def _snake(count: int) -> np.ndarray:
    """[count, 3]: a path of unit steps that fills a cube."""
    side = math.ceil(count ** (1 / 3))
    line, x = np.divmod(np.arange(count), side)
    z, y = np.divmod(line, side)
    return np.stack([np.where(line % 2, side - 1 - x, x), np.where(z % 2, side - 1 - y, y), z], axis=1)


def made_up_positions(chains: list[str], shape: str) -> np.ndarray:
    """`packed`: solid chains, stacked face to face. `collapsed`: all atoms in one small ball, the worst case."""
    rng = np.random.default_rng(0)
    atoms = rng.normal(0, 1.2, (sum(map(len, chains)), 37, 3))
    if shape == "packed":
        side = math.ceil(len(chains[0]) ** (1 / 3))
        cubes = [side * corner + _snake(len(chain)) for corner, chain in zip(_snake(len(chains)), chains, strict=True)]
        atoms += RESIDUE_SPACING * np.concatenate(cubes)[:, None]
    return atoms.astype(np.float32)


def measure(residues: int, chain_count: int, shape: str) -> dict[str, float]:
    chains, model = random_chains(residues, chain_count), model_id(1)
    with tempfile.TemporaryDirectory() as folder:
        prediction = replace(make_prediction(Path(folder), chains), positions=made_up_positions(chains, shape))
        start, cpu_start = time.perf_counter(), time.process_time()
        structure = PredictedStructure(
            "job", "", model.tag, False, tuple(chains), prediction.positions, prediction.plddt
        )
        content = ModelContent.of(structure, StoredArray.in_npy(prediction.arrays[PAE]), model, prediction)
        table = interfaces_csv([(model, content.interfaces)], [""] * chain_count, {}, {})
        seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    return {
        "interfaces": table.count("\n") - 1,
        "contacts": sum(interface.contacts for interface in content.interfaces),
        "seconds": round(seconds, 1),
        "cpu_seconds": round(cpu_seconds, 1),
        "peak_rss_bytes": peak_rss_bytes(),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--residues", type=int, default=15_000)
    parser.add_argument("--chains", type=int, default=30)
    parser.add_argument("--shape", choices=("packed", "collapsed"), default="packed")
    options = parser.parse_args()
    print(json.dumps(measure(options.residues, options.chains, options.shape)))
