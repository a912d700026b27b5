"""How long it takes to read a structure of 600 chains and to lay it on a job. The target for matching is 5 s.

From the repository root: python -m benchmarks.matching
"""

import argparse
import logging
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import gemmi
import numpy as np

from foldchunk.protein.residues import ALPHABET, ATOM_INDEX, GEOMETRY, RESIDUE_NAMES, UNKNOWN, decode_sequence
from foldchunk.search.steering import read_steering
from foldchunk.settings.models import model_config
from foldchunk.structures.reading import read_structure

Molecule = tuple[str, range, int]  # a sequence, its resolved residues, and its place in the lattice


def write_lattice(path: Path, molecules: list[Molecule]) -> None:
    """Helices side by side, with all their heavy atoms and no sequence records."""
    model = gemmi.Model(1)
    for number, (sequence, resolved, place) in enumerate(molecules):
        chain = gemmi.Chain(f"C{number}")
        for index in resolved:
            residue, turn = gemmi.Residue(), np.radians(100 * index)
            residue.name, residue.seqid = RESIDUE_NAMES[ALPHABET.index(sequence[index])], gemmi.SeqId(index + 1, " ")
            centre = 1.5 * index, 11 * (place % 25) + 2.3 * np.cos(turn), 11 * (place // 25) + 2.3 * np.sin(turn)
            for name, (_, offset) in GEOMETRY[residue.name]["atoms"].items():
                atom = gemmi.Atom()
                atom.name, atom.element, atom.pos = (
                    name,
                    gemmi.Element(name[0]),
                    gemmi.Position(*np.add(centre, offset)),
                )
                residue.add_atom(atom)
            chain.add_residue(residue)
        model.add_chain(chain)
    structure = gemmi.Structure()
    structure.add_model(model)
    structure.make_mmcif_document().write_file(str(path))


def cases(count: int, length: int) -> Iterator[tuple[str, list[str], list[Molecule]]]:
    random = np.random.default_rng(0)
    kinds = [decode_sequence(random.integers(UNKNOWN, size=length)) for _ in range(count)]
    whole, first, middle = range(length), kinds[0], length // 2
    copies = [(first, whole, place) for place in range(count)]
    yield "copies of one chain", [first] * count, copies
    yield "all distinct", kinds, [(kind, whole, place) for place, kind in enumerate(kinds)]
    mutants = [kind[:middle] + ("W" if kind[middle] != "W" else "F") + kind[middle + 1 :] for kind in kinds[:3]]
    cropped = [range(random.integers(12), length - random.integers(12)) for _ in range(count)]
    three = [(kinds[place % 3], resolved, place) for place, resolved in enumerate(cropped)]
    yield "three kinds, cropped, on mutants", [mutants[place % 3] for place in range(count)], three
    halves = [(first, half, place) for half in (whole[:middle], whole[middle:]) for place in range(count // 2)]
    yield "halves of molecules", [first] * (count // 2), halves
    scattered = [(first, whole, int(place)) for place in random.permutation(count)]
    yield "60 that touch, from a shuffled file", [first] * 60, scattered


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--chains", type=int, default=600)
    parser.add_argument("--residues", type=int, default=100, help="in each chain")
    arguments, configs = parser.parse_args(), [model_config("alphafold2_multimer_v3", 1)]
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        for title, chains, molecules in cases(arguments.chains, arguments.residues):
            write_lattice(path := Path(folder, "lattice.cif"), molecules)
            started = time.process_time()
            read_structure(path)
            reading = time.process_time() - started
            laid = read_steering("job", chains, configs, initial_guess=path, complex_template=None).initial_guess
            in_all = time.process_time() - started - reading
            covered = laid.mask[0, :, ATOM_INDEX["CA"]].sum() if laid else 0
            print(f"{title}: {covered:,} residues; CPU seconds: {reading:.1f} to read, {in_all - reading:.1f} to match")
