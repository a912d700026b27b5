"""Gathering a job's alignments and templates from wherever the options say."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from foldchunk.base.errors import InputError
from foldchunk.base.text import listed
from foldchunk.inputs.reading import read_own_evidence
from foldchunk.msa.alignment import Evidence, Template, has_relatives, queries_only
from foldchunk.msa.pairing import chains_to_pair, chains_with_taxa, never_paired
from foldchunk.protein.chain_names import label_of
from foldchunk.protein.features import MAX_TEMPLATES, Origin
from foldchunk.protein.job import Job
from foldchunk.search.alphapulldown import require_dates, with_pickles
from foldchunk.search.catalogue import catalogue_for
from foldchunk.search.hits import read_hits
from foldchunk.search.modes import searchers_for
from foldchunk.search.precomputed import complexes_by_chain, hit_files, locate, read_complex, read_located
from foldchunk.search.recombining import read_parts, recombined, with_searched
from foldchunk.search.searcher import Hits
from foldchunk.search.store import files_by_chain, find_stored, read_stored
from foldchunk.search.templates import own_templates, structure_in, templates_from_hits
from foldchunk.settings.alignments import SAVED_SUFFIX, AlignmentOptions

log = logging.getLogger(__name__)


def gather(job: Job, options: AlignmentOptions, *, to_save: bool = False) -> Evidence:
    """Return the job's evidence. With `to_save`, a lone chain also gets rows by which a later complex can pair it."""
    chains = job.distinct_chains
    # First, so that a template that fits nothing is refused before an hour's search.
    paths = job.template_path, job.bait and job.bait.template_path, options.custom_template_path
    named = [own_templates(chains, path) for path in paths if path]
    if options.alignments and (stored := find_stored(job, options.alignments, catalogue_for(job.batch))):
        log.info("Job %s: alignments from %s.", job.name, stored)
        evidence = _read_saved(job, options, stored, chains)
        _require_pairing(job, evidence, options)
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
        return replace(evidence, pairing={}, pairing_settled=True)
    if options.pair_mode == "paired" and len(chains) > 1:
        return replace(evidence, unpaired=queries_only(chains))
    return evidence


def _template_limit(options: AlignmentOptions) -> int:
    return min(MAX_TEMPLATES, options.max_template_hits)


def _require_pairing(job: Job, evidence: Evidence, options: AlignmentOptions) -> None:
    if options.pair_mode != "unpaired" and (chains := never_paired(evidence)):
        mixed = " Rows from a local MMseqs2 pair only with each other." if chains_with_taxa(evidence) else ""
        raise InputError(
            f"Job {job.name}: no pairing was tried for chain {listed(list(map(label_of, chains)))}, so the alignments "
            f"would say little about its interfaces.{mixed} Run `foldchunk msa` on the sequences of the whole complex, "
            "with MMseqs2 or a --pairing-database from UniProt, or give every chain its uniprot_hits.sto or paired "
            "A3M. To go on without paired rows, add --pair-mode unpaired."
        )


def _cutoff(job: Job, options: AlignmentOptions, chain: str) -> str | None:
    return min(filter(None, [options.max_template_date, job.template_cutoffs.get(chain)]), default=None)


def _read_saved(job: Job, options: AlignmentOptions, path: Path, chains: Sequence[str]) -> Evidence:
    evidence = read_stored(path, chains)
    if options.wants_template_hits and not evidence.templates:
        raise InputError(f"{path} was saved without templates. Run `foldchunk msa` again with --templates.")
    kept = dict(evidence.templates)
    for chain, found in kept.items():
        if cutoff := _cutoff(job, options, chain):
            require_dates(chain, found)
            kept[chain] = [template for template in found if (template.released or "") <= cutoff]
    return replace(evidence, templates=kept)


