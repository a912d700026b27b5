"""Check trained weights from end to end, by folding the GCN4 leucine zipper from its sequence alone.

Its structure is a regular coiled coil (O'Shea, Klemm, Kim and Alber, Science 254:539, 1991; PDB entry 2ZTA),
so six numbers in Crick's equations describe it and no alignment or download is needed.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from Bio.SVDSuperimposer import SVDSuperimposer

from foldchunk.engine.launch import Display, run_fold
from foldchunk.protein.residues import ATOM_INDEX
from foldchunk.settings.alignments import AlignmentOptions
from foldchunk.settings.fold import Settings

PROTEIN = "the GCN4 leucine zipper"
SEQUENCE = "RMKQLEDKVEELLSKNYHLENEVARLKKLVGER"
ORDERED = slice(1, 30)  # residues 2 to 30; the ends fray
PASSING_RMSD = 2.5

# Fitted to the alpha carbons of ORDERED in both chains of 2ZTA, which they give to 0.33 Å RMS. In Å and degrees.
_COIL_RADIUS, _HELIX_RADIUS, _RISE = 4.87, 2.28, 1.51
_COIL_TURN, _HELIX_TURN, _PHASE = np.radians([-3.62, 102.91, 201.59])


def known_structure() -> np.ndarray:
    """Return the alpha carbons of both chains, as [2, residues, 3]."""
    steps = np.arange(len(SEQUENCE))[ORDERED] - 15
    coil = _COIL_TURN * steps + np.array([[0], [np.pi]])
    helix = _HELIX_TURN * steps + _PHASE
    tilt = np.arcsin(_COIL_RADIUS * _COIL_TURN / _RISE)
    outward, sideways = _COIL_RADIUS + _HELIX_RADIUS * np.cos(helix), _HELIX_RADIUS * np.sin(helix)
    plane = (outward + 1j * sideways * np.cos(tilt)) * np.exp(1j * coil)
    height = _RISE * np.cos(tilt) * steps - sideways * np.sin(tilt)
    return np.stack([plane.real, plane.imag, np.broadcast_to(height, plane.shape)], -1)


def rmsd_from_known(positions: np.ndarray) -> float:
    """Return the RMSD of atom positions [2 * length, 37, 3], after superposing the whole dimer rigidly."""
    predicted = positions[:, ATOM_INDEX["CA"]].reshape(2, len(SEQUENCE), 3)[:, ORDERED]
    fit = SVDSuperimposer()
    fit.set(known_structure().reshape(-1, 3), predicted.reshape(-1, 3).astype(float))
    fit.run()
    return float(fit.get_rms())


def distance_from_known_structure(settings: Settings, display: Display) -> tuple[float, float]:
    """Fold one model as any job is folded, and return its RMSD in Å and its mean pLDDT."""
    recycles = 3 if settings.num_recycle is None else settings.num_recycle
    settings = replace(
        settings, num_models=1, num_recycle=recycles, search=AlignmentOptions(msa_mode="single_sequence")
    )
    with tempfile.TemporaryDirectory() as folder:
        (job,) = run_fold({"gcn4": [SEQUENCE] * 2}, Path(folder), settings, display=display)
        return rmsd_from_known(job.models[0].positions()), job.models[0].mean_plddt
