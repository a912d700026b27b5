"""Made-up predictions that look enough like real ones to be written, scored and plotted."""

from dataclasses import replace

import numpy as np

from foldchunk.protein.features import Msa, MsaBlock, Residues
from foldchunk.protein.prediction import MAX_RESIDUES_FOR_PAE_JSON, PAE, InterfaceScores, ModelId, Prediction
from foldchunk.protein.residues import ALPHABET, ATOM_MASK, GAP, UNKNOWN, encode_sequence
from foldchunk.settings.fold import arrays_for


def model_id(number, seed=0):
    return ModelId("alphafold2_multimer_v3", number, seed)


def random_sequence(length, seed):
    return "".join(np.random.default_rng(seed).choice(list(ALPHABET[:UNKNOWN]), length))


def make_prediction(folder, chains, *, seed=0, iptm=0.5, settings=None):
    """Chains lie side by side, and neighbours in the input have the lowest PAE between them."""
    rng = np.random.default_rng(seed)
    residues = Residues.of(chains)
    chain, index, length = residues.asym_id, residues.residue_index, len(residues)
    centres = np.stack([3.0 * (index % 100), 7.0 * chain, 7.0 * (index // 100)], axis=1) + 20
    positions = (centres[:, None] + rng.normal(size=(length, 37, 3))) * ATOM_MASK[residues.aatype][..., None]
    plddt = np.clip(72 + 18 * np.sin(index / 25 + chain) + rng.normal(0, 4, length), 1, 99).astype(np.float32)

    pae_file = folder / f"raw_{seed}.npy"
    dtype = np.dtype(np.float32 if length <= MAX_RESIDUES_FOR_PAE_JSON else np.float16)
    with pae_file.open("wb") as file:
        header = {"descr": dtype.str, "fortran_order": False, "shape": (length, length)}
        np.lib.format.write_array_header_1_0(file, header)
        for first in range(0, length, 64):
            rows = slice(first, first + 64)
            error = 4 * np.sqrt(abs(chain[rows, None] - chain)) + (200 - plddt[rows, None] - plddt) / 15
            error += 3 * rng.random(error.shape, np.float32) - 2
            error.clip(0.25, 31.75).astype(dtype).tofile(file)

    pair_tm = rng.random((len(chains), len(chains)), np.float32)
    prediction = Prediction(
        residues=residues,
        positions=positions.astype(np.float32),
        plddt=plddt,
        arrays={PAE: pae_file},
        ptm=0.612345,
        iptm=iptm if len(chains) > 1 else None,
        chain_pair_tm=(pair_tm + pair_tm.T) / 2,
        passes=4,
    )
    return with_extras(prediction, folder, settings, seed) if settings else prediction


def with_extras(prediction, folder, settings, seed):
    rng, length, chains = np.random.default_rng(seed), len(prediction.residues), len(prediction.chain_pair_tm)
    arrays, snapshots = dict(prediction.arrays), {}
    for array in arrays_for(settings)[1:]:
        arrays[array] = folder / f"raw_{array.name}_{seed}.npy"
        np.save(arrays[array], rng.random(array.shape(length), np.float32).astype(array.dtype(length)))
    for recycle in range(prediction.passes if settings.save_recycles else 0):
        snapshots[recycle] = folder / f"raw_pass_{recycle}_{seed}.npz"
        np.savez(snapshots[recycle], positions=prediction.positions + recycle, plddt=prediction.plddt / (4 - recycle))
    pairs = np.add.outer(np.arange(chains), np.arange(chains)) / (7 * chains)
    scores = InterfaceScores(0.76543, pairs, pairs / 2) if settings.calc_extra_ptm and chains > 1 else None
    return replace(prediction, arrays=arrays, snapshots=snapshots, interface_scores=scores)


def make_msa(chains, depth=20):
    """The query, then `depth` rows of ragged, mutated copies of each distinct chain."""
    rng = np.random.default_rng(0)
    residues = Residues.of(chains)
    query = residues.aatype[None]
    blocks = [MsaBlock(query, np.zeros(query.shape, np.uint16), np.arange(len(residues)))]
    for entity, sequence in enumerate(dict.fromkeys(chains)):
        shape, column = (depth, len(sequence)), np.arange(len(sequence))
        mutated = rng.random(shape) < 0.8 * rng.random((depth, 1))
        tokens = np.where(mutated, rng.integers(0, UNKNOWN, shape), encode_sequence(sequence)).astype(np.uint8)
        ends = rng.random((2, depth, 1)) ** 3 * len(sequence) / 2
        tokens[(column < ends[0].round()) | (column[::-1] < ends[1].round())] = GAP
        columns = np.where(residues.entity_id == entity, residues.residue_index, -1)
        blocks.append(MsaBlock(tokens, np.zeros(shape, np.uint16), columns))
    return Msa(tuple(blocks))
