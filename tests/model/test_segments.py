"""Test what a pass leaves out, where it waits for the device, and where it can be given up."""

import itertools

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from foldchunk.base.errors import NonFiniteError
from foldchunk.model import network as network_module
from foldchunk.model import templates
from foldchunk.runtime.group import Group
from foldchunk.runtime.sampling import sample_msa
from tests.cases import build_network, case_config, case_features, fold_case, relative, rms


def ready_for(segment_name, name="layers", use_dropout=False, **options):
    """Return a network that has run up to a segment, the segments that remain, and their sample."""
    features, config = case_features(name), case_config(name, use_dropout=use_dropout)
    network = build_network(features, config, **{"blocks": 2, **options})
    sample, segments = sample_msa(features.msa, config, 0, 0, network.ctx.shards.own), network.segments()
    network.start_pass(0, 0)
    while not segments[0].name.startswith(segment_name):
        network.run(segments.pop(0), sample)
    return network, segments, sample


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names.append(func.overloadpacket.__name__)
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", ["layers", "monomer_templates"])
def test_the_updates_left_out_change_nothing(name, monkeypatch):
    folded, block_ = fold_case(name, 1, blocks=2), network_module.evoformer_block_
    monkeypatch.setattr(network_module, "evoformer_block_", lambda *args, last, **rest: block_(*args, **rest))
    whole = fold_case(name, 1, blocks=2)
    assert rms(folded.positions, whole.positions) <= 1e-4
    assert relative(folded.single, whole.single) <= 2e-6


def test_multimers_last_extra_block_leaves_its_msa_alone():
    network, (segment, *_), sample = ready_for("extra MSA block 2")
    before = segment.msa.clone()
    network.run(segment, sample)
    assert torch.equal(segment.msa, before)


@pytest.mark.parametrize("stack", ["extra MSA", "Evoformer"])
def test_no_block_reads_a_value_from_the_device(stack):
    _, (segment, *_), sample = ready_for(f"{stack} block 1", use_dropout=True, rows=7)
    with Operations() as operations:
        segment.run(sample)
    assert len(operations.names) > 100
    assert not {"_local_scalar_dense", "nonzero", "masked_select", "equal"} & set(operations.names)


@pytest.mark.parametrize("then", ["run", "state_after"])
def test_a_nan_names_its_own_segment_and_is_never_handed_to_a_checkpoint(then):
    network, (segment, following, *_), sample = ready_for("Evoformer block 1")
    segment.msa[3, 2, 1] = torch.nan
    network.run(segment, sample)
    with pytest.raises(NonFiniteError, match="in Evoformer block 1 of 2"):
        network.run(following, sample) if then == "run" else network.state_after(segment)


def given_up_templates(asks, name="layers", group=None, **options):
    """Have the last rank ask to stop at its `asks`-th chance. Return whether z was kept, and z after a second try."""
    network, (segment, *_), sample = ready_for("the template stack", name, group=group, **options)
    before, ranks, count = network.pair.clone(), network.ctx.shards.group, itertools.count(1)
    assert not network.run(segment, sample, lambda: next(count) == asks and ranks.rank == ranks.size - 1)
    kept = ranks.minimum(torch.equal(network.state_after(segment)["pair"], before))
    assert network.run(segment, sample)
    return kept, network.pair.numpy()


@pytest.mark.parametrize(
    ("name", "schedule", "on_disk", "asks"),
    [
        ("layers", "whole", False, 1),
        ("layers", "shells-parked", True, 3),
        ("monomer_templates", "whole-parked", False, 2),
    ],
)
def test_the_template_stack_stops_after_the_block_in_hand(name, schedule, on_disk, asks, tmp_path, monkeypatch):
    network, (segment, *_), sample = ready_for("the template stack", name)
    network.run(segment, sample)
    ran, block_ = [], templates.pair_block_
    monkeypatch.setattr(templates, "pair_block_", lambda *args, **rest: ran.append(block_(*args, **rest)))
    kept, pair = given_up_templates(asks, name, schedule=schedule, rows=7, parking_folder=tmp_path if on_disk else None)
    assert kept
    assert len(ran) == asks + 2 * len(network.templates.distinct)
    assert relative(pair, network.pair.numpy()) <= 2e-6


@pytest.mark.gpu
@pytest.mark.parametrize("fused", [False, True])
def test_on_a_gpu_blocks_never_synchronize_and_a_nan_is_still_found(fused):
    group = Group(torch.device("cuda", 0))
    for mode in "default", "error":  # The first time, kernels are compiled and chosen.
        network, segments, sample = ready_for("Evoformer block 1", use_dropout=True, fused=fused, group=group)
        torch.cuda.set_sync_debug_mode(mode)
        try:
            network.run(segments[0], sample)
            network.pair[0, 0].fill_(torch.nan)
            network.run(segments[1], sample)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        with pytest.raises(NonFiniteError, match="in Evoformer block 2 of 2"):
            network.state_after(segments[1])
