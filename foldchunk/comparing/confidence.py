"""Tell whether the B-factors of a file are pLDDT, and on which scale."""

import re
from collections.abc import Sequence

import gemmi
import numpy as np

from foldchunk.runtime.chunks import ceil_div

LOW_PLDDT = 50

_EXPERIMENT = re.compile(r"\n(?:EXPDTA|_exptl\.method\s)[^#]{0,200}?(?:DIFFRACTION|MICROSCOPY|CRYSTALLOGRAPHY|NMR)")
_MODELCIF_PLDDT = re.compile(r"\n_ma_qa_metric\.[^#]{0,2000}?(?i:plddt)")
_SAMPLED_RESIDUES = 500
_CLEARLY_LOWER = 0.5


def plddt_factor(text: str, residues: Sequence[gemmi.Residue], values: np.ndarray) -> float | None:
    """Return what turns `values`, the alpha carbons' B-factors, into pLDDT, or None if they are something else."""
    if _EXPERIMENT.search(f"\n{text}") or not 0 <= values.min() <= values.max() <= 100 or not values.any():
        return None
    factor = 100 if values.max() <= 1 else 1
    if _MODELCIF_PLDDT.search(text):
        return factor
    if values.min() == values.max() and (values[0] == 1 or factor * values[0] < LOW_PLDDT):
        return None  # what a program writes when it has nothing to say
    # A predictor gives a residue one value, or is less sure of its side chain, where true B-factors are higher.
    step = ceil_div(len(residues), _SAMPLED_RESIDUES)
    excess = factor * np.array(
        [
            atom.b_iso - value
            for residue, value in zip(residues[::step], values[::step], strict=True)
            for atom in residue
            if not atom.is_hydrogen()
        ]
    )
    return factor if factor == 100 or np.mean(excess == 0) > 0.95 or excess.mean() < -_CLEARLY_LOWER else None
