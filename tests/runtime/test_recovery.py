"""Running out of memory at any point changes nothing."""

import sys
from collections import Counter
from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from foldchunk.base.errors import DoesNotFitError
from foldchunk.model.atoms import ideal_geometry
from foldchunk.protein.features import Features, Msa, MsaBlock, Residues, Templates
from foldchunk.runtime.chunks import Cost
from foldchunk.runtime.group import Group
from foldchunk.runtime.workspace import Workspace, attempt
from tests.cases import CPU, build_network, case_config, case_features, finish, fold_case, relative, rms, seeded_weights


def allocates(func):
    return not func.is_view and not func._schema.is_mutable and func is not torch.ops.aten._local_scalar_dense.default


class Shortage(TorchDispatchMode):
    """This mode raises at the allocations that `fails` picks, given each one's number and place in the code."""

    def __init__(self, fails, by_place=True):
        super().__init__()
        self.fails, self.by_place, self.places = fails, by_place, []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if allocates(func):
            frame, place = sys._getframe(1), []
            while frame and self.by_place:
                if frame.f_globals["__name__"].startswith("foldchunk."):
                    place.append((frame.f_code.co_name, frame.f_lineno))
                frame = frame.f_back
            self.places.append((func, *place))
            if self.fails(len(self.places) - 1, self.places[-1]):
                raise torch.OutOfMemoryError("injected")
        return func(*args, **(kwargs or {}))


def cropped(name, residues=slice(4, 13)):
    features = case_features(name)
    ids = {key: value[residues] for key, value in vars(features.residues).items()}
    blocks = tuple(MsaBlock(block.tokens, block.deletions, block.columns[residues]) for block in features.msa.blocks)
    return Features(
        Residues(**ids), Msa(blocks), Templates(*(part[:, residues] for part in vars(features.templates).values()))
    )


def fold_under(fails, name, schedule, by_place=True):
    features, config = cropped(name), case_config(name, max_msa=(6, 2))
    seeded_weights(config.layout, 1, "fp32", CPU), ideal_geometry()  # Both are made once, and kept.
    with Shortage(fails, by_place) as shortage:
        network = build_network(features, config, blocks=1, schedule=schedule, rows=5)
        if config.multimer:  # Its last extra block leaves the MSA alone.
            network.weights = replace(network.weights, extra_blocks=network.weights.extra_blocks * 2)
        pae, plddt, *_ = finish(network, features)
    return shortage.places, network.positions.numpy(), network.pair.numpy(), pae, plddt


def assert_unchanged(outcome, expected):
    assert rms(outcome[1], expected[1]) <= 1e-4
    for values, reference in zip(outcome[2:], expected[2:], strict=True):
        assert relative(values, reference) <= 1e-5


SETUPS = [("layers", "whole"), pytest.param("monomer_templates", "shells-parked", marks=pytest.mark.exhaustive)]


@pytest.mark.parametrize("share", [0, *(pytest.param(share, marks=pytest.mark.exhaustive) for share in (1, 2))])
@pytest.mark.parametrize(("name", "schedule"), SETUPS)
def test_shortage_at_every_place_that_allocates(name, schedule, share):
    """Each run fails at many places, far enough apart that no step fails three times in a row."""
    expected = fold_under(lambda *_: False, name, schedule)
    places, runs = list(dict.fromkeys(expected[0])), 60
    assert len(places) > 400
    for run in range(share, runs, 3):
        remaining = set(places[run::runs])

        def fails(number, place, remaining=remaining):
            return place in remaining and not remaining.remove(place)

        assert_unchanged(fold_under(fails, name, schedule), expected)
        assert not remaining


@pytest.mark.exhaustive
@pytest.mark.parametrize(("name", "schedule"), SETUPS)
def test_shortage_at_each_allocation_in_turn(name, schedule):
    expected = fold_under(lambda *_: False, name, schedule)
    print(f"{len(expected[0])} allocations")
    for chosen in range(len(expected[0])):
        assert_unchanged(
            fold_under(lambda number, place, chosen=chosen: number == chosen, name, schedule, False), expected
        )


@pytest.mark.parametrize("schedule", ["whole", "shells"])
def test_free_memory_halving_in_mid_run_shrinks_the_chunks(schedule, monkeypatch):
    free, sizes, choose = [2**23] * 3 + [2**22] * 2 + [2**21], Counter(), Workspace.rows

    def recording(self, cost):
        sizes[len(free)] = max(sizes[len(free)], choose(self, cost) if cost.multiple == 16 else 0)
        return choose(self, cost)

    expected = fold_case("heteromer", blocks=1)
    monkeypatch.setattr(Workspace, "rows", recording)
    folded = fold_case("heteromer", blocks=1, schedule=schedule, free=lambda: free.pop(0) if free[1:] else free[0])
    assert 0 < sizes[1] < max(sizes.values())
    assert rms(folded.positions, expected.positions) <= 1e-4


def test_an_upload_that_does_not_fit_shrinks_the_step_around_it():
    workspace, done = Workspace(100, Group(CPU), lambda: 100), []

    def upload(rows):
        if rows.stop - rows.start > 2:
            raise torch.OutOfMemoryError
        return rows.start

    workspace.sweep(
        Cost(lambda rows: rows, 8, 8), torch.zeros(8), lambda rows: done.append(attempt(lambda: upload(rows)))
    )
    assert done == [0, 2, 4, 6]


def test_lasting_shortage_ends_with_advice_and_other_errors_pass_through():
    workspace, cost, tried = Workspace(100, Group(CPU), lambda: 100), Cost(lambda rows: rows, 8, 8), []

    def step(rows):
        tried.append(rows.stop - rows.start)
        raise torch.OutOfMemoryError

    with pytest.raises(DoesNotFitError, match="--memory-limit"):
        workspace.sweep(cost, torch.zeros(8), step)
    assert tried == [8, 4, 2, 1, 1, 1]
    with pytest.raises(RuntimeError, match="size"):
        workspace.sweep(cost, torch.zeros(8), lambda rows: torch.zeros(2) + torch.zeros(3))
