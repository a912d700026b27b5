"""Test the network with an initial guess, or a template of the complex."""

import signal
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from foldchunk.model import templates
from foldchunk.model.initial_guess import starting_positions
from foldchunk.protein.features import Features, Steering, TemplateFiles, Templates
from foldchunk.protein.residues import ATOM_INDEX
from tests.cases import build_network, case_config, case_features, finish, fold, fold_case, recorded, relative, rms
from tests.commands import NO_PLOTS, best, fold_sequences
from tests.engine.on_ranks import on_ranks
from tests.model.test_dropout import expected, with_dropout
from tests.model.test_segments import given_up_templates
from tests.paths import REFERENCE
from tests.runtime.test_recovery import cropped

CA, CB = ATOM_INDEX["CA"], ATOM_INDEX["CB"]


def known(name, residues=slice(None)):
    """Return some residues of a case's recorded structure."""
    record, aatype = recorded(name), case_features(name).residues.aatype
    mask = np.zeros_like(record["atom_mask"], bool)
    mask[residues] = record["atom_mask"][residues]
    return Templates(aatype[None], (record["atom_positions"] * mask[..., None])[None], mask[None])


def moved(slots, residues=slice(None), slot=0):
    positions = slots.positions.copy()
    positions[slot, residues] += np.float32([8, -4, 16]) * slots.mask[slot, residues, :, None]
    return replace(slots, positions=positions)


def turned(slots, residues):
    positions = slots.positions.copy()
    positions[0, residues] = np.roll(positions[0, residues], 1, -1)
    return replace(slots, positions=positions)


def pair_with(name, others=None, **steering):
    features = replace(case_features(name), steering=Steering(**steering))
    return fold(replace(features, templates=others or features.templates), case_config(name), blocks=1).pair


@pytest.mark.parametrize("name", ["layers", "monomer"])
def test_what_a_guess_lacks_is_unknown_and_not_at_the_origin(name):
    guess, plain = known(name, slice(3, 12)), fold_case(name, blocks=1).pair
    pair = pair_with(name, initial_guess=guess)
    assert relative(pair, plain) > 1e-3
    np.testing.assert_array_equal(pair_with(name, initial_guess=moved(guess)), pair)
    np.testing.assert_array_equal(pair_with(name, initial_guess=known(name, slice(0))), plain)


def test_the_first_change_of_distances_is_from_the_guess():
    features, guess = case_features("layers"), known("layers", slice(3, 12))
    network = build_network(replace(features, steering=Steering(guess)), case_config("layers"), blocks=1)
    finish(network, features)
    before, after = (torch.cdist(x[:, CA], x[:, CA]) for x in (torch.tensor(guess.positions[0]), network.positions))
    assert network.distance_change == pytest.approx(float((before - after).square().mean().sqrt()), rel=1e-4)


def test_a_guess_of_the_backbone_alone_gets_its_beta_carbons():
    guess = known("layers")
    has_beta, mask = guess.mask[0, :, CB], guess.mask & (np.arange(37) != CB)
    built = starting_positions(Templates(guess.aatype, guess.positions * mask[..., None], mask))
    assert np.abs(built - guess.positions[0])[has_beta].max() <= 0.15
    trace = starting_positions(replace(guess, mask=mask & (np.arange(37) == CA)))
    np.testing.assert_array_equal(trace[:, CB], guess.positions[0, :, CA])


def test_only_the_template_of_the_complex_shows_how_chains_lie():
    first_chain, structure = case_features("layers").residues.asym_id == 0, known("layers")
    pair = pair_with("layers", structure, complex_template=structure)
    assert relative(pair_with("layers", moved(structure, first_chain), complex_template=structure), pair) <= 1e-5
    assert relative(pair_with("layers", structure, complex_template=moved(structure, first_chain)), pair) > 1e-3


@pytest.mark.parametrize("model", ["layers", "monomer_templates"])
def test_geometry_shows_within_a_file_and_not_between_files(model):
    case = case_features("layers")
    chain, structure = case.residues.asym_id, known("layers")
    assert chain.max() == 2

    def pair(template, files):
        steering = Steering(None, template, None if files is None else TemplateFiles(np.array(files)[chain]))
        features = replace(case, templates=Templates.empty(0, len(chain)), steering=steering)
        return fold(features, case_config(model), blocks=1).pair

    for files, together, alone in ([0, 0, 1], chain < 2, chain == 0), ([0, 1, 1], chain > 0, chain == 2):
        before = pair(structure, files)
        assert relative(pair(turned(moved(structure, together), together), files), before) <= 1e-5
        assert relative(pair(moved(structure, alone), files), before) > 1e-3
    assert relative(pair(structure, None), before) > 1e-3


