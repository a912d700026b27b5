"""Names of jobs, which must be able to start the name of a file."""

import logging
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

from foldchunk.base.files import digest_of
from foldchunk.protein.chain_names import UNIPROT_NAME
from foldchunk.protein.constructs import Chain
from foldchunk.protein.job import Job
from foldchunk.protein.limits import MAX_NAME_LENGTH
from foldchunk.protein.titles import LIKE_MUTATION, own_words

log = logging.getLogger(__name__)

_HASH_LENGTH = 6


def safe_name(*candidates: str) -> str:
    """Return the first candidate that leaves something to put in a file name, made safe for that."""
    for text in candidates:
        plain = "".join(c for c in unicodedata.normalize("NFKD", text[:1000]) if not unicodedata.combining(c))
        name = re.sub(r"[^A-Za-z0-9_.-]", "_", plain.strip()).lstrip("._-")[:MAX_NAME_LENGTH].rstrip(".")
        if name:
            return name
    return "job"


def short_name(title: str) -> str:
    """Return a name for one partner of a screen. Of a database's header it keeps the entry and the user's words."""
    first, *rest = title.split() or [""]
    if (own := own_words(title).split()[1:]) != rest or len(title) > MAX_NAME_LENGTH:
        rest = [word for word in rest if LIKE_MUTATION.fullmatch(word) or (own != rest and word in own)]
    elif not UNIPROT_NAME.match(first):
        return safe_name(title)
    return safe_name(" ".join([UNIPROT_NAME.sub(r"\g<entry>\g<isoform>", first), *rest]))


def joined_name(*parts: str) -> str:
    """Join parts with '_', and cut the longest to fit. A hash then keeps names apart that differ in what was cut."""
    whole = "_".join(parts)
    if len(whole) <= MAX_NAME_LENGTH:
        return whole
    cuts = ("_".join(part[:width] for part in parts) for width in range(MAX_NAME_LENGTH, 0, -1))
    room = MAX_NAME_LENGTH - _HASH_LENGTH - 1
    return f"{next((cut for cut in cuts if len(cut) <= room), whole[:room])}_{digest_of(whole)[:_HASH_LENGTH]}"


def with_changes(name: str, chains: Sequence[Chain]) -> list[str]:
    """Return the name and, as another part, the ranges and mutations of the chains that it does not show yet.

    Those of any chain but the first follow that chain's number, so that no two constructs share a name.
    """
    changes, shown = [], {"", *name.split("_")}
    for number, chain in enumerate(chains, 1):
        label = re.split("[ ,]", chain.label)
        words, shown = [word for word in label if word not in shown], shown - set(filter(None, label))
        changes += [f"chain{number}", *words] if words and number > 1 else words
    return [name, "_".join(changes)] if changes else [name]


def with_construct_name(job: Job) -> Job:
    if not job.is_changed or len(parts := with_changes(job.name, job.input_chains)) == 1:
        return job
    room = max(MAX_NAME_LENGTH // 2, MAX_NAME_LENGTH - len(parts[1]) - 1)
    return replace(job, name=joined_name(job.name[:room], parts[1]), plain_name=job.name)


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
