"""Put scores into the form in which the JSON files hold them."""

import itertools
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from foldchunk.outputs.arrays import LoadedArray, StoredArray
from foldchunk.outputs.formats.damage import tail
from foldchunk.outputs.scoring.pair_scores import (
    COLABFOLD_IPSAE_PAE_CUTOFF,
    IPSAE_PAE_CUTOFF,
    DockQ,
    chain_starts,
    ipsae,
)
from foldchunk.outputs.structure import PredictedStructure
from foldchunk.protein.chain_names import chain_names
from foldchunk.protein.prediction import MAX_RESIDUES_FOR_PAE_JSON, Prediction

_END_OF_PAE = "\n]}\n"


def fits_in_json(residues: int) -> bool:
    return residues <= MAX_RESIDUES_FOR_PAE_JSON


def rounded(values: np.ndarray, decimals: int) -> np.ndarray:
    """Round the values in float64, since a rounded float32 prints with a tail of digits."""
    return values.astype(np.float64).round(decimals)


def pair_ipsae(pae: StoredArray | LoadedArray, chains: Sequence[str]) -> np.ndarray:
    """Return the ipSAE of the tables and the log, which is the larger of the two directions."""
    # The values as ipsae.py will read them, so that the same ones fall under the cutoff.
    one_way = ipsae(pae, chains, IPSAE_PAE_CUTOFF, 2 if fits_in_json(len(pae)) else None)
    return np.maximum(one_way, one_way.T)


def model_scores(prediction: Prediction, pae: StoredArray) -> dict[str, Any]:
    """Return the scores that the record and the summary keep. The first three are unrounded, for ranking."""
    chains = prediction.residues.chains
    chain_plddt = [part.mean() for part in np.split(prediction.plddt, chain_starts(chains)[1:])]
    return {
        "mean_plddt": prediction.mean_plddt,
        "ptm": float(prediction.ptm),
        "iptm": None if prediction.iptm is None else float(prediction.iptm),
        "chain_plddt": rounded(np.array(chain_plddt), 2).tolist(),
        "chain_ptm": rounded(prediction.chain_pair_tm.diagonal(), 4).tolist(),
        "chain_pair_iptm": _off_diagonal(prediction.chain_pair_tm),
        "chain_pair_ipsae": _off_diagonal(pair_ipsae(pae, chains)),
    }


def colabfold_pair_scores(structure: PredictedStructure, pae: StoredArray, dockq: DockQ) -> dict[str, Any]:
    """Return the scores of each pair of chains under ColabFold's keys, with its cutoff and decimals."""
    if (count := len(structure.chains)) == 1:
        return {}
    both_ways = list(itertools.permutations(range(count), 2))
    return {
        "ipsae": _by_pair(ipsae(pae, structure.chains, COLABFOLD_IPSAE_PAE_CUTOFF), both_ways, 6),
        "pdockq": _by_pair(dockq.pdockq, itertools.combinations(range(count), 2), 4),
        "pdockq2": _by_pair(dockq.pdockq2, both_ways, 4),
    }


def extra_ptm_scores(prediction: Prediction) -> dict[str, Any]:
    """Return what --calc-extra-ptm adds. As in ColabFold, whose keys it has, one chain has no pairs and actifpTM 0."""
    names, scores = chain_names(len(prediction.chain_pair_tm)), prediction.interface_scores
    pairs = list(itertools.combinations(range(len(names)), 2))
    return {
        "actifptm": round(float(scores.actifptm), 3) if scores else 0.0,
        "pairwise_actifptm": _by_pair(scores.pairwise_actifptm, pairs, 3) if scores else {},
        "pairwise_iptm": _by_pair(scores.pairwise_iptm, pairs, 3) if scores else {},
        "per_chain_ptm": dict(zip(names, rounded(prediction.chain_pair_tm.diagonal(), 3).tolist(), strict=True)),
    }


def _by_pair(matrix: np.ndarray, pairs: Iterable[tuple[int, ...]], decimals: int) -> dict[str, float]:
    names, values = chain_names(len(matrix)), rounded(matrix, decimals).tolist()
    return {f"{names[row]}-{names[column]}": values[row][column] for row, column in pairs}


def _off_diagonal(matrix: np.ndarray) -> list[list[float | None]]:
    return np.ma.masked_array(rounded(matrix, 4), np.eye(len(matrix), dtype=bool)).tolist()


def readable_json(document: Mapping[str, Any]) -> str:
    """Return indented JSON, with each list of numbers on one line."""
    text = json.dumps(document, indent=2)
    return re.sub(r"\[\n([-+.\deEnul,\s]+)\]", lambda match: f"[{' '.join(match[1].split())}]", text) + "\n"


def write_json_with_pae(path: Path, fields: Mapping[str, Any], pae_key: str, pae: StoredArray | None) -> None:
    """Write one JSON object: the fields, then the PAE to two decimals, a row to a line."""
    text = json.dumps(fields, separators=(",", ":"))
    with path.open("w", encoding="ascii") as file:
        if pae is None:
            file.write(f"{text}\n")
            return
        file.write(f'{text.removesuffix("}")},"{pae_key}":[')
        separator = "\n"
        for _, chunk in pae.chunks():
            # Only a few thousand values are distinct, and printing a float is the slow step.
            values, where = np.unique(rounded(chunk, 2), return_inverse=True)
            for row in np.array([repr(value) for value in values.tolist()], object)[where]:
                file.write(f"{separator}[{','.join(row.tolist())}]")
                separator = ",\n"
        file.write(_END_OF_PAE)


def holds_pae(path: Path) -> bool:
    """Return whether a file that `write_json_with_pae` wrote holds the PAE."""
    return tail(path).endswith(_END_OF_PAE.encode())
