"""Made-up assemblies of compact chains, with a known symmetry, and their files."""

import os
import shutil
import subprocess
from dataclasses import dataclass, replace
from itertools import product

import gemmi
import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from foldchunk.protein.chain_names import chain_names
from foldchunk.protein.residues import ALPHABET, GEOMETRY, RESIDUE_NAMES
from tests.outputs.synthetic import random_sequence

BACKBONE = ("N", "CA", "C", "O")


@dataclass(frozen=True)
class Chain:
    """Every array is over the atoms."""

    letters: np.ndarray
    numbers: np.ndarray
    atoms: np.ndarray
    positions: np.ndarray
    b_factors: np.ndarray

    def moved(self, rotation=None, shift=(0, 0, 0)):
        return replace(self, positions=(rotation or Rotation.identity()).apply(self.positions) + shift)

    def only(self, *ranges):
        kept = np.isin(self.numbers, [number for first, last in ranges for number in range(first, last + 1)])
        return Chain(*(array[kept] for array in vars(self).values()))

    def mutated(self, *numbers):
        new = np.where(self.letters == "A", "S", "A")
        return replace(self, letters=np.where(np.isin(self.numbers, numbers), new, self.letters))

    def unsure_of(self, *ranges):
        return replace(self, b_factors=np.where(np.isin(self.numbers, self.only(*ranges).numbers), 30, self.b_factors))


def along(alphas, seed=0, side_chains=False):
    """Residues of a random sequence, each turned at random about its alpha carbon."""
    turns = Rotation.random(len(alphas), np.random.default_rng(seed))
    atoms = [
        (letter, row + 1, name, offset)
        for row, letter in enumerate(random_sequence(len(alphas), seed))
        for name, (_, offset) in GEOMETRY[RESIDUE_NAMES[ALPHABET.index(letter)]]["atoms"].items()
        if side_chains or name in BACKBONE
    ]
    letters, numbers, names, offsets = map(np.array, zip(*atoms, strict=True))
    positions = np.asarray(alphas)[numbers - 1] + turns[numbers - 1].apply(offsets)
    return Chain(letters, numbers, names, positions, np.full(len(atoms), 90.0))


def globule(length=48, seed=0, side_chains=False):
    """A walk to and fro through a block, about the origin."""
    side, points = round(length ** (1 / 3) + 0.3), []
    for row, (z, y) in enumerate(product(range(2 * side), range(side))):
        points += [(x, side - 1 - y if z % 2 else y, z) for x in range(side)[:: -1 if row % 2 else 1]]
    alphas = np.array(points[:length]) * (3.8, 4.4, 4.4)
    return along(alphas - alphas.mean(0), seed, side_chains)


def rod(length, seed=0, start=(0, 0, 0)):
    """Along x. Two that start 4 Å apart touch wherever they lie side by side."""
    steps = np.arange(length)
    return along(np.column_stack([3.6 * steps, np.zeros(length), steps % 2]) + start, seed)


def shell(group, chain, seed=0):
    """Copies under a point group such as "O" or "I", pushed inward until they are about to clash."""
    rotations, random = Rotation.create_group(group), np.random.default_rng(seed)
    chain, directions = chain.moved(Rotation.random(None, random)), Rotation.random(40, random).apply([1, 0, 0])
    others = rotations[rotations.magnitude() > 0.1].as_matrix()
    direction = directions[np.linalg.norm(directions @ others - directions, axis=2).min(0).argmax()]
    inside, outside = 0, 500
    while outside - inside > 0.1:
        points = chain.positions + (radius := (inside + outside) / 2) * direction
        gap = KDTree(points).query((points @ others).reshape(-1, 3), distance_upper_bound=2)[0].min()
        inside, outside = (radius, outside) if gap < 2 else (inside, radius)
    # A little further in, so that more than one kind of interface forms.
    return [chain.moved(shift=0.88 * outside * direction).moved(rotation) for rotation in rotations], rotations


def relation(rotations, a, b):
    """The same for two pairs of copies if, and only if, a rotation of the group takes one to the other."""
    matrices = rotations.as_matrix()
    step = matrices[a].T @ matrices[b]
    return min(int(np.abs(matrices - each).sum((1, 2)).argmin()) for each in (step, step.T))


def scrambled(chains, seed, noise=0.0):
    """Moved as a whole and shuffled, with Gaussian noise on each coordinate. Also, where each chain came from."""
    random = np.random.default_rng(seed)
    rotation, shift, order = Rotation.random(None, random), random.normal(0, 50, 3), random.permutation(len(chains))
    moved = [chains[index].moved(rotation, shift) for index in order]
    return [each.moved(shift=random.normal(0, noise, each.positions.shape)) for each in moved], order


def write(path, chains, names=None, header=""):
    """As mmCIF with no sequence records, or as PDB."""
    names = names or chain_names(len(chains))
    rows = [
        (name, RESIDUE_NAMES[ALPHABET.index(letter)], number, atom, *position, b_factor)
        for name, chain in zip(map(gemmi.cif.quote, names), chains, strict=True)
        for letter, number, atom, position, b_factor in zip(*(v.tolist() for v in vars(chain).values()), strict=True)
    ]
    columns = "id type_symbol label_alt_id label_asym_id auth_asym_id label_comp_id auth_seq_id label_atom_id"
    columns += " Cartn_x Cartn_y Cartn_z occupancy B_iso_or_equiv"
    text = "loop_\n" + "".join(f"_atom_site.{column}\n" for column in columns.split())
    text += "".join(
        f"{serial} {atom[0]} . {name} {name} {residue} {number} {atom} {x:.3f} {y:.3f} {z:.3f} 1 {b_factor:.2f}\n"
        for serial, (name, residue, number, atom, x, y, z, b_factor) in enumerate(rows, 1)
    )
    if path.suffix == ".pdb":
        block = gemmi.cif.read_string(f"data_made_up\n{text}").sole_block()
        path.write_text(header + gemmi.make_structure_from_block(block).make_pdb_string())
    else:
        path.write_text(f"data_made_up\n{header}{text}")
    return path


def run_pymol(folder, *words):
    # Debian's `pymol` runs the first python3 on PATH, which must not be that of an activated environment.
    environment = {**os.environ, "PATH": f"{os.path.split(shutil.which('pymol'))[0]}:{os.defpath}"}
    command = ["pymol", "-cq", *words]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True, stderr=subprocess.STDOUT)
