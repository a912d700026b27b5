"""Work that tests hand to several processes."""

import itertools
import os
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist

from foldchunk.api import jobs_of
from foldchunk.engine.launcher import launch
from foldchunk.engine.rendezvous import connect
from foldchunk.engine.run import _run_rank
from foldchunk.engine.team import Team
from foldchunk.kernels import TORCH
from tests.cases import CPU, build_network, case_config, case_features, finish
from tests.runtime.test_recovery import Shortage
from tests.runtime.test_schedules import contraction_error


def _in_group(calls, placement):
    team = Team(placement, connect(placement, Path(), 300), 300)
    torch.use_deterministic_algorithms(True)  # New memory holds NaNs.
    with team.failing_together():
        group = team.group(CPU)
        results = [call(group=group) for call in calls]
    team.leave()
    return results


def on_ranks(ranks, calls):
    """Rank 0's result of each call, which gets the group as a keyword."""
    return launch(ranks, partial(_in_group, calls))


def worst_contraction_error(group, **sizes):
    return group.total(contraction_error(group, **sizes))


def fold_with_shortages_on_rank_1(group, schedule):
    """Besides some steps, some attempts to reserve buffers fail."""
    reservations = itertools.count()

    def fails(number, place):
        names = [name for name, _ in place[1:]]
        return next(reservations) % 23 == 0 if "allocate" in names else "sweep" in names and number % 97 == 0

    features = case_features("layers")
    network = build_network(features, case_config("layers"), blocks=1, schedule=schedule, group=group)
    with Shortage(fails if group.rank == 1 else lambda *_: False):
        finish(network, features)
    return network.positions.numpy(), group.maximum(network.ctx.workspace.recoveries)


def fold_with_fault(fault, outdir, settings, placement):
    """A real run in which rank 1 misbehaves."""
    if placement.rank == 1 and fault == "corrupts":
        exchange = dist.all_to_all_single

        def flipping_a_bit(inbox, outbox):
            outbox = outbox.clone()
            outbox[1000] ^= 4
            exchange(inbox, outbox)

        dist.all_to_all_single = flipping_a_bit
    if placement.rank == 1 and fault in ("hangs", "runs out of memory"):

        def attention(*args):
            if fault == "hangs":
                os.read(os.pipe()[0], 1)
            raise torch.OutOfMemoryError

        vars(TORCH)["attention"] = attention
    return _run_rank(partial(jobs_of, {"job": ["ACDEFGH", "IKLMN"]}, False), outdir, settings, None, placement)
