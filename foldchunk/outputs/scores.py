"""Confidence scores per chain and pair of chains, and the JSON files that hold scores."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from foldchunk.outputs.arrays import PaeMatrix
from foldchunk.prediction import MAX_RESIDUES_FOR_PAE_JSON, Prediction

IPSAE_PAE_CUTOFF = 10.0  # Å


def fits_in_json(pae: PaeMatrix) -> bool:
    return pae.size <= MAX_RESIDUES_FOR_PAE_JSON


def rounded(values: np.ndarray, decimals: int) -> np.ndarray:
    """In float64, since a rounded float32 prints with a tail of digits."""
    return values.astype(np.float64).round(decimals)


def chain_starts(chains: Sequence[str]) -> np.ndarray:
    return np.cumsum([0, *map(len, chains[:-1])])


def ipsae(pae: PaeMatrix, chains: Sequence[str]) -> np.ndarray:
    """[K, K], symmetric: ipSAE of each pair of chains (Dunbrack 2025). The diagonal has no meaning.

    A residue's score against a chain is the mean TM term over that chain's residues with a PAE under the
    cutoff, with d0 set by their number. A pair scores as its best residue, in either direction.
    """
    starts, lengths = chain_starts(chains), [len(chain) for chain in chains]
    chain_of = np.repeat(np.arange(len(chains)), lengths)
    best = np.zeros((len(chains), len(chains)))
    for first, block in pae.blocks():
        # The values as other programs will read them, so that the same ones fall under the cutoff.
        errors = rounded(block, 2) if fits_in_json(pae) else block.astype(np.float32)
        confident = errors < IPSAE_PAE_CUTOFF
        counts = np.add.reduceat(confident, starts, axis=1, dtype=np.int32)
        d0 = np.maximum(1.24 * np.cbrt(counts - 15) - 1.8, 1).astype(errors.dtype)
        terms = confident / (1 + np.square(errors / np.repeat(d0, lengths, axis=1)))
        means = np.add.reduceat(terms, starts, axis=1) / np.maximum(counts, 1)
        np.maximum.at(best, chain_of[first : first + len(block)], means)
    return np.maximum(best, best.T)


def model_scores(prediction: Prediction, pae: PaeMatrix) -> dict[str, Any]:
    """The scores that the record and the summary keep. The first three are unrounded, for ranking."""
    chains = prediction.residues.chains
    chain_plddt = [part.mean() for part in np.split(prediction.plddt, chain_starts(chains)[1:])]
    return {
        "mean_plddt": float(prediction.plddt.mean(dtype=np.float64)),
        "ptm": float(prediction.ptm),
        "iptm": None if prediction.iptm is None else float(prediction.iptm),
        "chain_plddt": rounded(np.array(chain_plddt), 2).tolist(),
        "chain_ptm": rounded(prediction.chain_pair_tm.diagonal(), 4).tolist(),
        "chain_pair_iptm": _off_diagonal(prediction.chain_pair_tm),
        "chain_pair_ipsae": _off_diagonal(ipsae(pae, chains)),
    }


def _off_diagonal(matrix: np.ndarray) -> list[list[float | None]]:
    rows = rounded(matrix, 4).tolist()
    for index, row in enumerate(rows):
        row[index] = None
    return rows


def readable_json(document: Mapping[str, Any]) -> str:
    """Indented, with each list of numbers on one line."""
    text = json.dumps(document, indent=2)
    return re.sub(r"\[\n([-+.\deEnul,\s]+)\]", lambda match: f"[{' '.join(match[1].split())}]", text) + "\n"


def write_json_with_pae(path: Path, fields: Mapping[str, Any], pae_key: str, pae: PaeMatrix) -> None:
    """One JSON object: the fields, then the PAE to two decimals if it is small enough, a row to a line."""
    text = json.dumps(fields, separators=(",", ":"))
    with path.open("w", encoding="ascii") as file:
        if not fits_in_json(pae):
            file.write(f"{text}\n")
            return
        file.write(f'{text.removesuffix("}")},"{pae_key}":[')
        separator = "\n"
        for _, block in pae.blocks():
            # Only a few thousand values are distinct, and printing a float is the slow step.
            values, where = np.unique(rounded(block, 2), return_inverse=True)
            for row in np.array([repr(value) for value in values.tolist()], object)[where]:
                file.write(f"{separator}[{','.join(row.tolist())}]")
                separator = ",\n"
        file.write("\n]}\n")
