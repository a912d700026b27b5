"""Making many jobs of few: a bait with each prey, all pairs of a complex's chains, and a series of copy numbers."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement, product

from foldchunk.base.errors import InputError
from foldchunk.base.units import counted
from foldchunk.protein.constructs import Chain, Construct
from foldchunk.protein.header_options import split_options
from foldchunk.protein.job import Job, check_chains
from foldchunk.protein.job_names import joined_name, safe_name, short_name, with_changes
from foldchunk.protein.limits import MAX_CHAINS_IN_ALL

log = logging.getLogger(__name__)

MAX_SCREEN_JOBS = 50_000


def with_baits(baits: Sequence[Job], preys: Sequence[Job]) -> list[Job]:
    chains = len(preys) * sum(len(bait.chains) for bait in baits)
    _check_count(f"--bait with {counted(len(preys), 'prey')}", len(baits) * len(preys), chains)
    for job in *baits, *preys:
        _require_sequences(job, "--bait")
    subject = f"The bait, {baits[0].composition}, is" if len(baits) == 1 else f"Each of {len(baits):,} baits is"
    log.info("%s folded with each of %s.", subject, counted(len(preys), "prey"))
    sides = ([(job, with_changes(_short_name_of(job), job.input_chains)) for job in jobs] for jobs in (baits, preys))
    return [
        prey.with_chains(
            [*_named(bait), *_named(prey)],
            **_names_of_pair(bait_name, prey_name),
            description=f"{bait.description or bait.name} with {prey.description or prey.name}",
            needs_search=bait.needs_search or prey.needs_search,
            template_slots=max(bait.template_slots, prey.template_slots),
            bait=bait,
        )
        for (bait, bait_name), (prey, prey_name) in product(*sides)
    ]


def _short_name_of(job: Job) -> str:
    title = split_options(job.name, job.description)[0]
    return short_name(title) if safe_name(title) == job.name else job.name


def _names_of_pair(first: list[str], second: list[str]) -> dict[str, str]:
    return {"name": joined_name(*first, "and", *second), "plain_name": joined_name(first[0], "and", second[0])}


def all_pairs(complex_: Job) -> list[Job]:
    _require_sequences(complex_, "--all-pairs")
    distinct: dict[Construct, Chain] = {}
    repeated = set()
    for chain in _named(complex_):
        if chain.construct in distinct or max(chain.copies, chain.max_copies) > 1:
            repeated.add(chain.construct)
        distinct.setdefault(chain.construct, replace(chain, copies=1, max_copies=0))
    chains = list(distinct.values())
    count = math.comb(len(chains), 2) + len(repeated)
    if not count:
        raise InputError(
            f"--all-pairs needs a complex, and {complex_.source} has one chain. For its dimer, add --copies 2."
        )
    _check_count(f"--all-pairs of {len(chains):,} distinct chains", count, 2 * count)
    log.info("%s of %s are folded, one job each.", counted(count, "pair"), counted(len(chains), "distinct chain"))
    jobs = []
    for a, b in combinations_with_replacement(chains, 2):
        if a is not b or a.construct in repeated:
            names = _names_of_pair(*(with_changes(short_name(chain.name), [chain]) for chain in (a, b)))
            description = f"{a.full_name} with {b.full_name}"
            jobs.append(complex_.with_chains([a, b], **names, description=description, is_a_part=True))
    return jobs


def each_copy_number(jobs: Sequence[Job]) -> list[Job]:
    """Make five jobs of one with `copies=2-6`. Where several chains have such a span, every combination is a job."""
    if not any(map(_is_series, jobs)):
        return list(jobs)
    count = chains = 0
    for job in jobs:
        spans = _spans(job)
        check_chains(f"{job.source}, job {job.name}", _with_copies(job, [span[-1] for span in spans]))
        count += (own := math.prod(map(len, spans)))
        chains += own * sum(span[0] + span[-1] for span in spans) // 2
        _check_count("The spans of copies", count, chains)
    return [each for job in jobs for each in (_series(job) if _is_series(job) else [job])]


def _is_series(job: Job) -> bool:
    return any(chain.max_copies for chain in job.input_chains)


def _series(job: Job) -> Iterator[Job]:
    spans = _spans(job)
    for counts in product(*spans):
        ending = "_".join(f"x{count}" for count, span in zip(counts, spans, strict=True) if len(span) > 1)
        name, plain_name = (joined_name(own, ending) for own in (job.name, job.plain_name or job.name))
        yield job.with_chains(_with_copies(job, counts), name=name, plain_name=plain_name)


def _spans(job: Job) -> list[range]:
    return [range(chain.copies, max(chain.copies, chain.max_copies) + 1) for chain in job.input_chains]


def _with_copies(job: Job, counts: Sequence[int]) -> list[Chain]:
    return [replace(chain, copies=count, max_copies=0) for chain, count in zip(job.input_chains, counts, strict=True)]


def _named(job: Job) -> list[Chain]:
    """Return the job's chains, with the nameless ones called after the job, since names tell a screen's rows apart."""
    distinct = dict.fromkeys(chain.whole for chain in job.input_chains)
    names = {whole: f"{job.name}_{at}" if len(distinct) > 1 else job.name for at, whole in enumerate(distinct, 1)}
    return [chain if chain.name else replace(chain, name=names[chain.whole]) for chain in job.input_chains]


def _require_sequences(job: Job, flag: str) -> None:
    if job.features_file:
        raise InputError(f"{job.source} holds finished features, so {flag} cannot regroup its chains. Give a FASTA.")


def _check_count(screen: str, jobs: int, chains: int) -> None:
    if jobs > MAX_SCREEN_JOBS or chains > MAX_CHAINS_IN_ALL:
        raise InputError(
            f"{screen} would make {min(jobs, 10**12):,} jobs or more, with {min(chains, 10**15):,} chains. The limits "
            f"for a screen are {MAX_SCREEN_JOBS:,} jobs and {MAX_CHAINS_IN_ALL:,} chains. Split it, or ask for fewer."
        )
