"""What `foldchunk msa` saves: one zip file for each job, found again by its sequences.

manifest.json           the distinct `chains`, each with its sequence, its templates and the `origins` of its searches
N/unpaired.a3m          the rows of the Nth of those chains, counted from 1
N/pairing.a3m           its rows for pairing, if any. With the manifest's `prepaired`, they are paired row by row
N/template_S_KEY.npy    the `aatype`, `positions` and `mask` of its Sth template
"""

import hashlib
import io
import json
import logging
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path

import numpy as np

from foldchunk.base.errors import InputError
from foldchunk.base.files import atomic_path, free_folder, link_or_copy, sha256_of, version_of
from foldchunk.base.text import MAX_DATA_BYTES, Embedded, visible_files
from foldchunk.msa.a3m import read_alignment
from foldchunk.msa.alignment import Alignment, Evidence, Template
from foldchunk.protein.features import Origin
from foldchunk.protein.job import Job
from foldchunk.search.catalogue import Catalogue, RankedFiles, catalogue_for
from foldchunk.settings.alignments import SAVED_MANIFEST, SAVED_SUFFIX

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_TEMPLATE_ARRAYS = ("aatype", "positions", "mask")
_DAMAGED = (OSError, EOFError, zlib.error, zipfile.BadZipFile, LookupError, ValueError, TypeError)


def _digest(parts: list[str]) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]


def _sequence_key(job: Job) -> str:
    """Hash the sequences without their order and copy numbers, so that one search serves every stoichiometry."""
    return _digest(sorted(job.distinct_chains))


def _own_files(job: Job) -> list[Path]:
    files = [job.a3m] if job.a3m else []
    if job.json_entry is not None:
        files.append(job.source)
    if job.template_path:
        files += visible_files(job.template_path) if job.template_path.is_dir() else [job.template_path]
    return files + (_own_files(job.bait) if job.bait else [])


def _file_name(job: Job, catalogue: Catalogue, dates: Mapping[str, str]) -> str:
    """Name the job's file by its sequences, and by any alignments, templates or dates for them that it brings."""
    facts = [catalogue.read(path, sha256_of) for path in _own_files(job) if path.is_file()]
    facts += [f"{chain} {date}" for chain, date in sorted(dates.items())]
    contents = f"-{_digest([str(job.json_entry), *facts])}" if facts else ""
    return f"{_sequence_key(job)}{contents}{SAVED_SUFFIX}"


def find_stored(job: Job, folder: Path, catalogue: Catalogue) -> Path | None:
    for dates in job.template_cutoffs, {}:
        if (exact := folder / _file_name(job, catalogue, dates)).exists():
            return exact
    if not job.needs_search or job.json_entry is not None:
        return None
    named = catalogue.contents(folder).starting_with(_sequence_key(job))
    others = [path for path in named if path.name.endswith(SAVED_SUFFIX)]
    return others[0] if len(others) == 1 else None


def files_by_chain(folder: Path) -> dict[str, RankedFiles]:
    """Return the saved files that hold each sequence, the one that knows most about it first."""
    ranked = defaultdict(list)
    for path in folder.glob(f"*{SAVED_SUFFIX}"):
        for chain, (size, has_templates) in _contents(path, version_of(path)).items():
            # A file with two hashes in its name holds what its job brought, which was meant for that job.
            ranked[chain].append(("-" in path.name, not has_templates, -size, path))
    return {chain: {each[-1]: place for place, each in enumerate(sorted(files))} for chain, files in ranked.items()}


@lru_cache(maxsize=100_000)  # A changed folder then costs only its changed files.
def _contents(path: Path, _version: object) -> dict[str, tuple[int, bool]]:
    """Return the size of each sequence's alignment in the file, and whether templates were looked for."""
    try:
        with _opened(path) as (archive, manifest):
            return {
                entry["sequence"]: (archive.getinfo(f"{number}/unpaired.a3m").file_size, entry["templates"] is not None)
                for number, entry in enumerate(manifest["chains"], 1)
            }
    except InputError as error:
        log.warning("%s", error)
        return {}


