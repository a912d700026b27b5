"""Searches of the user's own databases with HMMER, at AlphaFold's settings. Nothing leaves the machine."""

import gzip
import logging
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from foldchunk.base.errors import FoldchunkError
from foldchunk.base.text import Embedded
from foldchunk.msa.a3m import read_alignment
from foldchunk.msa.alignment import INSERTED, Alignment, Evidence
from foldchunk.msa.stockholm import read_stockholm
from foldchunk.protein.chain_names import label_of
from foldchunk.search.cache import Cache
from foldchunk.search.hits import Hit, read_hits
from foldchunk.search.precomputed import MAX_UNIPROT_ROWS, MAX_UNIREF_ROWS
from foldchunk.settings.alignments import AlignmentOptions

log = logging.getLogger(__name__)

_JACKHMMER_SETTINGS = {"-N": 1, "-E": 1e-4, "--incE": 1e-4, "--F1": 5e-4, "--F2": 5e-5, "--F3": 5e-7}
_HMMSEARCH_SETTINGS = {
    **dict.fromkeys(("--F1", "--F2", "--F3"), 0.1),
    **dict.fromkeys(("-E", "--incE", "--domE", "--incdomE"), 100),
}
_MAX_THREADS = 8  # AlphaFold's default


def search_databases(chains: Sequence[str], options: AlignmentOptions, *, pair: bool) -> Evidence:
    cache = Cache(options.cache_dir)
    unpaired, pairing = {}, {}
    for chain in chains:
        parts = (_jackhmmer(chain, database, MAX_UNIREF_ROWS, cache) for database in options.databases)
        unpaired[chain] = Alignment.joined(parts).without_repeats()
        if pair and options.pairing_database:
            pairing[chain] = _jackhmmer(chain, options.pairing_database, MAX_UNIPROT_ROWS, cache).without_repeats()
        elif pair:
            pairing[chain] = unpaired[chain]
    return Evidence(unpaired, pairing, prepaired=False)


def search_templates(chain: str, alignment: Alignment, database: Path, cache_dir: Path | None) -> list[Hit]:
    """Search the PDB's sequences with a profile that has one state for each residue of the chain."""
    rows = (row.translate(None, INSERTED).decode() for row in alignment.rows[:MAX_UNIREF_ROWS])
    body = "".join(f"row{number} {row}\n" for number, row in enumerate(rows))

    def search() -> bytes:
        log.info("Chain %s: hmmsearch against %s.", label_of(chain), database)
        with tempfile.TemporaryDirectory() as scratch:
            aligned, profile, found = (Path(scratch, name) for name in ("chain.sto", "chain.hmm", "hits.sto"))
            aligned.write_text(f"# STOCKHOLM 1.0\n{body}#=GC RF {'x' * len(chain)}\n//\n")
            _run("hmmbuild", "--hand", "--amino", profile, aligned)
            _search("hmmsearch", _HMMSEARCH_SETTINGS, profile, database, found)
            return gzip.compress(found.read_bytes(), compresslevel=1)

    cache = Cache(cache_dir)
    path = cache.path(_HMMSEARCH_SETTINGS, body, *_identity_of(database))
    return cache.load_or_make(path, lambda content: read_hits(Embedded("hits.sto", content), chain, 0), search)


def _jackhmmer(chain: str, database: Path, max_rows: int, cache: Cache) -> Alignment:
    def search() -> bytes:
        log.info("Chain %s: jackhmmer against %s.", label_of(chain), database)
        with tempfile.TemporaryDirectory() as scratch:
            query, found = Path(scratch, "query.fasta"), Path(scratch, "hits.sto")
            query.write_text(f">query\n{chain}\n")
            _search("jackhmmer", _JACKHMMER_SETTINGS, query, database, found)
            alignment = read_stockholm(found, max_rows)
        if len(alignment) == max_rows:
            log.info("Chain %s: keeping the best %d rows from %s.", label_of(chain), max_rows, database)
        return gzip.compress(alignment.as_a3m(), compresslevel=1)

    path = cache.path(_JACKHMMER_SETTINGS, chain, max_rows, *_identity_of(database))
    if path.exists():
        log.info("Chain %s: using the cached search of %s.", label_of(chain), database)
    return cache.load_or_make(path, lambda saved: read_alignment(Embedded("the saved search", saved), chain), search)


def _identity_of(database: Path) -> tuple[Path, int, int]:
    """Return the path, size and time of change that stand for a database, which is too large to hash."""
    state = database.stat()
    return database.resolve(), state.st_size, state.st_mtime_ns


def _search(program: str, settings: dict[str, float], query: Path, database: Path, found: Path) -> None:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    flags = [part for setting in {**settings, "--cpu": min(cores, _MAX_THREADS)}.items() for part in setting]
    # An absolute path cannot be taken for a flag.
    _run(program, *flags, "--noali", "-A", found, query, database.absolute())


def _run(*command: object) -> None:
    words = [str(part) for part in command]
    try:
        result = subprocess.run(words, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    except OSError as error:
        raise FoldchunkError(f"Cannot run {words[0]}: {error.strerror}.") from error
    if result.returncode:
        message = " ".join(result.stderr.decode(errors="replace").split())[-500:]
        raise FoldchunkError(f"{words[0]} failed on {words[-1]} with status {result.returncode}. {message}")
