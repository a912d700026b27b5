"""Gathering a job's alignments and templates from wherever the options say."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from foldchunk.base.errors import InputError
from foldchunk.inputs.reading import read_own_evidence
from foldchunk.msa.alignment import Alignment, Evidence, Template
from foldchunk.protein.chain_names import label_of
from foldchunk.protein.features import MAX_TEMPLATES
from foldchunk.protein.job import Job
from foldchunk.search.hits import Hit, read_hits
from foldchunk.search.hmmer import search_databases, search_templates
from foldchunk.search.precomputed import Located, NoAlignmentError, locate, read_located
from foldchunk.search.recombining import recombined, saved_parts
from foldchunk.search.server import Server, warn_of_public_server
from foldchunk.search.store import files_by_chain, find_stored, read_stored
from foldchunk.search.templates import own_templates, structure_in, templates_from_hits
from foldchunk.settings.alignments import AlignmentOptions

log = logging.getLogger(__name__)

MAX_SERVER_HITS = 20  # each costs the server a download

Hits = dict[str, list[Hit]]


def gather(job: Job, options: AlignmentOptions, *, to_save: bool = False) -> Evidence:
    """Return the job's evidence. With `to_save`, a lone chain also gets rows by which a later complex can pair it."""
    chains = job.distinct_chains
    # First, so that a template that fits nothing is refused before an hour's search.
    paths = job.template_path, job.bait and job.bait.template_path, options.custom_template_path
    named = [own_templates(chains, path) for path in paths if path]
    if options.alignments and (stored := find_stored(job, options.alignments)):
        log.info("Job %s: alignments from %s.", job.name, stored)
        evidence = _with_templates_checked(read_stored(stored, chains), options, stored)
    else:
        evidence = _Search(job, options, to_save).run()

    templates = dict(evidence.templates)
    for group in reversed(named):
        for chain, own in group.items():
            others = [t for t in templates.get(chain, ()) if t.name not in {template.name for template in own}]
            templates[chain] = [*own, *others]
    templates = {chain: found[: _template_limit(options)] for chain, found in templates.items()}
    complete = evidence.complete or options.pair_strategy == "complete"
    return in_pair_mode(replace(evidence, templates=templates, complete=complete), chains, options)


def in_pair_mode(evidence: Evidence, chains: Sequence[str], options: AlignmentOptions) -> Evidence:
    if options.pair_mode == "unpaired":
        return replace(evidence, pairing={})
    if options.pair_mode == "paired" and len(chains) > 1:
        return replace(evidence, unpaired=_queries_only(chains))
    return evidence


def _template_limit(options: AlignmentOptions) -> int:
    return min(MAX_TEMPLATES, options.max_template_hits)


def _queries_only(chains: Sequence[str]) -> dict[str, Alignment]:
    return {chain: Alignment.of_query(chain) for chain in chains}


def _with_templates_checked(evidence: Evidence, options: AlignmentOptions, path: Path) -> Evidence:
    if options.wants_template_hits and not evidence.templates:
        raise InputError(f"{path} was saved without templates. Run `foldchunk msa` again with --templates.")
    if not (cutoff := options.max_template_date):
        return evidence
    kept = {
        chain: [template for template in found if (template.released or "") <= cutoff]
        for chain, found in evidence.templates.items()
    }
    return replace(evidence, templates=kept)


