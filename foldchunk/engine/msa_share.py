"""Report how many of a pass's MSA rows say anything about each chain, and what more of them would cost."""

import logging
import math
from bisect import bisect_left
from collections.abc import Callable
from itertools import accumulate
from operator import ge

from ml_collections import FrozenConfigDict

from foldchunk.base.text import listed
from foldchunk.base.units import format_size
from foldchunk.planning.report import Plan
from foldchunk.protein.chain_names import chain_labels
from foldchunk.protein.features import Msa
from foldchunk.protein.job import Job
from foldchunk.runtime.sampling import FEW_ROWS, rows_in_a_pass, sampled_depths

log = logging.getLogger(__name__)

_STEP = 64

PlanWith = Callable[[tuple[int, int]], Plan]  # for a value of --max-msa


def report_shares(job: Job, msa: Msa, config: FrozenConfigDict, plan: Plan, plan_with: PlanWith) -> None:
    firsts = [job.chains.index(chain) for chain in job.distinct_chains]
    if len(firsts) == 1:
        return
    starts = list(accumulate(map(len, job.chains), initial=0))
    covering = [msa.rows_covering(slice(starts[index], starts[index + 1])) for index in firsts]
    labels, centres = chain_labels(job.names), sampled_depths(msa.depth, config)[0]

    def shares(count: int) -> list[float]:
        return [rows_in_a_pass(rows, count, config.msa_noise) for rows in covering]

    now = shares(centres)
    for index, share, rows in zip(firsts, now, covering, strict=True):
        log.info(
            "%s: chain %s has %d rows in the alignment, and about %.0f of the %d that a pass reads in detail.",
            *(job.name, labels[index], rows.sum(), share, centres),
        )
    # More centres help only a chain that has more rows to give.
    goals = [min(FEW_ROWS, rows.sum() / 2) for rows in covering]
    starved = [at for at, goal in enumerate(goals) if now[at] < goal]
    if not starved:
        return
    counts = range(_STEP * math.ceil((centres + 1) / _STEP), msa.depth + _STEP, _STEP)
    enough = counts[bisect_left(counts, True, key=lambda count: all(map(ge, shares(count), goals)))]
    tried = range(counts[0], enough + 1, _STEP)
    fitting = bisect_left(tried, True, key=lambda count: not plan_with((count, config.extra_rows)).fits)
    remedy = "No larger --max-msa fits in memory. Use more GPUs, or fold fewer distinct chains at a time."
    if fitting:
        larger, least = (
            plan_with((count := tried[fitting - 1], config.extra_rows)),
            min(share for at, share in enumerate(shares(count)) if at in starved),
        )
        remedy = (
            f"--max-msa {count}:{config.extra_rows} would fit, and give each at least {least:.0f}. A pass would take "
            f"an estimated {larger.estimated_seconds_per_pass / plan.estimated_seconds_per_pass:.2f} times as long, "
            f"and at least {format_size(larger.min_bytes)}."
        )
    log.warning(
        "%s: the chains share the alignment's rows, so a pass reads as few as %.0f in detail for chain %s. %s",
        *(job.name, min(now[at] for at in starved), listed([labels[firsts[at]] for at in starved]), remedy),
    )
