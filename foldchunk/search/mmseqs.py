"""Searches of the user's copy of ColabFold's databases, once for each chain. Nothing leaves the machine."""

import gzip
import logging
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from foldchunk.base.errors import FoldchunkError, InputError, NotThereYetError, StoppedError, missing_error
from foldchunk.base.files import can_write
from foldchunk.base.text import Embedded
from foldchunk.base.units import GIB, counted
from foldchunk.msa.a3m import read_alignment
from foldchunk.msa.alignment import Alignment, Evidence
from foldchunk.msa.pairing import with_taxa
from foldchunk.protein.chain_names import label_of
from foldchunk.protein.job import Job
from foldchunk.protein.prediction import Progress
from foldchunk.runtime.processors import visible_gpus
from foldchunk.search.hits import read_hits
from foldchunk.search.mmseqs_calls import BatchSearch, SearchPart
from foldchunk.search.mmseqs_files import UNIREF, Database, Program
from foldchunk.search.programs import scratch_folder
from foldchunk.search.searcher import Hits, Needs, Searcher, chains_to_search
from foldchunk.search.templates import structure_in
from foldchunk.settings.alignments import AlignmentOptions

log = logging.getLogger(__name__)

_TAXONOMY = ["_mapping", "_taxonomy"]
# Allowances, since the full databases have not been timed. The most memory is what ColabFold asks for. A k-mer table
# takes 7 bytes for each residue, and is built anew in each round, however few the chains.
_CORES, _LEAST_MEMORY, _MOST_MEMORY, _MEMORY_PER_BYTE = 16, 4 * GIB, 128 * GIB, 10
_SECONDS_PER_GIB, _SECONDS_PER_GIB_AND_CHAIN = 400, 3