class _Search:
    """The search for whatever a job's own file leaves out."""

    def __init__(self, job: Job, options: AlignmentOptions, to_save: bool) -> None:
        self.job, self.options, self.to_save = job, options, to_save
        self.saved_templates: dict[str, Sequence[Template]] = {}
        self.origins: dict[str, Sequence[Origin]] = {}
        self.searcher, self.hit_finder = searchers_for(options, job.batch)
        self.pair, self.catalogue = options.pair_mode != "unpaired", catalogue_for(job.batch)
        # For each chain, one of its alignments, beside which its template hits may lie.
        self.files = dict.fromkeys(job.chains[job.bait_chains :], job.a3m)
        self.files |= dict.fromkeys(job.chains[: job.bait_chains], job.bait.a3m) if job.bait and job.bait.a3m else {}

    def run(self) -> Evidence:
        job, options = self.job, self.options
        own = self._own_evidence()
        if options.msa_mode == "single_sequence":
            if own.unpaired:
                log.warning("--msa-mode single_sequence: the alignments in %s are not used.", job.source)
            evidence = Evidence(queries_only(job.distinct_chains))
        elif missing := [chain for chain in job.distinct_chains if chain not in own.unpaired]:
            evidence = self._completed(own, missing)
        else:
            if options.msa_mode or options.alignments:
                log.info("Job %s uses the alignments that %s gives.", job.name, job.source)
            evidence = own
        _require_pairing(job, evidence, options)

        templates = {**self.saved_templates, **own.templates}
        wanting = [chain for chain in job.distinct_chains if chain not in templates]
        if wanting and options.wants_template_hits:
            folder, searcher = options.template_mmcif_dir, self.searcher
            if structure_of := partial(structure_in, folder) if folder else searcher and searcher.structure_of:
                most = searcher.most_hits if searcher and not folder else None
                for chain, hits in self._hits(wanting, evidence).items():
                    tried = hits[: most and max(most, options.max_template_hits)]
                    cutoff, limit = _cutoff(job, options, chain), _template_limit(options)
                    templates[chain] = templates_from_hits(chain, tried, structure_of, cutoff, limit)
            elif not job.template_slots:
                raise InputError("Template hits need their structures. Add --template-mmcif-dir.")
        for finder in filter(None, dict.fromkeys([self.searcher, self.hit_finder])):
            for chain, found in finder.origins.items():
                self.origins[chain] = [*self.origins.get(chain, ()), *found]
        return replace(evidence, templates=templates, origins=self.origins)

    def _own_evidence(self) -> Evidence:
        """Read what the job's file and its bait's hold."""
        job = self.job
        parts = [read_own_evidence(each) for each in ([job.bait.whole, job] if job.bait else [job])]
        # A file that has paired rows for some of its chains has said that the others have none.
        parts = [replace(part, pairing_settled=part.prepaired and bool(part.pairing)) for part in parts]
        if len(parts := [part for part in parts if part.unpaired or part.templates]) > 1:
            return recombined(job, parts, pair=self.pair)
        return parts[0] if parts else Evidence()

    def _completed(self, own: Evidence, missing: list[str]) -> Evidence:
        """Return the job's own rows with those that are found for its other chains."""
        job, has_pairs = self.job, any(len(rows) > 1 for rows in own.pairing.values())
        if self.pair and self.options.uses_mmseqs and not has_pairs and (to_pair := chains_to_pair(own)):
            log.info("Chain %s: its own rows are kept, and MMseqs2 pairs it.", listed(list(map(label_of, to_pair))))
            found = self._alignments([*to_pair, *missing])
            return replace(found, unpaired={**found.unpaired, **own.unpaired})
        _require_pairing(job, own, self.options)
        return with_searched(job, own, self._alignments(missing), pair=self.pair)

    def _alignments(self, chains: list[str]) -> Evidence:
        if not (root := self.options.alignments):
            assert self.searcher
            return self.searcher.alignments(self.job, chains, to_save=self.to_save)
        try:
            return self._from_folder(chains, root)
        except InputError:
            if not self.job.batch:
                raise
        self.catalogue.forget()  # A file may have been rewritten, or added in a subfolder, since the batch began.
        return self._from_folder(chains, root)

    def _from_folder(self, chains: list[str], root: Path) -> Evidence:
        evidence = with_pickles(self.job, chains, self._from_files(chains, root), root, self.options, self.catalogue)
        self.saved_templates = dict(evidence.templates)
        return evidence

    def _from_files(self, chains: list[str], root: Path) -> Evidence:
        """Read the files that other programs made for these chains or, failing that, parts of other complexes."""
        job, catalogue = self.job, self.catalogue
        located, several = locate(job, chains, root, catalogue), self.to_save or len(job.distinct_chains) > 1
        read_own = partial(read_located, job, located=located, several=several)
        self.files |= {chain: files[0] for chain, files in located.files.items()}
        if len(located.files) == len(chains):
            evidence = read_own(chains, pair=self.pair)
            if not (self.pair and never_paired(evidence)):
                return evidence
            holders = complexes_by_chain(job, chains, root, catalogue)
            if not holders.keys() >= set(chains_to_pair(evidence)):
                return evidence
        else:
            saved = catalogue.read(root, files_by_chain)
            holders = complexes_by_chain(job, [chain for chain in chains if chain not in saved], root, catalogue)
            holders = {chain: files for chain in chains if (files := saved.get(chain) or holders.get(chain))}
        others = [chain for chain in chains if chain not in holders and chain in located.files]
        parts = [read_own(others, pair=True)] if others else []
        return recombined(job, parts + read_parts(holders, self._read_part), pair=self.pair)

    def _read_part(self, path: Path, chains: list[str]) -> Evidence:
        if path.name.endswith(SAVED_SUFFIX):
            saved = _read_saved(self.job, self.options, path, chains)
            self.origins |= saved.origins
            return saved
        self.files |= dict.fromkeys(chains, path)
        return read_complex(path, chains)

    def _hits(self, chains: list[str], evidence: Evidence) -> Hits:
        options, index_of = self.options, self.job.distinct_chains.index
        if options.pdb_hit_file:
            return {chain: read_hits(options.pdb_hit_file, chain, index_of(chain), for_batch=True) for chain in chains}
        if self.hit_finder and (hits := self.hit_finder.template_hits(chains, evidence)) is not None:
            return hits
        files = {c: hit_files(c, path, self.catalogue) if (path := self.files.get(c)) else [] for c in chains}
        # A designed chain, whose alignment is only its query, was not searched for templates either.
        lacking = [chain for chain in chains if not files[chain] and has_relatives(evidence.unpaired[chain].rows)]
        if lacking or not any(files.values()):
            raise InputError(
                f"Job {self.job.name}: chain {listed(list(map(label_of, lacking or chains)))} has no hits (.hhr, "
                "pdb_hits.sto or .m8) beside its alignments. Give --pdb-hit-file, or search with --template-database. "
                "For a chain that is to have no templates, put an empty NAME.m8 beside its NAME.a3m."
            )
        return {
            chain: [hit for path, index in files[chain] for hit in read_hits(path, chain, index)] for chain in chains
        }