def test_a_monomer_model_sees_how_chains_lie_too():
    hidden = replace(case_features("layers"), templates=known("layers"))
    shown = replace(hidden, templates=Templates.empty(0, 19), steering=Steering(None, hidden.templates))
    pairs = [fold(features, case_config("monomer_templates"), blocks=1).pair for features in (hidden, shown)]
    assert relative(*pairs) > 1e-2


def test_the_template_of_the_complex_goes_first_and_the_fourth_gives_way():
    name, first = "monomer_templates", known("monomer_templates")
    slots = [first, *(known(name, slice(start, None)) for start in (2, 4, 6, 8))]

    def joined(parts):
        return Templates(*(np.concatenate(arrays) for arrays in zip(*(vars(p).values() for p in parts), strict=True)))

    np.testing.assert_array_equal(
        pair_with(name, joined(slots[1:]), complex_template=first), pair_with(name, joined(slots[:4]))
    )


def test_each_structure_changes_the_digest_and_reaches_other_ranks(tmp_path):
    plain, structure = case_features("layers"), known("layers")
    choices = [None, structure, moved(structure)]
    steered = [replace(plain, steering=Steering(guess, template)) for guess in choices for template in choices]
    steered.append(replace(plain, steering=Steering(None, structure, TemplateFiles(plain.residues.asym_id))))
    assert len({features.digest() for features in steered}) == 10
    for features in steered:
        features.save(tmp_path / "features")
        assert Features.load(tmp_path / "features").digest() == features.digest()


@pytest.mark.exhaustive
def test_three_ranks_drop_out_steer_and_give_up_as_one():
    steered = replace(case_features("layers"), steering=Steering(known("layers", slice(2, 15)), known("layers")))
    folds = [
        partial(fold, steered, case_config("layers"), blocks=1, rows=4),
        partial(fold, cropped("layers", slice(6, 8)), case_config("layers", use_dropout=True), blocks=1),
    ]
    dropouts = [("layers", "whole"), ("monomer_templates", "shells")]
    stop = partial(given_up_templates, 2, schedule="whole-parked")
    results = iter(
        on_ranks(3, [*folds, *(partial(with_dropout, name, schedule=how, rows=4) for name, how in dropouts), stop])
    )
    for alone in [*(call() for call in folds), *(expected(name) for name, _ in dropouts)]:
        assert rms(next(results).positions, alone.positions) <= 1e-4
    kept, rows = next(results)
    assert kept
    assert relative(rows, stop()[1][: len(rows)]) <= 2e-6


@pytest.mark.parametrize("blocks_before_signal", [2, pytest.param(6, marks=pytest.mark.exhaustive)])
def test_a_signal_in_the_template_stack_loses_nothing_of_a_steered_fold(
    blocks_before_signal, small_data, tmp_path, monkeypatch
):
    """Each pass has four template blocks, so the signal comes in the first pass or in the second."""
    folder = REFERENCE / "initial_guess"
    flags = ["--use-dropout", "--num-recycle", 1, "--schedule", "whole-parked", "--block-rows", 32, *NO_PLOTS]
    flags += [word for flag in ("--initial-guess", "--complex-template") for word in (flag, folder / "structure.pdb")]
    chains = "SHPCINNGYW", "TEYKKSFRQ"
    assert fold_sequences(tmp_path, small_data, *chains, flags=flags, out="unbroken") == 0
    ran, block_ = [], templates.pair_block_

    def signalling(*arguments, **options):
        ran.append(block_(*arguments, **options))
        if len(ran) == blocks_before_signal:
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(templates, "pair_block_", signalling)
    assert fold_sequences(tmp_path, small_data, *chains, flags=flags) == 75
    assert len(ran) == blocks_before_signal
    assert fold_sequences(tmp_path, small_data, *chains, flags=flags) == 0
    assert len(ran) == 2 + 8
    np.testing.assert_array_equal(best(tmp_path / "out").positions(), best(tmp_path / "unbroken").positions())