class Mmseqs(Searcher):
    def __init__(self, options: AlignmentOptions, batch: str = "") -> None:
        super().__init__(options, batch)
        (folder,) = options.databases
        if not folder.is_dir():
            raise missing_error(folder)(f"--database: {folder} is not a folder. {UNIREF.remedy}")
        self._parts = _parts_for(options)
        self.databases = {each.kind: Database.find(folder, each.kind) for each in self._parts}
        uniref = self.databases[UNIREF]
        if options.pair_mode != "unpaired":
            uniref.require(_TAXONOMY, "Pairing needs it. To go on without paired rows, add --pair-mode unpaired.")
        if all(map(uniref.has, _TAXONOMY)):  # Also for a chain on its own, which a later complex may pair.
            self._parts.append(SearchPart.CANDIDATES)
        if SearchPart.TEMPLATE_HITS in self._parts and not options.template_mmcif_dir:
            if not (folder / "pdb").is_dir():
                raise NotThereYetError(
                    f"{folder / 'pdb'} is missing, so hits have no structures. Add --template-mmcif-dir."
                )
            self.structure_of = partial(structure_in, folder / "pdb")
        self.program = Program.find()
        for database in self.databases.values():
            self.program.require_able_to_read(database)

    def __str__(self) -> str:
        names = ", ".join(each.path.name for each in self.databases.values())
        place = "the GPU, which is untested" if self.can_use_gpu else "the CPUs"
        return f"MMseqs2 {self.program.version} would search {names} on {place}"

    @staticmethod
    def needs(options: AlignmentOptions, chains: int) -> Needs:
        try:
            sizes = [Database.find(options.databases[0], each.kind).data_bytes() for each in _parts_for(options)]
        except NotThereYetError:
            sizes = [50 * GIB]  # about the full databases
        seconds = sum(sizes) / GIB * (_SECONDS_PER_GIB + _SECONDS_PER_GIB_AND_CHAIN * chains)
        return Needs(_CORES, min(_MOST_MEMORY, _LEAST_MEMORY + _MEMORY_PER_BYTE * max(sizes)), seconds)

    @property
    def can_use_gpu(self) -> bool:
        return self.program.has_cuda and all(each.is_padded for each in self.databases.values()) and visible_gpus() > 0

    def search_batch(self, jobs: Sequence[Job], progress: Progress | None) -> None:
        parts: list[SearchPart] = [each for each in self._parts if each is SearchPart.TEMPLATE_HITS]
        if counts := [len(job.whole.distinct_chains) for job in jobs if job.needs_search]:
            parts = self._parts_with(min(counts))
        self._fill_cache(chains_to_search(jobs, self._options), parts, progress, may_use_gpu=True)

    def alignments(self, job: Job, chains: Sequence[str], *, to_save: bool) -> Evidence:
        parts = self._parts_with(len(job.distinct_chains))
        found = self._found(chains, [each for each in parts if each is not SearchPart.TEMPLATE_HITS])
        candidates = found.pop(SearchPart.CANDIDATES, {})
        unpaired = {chain: Alignment.joined(rows[chain] for rows in found.values()) for chain in chains}
        return Evidence(unpaired, candidates, prepaired=False)

    def template_hits(self, chains: Sequence[str], evidence: Evidence) -> Hits:
        return self._found(chains, [SearchPart.TEMPLATE_HITS])[SearchPart.TEMPLATE_HITS]

    def _parts_with(self, distinct_chains: int) -> list[SearchPart]:
        """Return the parts for a job. One that uses only paired rows is spared the longest search."""
        only_paired = self._options.pair_mode == "paired" and distinct_chains > 1
        return [each for each in self._parts if not (only_paired and each is SearchPart.ENVIRONMENTAL_ROWS)]

    def _found(self, chains: Sequence[str], parts: list[SearchPart]) -> dict[SearchPart, dict]:
        """Return the parts for each chain. What the cache lacks, or holds damaged, is searched for."""

        def load(part: SearchPart, chain: str) -> object:
            return self._cache.load(self._path(part, chain), partial(_parsed, part, chain))

        found: dict[SearchPart, dict] = {each: {chain: load(each, chain) for chain in chains} for each in parts}
        if lacking := [(each, chain) for each in parts for chain in chains if found[each][chain] is None]:
            for each, chain in lacking:
                self._path(each, chain).unlink(missing_ok=True)
            # A fold may be using the card by now.
            self._fill_cache(chains, self._parts, None, may_use_gpu=False)
            for each, chain in lacking:
                found[each][chain] = _parsed(each, chain, self._path(each, chain).read_bytes())
        names = dict.fromkeys(self.databases[each.kind].path.name for each in parts)
        for chain in chains:
            cached, of_templates = self._path(parts[0], chain), SearchPart.TEMPLATE_HITS in parts
            self._note_origin(chain, cached, "MMseqs2", self.program.version, names, of_templates=of_templates)
        return found

    def _fill_cache(
        self, chains: Sequence[str], parts: Sequence[SearchPart], progress: Progress | None, *, may_use_gpu: bool
    ) -> None:
        def lacking() -> dict[str, list[SearchPart]]:
            of_chain = {chain: [each for each in parts if not self._path(each, chain).exists()] for chain in chains}
            return {chain: absent for chain, absent in of_chain.items() if absent}

        if not lacking():
            log.info("The search cache holds %s already.", "all the chains" if len(chains) > 1 else "the chain")
            return
        if not can_write(self._cache.folder):
            raise InputError(
                f"The search cache {self._cache.folder} cannot be written. Set XDG_CACHE_HOME to a folder that can."
            )
        # Copies of a fold ask for the same chains, and only one of them searches.
        with self._cache.locked(self._cache.path(self.program.version, sorted(chains))):
            if not (missing := lacking()):
                return
            wanted = [each for each in parts if any(each in absent for absent in missing.values())]
            new, cached = counted(len(missing), "chain"), len(chains) - len(missing)
            log.info("MMseqs2 %s: %s to search, and %d in the cache.", self.program.version, new, cached)
            if not (may_use_gpu and self.can_use_gpu and self._search_on_gpu(list(missing), wanted, progress)):
                self._search(list(missing), wanted, progress, on_gpu=False)

    def _search_on_gpu(self, chains: list[str], parts: list[SearchPart], progress: Progress | None) -> bool:
        """Return whether it worked. It does not on an old card, or on one that a fold has to itself."""
        log.warning("Searching on the GPU. This way of running MMseqs2 is untested in foldchunk.")
        try:
            self._search(chains, parts, progress, on_gpu=True)
        except StoppedError:
            raise
        except FoldchunkError as error:
            log.warning("Searching on the CPUs instead: %s", error)
            return False
        return True

    def _search(self, chains: list[str], parts: list[SearchPart], progress: Progress | None, *, on_gpu: bool) -> None:
        with scratch_folder() as scratch:
            search = BatchSearch(self.program, self.databases, scratch, progress, on_gpu=on_gpu)
            search.run(chains, parts)
            for part in parts:
                for chain, content in zip(chains, _contents(search, part, chains), strict=True):
                    if not (path := self._path(part, chain)).exists():  # Results may rest on the earlier one.
                        self._cache.write(path, gzip.compress(content, compresslevel=1))

    def _path(self, part: SearchPart, chain: str) -> Path:
        """Return a part's place in the cache. It depends on UniRef too, whose profile it was searched with."""
        marks = [self.databases[kind].mark for kind in (UNIREF, part.kind)]
        if part is SearchPart.CANDIDATES:  # ColabFold has replaced the taxa without the sequences.
            marks.append(self.databases[UNIREF].mark_of_taxa)
        return self._cache.path("mmseqs", self.program.version, part.file, chain, *marks)


def _parts_for(options: AlignmentOptions) -> list[SearchPart]:
    parts = [SearchPart.UNIREF_ROWS]
    if options.msa_mode == "local_uniref_env":
        parts.append(SearchPart.ENVIRONMENTAL_ROWS)
    if options.wants_template_hits and not (options.template_database or options.pdb_hit_file):
        parts.append(SearchPart.TEMPLATE_HITS)
    return parts


def _contents(search: BatchSearch, part: SearchPart, chains: Sequence[str]) -> Iterator[bytes]:
    """Yield what is to be cached for each chain."""
    if part is not SearchPart.CANDIDATES:
        yield from search.entries(part.file)
        return
    for chain, rows, taxa in zip(chains, search.entries(part.file), search.entries("taxa"), strict=True):
        yield with_taxa(_parsed(part, chain, rows), map(int, taxa.split())).as_a3m()


def _parsed(part: SearchPart, chain: str, content: bytes) -> Any:
    source = Embedded(f"MMseqs2's {part.file} for chain {label_of(chain)}", content)
    return read_hits(source, chain, None) if part is SearchPart.TEMPLATE_HITS else read_alignment(source, chain)
