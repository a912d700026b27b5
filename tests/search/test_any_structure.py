"""However a complex is labelled and cut, its atoms land on their residues or the log says what is in doubt."""

import logging
import re
from dataclasses import replace
from string import ascii_uppercase

import numpy as np
import pytest

from foldchunk.protein.residues import ALPHABET
from tests.search.complexes import alphas, as_cif, as_pdb, ligand, molecule, numbered, steered


def made_up(rng):
    """The job's chains, and each as a molecule. They lie side by side."""
    kinds = ["".join(rng.choice(list(ALPHABET[:20]), rng.integers(50, 110))) for _ in range(rng.integers(1, 4))]
    chains = [kinds[index] for index in rng.integers(len(kinds), size=rng.integers(1, 6))]
    return chains, [molecule(chain, (0, 8 * index, 0), rng) for index, chain in enumerate(chains)]


def cropped(residues, rng):
    kept = np.ones(len(residues), bool)
    kept[: rng.integers(6)] = kept[len(kept) - rng.integers(6) :] = False
    for start in rng.integers(len(kept), size=rng.integers(4)):
        kept[start : start + rng.integers(1, 8)] = False
    return [residue for residue, keep in zip(residues, kept, strict=True) if keep]


def saved(molecules, rng):
    parts = []
    for residues in molecules:
        residues = [replace(one, name="MSE", record="HETATM") if one.name == "MET" else one for one in residues]
        if parts and rng.random() < 0.25:  # fused
            parts[-1] = parts[-1] + numbered(residues, parts[-1][-1].number + rng.choice([1, 1, 200]))
        elif rng.random() < 0.2:  # split
            cut = rng.integers(15, len(residues) - 12)
            parts += [residues[:cut], residues[cut:]]
        else:
            parts.append(residues)
    names = [ascii_uppercase, "AB" * 13, "A" * 26, [""] * 26, rng.permutation(list(ascii_uppercase))][rng.integers(5)]
    labelled = []
    for name, residues in zip(names, parts, strict=False):
        shift = int(rng.choice([0, 0, -20, 500]))
        residues = [replace(one, chain=name, number=one.number + shift) for one in residues]
        if rng.random() < 0.3:
            kind, atoms = [("SO4", ["S"]), ("GLU", ["N", "CA", "C"]), ("SAH", ["N", "CA", "C"])][rng.integers(3)]
            labelled.append(ligand(kind, atoms, (-30, 20 * len(labelled), 0), chain=name, number=3000))
        labelled.append(numbered(residues) if rng.random() < 0.4 else residues)
    return ("x.cif", as_cif(*labelled)) if rng.random() < 0.5 else ("x.pdb", as_pdb(*labelled))


def outcome(seed, folder, caplog):
    """How many residues the file has, and how many of them are not where they belong."""
    rng = np.random.default_rng(seed)
    chains, whole = made_up(rng)
    molecules = [cropped(residues, rng) for residues in whole]
    name, text = saved(molecules, rng)
    (folder / name).write_text(text)
    caplog.clear()
    found = np.concatenate(alphas(steered(chains, folder / name).complex_template, chains))
    expected = [np.full((len(chain), 3), np.nan) for chain in chains]
    for positions, residues in zip(expected, molecules, strict=True):
        positions[[one.number - 1 for one in residues]] = [one.atoms["CA"] for one in residues]
    wrong = int((~np.isclose(found, np.concatenate(expected), atol=1e-3, equal_nan=True).all(1)).sum())
    doubts = [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]
    assert not wrong or re.search("no sure place|in doubt|stands alone", " ".join(doubts)), seed
    return sum(map(len, molecules)), wrong


@pytest.mark.parametrize("seeds", [range(60), pytest.param(range(60, 3000), marks=pytest.mark.exhaustive)])
def test_every_atom_lands_on_its_residue_or_is_named(seeds, tmp_path, caplog):
    residues, wrong = np.sum([outcome(seed, tmp_path, caplog) for seed in seeds], 0)
    assert wrong < 0.002 * residues  # A warning is no way out for more than a rare residue or two.
