"""Make the coordinates that the first pass recycles from the user's guess. Algorithm 32 reads only CB, or CA.

ColabFold takes the file's residues in order, and leaves missing atoms at the origin. For a complete file of the job's
own chains, that gives the same guess.
"""

import numpy as np

from foldchunk.protein.features import Templates
from foldchunk.protein.residues import ATOM_INDEX, GEOMETRY

_N, _CA, _C, _CB = (ATOM_INDEX[name] for name in ("N", "CA", "C", "CB"))
# The last distance bin ends at 10,000 Å. Residues put here fall in no bin, with any other residue or among
# themselves, just as with no guess. At the origin they would seem to touch whatever lies there.
NOWHERE = 1e6


def starting_positions(guess: Templates) -> np.ndarray:
    """Return the guess as [N, 37, 3]. A missing CB is built from the backbone, or failing that put on the CA."""
    positions, mask = guess.positions[0].copy(), guess.mask[0]
    positions[~mask[:, _CB], _CB] = positions[~mask[:, _CB], _CA]
    buildable = ~mask[:, _CB] & mask[:, [_N, _CA, _C]].all(1)
    alanine = {name: np.array(position) for name, (_, position) in GEOMETRY["ALA"]["atoms"].items()}
    shares = np.linalg.solve(_axes(alanine["N"], alanine["CA"], alanine["C"]), alanine["CB"] - alanine["CA"])
    positions[buildable, _CB] += _axes(*(positions[buildable, atom] for atom in (_N, _CA, _C))) @ shares
    positions[~mask[:, _CA]] = NOWHERE
    return positions


def _axes(nitrogen: np.ndarray, alpha: np.ndarray, carbon: np.ndarray) -> np.ndarray:
    return np.stack([nitrogen - alpha, carbon - alpha, np.cross(nitrogen - alpha, carbon - alpha)], -1)
