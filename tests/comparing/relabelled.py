"""One made-up complex, and the ways in which two files can show it."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from foldchunk.protein.residues import RESIDUE_NAMES
from tests.outputs.synthetic import random_sequence
from tests.search.complexes import as_pdb, molecule

CHANGES = ("gaps", "mutations", "splits", "fusions", "numbers", "insertion codes")


def made_up(rng, shortest):
    """Up to three proteins with up to three copies each, and a linker after each. Every residue knows who it is."""
    sequences = [
        random_sequence(int(rng.integers(shortest, shortest + 45)), int(rng.integers(2**30)))
        for _ in range(rng.integers(1, 4))
    ]
    kinds = rng.permutation([kind for kind in range(len(sequences)) for _ in range(rng.choice([1, 1, 2, 3]))])
    linkers = [str(rng.choice(["", "GS", "GGSGGSGGS"])) for _ in kinds]
    whole = iter(molecule("".join(sequences[kind] + each for kind, each in zip(kinds, linkers, strict=True)), rng=rng))
    return [
        (kind, [(index, next(whole)) for index in range(len(sequences[kind]))], [(None, next(whole)) for _ in linker])
        for kind, linker in zip(kinds, linkers, strict=True)
    ]


def shown(proteins, rng, changes, cuts):
    """A file's text, and the places of the proteins' residues in it. Its proteins may be split at the shares `cuts`."""
    mutants = {
        kind: rng.choice(len(own), rng.integers(4)) if "mutations" in changes else [] for kind, own, _ in proteins
    }
    chains, places = [], set()
    for at, (kind, residues, _) in enumerate(proteins):
        other = {name: RESIDUE_NAMES[(index + 7) % 20] for index, name in enumerate(RESIDUE_NAMES[:20])}
        residues = [
            (index, replace(one, name=other[one.name]) if index in mutants[kind] else one) for index, one in residues
        ]
        if "gaps" in changes:
            residues = with_gaps(residues, rng)
        places |= {(at, index) for index, _ in residues}
        cut = int(rng.choice(cuts) * len(proteins[at][1])) if "splits" in changes and rng.random() < 0.5 else 0
        parts = [[each for each in residues if (each[0] >= cut) == later] for later in (False, True)]
        first, *others = filter(None, parts)
        if "fusions" in changes and chains and rng.random() < 0.6:
            chains[-1] += [*(proteins[at - 1][2] if rng.random() < 0.5 else []), *first]
        else:
            chains.append(first)
        chains += others
    labelled = [
        with_labels(chain, name, rng, changes) for chain, name in zip(chains, "ABCDEFGHIJKLMNOPQR", strict=False)
    ]
    return as_pdb(*(labelled[index] for index in rng.permutation(len(labelled)))), places


def with_gaps(residues, rng):
    """Up to two gaps, with perhaps a lone residue in each, and shorter ends."""
    kept = np.ones(len(residues), bool)
    for _ in range(rng.integers(3)):
        start, length = rng.integers(1, len(residues) - 8), rng.integers(1, 8)
        kept[start : start + length] = False
        kept[start + length // 2] = length > 2 and rng.random() < 0.3
    kept[: rng.choice([0, 0, 1, 4])] = kept[len(kept) - rng.choice([0, 0, 1, 4]) :] = False
    return [each for each, keep in zip(residues, kept, strict=True) if keep]


def with_labels(chain, name, rng, changes):
    start, hides_gaps, jump = chain[0][0] + 1, False, rng.choice([1, 201])
    if "numbers" in changes:
        start, hides_gaps = rng.choice([1, start, rng.integers(-20, 500)]), rng.random() < 0.5
    steps = [
        1 if None in (before, after) else jump if after <= before else 1 if hides_gaps else after - before
        for (before, _), (after, _) in pairwise(chain)
    ]
    inserted = set()
    if "insertion codes" in changes:
        inserted = {at + more for at in rng.choice(len(chain), rng.integers(3)) for more in range(rng.integers(1, 4))}
    labels = [(int(start), " ")]
    for at, step in enumerate(steps):
        number, code = labels[-1]
        labels.append((number, chr(max(ord(code), 64) + 1)) if step == 1 and at in inserted else (number + step, " "))
    return [
        replace(one, chain=name, number=number, insertion=code)
        for (_, one), (number, code) in zip(chain, labels, strict=True)
    ]


def two_files(folder, seed, changes=CHANGES, any_fusions=False, shortest=75):
    """The reference and the model, each with some of the changes, and how many residues both have."""
    rng = np.random.default_rng(seed)
    proteins, files, places = made_up(rng, shortest), [folder / "reference.pdb", folder / "model.pdb"], []
    chosen = [{each for each in changes if rng.random() < 0.5} for _ in files]
    # Copies that each file fuses in another way cannot be told from copies that a model has put in the wrong place.
    if (
        not any_fusions
        and len({kind for kind, *_ in proteins}) < len(proteins)
        and "fusions" in set.intersection(*chosen)
    ):
        chosen[rng.integers(2)].remove("fusions")
    for file, own_changes in zip(files, chosen, strict=True):
        text, own = shown(proteins, rng, own_changes, cuts=(0.33, 0.67))
        file.write_text(text)
        places.append(own)
    return files, len(set.intersection(*places))
