"""Work that tests hand to several processes."""

import itertools
from functools import partial

from foldchunk.distributed.launcher import launch
from foldchunk.distributed.team import Team
from tests.cases import CPU, build_network, case_config, case_features, fill_new_memory_with_nans, finish
from tests.forks import forking
from tests.runtime.test_recovery import Shortage
from tests.runtime.test_schedules import contraction_error


def _in_group(calls, placement):
    team = Team(placement, 300)
    fill_new_memory_with_nans(True)
    with team.failing_together():
        group = team.group(CPU)
        results = [call(group=group) for call in calls]
    team.leave()
    return results


def on_ranks(ranks, calls):
    """Rank 0's result of each call, which gets the group as a keyword."""
    with forking():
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
