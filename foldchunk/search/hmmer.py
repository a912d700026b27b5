"""Searches of the user's own databases with HMMER, at AlphaFold's settings. Nothing leaves the machine."""

import gzip
import logging
import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from foldchunk.base.errors import InputError, missing_error
from foldchunk.base.text import Embedded
from foldchunk.base.units import GIB
from foldchunk.msa.a3m import read_alignment
from foldchunk.msa.alignment import INSERTED, Alignment, Evidence
from foldchunk.msa.stockholm import read_stockholm
from foldchunk.protein.chain_names import label_of
from foldchunk.protein.job import Job
from foldchunk.runtime.processors import cpu_cores
from foldchunk.search.hits import Hit, read_hits
from foldchunk.search.precomputed import MAX_UNIPROT_ROWS, MAX_UNIREF_ROWS
from foldchunk.search.programs import Scratch, find_program, output_of, scratch_folder
from foldchunk.search.searcher import Hits, Needs, Searcher
from foldchunk.settings.alignments import AlignmentOptions

log = logging.getLogger(__name__)

_JACKHMMER_SETTINGS = {"-N": 1, "-E": 1e-4, "--incE": 1e-4, "--F1": 5e-4, "--F2": 5e-5, "--F3": 5e-7}
_HMMSEARCH_SETTINGS = {
    **dict.fromkeys(("--F1", "--F2", "--F3"), 0.1),
    **dict.fromkeys(("-E", "--incE", "--domE", "--incdomE"), 100),
}
_MAX_THREADS = 8  # AlphaFold's default
# Allowances. jackhmmer holds all its hits in memory, and reads each database once for each chain.
_LEAST_MEMORY, _MOST_MEMORY, _SECONDS_PER_GIB_AND_CHAIN, _USUAL_DATABASE_BYTES = 4 * GIB, 60 * GIB, 6, 100 * GIB


