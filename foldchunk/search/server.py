"""Searches on a ColabFold MMseqs2 server. A result is checked before it is cached or used."""

import logging
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from foldchunk.base.errors import FoldchunkError, InputError
from foldchunk.base.offline import offline
from foldchunk.base.text import Embedded
from foldchunk.base.units import counted, format_duration
from foldchunk.msa.a3m import alignment_for, read_a3m
from foldchunk.msa.alignment import Alignment, Evidence, has_residues, queries_only
from foldchunk.protein.chain_names import describe, label_of
from foldchunk.protein.job import Job
from foldchunk.search.archives import Archive, packed
from foldchunk.search.cache import Parsed
from foldchunk.search.client import BadReplyError, Client, DeadlineError, SearchEndedError
from foldchunk.search.hits import FIRST_QUERY_NUMBER, Hit, read_hits
from foldchunk.search.searcher import Hits, Searcher
from foldchunk.settings.alignments import PUBLIC_SERVER, AlignmentOptions

log = logging.getLogger(__name__)

_MEMBERS_OF_MODE = {"all": ["uniref.a3m"], "env": ["uniref.a3m", "bfd.mgnify30.metaeuk30.smag30.a3m"]}
_PAIRED, _HITS = "pair.a3m", "pdb70.m8"
# The server ends a ticket that has run for an hour, and reports that as it does any error (MMseqs2-App's worker.go).
_TICKET_SECONDS = 3600
_CHAINS_IN_A_TICKET = 5

_NO_ENVIRONMENTAL_PAIRING = (
    "The public server does not pair environmental sequences: that needs a server of your own with an "
    "'environmentalpair' database. Use --msa-mode mmseqs2_uniref_env"
)
_WITHOUT_PAIRING = (
    "To go on without paired rows, add --pair-mode unpaired; chains in the search cache are not sent again. "
    "To pair on your own machine, use --msa-mode local_uniref_env."
)


class _MissingStructureError(InputError):
    """The server did not send a hit's structure. As with a file that is missing, the next hit is tried."""

    exit_status = 1


@dataclass(frozen=True)
class _ChainResult:
    """One chain's share of an unpaired search. It does not depend on the chains that were sent with it."""

    alignments: dict[str, Alignment]  # by the archive's name for them
    table: bytes | None  # of template hits, numbered as if the chain had been sent alone
    hits: list[Hit]

    @property
    def has_rows(self) -> bool:
        return _has_rows(self.alignments)

    def as_archive(self) -> bytes:
        members = {name: alignment.as_a3m() for name, alignment in self.alignments.items()}
        return packed(members if self.table is None else {**members, _HITS: self.table})


