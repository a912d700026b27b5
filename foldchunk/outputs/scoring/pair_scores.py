"""Score each pair of chains from the PAE and the structure: ipSAE, pDockQ and pDockQ2."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foldchunk.outputs.arrays import LoadedArray, StoredArray
from foldchunk.outputs.scoring.contacts import distance_factors
from foldchunk.outputs.structure import PredictedStructure
from foldchunk.protein.residues import ATOM_INDEX, ATOM_MASK, UNKNOWN

IPSAE_PAE_CUTOFF = 10.0  # Å. For the summary, the tables and the log.
COLABFOLD_IPSAE_PAE_CUTOFF = 15.0  # For the scores file, whose keys are ColabFold's.
_DOCKQ_DISTANCE = 8.0  # Å, between beta carbons


@dataclass(frozen=True)
class DockQ:
    """These scores estimate the DockQ of each two of K chains. Each is [K, K], and 0 for chains that are apart."""

    pdockq: np.ndarray  # symmetric
    pdockq2: np.ndarray  # aligned on the row's chain


def chain_starts(chains: Sequence[str]) -> np.ndarray:
    return np.cumsum([0, *map(len, chains[:-1])])


def ipsae(
    pae: StoredArray | LoadedArray, chains: Sequence[str], cutoff: float, decimals: int | None = None
) -> np.ndarray:
    """Return ipSAE (Dunbrack 2025): [K, K], aligned on the row's chain. The diagonal has no meaning.

    A residue's score against a chain is the mean TM term over that chain's residues with a PAE under the
    cutoff, with d0 set by their number. A chain scores as its best residue. The PAE is rounded to `decimals` first.
    """
    starts, lengths = chain_starts(chains), [len(chain) for chain in chains]
    chain_of = np.repeat(np.arange(len(chains)), lengths)
    best = np.zeros((len(chains), len(chains)))
    for first, chunk in pae.chunks() if len(chains) > 1 else ():
        errors = chunk.astype(np.float32) if decimals is None else chunk.astype(np.float64).round(decimals)
        confident = errors < cutoff
        counts = np.add.reduceat(confident, starts, axis=1, dtype=np.int32)
        d0 = np.maximum(1.24 * np.cbrt(counts - 15) - 1.8, 1).astype(errors.dtype)
        terms = confident / (1 + np.square(errors / np.repeat(d0, lengths, axis=1)))
        means = np.add.reduceat(terms, starts, axis=1) / np.maximum(counts, 1)
        np.maximum.at(best, chain_of[first : first + len(chunk)], means)
    return best


def dockq(pae: StoredArray, structure: PredictedStructure) -> DockQ:
    """Return pDockQ (Bryant 2022) and pDockQ2 (Zhu 2023), with their published fits."""
    residues, starts = structure.residues, chain_starts(structure.chains)
    atom = np.where(ATOM_MASK[residues.aatype, ATOM_INDEX["CB"]], ATOM_INDEX["CB"], ATOM_INDEX["CA"])
    left, right = distance_factors(structure.positions[np.arange(len(residues)), atom].astype(np.float64))
    placed = residues.aatype != UNKNOWN
    contacts, tm_sum, members, plddt_sum = totals = np.zeros((4, len(starts), len(starts)))
    for first, chunk in pae.chunks() if len(starts) > 1 else ():
        rows = slice(first, first + len(chunk))
        close = (left[rows] @ right <= _DOCKQ_DISTANCE**2) & placed & placed[rows, None]
        counts = np.add.reduceat(close, starts, axis=1, dtype=np.int32)
        tm = np.add.reduceat(close / (1 + np.square(chunk.astype(np.float32) / 10)), starts, axis=1)
        by_row = counts, tm, counts > 0, (counts > 0) * structure.plddt[rows, None]
        for total, values in zip(totals, by_row, strict=True):
            np.add.at(total, residues.asym_id[rows], values.astype(np.float64))
    plddt, pairs = (plddt_sum + plddt_sum.T) / np.maximum(members + members.T, 1), np.maximum(contacts, 1)
    return DockQ(
        pdockq=(contacts > 0) * (0.724 * _sigmoid(0.052 * (plddt * np.log10(pairs) - 152.611)) + 0.018),
        pdockq2=(contacts > 0) * (1.31 * _sigmoid(0.075 * (plddt * tm_sum / pairs - 84.733)) + 0.005),
    )


def _sigmoid(values: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-values))
