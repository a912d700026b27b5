"""From a path to jobs, and from a job to the alignments that its file brings."""

import logging
import re
import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from stat import S_ISDIR
from typing import Any

from foldchunk.base.errors import InputError
from foldchunk.base.text import quoted, split_name, visible_files
from foldchunk.base.units import MIB
from foldchunk.inputs import screens
from foldchunk.inputs.af3 import read_json_evidence
from foldchunk.inputs.formats import ACCEPTED, FOREIGN, FORMAT_OF_SUFFIX, format_of, read_file
from foldchunk.msa.a3m import evidence_for, read_a3m
from foldchunk.msa.alignment import Evidence
from foldchunk.protein.header_options import Copies, HeaderOptions, colon_joined
from foldchunk.protein.job import Job
from foldchunk.protein.job_names import safe_name, with_construct_name, with_unique_names
from foldchunk.protein.limits import MAX_NAME_LENGTH
from foldchunk.protein.sequences import job_from_sequences

log = logging.getLogger(__name__)

# Listing jobs must take seconds. A3M rows past this many letters are checked when features are made.
_LETTERS_CHECKED = 8 * MIB
_EXAMPLES = {"copies": "12", "range": "41-850", "mutations": "H399A"}
_IN_THE_INPUT = "Write it in the input: '>capsid {0}={1}' in a FASTA header, or a '{0}' column in a table."

# A file or folder, or job names with their chains' sequences. An inner mapping names the chains.
JobSource = str | PathLike[str] | Mapping[str, Sequence[str] | Mapping[str, str]]


@dataclass(frozen=True)
class Listing:
    """The jobs of an input, and why the other files of its folder or sample sheet gave none."""

    jobs: list[Job]
    unread: list[InputError] = field(default_factory=list)

    def raise_unread(self) -> None:
        if len(self.unread) == 1:
            raise self.unread[0]
        if self.unread:
            raise InputError("\n  ".join([f"{len(self.unread)} files could not be read:", *map(str, self.unread)]))


def list_jobs(
    source: JobSource,
    *,
    each_record: bool = False,
    copies: Copies | None = None,
    jobname_prefix: str | None = None,
    range: str | None = None,
    mutations: str | None = None,
    bait: JobSource | None = None,
    all_pairs: bool = False,
) -> Listing:
    """Return the jobs in a file, a folder or a mapping, in order and with unique names. There is at least one."""
    if all_pairs and (bait is not None or each_record):
        other = "--each-record" if bait is None else "--bait"
        raise InputError(f"--all-pairs makes its own jobs from one complex, so it does not go with {other}.")
    options = HeaderOptions(*map(colon_joined, (copies, range, mutations)))
    listing = _listing(source, each_record or bait is not None, options.given)
    for option, value in options.given.items():
        if value.lower() not in ("1", "all", "none"):  # These fit any job, and overrule every title of a screen.
            _require_one_job(listing, f"--{option}", _IN_THE_INPUT.format(option, _EXAMPLES[option]))
    flags = " and ".join(f"--{option}" for option in options.given)
    jobs = [job.with_options(options, flags) for job in listing.jobs]
    if all_pairs:
        _require_one_job(listing, "--all-pairs", "Write the chains as the records of one FASTA file, with no ':'.")
        jobs = screens.all_pairs(jobs[0])
    elif bait is not None:
        baits = _listing(bait, each_record, settled=())
        baits.raise_unread()
        jobs = screens.with_baits(baits.jobs, jobs)
    else:
        jobs = list(map(with_construct_name, jobs))
    jobs = screens.each_copy_number(jobs)
    if jobname_prefix is not None:
        digits = len(str(len(jobs)))
        prefix = safe_name(jobname_prefix)[: MAX_NAME_LENGTH - digits - 1]
        names = (f"{prefix}_{number:0{digits}}" for number, _ in enumerate(jobs))
        jobs = [with_construct_name(replace(job, name=name)) for job, name in zip(jobs, names, strict=True)]
    jobs = with_unique_names(jobs)
    if len(jobs) > 1:
        batch = uuid.uuid4().hex
        for job in jobs:
            object.__setattr__(job, "batch", batch)  # Copying a million jobs would take seconds.
    for error in listing.unread:
        log.error("%s The other files are read.", error)
    return replace(listing, jobs=jobs)


