"""Made-up complexes and the ways in which programs label and save them."""

from dataclasses import dataclass, replace

import numpy as np

from foldchunk.protein.residues import ALPHABET, ATOM_INDEX, RESIDUE_NAMES
from foldchunk.search.steering import read_steering
from foldchunk.settings.models import model_config

CA = ATOM_INDEX["CA"]
MULTIMER = [model_config("alphafold2_multimer_v3", 1)]
CIF_COLUMNS = (
    "group_PDB id type_symbol label_atom_id label_alt_id label_comp_id label_asym_id label_seq_id "
    "Cartn_x Cartn_y Cartn_z occupancy B_iso_or_equiv auth_seq_id auth_asym_id pdbx_PDB_model_num"
)


@dataclass(frozen=True)
class Residue:
    name: str
    atoms: dict
    chain: str = "A"
    number: int = 1
    segment: str = ""
    record: str = "ATOM"
    insertion: str = " "


def molecule(sequence, start=(0, 0, 0), rng=None, **labels):
    """Along x, and swaying if there is a generator."""
    aside = rng.uniform(-1, 1, (len(sequence) + 2, 2)) if rng else np.zeros((len(sequence) + 2, 2))
    steps = np.diff(aside, axis=0)
    steps = np.column_stack([np.sqrt(3.8**2 - np.square(steps).sum(1)), steps])
    alphas = np.array(start) + np.cumsum(steps, 0) - steps[0]
    return [
        Residue(
            RESIDUE_NAMES[ALPHABET.index(letter)],
            {"N": alpha - steps[index] / 3, "CA": alpha, "C": alpha + steps[index + 1] / 3},
            **{"number": index + 1, **labels},
        )
        for index, (letter, alpha) in enumerate(zip(sequence, alphas, strict=False))
    ]


def numbered(residues, first=1, **labels):
    return [replace(residue, number=number, **labels) for number, residue in enumerate(residues, first)]


def ligand(name, atoms=("C1",), at=(-30, -30, -30), record="HETATM", **labels):
    places = {atom: np.array(at) + 1.2 * index for index, atom in enumerate(atoms)}
    return [Residue(name, places, record=record, **{"number": 901, **labels})]


def as_pdb(*parts, ter=True, end="END\n"):
    lines = []
    for part in parts:
        lines += [
            f"{one.record:<6}{1:5d}  {atom:<3} {one.name:>3}{one.chain:>2}{one.number:4d}{one.insertion}   "
            f"{x:8.3f}{y:8.3f}{z:8.3f}  1.00 20.00      {one.segment:<4} {atom[0]}\n"
            for one in part
            for atom, (x, y, z) in one.atoms.items()
        ]
        lines += ["TER\n"] * ter
    return "".join(lines) + end


def as_cif(*parts, name="model"):
    """Each part is a subchain."""
    rows = [
        f"{one.record} 1 {atom[0]} {atom} . {one.name} S{index} . {x:.3f} {y:.3f} {z:.3f} 1 20 {one.number} "
        f"{one.chain or '.'} 1\n"
        for index, part in enumerate(parts)
        for one in part
        for atom, (x, y, z) in one.atoms.items()
    ]
    return f"data_{name}\nloop_\n" + "".join(f"_atom_site.{tag}\n" for tag in CIF_COLUMNS.split()) + "".join(rows)


def steered(chains, *files, guess=None, **more):
    return read_steering("job", chains, MULTIMER, initial_guess=guess, complex_template=files, **more)


def alphas(templates, chains):
    """For each chain of the job, [L, 3] with NaN where the model gets no CA."""
    positions = np.where(templates.mask[0, :, CA, None], templates.positions[0, :, CA], np.nan)
    return np.split(positions, np.cumsum([len(chain) for chain in chains])[:-1])


def assert_laid(templates, chains, expected):
    """`expected` has, for each chain, the residue of the file that each of its own gets, or None."""
    for found, residues in zip(alphas(templates, chains), expected, strict=True):
        residues = [*residues, *[None] * (len(found) - len(residues))]
        np.testing.assert_allclose(found, [one.atoms["CA"] if one else [np.nan] * 3 for one in residues], atol=1e-3)
