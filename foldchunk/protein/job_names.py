"""Names of jobs, which must be able to start the name of a file."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from foldchunk.protein.job import Job
from foldchunk.protein.limits import MAX_NAME_LENGTH

log = logging.getLogger(__name__)


def safe_name(*candidates: str) -> str:
    """Return the first candidate that leaves something to put in a file name, made safe for that."""
    for text in candidates:
        plain = "".join(c for c in unicodedata.normalize("NFKD", text[:1000]) if not unicodedata.combining(c))
        name = re.sub(r"[^A-Za-z0-9_.-]", "_", plain.strip()).lstrip("._-")[:MAX_NAME_LENGTH].rstrip(".")
        if name:
            return name
    return "job"


def joined_name(first: str, second: str, between: str = "_and_") -> str:
    """Join two names, and shorten the longer so that they stay within the limit."""
    room = MAX_NAME_LENGTH - len(between)
    first = first[: max(room // 2, room - len(second))]
    return f"{first}{between}{second[: room - len(first)]}".rstrip(".")


def with_construct_names(jobs: Sequence[Job]) -> list[Job]:
    """Add their labels to the names of mutants and fragments that are all written under one name."""
    count, named = Counter(job.name.lower() for job in jobs), []
    for job in jobs:
        if count[job.name.lower()] > 1 and job.is_changed:
            labels = " ".join(each.label for each in dict.fromkeys(job.constructs) if each.is_changed)
            job = replace(job, name=joined_name(job.name, safe_name(labels), "_"))
        named.append(job)
    return named


def with_unique_names(jobs: Sequence[Job]) -> list[Job]:
    """Number repeated names. Case does not tell names apart, since some file systems ignore it."""
    taken = {job.name.lower() for job in jobs}
    last_number: dict[str, int] = {}
    unique = []
    for job in jobs:
        key, name = job.name.lower(), job.name
        if key in last_number:
            while name.lower() in taken:
                last_number[key] += 1
                ending = f"_{last_number[key]}"
                name = job.name[: MAX_NAME_LENGTH - len(ending)] + ending
            taken.add(name.lower())
            log.warning(
                "%s: the name %s is taken, so this job is called %s. If the two are one complex, join them with ':'.",
                *(job.source, job.name, name),
            )
        last_number.setdefault(key, 1)
        unique.append(job if name == job.name else replace(job, name=name))
    return unique