def _listing(source: JobSource, each_record: bool, settled: Collection[str]) -> Listing:
    if isinstance(source, Mapping) and source:
        listing = Listing([job_from_sequences(name, chains, settled) for name, chains in source.items()])
    elif not isinstance(source, str | PathLike):
        raise InputError(
            "The input must be a path, or job names with their chains, such as {'dimer': ['MKV...', 'GSH...']}; "
            f"got {quoted(repr(source))}."
        )
    elif _is_folder(Path(source)):
        listing = _read_folder(Path(source), each_record, settled)
    else:
        listing = Listing(*read_file(Path(source), each_record, settled, _LETTERS_CHECKED))
    if not listing.jobs:
        listing.raise_unread()
    return listing


def _require_one_job(listing: Listing, flag: str, remedy: str) -> None:
    if (count := len(listing.jobs) + len(listing.unread)) > 1:
        raise InputError(f"{flag} is for an input of one job, and this has {count:,}. {remedy}")


def read_jobs(source: JobSource, **options: Any) -> list[Job]:
    """Return the jobs that `list_jobs` finds, and raise an error if any file cannot be read."""
    listing = list_jobs(source, **options)
    listing.raise_unread()
    return listing.jobs


def read_own_evidence(job: Job) -> Evidence:
    """Return the alignments and templates in the job's own file, not its bait's. Chains with none are left out."""
    chains = tuple(dict.fromkeys(job.chains[job.bait_chains :]))
    if job.a3m:
        whole = read_a3m(job.a3m).evidence
        evidence = evidence_for(chains, job.a3m, whole)
    elif job.json_entry is not None:
        evidence = whole = read_json_evidence(job.source, job.json_entry)
    else:
        return Evidence()
    return evidence.of_chains(chains) if job.is_a_part and len(chains) < len(whole.unpaired) else evidence


def _is_folder(path: Path) -> bool:
    try:
        return S_ISDIR(path.stat().st_mode)
    except (OSError, ValueError) as error:
        if re.fullmatch("[A-Z:]{10,}", str(path)):
            raise InputError(f"{quoted(str(path))} is no file. Put the sequence in a FASTA file.") from error
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from error


def _read_folder(folder: Path, each_record: bool, settled: Collection[str]) -> Listing:
    kinds = {path: not path.is_dir() and FORMAT_OF_SUFFIX.get(split_name(path)[1]) for path in visible_files(folder)}
    # A structure among other inputs is usually a template or a result, not a job.
    wanted = set(FORMAT_OF_SUFFIX.values()).intersection(kinds.values()) - {"a structure"} or {"a structure"}
    files = []
    for path, kind in kinds.items():
        if kind in wanted:
            files.append(path)
        elif kind:
            log.warning("Skipping %s: structures are jobs only in a folder that holds no other input.", path)
        else:
            remedy = FOREIGN.get(split_name(path)[1], "If it holds a job, give it as INPUT by itself.")
            log.warning("Skipping %s: it is not a %s file. %s", path, ACCEPTED, remedy)
    if not files and any(folder.glob("*.msa.zip")):
        raise InputError(f"{folder} holds saved alignments. Give the sequences as INPUT, with --alignments {folder}.")
    if not files:
        raise InputError(f"{folder} holds no {ACCEPTED} file, and no structure.")
    jobs, unread = [], []
    for path in files:
        found, errors = read_file(path, each_record, settled, _LETTERS_CHECKED // len(files))
        unread += errors
        if len(found) == 1 and format_of(path) == "FASTA":
            found = [replace(found[0], name=safe_name(split_name(path)[0], found[0].name))]
        jobs += found
    named_by_tables = {path.resolve() for job in jobs for path in (job.a3m, job.fasta) if path and path != job.source}
    return Listing([job for job in jobs if not (named_by_tables and job.source.resolve() in named_by_tables)], unread)
