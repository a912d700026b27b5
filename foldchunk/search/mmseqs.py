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
from foldchunk.search.cache import identity_of
from foldchunk.search.hits import read_hits
from foldchunk.search.mmseqs_calls import BatchSearch, Finding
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
        self._findings = _findings_for(options)
        self.databases = {each.kind: Database.find(folder, each.kind) for each in self._findings}
        uniref = self.databases[UNIREF]
        if options.pair_mode != "unpaired":
            uniref.require(_TAXONOMY, "Pairing needs it. To go on without paired rows, add --pair-mode unpaired.")
        if all(map(uniref.has, _TAXONOMY)):  # Also for a chain on its own, which a later complex may pair.
            self._findings.append(Finding.CANDIDATES)
        if Finding.TEMPLATE_HITS in self._findings and not options.template_mmcif_dir:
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
            sizes = [Database.find(options.databases[0], each.kind).data_bytes() for each in _findings_for(options)]
        except NotThereYetError:
            sizes = [50 * GIB]  # about the full databases
        seconds = sum(sizes) / GIB * (_SECONDS_PER_GIB + _SECONDS_PER_GIB_AND_CHAIN * chains)
        return Needs(_CORES, min(_MOST_MEMORY, _LEAST_MEMORY + _MEMORY_PER_BYTE * max(sizes)), seconds)

    @property
    def can_use_gpu(self) -> bool:
        return self.program.has_cuda and all(each.is_padded for each in self.databases.values()) and visible_gpus() > 0

    def search_batch(self, jobs: Sequence[Job], progress: Progress | None) -> None:
        chains = chains_to_search(jobs, self._options)
        unpaired = any(self._wants_unpaired(job.whole.distinct_chains) for job in jobs)
        findings = [each for each in self._findings if unpaired or each is not Finding.ENVIRONMENTAL_ROWS]
        self._fill_cache(chains, findings, progress, may_use_gpu=True)

    def alignments(self, job: Job, chains: Sequence[str], *, to_save: bool) -> Evidence:
        environmental = Finding.ENVIRONMENTAL_ROWS in self._findings and self._wants_unpaired(job.distinct_chains)
        parts = [Finding.UNIREF_ROWS, *[Finding.ENVIRONMENTAL_ROWS] * environmental]
        found = self._found(chains, parts + [Finding.CANDIDATES] * (self._options.pair_mode != "unpaired"))
        unpaired = {chain: Alignment.joined(found[each][chain] for each in parts) for chain in chains}
        return Evidence(unpaired, found.get(Finding.CANDIDATES, {}), prepaired=False)

    def template_hits(self, chains: Sequence[str], evidence: Evidence) -> Hits:
        return self._found(chains, [Finding.TEMPLATE_HITS])[Finding.TEMPLATE_HITS]

    def _wants_unpaired(self, chains: Sequence[str]) -> bool:
        return self._options.pair_mode != "paired" or len(chains) == 1

    def _found(self, chains: Sequence[str], findings: list[Finding]) -> dict[Finding, dict]:
        """Return the findings for each chain. What the cache lacks, or holds damaged, is searched for."""

        def load(finding: Finding, chain: str) -> object:
            return self._cache.load(self._path(finding, chain), partial(_parsed, finding, chain))

        found: dict[Finding, dict] = {each: {chain: load(each, chain) for chain in chains} for each in findings}
        if lacking := [(each, chain) for each in findings for chain in chains if found[each][chain] is None]:
            for each, chain in lacking:
                self._path(each, chain).unlink(missing_ok=True)
            # A fold may be using the card by now.
            self._fill_cache(chains, list(dict.fromkeys([*findings, *self._findings])), None, may_use_gpu=False)
            for each, chain in lacking:
                found[each][chain] = _parsed(each, chain, self._path(each, chain).read_bytes())
        names, of_templates = (
            dict.fromkeys(self.databases[each.kind].path.name for each in findings),
            Finding.TEMPLATE_HITS in findings,
        )
        for chain in chains:
            self._note_origin(
                chain, self._path(findings[0], chain), "MMseqs2", self.program.version, names, of_templates=of_templates
            )
        return found

    def _fill_cache(
        self, chains: Sequence[str], findings: Sequence[Finding], progress: Progress | None, *, may_use_gpu: bool
    ) -> None:
        def lacking() -> dict[str, list[Finding]]:
            of_chain = {chain: [each for each in findings if not self._path(each, chain).exists()] for chain in chains}
            return {chain: absent for chain, absent in of_chain.items() if absent}

        if not lacking():
            log.info("The search cache holds %s already.", "all the chains" if len(chains) > 1 else "the chain")
            return
        if not can_write(self._cache.folder):
            raise InputError(
                f"The search cache {self._cache.folder} cannot be written. Set XDG_CACHE_HOME to a folder that can."
            )
        with self._cache.locked(self._cache.path(self.program.version, sorted(chains))):  # as other copies of a fold do
            if not (missing := lacking()):
                return
            wanted = [each for each in findings if any(each in absent for absent in missing.values())]
            cached = len(chains) - len(missing)
            log.info(
                "MMseqs2 %s: %s to search, %d in the cache.",
                self.program.version,
                counted(len(missing), "chain"),
                cached,
            )
            if not (may_use_gpu and self.can_use_gpu and self._search_on_gpu(list(missing), wanted, progress)):
                self._search(list(missing), wanted, progress, on_gpu=False)

    def _search_on_gpu(self, chains: list[str], findings: list[Finding], progress: Progress | None) -> bool:
        """Return whether it worked. It does not on an old card, or on one that a fold has to itself."""
        log.warning("Searching on the GPU. This way of running MMseqs2 is untested in foldchunk.")
        try:
            self._search(chains, findings, progress, on_gpu=True)
        except StoppedError:
            raise
        except FoldchunkError as error:
            log.warning("Searching on the CPUs instead: %s", error)
            return False
        return True

    def _search(self, chains: list[str], findings: list[Finding], progress: Progress | None, *, on_gpu: bool) -> None:
        with scratch_folder() as scratch:
            search = BatchSearch(self.program, self.databases, scratch, progress, on_gpu=on_gpu)
            search.run(chains, findings)
            for finding in findings:
                for chain, content in zip(chains, _contents(search, finding, chains), strict=True):
                    if not (path := self._path(finding, chain)).exists():  # Results may rest on the earlier one.
                        self._cache.write(path, gzip.compress(content, compresslevel=1))

    def _path(self, finding: Finding, chain: str) -> Path:
        """Return a finding's place in the cache. It depends on UniRef too, whose profile it was searched with."""
        files = [self.databases[kind].file(".index") for kind in (UNIREF, finding.kind)]
        files += [self.databases[UNIREF].file("_mapping")] * (finding is Finding.CANDIDATES)
        return self._cache.path("mmseqs", self.program.version, finding.file, chain, *map(identity_of, files))


def _findings_for(options: AlignmentOptions) -> list[Finding]:
    environmental = options.msa_mode == "local_uniref_env"
    templates = options.wants_template_hits and not (options.template_database or options.pdb_hit_file)
    return [Finding.UNIREF_ROWS, *[Finding.ENVIRONMENTAL_ROWS] * environmental, *[Finding.TEMPLATE_HITS] * templates]


def _contents(search: BatchSearch, finding: Finding, chains: Sequence[str]) -> Iterator[bytes]:
    """Yield what is to be cached for each chain."""
    if finding is not Finding.CANDIDATES:
        yield from search.entries(finding.file)
        return
    for chain, rows, taxa in zip(chains, search.entries(finding.file), search.entries("taxa"), strict=True):
        yield with_taxa(_parsed(finding, chain, rows), map(int, taxa.split())).as_a3m()


def _parsed(finding: Finding, chain: str, content: bytes) -> Any:
    source = Embedded(f"MMseqs2's {finding.file} for chain {label_of(chain)}", content)
    return read_hits(source, chain, None) if finding is Finding.TEMPLATE_HITS else read_alignment(source, chain)