class _Search:
    """The search for whatever a job's own file leaves out."""

    def __init__(self, job: Job, options: AlignmentOptions, to_save: bool) -> None:
        self.job, self.options, self.to_save = job, options, to_save
        self.saved_templates: dict[str, Sequence[Template]] = {}
        self.server_hits: Hits = {}
        self.located = Located(complex_a3m=job.a3m)

    def run(self) -> Evidence:
        job, options = self.job, self.options
        own = self._own_evidence()
        server = Server(options, job.batch) if options.uses_server else None
        if options.msa_mode == "single_sequence":
            if own.unpaired:
                log.warning("--msa-mode single_sequence: the alignments in %s are not used.", job.source)
            evidence = Evidence(_queries_only(job.distinct_chains))
        elif missing := [chain for chain in job.distinct_chains if chain not in own.unpaired]:
            evidence = self._combined(own, self._alignments(missing, server))
        else:
            if options.msa_mode or options.alignments:
                log.info("Job %s uses the alignments that %s gives.", job.name, job.source)
            evidence = own

        templates = {**self.saved_templates, **own.templates}
        wanting = [chain for chain in job.distinct_chains if chain not in templates]
        if wanting and options.wants_template_hits:
            folder = options.template_mmcif_dir
            structure_of = partial(structure_in, folder) if folder else server and server.structure
            if structure_of:
                cutoff, limit = options.max_template_date, _template_limit(options)
                for chain, hits in self._hits(wanting, evidence, server).items():
                    tried = hits if folder else hits[: max(MAX_SERVER_HITS, options.max_template_hits)]
                    templates[chain] = templates_from_hits(chain, tried, structure_of, cutoff, limit)
            elif not job.template_slots:
                raise InputError("Template hits need their structures. Add --template-mmcif-dir.")
        return replace(evidence, templates=templates)

    def _own_evidence(self) -> Evidence:
        """Read what the job's file and its bait's hold."""
        job = self.job
        parts = [read_own_evidence(each) for each in ([job.bait.whole, job] if job.bait else [job])]
        if len(parts := [part for part in parts if part.unpaired or part.templates]) > 1:
            return recombined(job, parts, pair=self.options.pair_mode != "unpaired")
        return parts[0] if parts else Evidence()

    def _alignments(self, chains: list[str], server: Server | None) -> Evidence:
        job, options = self.job, self.options
        pair = len(job.chains) > 1 and options.pair_mode != "unpaired"
        heteromer = len(job.distinct_chains) > 1
        if options.alignments:
            try:
                return self._from_files(chains, options.alignments)
            except NoAlignmentError:
                if not (saved := files_by_chain(options.alignments)):
                    raise
            return self._from_saved_chains(chains, options.alignments, saved)
        if server is None:
            for_later = self.to_save and options.pairing_database is not None and options.pair_mode != "unpaired"
            return search_databases(chains, options, pair=(pair and heteromer) or for_later)
        if pair and len(chains) > 1:
            warn_of_public_server(options)
        unpaired = _queries_only(chains)
        if not (heteromer and options.pair_mode == "paired"):
            unpaired, self.server_hits = server.unpaired(chains)
        if not pair:
            return Evidence(unpaired)
        return Evidence(unpaired, server.paired(chains) if len(chains) > 1 else _queries_only(chains))

    def _from_files(self, chains: list[str], folder: Path) -> Evidence:
        self.located = locate(self.job, chains, folder)
        return read_located(self.job, chains, self.located, pair=self.to_save or len(self.job.distinct_chains) > 1)

    def _from_saved_chains(self, chains: list[str], folder: Path, saved: dict[str, list[Path]]) -> Evidence:
        others = [chain for chain in chains if chain not in saved]
        parts = [self._from_files(others, folder)] if others else []
        for part in saved_parts([chain for chain in chains if chain in saved], saved):
            parts.append(_with_templates_checked(part, self.options, folder))
        evidence = recombined(self.job, parts, pair=self.options.pair_mode != "unpaired")
        self.saved_templates = dict(evidence.templates)
        return evidence

    def _combined(self, own: Evidence, found: Evidence) -> Evidence:
        unpaired = {**own.unpaired, **found.unpaired}
        own_pairs = any(len(alignment) > 1 for alignment in own.pairing.values())
        if not own_pairs:
            return replace(found, unpaired=unpaired)
        if not own.prepaired and not found.prepaired:
            return Evidence(unpaired, {**own.pairing, **found.pairing}, prepaired=False)
        log.warning("Job %s: the chains that were searched cannot be paired with the others.", self.job.name)
        return replace(own, unpaired=unpaired)

    def _hits(self, chains: list[str], evidence: Evidence, server: Server | None) -> Hits:
        options, index_of = self.options, self.job.distinct_chains.index
        if options.pdb_hit_file:
            return {chain: read_hits(options.pdb_hit_file, chain, index_of(chain), for_batch=True) for chain in chains}
        if database := options.template_database:
            return {
                chain: search_templates(chain, evidence.unpaired[chain], database, options.cache_dir)
                for chain in chains
            }
        if server:
            if unasked := [chain for chain in chains if chain not in self.server_hits]:
                self.server_hits.update(server.unpaired(unasked)[1])
            return {chain: self.server_hits[chain] for chain in chains}
        files = {chain: self.located.hit_files(chain) for chain in chains}
        if not any(files.values()):
            raise InputError(
                f"Job {self.job.name} has no hits (.hhr, pdb_hits.sto or .m8) beside its alignments. "
                "Give --pdb-hit-file, or search with --template-database."
            )
        for chain in chains:
            if not files[chain]:
                log.warning("Chain %s has no template hits beside its alignments.", label_of(chain))
        return {
            chain: [hit for path, index in files[chain] for hit in read_hits(path, chain, index)] for chain in chains
        }
