"""Output folders of made-up helical proteins, written by the real writer, with a PAE that matches their story."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from foldchunk.protein.prediction import PAE
from foldchunk.protein.residues import ATOM_INDEX, ATOM_MASK
from tests.outputs.conftest import Job
from tests.outputs.synthetic import make_prediction, model_id, random_sequence

# In an ideal helix: each atom's radius, its angle in degrees and its height, beside those of its alpha carbon.
_HELIX = {"N": (1.56, -26.8, -0.92), "CA": (2.28, 0, 0), "C": (1.68, 26.9, 1.07), "O": (1.93, 24.6, 2.25)}
_SIDE_CHAIN = 3.9, -17, -0.9


def helix(length):
    """Return [length, 37, 3], along z and about the origin."""
    places = np.tile(_SIDE_CHAIN, (len(ATOM_INDEX), 1))
    places[[ATOM_INDEX[name] for name in _HELIX]] = list(_HELIX.values())
    steps = np.arange(length)[:, None]
    plane = places[:, 0] * np.exp(1j * np.radians(places[:, 1] + 100 * steps))
    return np.stack([plane.real, plane.imag, places[:, 2] + 1.5 * (steps - length / 2)], -1)


def moved(atoms, axes="z", degrees=0, shift=(0, 0, 0)):
    return atoms @ Rotation.from_euler(axes, degrees, degrees=True).as_matrix().T + shift


def hairpin(length):
    """Return two helices that lie side by side along x, and a turn of two residues."""
    up, down = moved(helix(length), shift=(-5, 0, 0)), moved(helix(length), "y", 180, (5, 0, 0))
    turn = [up[-1] + share * (down[0, 1] - up[-1, 1]) + (0, 0, 2.5) for share in (1 / 3, 2 / 3)]
    return np.concatenate([up, turn, down])


def machine(rank):
    """Return a ring of six with a brace outside each, and a lid that lies elsewhere in each model."""
    core, brace = moved(hairpin(40), "y", 8, (0, 19, 0)), moved(hairpin(32), "yz", (-16, 0), (0, 28, -8))
    rings = [moved(chain, "xz", (-8, 60 * copy)) for chain in (core, brace) for copy in range(6)]
    lid = moved(hairpin(20), "xz", (90, 90 + 50 * rank), (0, 26, 35))
    return [*rings, lid]


def write_job(folder, name, names, sequences, structures, errors, supplied=None, **settings):
    """Write a model for each list of chains' atoms, the best first. `errors` has the PAE between each two chains."""
    job = Job(folder, sequences, name, names=names, **{"skip_output": ("plots", "pae_json"), **settings})
    for number, chains in enumerate(structures, 1):
        prediction = make_prediction(folder, sequences, seed=number, iptm=1 / (1 + np.mean(errors) / 10) - number / 100)
        chain_of, random = prediction.residues.asym_id, np.random.default_rng(number)
        pae = np.load(prediction.arrays[PAE], mmap_mode="r+")
        for first in range(0, len(pae), 256):
            rows = slice(first, first + 256)
            pae[rows] = (np.asarray(errors)[chain_of[rows]][:, chain_of] + pae[rows] / 3 - 1).clip(0.25, 31.75)
        pae.flush()
        positions = np.concatenate(chains) + random.normal(0, 0.1, (len(chain_of), 1, 3))
        positions *= ATOM_MASK[prediction.residues.aatype][..., None]
        prediction = replace(prediction, positions=positions.astype(np.float32))
        job.writer.write(model_id(number), "key", prediction, {"supplied": supplied} if supplied else {})
    job.finish(*range(1, len(structures) + 1))
    return job


def write_machine(folder, names=("core", "brace", "lid"), models=5, name="machine", **settings):
    """Return the job, and a table of crosslinks of which only the lid's is too long."""
    kinds, errors = [0] * 6 + [1] * 6 + [2], np.full((13, 13), 1.0)
    errors[6:], errors[:, 6:], errors[12], errors[:, 12] = 7, 7, 20, 20
    errors[range(6), range(6, 12)] = errors[range(6, 12), range(6)] = 2
    np.fill_diagonal(errors, 0)
    sequences = [random_sequence((82, 66, 42)[kind], kind) for kind in kinds]
    structures = list(map(machine, range(models)))
    job = write_job(folder, name, [names[kind] for kind in kinds], sequences, structures, errors, **settings)
    (table := folder / "links.txt").write_text(
        "12 A 70 A 0.05\n30 A 30 A 0.05\n8 A 14 G 0.05\n70 A 50 G 0.05\n2 A 9 M 0.05\n"
    )
    return job, table


def write_screen(folder, count, length=30, models=2):
    """Write jobs of one bait with preys. The preys with the numbers 2 and 4 bind, and 4 binds best.

    Jobs after the tenth are tiny and score worst, so that a thousand are quick to write.
    """
    for number in range(count):
        length, models = (length, models) if number < 10 else (5, 1)
        sequences = [random_sequence(2 * length + 2, seed) for seed in (0, 1 + number)]
        error = {2: 3, 4: 0}.get(number, 20 if number < 10 else 28)
        turns = [0 if error < 20 else 70 * rank for rank in range(models)]
        structures = [[hairpin(length), moved(hairpin(length), "y", 20 + turn, (0, 9, 0))] for turn in turns]
        names, errors = ["bait", f"prey{number}"], [[0, error], [error, 0]]
        job = write_job(folder, f"bait_and_prey{number}", names, sequences, structures, errors, bait_chains=1)
    job.close()
    return job.outdir