class Hmmer(Searcher):
    """jackhmmer finds the alignments, and hmmsearch the templates, which it can also do for another searcher."""

    def __init__(self, options: AlignmentOptions, batch: str = "") -> None:
        super().__init__(options, batch)
        for database in _databases(options):
            _check_database(database)
        programs = ["jackhmmer"] if options.msa_mode == "jackhmmer" else []
        programs += ["hmmbuild", "hmmsearch"] if options.template_database else []
        remedy = "Install HMMER 3: `apt install hmmer` or `conda install hmmer`."
        self._programs = {name: find_program(name, remedy) for name in programs}

    def __str__(self) -> str:
        return f"HMMER would search {', '.join(path.name for path in _databases(self._options))}"

    @staticmethod
    def needs(options: AlignmentOptions, chains: int) -> Needs:
        size = sum(path.stat().st_size if path.exists() else _USUAL_DATABASE_BYTES for path in _databases(options))
        seconds = size / GIB * _SECONDS_PER_GIB_AND_CHAIN * chains
        return Needs(_MAX_THREADS, min(_MOST_MEMORY, _LEAST_MEMORY + size), seconds)

    def alignments(self, job: Job, chains: Sequence[str], *, to_save: bool) -> Evidence:
        options, unpaired, pairing = self._options, {}, {}
        for_later = to_save and options.pairing_database is not None
        pair = options.pair_mode != "unpaired" and (len(job.distinct_chains) > 1 or for_later)
        for chain in chains:
            parts = (self._jackhmmer(chain, database, MAX_UNIREF_ROWS) for database in options.databases)
            unpaired[chain] = Alignment.joined(parts).without_repeats()
            if pair and options.pairing_database:
                pairing[chain] = self._jackhmmer(chain, options.pairing_database, MAX_UNIPROT_ROWS).without_repeats()
            elif pair:
                pairing[chain] = unpaired[chain]
        return Evidence(unpaired, pairing, prepaired=False)

    def template_hits(self, chains: Sequence[str], evidence: Evidence) -> Hits | None:
        if not (database := self._options.template_database):
            return None
        return {chain: self._hmmsearch(chain, evidence.unpaired[chain], database) for chain in chains}

    def _hmmsearch(self, chain: str, alignment: Alignment, database: Path) -> list[Hit]:
        """Search the PDB's sequences with a profile that has one state for each residue of the chain."""
        rows = (row.translate(None, INSERTED).decode() for row in alignment.rows[:MAX_UNIREF_ROWS])
        body = "".join(f"row{number} {row}\n" for number, row in enumerate(rows))

        def search() -> bytes:
            log.info("Chain %s: hmmsearch against %s.", label_of(chain), database)
            with scratch_folder() as scratch:
                (scratch.folder / "chain.sto").write_text(f"# STOCKHOLM 1.0\n{body}#=GC RF {'x' * len(chain)}\n//\n")
                scratch.run(
                    self._programs["hmmbuild"], "--hand", "--amino", "query", "chain.sto", subject="the alignment"
                )
                found = self._search("hmmsearch", _HMMSEARCH_SETTINGS, database, scratch)
                return gzip.compress(found.read_bytes(), compresslevel=1)

        path = self._cache.path(_HMMSEARCH_SETTINGS, body, *_identity_of(database))
        hits = self._cache.load_or_make(
            path, lambda content: read_hits(Embedded("hits.sto", content), chain, 0), search
        )
        self._note_origin(
            chain, path, "hmmsearch", _version_of(self._programs["hmmsearch"]), [database.name], of_templates=True
        )
        return hits

    def _jackhmmer(self, chain: str, database: Path, max_rows: int) -> Alignment:
        def search() -> bytes:
            log.info("Chain %s: jackhmmer against %s.", label_of(chain), database)
            with scratch_folder() as scratch:
                (scratch.folder / "query").write_text(f">query\n{chain}\n")
                alignment = read_stockholm(self._search("jackhmmer", _JACKHMMER_SETTINGS, database, scratch), max_rows)
            if len(alignment) == max_rows:
                log.info("Chain %s: keeping the best %d rows from %s.", label_of(chain), max_rows, database)
            return gzip.compress(alignment.as_a3m(), compresslevel=1)

        path = self._cache.path(_JACKHMMER_SETTINGS, chain, max_rows, *_identity_of(database))
        if path.exists():
            log.info("Chain %s: using the cached search of %s.", label_of(chain), database)
        rows = self._cache.load_or_make(
            path, lambda saved: read_alignment(Embedded("the saved search", saved), chain), search
        )
        self._note_origin(chain, path, "jackhmmer", _version_of(self._programs["jackhmmer"]), [database.name])
        return rows

    def _search(self, program: str, settings: dict[str, float], database: Path, scratch: Scratch) -> Path:
        """Search with the file `query`, and return the file of hits."""
        flags = [part for setting in {**settings, "--cpu": min(cpu_cores(), _MAX_THREADS)}.items() for part in setting]
        files = "-o", os.devnull, "-A", "hits.sto", "query", database.absolute()
        scratch.run(self._programs[program], *flags, "--noali", *files, subject=database)
        return scratch.folder / "hits.sto"


def _databases(options: AlignmentOptions) -> list[Path]:
    own = options.databases if options.msa_mode == "jackhmmer" else ()
    return list(filter(None, (*own, options.pairing_database, options.template_database)))


def _identity_of(database: Path) -> tuple[Path, int, int]:
    """Return the path, size and time of change that stand for a database, which is too large to hash."""
    state = database.stat()
    return database.resolve(), state.st_size, state.st_mtime_ns


def _check_database(path: Path) -> None:
    if path.is_dir():
        raise InputError(
            f"{path} is a folder, not a FASTA file. For ColabFold's databases, use --msa-mode local_uniref_env."
        )
    try:
        with path.open("rb") as file:
            start = file.read(1024)
    except OSError as error:
        raise missing_error(path)(f"Cannot read the database {path}: {error.strerror}.") from error
    if not start.lstrip().startswith(b">"):
        raise InputError(f"The database {path} must be an uncompressed FASTA file, starting with '>'.")


@cache
def _version_of(program: Path) -> str:
    return next(iter(re.findall(r"HMMER (\d\S*)", output_of(program, "-h"))), "")