class Server(Searcher):
    """One job's requests to the server, answered from the cache where they can be."""

    most_hits = 20

    def __init__(self, options: AlignmentOptions, batch: str = "") -> None:
        super().__init__(options, batch)
        self._client, self.structure_of = Client(options), self.structure
        self._hits: Hits = {}
        self._mode = "all" if options.msa_mode == "mmseqs2_uniref" else "env"
        # The public server asks for one search at a time, so runs that share a cache queue up for this.
        self._lock_path = self._cache.path(self._client.address)

    def alignments(self, job: Job, chains: Sequence[str], *, to_save: bool) -> Evidence:
        options, several = self._options, len(chains) > 1
        pair = len(job.chains) > 1 and options.pair_mode != "unpaired"
        if pair and several and _pairs_environmental(options) and options.host_url.rstrip("/") == PUBLIC_SERVER:
            log.warning("%s.", _NO_ENVIRONMENTAL_PAIRING)
        unpaired = queries_only(chains) if several and options.pair_mode == "paired" else self.unpaired(chains)
        evidence = Evidence(unpaired, {} if not pair else self.paired(chains) if several else queries_only(chains))
        self._note_origins(chains, ["UniRef30", "environmental"] if self._mode == "env" else ["UniRef30"])
        return evidence

    def template_hits(self, chains: Sequence[str], evidence: Evidence) -> Hits:
        if unasked := [chain for chain in chains if chain not in self._hits]:
            self.unpaired(unasked)
        self._note_origins(chains, ["PDB"], of_templates=True)
        return {chain: self._hits[chain] for chain in chains}

    def _note_origins(self, chains: Sequence[str], databases: list[str], of_templates: bool = False) -> None:
        for chain in chains:
            cached, address = self._path("msa", self._mode, [chain]), self._client.address
            self._note_origin(chain, cached, "MMseqs2 server", "", databases, of_templates=of_templates, server=address)

    def unpaired(self, chains: Sequence[str]) -> dict[str, Alignment]:
        """Return alignments, and keep their template hits. Only chains that the cache lacks are sent."""
        found = self._cached(chains)
        while missing := [chain for chain in chains if chain not in found]:
            self._client.refuse_if_offline()
            with self._cache.locked(self._lock_path):
                if meanwhile := self._cached(missing):
                    found |= meanwhile
                else:
                    found |= self._search_unpaired(_next_ticket(missing))
                    log.info("Searched for %d of %s.", len(found), counted(len(chains), "chain"))
        self._hits |= {chain: found[chain].hits for chain in chains}
        return {chain: Alignment.joined(found[chain].alignments.values()) for chain in chains}

    def paired(self, chains: Sequence[str]) -> dict[str, Alignment]:
        def parse(content: bytes) -> dict[str, Alignment]:
            blocks = _blocks(Archive(content)[_PAIRED], chains)
            depths = [len(block) for block in blocks.values()]
            if len(set(depths)) > 1:
                raise InputError(f"the blocks of {_PAIRED} have unequal depths {depths}")
            return blocks

        mode = f"pair{self._options.pair_strategy}" + ("-env" if _pairs_environmental(self._options) else "")
        # Blocks are matched by their queries, so one search serves the chains in any order.
        load = partial(self._load, "pair", mode, parse, _has_rows)
        if not (blocks := load(chains) or load(sorted(chains))):
            self._client.refuse_if_offline()
            with self._cache.locked(self._lock_path):
                if not (blocks := load(sorted(chains))):
                    content, blocks = self._search_paired(mode, chains, parse)
                    self._keep("pair", mode, sorted(chains), content, _has_rows(blocks))
                    return blocks
        log.info("Using the cached result from %s (search mode %s).", self._client.address, mode)
        return blocks

    def structure(self, hit: Hit) -> Embedded:
        """Fetch one hit's structure. Asked for several, the server abandons the archive at the first that it lacks."""

        def parse(content: bytes) -> Embedded:
            return Archive(content)[f"{hit.entry}.cif"]

        path = self._cache.path(self._client.address, "template", hit.entry)
        try:
            return self._cache.load_or_make(path, parse, lambda: self._client.template(hit.name, parse))
        except BadReplyError as error:
            raise _MissingStructureError(str(error)) from error

    def _cached(self, chains: Sequence[str]) -> dict[str, _ChainResult]:
        """Load the chains that the cache holds: singly or, from earlier versions, as a whole job's."""
        if len(chains) > 1 and (found := self._load_unpaired(chains)):
            new = [chain for chain in chains if not self._path("msa", self._mode, [chain]).exists()]
            self._save({chain: found[chain] for chain in new})
        else:
            found = {chain: share for one in chains for chain, share in self._load_unpaired([one]).items()}
        for chain in found:
            log.info("Chain %s: using the cached result from %s.", label_of(chain), self._client.address)
        return found

    def _load_unpaired(self, chains: Sequence[str]) -> dict[str, _ChainResult]:
        parse = partial(self._split, chains)
        return self._load("msa", self._mode, parse, lambda found: all(s.has_rows for s in found.values()), chains) or {}

    def _load(
        self, endpoint: str, mode: str, parse: Callable[[bytes], Parsed], has_rows: Callable, chains: Sequence[str]
    ) -> Parsed | None:
        """Load a cached result. An empty one that an earlier version left is used only if no server can be asked."""
        found = self._cache.load(self._path(endpoint, mode, chains), parse)
        if found and (has_rows(found) or offline()):
            return found
        return self._cache.load(self._path(endpoint, f"{mode} {self._batch}", chains), parse)

    def _save(self, found: dict[str, _ChainResult]) -> None:
        for chain, share in found.items():
            self._keep("msa", self._mode, [chain], share.as_archive(), share.has_rows)

    def _keep(self, endpoint: str, mode: str, chains: Sequence[str], content: bytes, has_rows: bool) -> None:
        """Cache a result. A server in trouble returns only the queries, so those get a key that no later run has."""
        if has_rows or self._batch:
            self._cache.save(self._path(endpoint, mode if has_rows else f"{mode} {self._batch}", chains), content)

    def _split(self, chains: Sequence[str], content: bytes) -> dict[str, _ChainResult]:
        archive, wanted, found = Archive(content), self._options.wants_template_hits, {}
        blocks = {name: _blocks(archive[name], chains) for name in _MEMBERS_OF_MODE[self._mode]}
        for index, chain in enumerate(chains):
            table = _own_hits(archive[_HITS], index) if wanted or _HITS in archive.members else None
            hits = read_hits(archive[_HITS], chain, index) if wanted else []
            found[chain] = _ChainResult({name: part[chain] for name, part in blocks.items()}, table, hits)
        return found

    def _search_unpaired(self, chains: Sequence[str]) -> dict[str, _ChainResult]:
        try:
            _, found = self._search("msa", self._mode, chains, partial(self._split, chains))
        except SearchEndedError as error:
            if len(chains) > 1:
                log.warning("%s Sending the chains one at a time.", self._ended("the search", error))
                return {chain: self._search_unpaired([chain])[chain] for chain in chains}
            raise FoldchunkError(
                f"{self._ended(f'the search for chain {describe(chains[0])}', error)} The server may be in trouble, or "
                "the chain may be too long or repetitive for it. Run the same command later; chains in the search "
                "cache are not sent again. --msa-mode local_uniref_env avoids the server."
            ) from error
        self._save(found)
        return found

    def _search_paired(
        self, mode: str, chains: Sequence[str], parse: Callable[[bytes], Parsed]
    ) -> tuple[bytes, Parsed]:
        pairing = f"the pairing of {len(chains)} distinct chains"
        try:
            return self._search("pair", mode, chains, parse)
        except DeadlineError as error:
            raise FoldchunkError(f"{error} The unfinished search is {pairing}. {_WITHOUT_PAIRING}") from error
        except SearchEndedError as error:
            if _pairs_environmental(self._options) and error.running_seconds < _TICKET_SECONDS:
                cause = f"{_NO_ENVIRONMENTAL_PAIRING}."
            elif len(chains) > _CHAINS_IN_A_TICKET or error.running_seconds >= _TICKET_SECONDS:
                cause = "Pairing needs all the chains in one search, which is probably too large for this server."
            else:
                cause = "The server may be in trouble, so try again later."
            raise FoldchunkError(f"{self._ended(pairing, error)} {cause} {_WITHOUT_PAIRING}") from error

    def _ended(self, search: str, error: SearchEndedError) -> str:
        after = format_duration(error.running_seconds)
        limit = " It allows a search one hour." if error.running_seconds >= _TICKET_SECONDS else ""
        return f"The MSA server {self._client.address} ended {search} after {after} ({error}).{limit}"

    def _search(
        self, endpoint: str, mode: str, chains: Sequence[str], parse: Callable[[bytes], Parsed]
    ) -> tuple[bytes, Parsed]:
        # A program that calls foldchunk sees only warnings, and must learn where its sequences go.
        log.warning("Sending %d sequence(s) to %s (search mode %s).", len(chains), self._client.address, mode)
        return self._client.search(endpoint, _query(chains), mode, parse)

    def _path(self, endpoint: str, mode: str, chains: Sequence[str]) -> Path:
        return self._cache.path(self._client.address, endpoint, mode, _query(chains))