def write_stored(job: Job, evidence: Evidence, folder: Path) -> Path:
    """Save the evidence. A different search that was saved under the same name moves to superseded/."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {folder}: {error.strerror}.") from error
    path, chains = folder / _file_name(job, catalogue_for(job.batch), job.template_cutoffs), []
    with (
        atomic_path(path) as partial,
        zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, True, 1) as archive,
    ):
        for number, chain in enumerate(job.distinct_chains, 1):
            archive.writestr(f"{number}/unpaired.a3m", evidence.unpaired[chain].as_a3m())
            if chain in evidence.pairing:
                archive.writestr(f"{number}/pairing.a3m", evidence.pairing[chain].as_a3m())
            templates = evidence.templates.get(chain)
            for slot, template in enumerate(templates or (), 1):
                for key in _TEMPLATE_ARRAYS:
                    content = io.BytesIO()
                    np.save(content, getattr(template, key))
                    archive.writestr(f"{number}/template_{slot}_{key}.npy", content.getvalue())
            # No list means that no template was looked for; an empty one, that none was found.
            listed = None if templates is None else [{"name": t.name, "released": t.released} for t in templates]
            origins = list(map(asdict, evidence.origins.get(chain, ())))
            chains.append(
                {"sequence": chain, "pairing": chain in evidence.pairing, "templates": listed, "origins": origins}
            )
        manifest = {
            "format_version": FORMAT_VERSION,
            "job": job.name,
            "prepaired": evidence.prepaired,
            "complete": evidence.complete,
            "pairing_settled": evidence.pairing_settled,
            "chains": chains,
        }
        archive.writestr(SAVED_MANIFEST, json.dumps(manifest, indent=1))
        if path.exists() and not _holds_the_same(path, job, evidence):
            kept = link_or_copy(path, free_folder(folder, [path.name]) / path.name)
            log.warning("Job %s: moving its earlier search, which differs, to %s.", job.name, kept)
    return path


def _holds_the_same(path: Path, job: Job, evidence: Evidence) -> bool:
    """Return whether the file has these rows and templates, whatever the order and the copies of its job's chains."""

    def facts(each: Evidence, chain: str) -> object:
        unpaired, pairing = each.unpaired[chain], each.pairing.get(chain, Alignment())
        templates = [(t.name, t.positions.tobytes()) for t in each.templates.get(chain, ())]
        searched = chain in each.templates, chain in each.pairing and len(each.unpaired) > 1
        return unpaired.names[1:], unpaired.rows, pairing.names[1:], pairing.rows[1:], templates, searched

    try:
        earlier = read_stored(path, job.distinct_chains)
    except InputError:
        return False
    return all(facts(earlier, chain) == facts(evidence, chain) for chain in job.distinct_chains)


def read_stored(path: Path, chains: Collection[str]) -> Evidence:
    """Read what the file holds for these chains. It may hold others too."""
    unpaired, pairing, templates, origins = {}, {}, {}, {}
    with _opened(path) as (archive, manifest):

        def alignment(chain: str, member: str) -> Alignment:
            return read_alignment(Embedded(f"{path}, {member}", archive.read(member)), chain)

        def template(prefix: str, entry: dict) -> Template:
            arrays = (np.load(io.BytesIO(archive.read(f"{prefix}_{key}.npy"))) for key in _TEMPLATE_ARRAYS)
            aatype, positions, mask = arrays
            return Template(entry["name"], aatype, positions, mask, entry["released"])

        for number, entry in enumerate(manifest["chains"], 1):
            if (chain := entry["sequence"]) not in chains:
                continue
            unpaired[chain] = alignment(chain, f"{number}/unpaired.a3m")
            origins[chain] = [Origin(**each) for each in entry.get("origins", ())]
            if entry["pairing"]:
                pairing[chain] = alignment(chain, f"{number}/pairing.a3m")
            if entry["templates"] is not None:
                listed = enumerate(entry["templates"], 1)
                templates[chain] = [template(f"{number}/template_{slot}", item) for slot, item in listed]
        if set(unpaired) != set(chains):
            raise ValueError("it was made for other sequences")
        settled = manifest.get("pairing_settled", False)
        return Evidence(unpaired, pairing, manifest["prepaired"], templates, manifest["complete"], settled, origins)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[zipfile.ZipFile, dict]]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_DATA_BYTES:
                raise ValueError(f"it expands past the limit of {MAX_DATA_BYTES >> 30} GiB")
            manifest = json.loads(archive.read(SAVED_MANIFEST))
            if manifest["format_version"] != FORMAT_VERSION:
                raise ValueError(f"it has format {manifest['format_version']}, not {FORMAT_VERSION}")
            yield archive, manifest
    except _DAMAGED as error:
        raise InputError(f"Cannot use {path}: {error}. Delete it and run `foldchunk msa` again.") from error
