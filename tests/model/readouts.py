"""Read every array and score of a network, and compute the same in dense NumPy."""

from dataclasses import replace

import numpy as np
import torch

from foldchunk import AlignmentOptions
from foldchunk.engine.predict.recycling import run_passes
from foldchunk.inputs.reading import read_jobs
from foldchunk.model import readout
from foldchunk.protein.features import Features, Msa, MsaBlock, Residues, Templates
from foldchunk.protein.prediction import DISTOGRAM_BIN_EDGES, PAE
from foldchunk.search.pipeline import prepare_features
from foldchunk.search.steering import read_steering
from foldchunk.settings.fold import ARRAYS
from foldchunk.weights.layout import ROOT
from tests.cases import build_network, case_config, case_folder, recorded, relative, seeded_arrays

LENGTHS = (13, 1, 21, 6)  # with one chain long enough for a TM-score scale of its own


def exported(network, array):
    """Export an array, and return it. It is whole on rank 0."""
    values = np.full(array.shape(len(network.residues)), np.nan, np.float32)

    def sink(first, rows):
        values[first : first + len(rows)] = rows

    readout.export(network, array, sink)
    return values


def read_out(network):
    found = {array.name: exported(network, array) for array in ARRAYS.values()}
    found["chain_ptm"] = readout.confidence(network).chain_pairs.diagonal()
    for name, by_probability in ("soft", True), ("hard", False):
        scores = readout.interface_scores(network, by_probability)
        above = np.triu_indices(len(scores.pairwise_iptm), 1)
        found[f"{name}_actifptm"] = scores.actifptm
        found[f"{name}_pairwise_actifptm"] = scores.pairwise_actifptm[above]
        found[f"{name}_pairwise_iptm"] = scores.pairwise_iptm[above]
    return found


def arrays_of_case(name, **options):
    """Return the arrays of a case that is folded with its structure as the initial guess."""
    (job,), config = read_jobs(case_folder(name) / "input.fasta"), case_config(name)
    features = prepare_features(job, AlignmentOptions(alignments=case_folder(name) / "msas"), monomer=False)
    guess = case_folder(name) / "structure.pdb"
    steering = read_steering(name, features.residues.chains, [config], initial_guess=guess, complex_template=None)
    network = build_network(replace(features, steering=steering), config, **options)
    run_passes(network, features.msa, 0)
    return {array: exported(network, array) for array in ARRAYS.values()}


def assert_arrays_match_record(arrays, name):
    expected = recorded(name)
    assert np.abs(arrays[PAE] - expected["pae"]).mean() <= 1e-3
    assert relative(arrays[ARRAYS["pair"]][::16], expected["pair_rows"]) <= 1e-5
    assert relative(arrays[ARRAYS["distogram"]][::16], expected["distogram_rows"]) <= 1e-5
    contacts = softmax(expected["distogram_rows"])[..., :-1][..., DISTOGRAM_BIN_EDGES < 8].sum(-1)
    np.testing.assert_allclose(arrays[ARRAYS["contacts"]][::16], contacts, atol=1e-5)
    assert relative(arrays[ARRAYS["single"]], expected["msa_first_row"]) <= 1e-5


def made_up_state(lengths):
    """Return a pair tensor and a first MSA row, every value of which bf16 holds."""
    generator, residues = torch.Generator().manual_seed(0), sum(lengths)
    shapes = (residues, residues, 128), (residues, 256)
    return [torch.randn(shape, generator=generator).bfloat16().float() for shape in shapes]


def made_up_network(lengths=LENGTHS, **options):
    asym_id = np.repeat(np.arange(len(lengths)), lengths)
    zeros = np.zeros_like(asym_id)
    query = MsaBlock(np.zeros((1, 1), np.uint8), np.zeros((1, 1), np.uint16), zeros)
    features = Features(Residues(zeros, zeros, asym_id, asym_id, zeros), Msa((query,)), Templates.empty(4, len(zeros)))
    network = build_network(features, case_config("layers"), blocks=1, **options)
    for target, values in zip((network.pair, network.first_row), made_up_state(lengths), strict=True):
        target.copy_(values[network.ctx.shards.own])
    return network


def read_made_up(lengths=LENGTHS, **options):
    return read_out(made_up_network(lengths, **options))


def softmax(logits):
    exponentials = np.exp(logits - logits.max(-1, keepdims=True))
    return exponentials / exponentials.sum(-1, keepdims=True)


def dense_logits(lengths):
    """Return the logits of the PAE and of the distogram."""
    pair, arrays = made_up_state(lengths)[0].double().numpy(), seeded_arrays("multimer_v3", 1)
    error, half = (
        pair @ arrays[f"{ROOT}{name}//weights"] + arrays[f"{ROOT}{name}//bias"]
        for name in ("predicted_aligned_error_head/logits", "distogram_head/half_logits")
    )
    return error, half + half.swapaxes(0, 1)


def dense_read_out(lengths=LENGTHS):
    pair, first_row = (tensor.numpy() for tensor in made_up_state(lengths))
    error_logits, distogram = dense_logits(lengths)
    errors, distances, centres = softmax(error_logits), softmax(distogram), np.arange(64) / 2 + 0.25
    chains = np.repeat(np.eye(len(lengths), dtype=bool), lengths, axis=1)

    def best(shares, residues=sum(lengths)):  # noqa: B008
        d0 = 1.24 * np.cbrt(max(residues, 19) - 15) - 1.8
        terms = errors @ (1 / (1 + (centres / d0) ** 2))
        return ((terms * shares).sum(1) / (shares.sum(1) + 1e-8)).max()

    def between(first, second):
        return np.outer(first, second) | np.outer(second, first)

    near = distances[..., np.append(0, DISTOGRAM_BIN_EDGES) < 8].sum(-1)
    interfaces = [between(chains[a], chains[b]) for a, b in zip(*np.triu_indices(len(lengths), 1), strict=True)]
    touching = [((near >= 0.6) & interface).any(1) for interface in interfaces]
    shares = {
        "soft": [near * interface for interface in interfaces],
        "hard": [np.outer(rows, rows) & interface for rows, interface in zip(touching, interfaces, strict=True)],
    }
    found = {
        "pae": errors @ centres,
        "single": first_row,
        "pair": pair,
        "distogram": distogram,
        "contacts": distances[..., np.append(DISTOGRAM_BIN_EDGES, np.inf) < 8].sum(-1),
        "chain_ptm": [best(np.outer(chain, chain), chain.sum()) for chain in chains],
    }
    for name, each in shares.items():
        found[f"{name}_actifptm"] = best(np.sum(each, 0))
        found[f"{name}_pairwise_actifptm"] = [best(one) for one in each]
        found[f"{name}_pairwise_iptm"] = [best(interface) for interface in interfaces]
    return found


def assert_matches_dense(found, lengths=LENGTHS):
    expected = dense_read_out(lengths)
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(
            found[name], values, rtol=1e-5, atol=1e-5 if name == "distogram" else 0, err_msg=name
        )