def _pairs_environmental(options: AlignmentOptions) -> bool:
    return options.msa_mode == "mmseqs2_uniref_env_envpair"


def _has_rows(alignments: Mapping[str, Alignment]) -> bool:
    return any(has_residues(row) for alignment in alignments.values() for row in alignment.rows[1:])


def _next_ticket(missing: Sequence[str]) -> Sequence[str]:
    """Return an even share of the chains. It depends only on them, so a rerun asks for the ticket left running."""
    tickets = math.ceil(len(missing) / _CHAINS_IN_A_TICKET)
    return missing[: math.ceil(len(missing) / tickets)]


def _query(chains: Sequence[str]) -> str:
    return "".join(f">{number}\n{chain}\n" for number, chain in enumerate(chains, FIRST_QUERY_NUMBER))


def _blocks(file: Embedded, chains: Sequence[str]) -> dict[str, Alignment]:
    blocks = read_a3m(file).evidence.unpaired.values()
    return {chain: alignment_for(chain, file, blocks) for chain in chains}


def _own_hits(table: Embedded, index: int) -> bytes:
    rows = re.findall(rb"(?m)^\0*%d(\s.*)" % (FIRST_QUERY_NUMBER + index), table.content)
    return b"".join(b"%d%b\n" % (FIRST_QUERY_NUMBER, row) for row in rows)
