"""A job, and the rules for its name and size."""

import logging
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from foldchunk.errors import InputError
from foldchunk.inputs.sequences import clean_chains

log = logging.getLogger(__name__)

MAX_NAME_LENGTH = 64
MAX_CHAINS = 10_000
MAX_RESIDUES = 1_000_000


@dataclass(frozen=True)
class Job:
    """One complex to fold. Alignments and templates stay on disk until features are made."""

    name: str
    chains: tuple[str, ...]  # in input order, copies repeated
    description: str
    source: Path
    template_slots: int = 0  # the most template slots that the input itself can fill
    needs_search: bool = True  # whether some chain comes without an alignment
    a3m: Path | None = None
    features_file: Path | None = None
    template_path: Path | None = None
    json_entry: int | None = None  # which job of `source` holds alignments or templates for this one

    def __post_init__(self) -> None:
        check_size(f"{self.source}, job {self.name}", len(self.chains), sum(map(len, self.chains)))

    @property
    def distinct_chains(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.chains))


def check_size(place: str, chains: int, residues: int) -> None:
    if chains > MAX_CHAINS or residues > MAX_RESIDUES:
        raise InputError(
            f"{place}: {chains:,} chains with {residues:,} residues; the limits for one job are "
            f"{MAX_CHAINS:,} and {MAX_RESIDUES:,}. If these are separate jobs, add --each-record."
        )


def safe_name(*candidates: str) -> str:
    """The first candidate that leaves something to put in a file name."""
    for text in candidates:
        plain = "".join(c for c in unicodedata.normalize("NFKD", text[:1000]) if not unicodedata.combining(c))
        name = re.sub(r"[^A-Za-z0-9_.-]", "_", plain.strip()).lstrip("._-")[:MAX_NAME_LENGTH].rstrip(".")
        if name:
            return name
    return "job"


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
            log.warning("%s: the name %s is taken, so this job is called %s.", job.source, job.name, name)
        last_number.setdefault(key, 1)
        unique.append(replace(job, name=name))
    return unique


def job_from_sequences(name: str, chains: str | Iterable[str]) -> Job:
    """A job from sequences in memory, cleaned and checked like those of a file."""
    texts = [chains] if isinstance(chains, str) else list(chains)
    if not texts:
        raise InputError(f"Job {safe_name(name)} has no chains.")
    cleaned = [clean_chains([(f"Sequence {number}", text)]) for number, text in enumerate(texts, 1)]
    return Job(safe_name(name), tuple(chain for group in cleaned for chain in group), name, Path("<memory>"))
