"""AlphaPulldown's pickles, for whatever a folder's other files leave out."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from foldchunk.base.errors import InputError
from foldchunk.inputs.pickles import UNDATED, read_protein
from foldchunk.msa.alignment import Evidence, Template
from foldchunk.msa.pairing import never_paired
from foldchunk.protein.chain_names import label_of
from foldchunk.protein.job import Job
from foldchunk.search.catalogue import Catalogue, Pickles, queries_of
from foldchunk.search.precomputed import not_found
from foldchunk.search.recombining import recombined
from foldchunk.settings.alignments import AlignmentOptions

log = logging.getLogger(__name__)


def with_pickles(
    job: Job, chains: Sequence[str], own: Evidence, root: Path, options: AlignmentOptions, catalogue: Catalogue
) -> Evidence:
    """Return the other files' evidence, with pickles for the chains that lack rows, species or templates there."""
    pair = options.pair_mode != "unpaired"

    @cache
    def read(chain: str) -> Evidence | None:
        pickles = catalogue.read(root, Pickles)
        names = [each.name for each in job.input_chains if each.whole == chain]
        named = [path for name in (*names, job.name) for path in pickles.starting_with(f"{name}.pkl")]
        if path := pickles.first_for(chain, named):
            log.info("Chain %s: %s in %s.", label_of(chain), path.name, path.parent)
            return read_protein(path, chain)
        if chain not in own.unpaired:
            for path in named:
                queries_of(path)  # If it is damaged, that is the cause to report.
            raise not_found(job, chain, root, catalogue)
        return None

    parts = {chain: part for chain in chains if chain not in own.unpaired and (part := read(chain))}
    evidence = _joined(job, own, parts, pair)
    # AlphaPulldown looks up the species of MMseqs2's rows, but leaves them out of the A3M beside the pickle.
    if pair and (better := {c: part for c in never_paired(evidence) if c not in parts and (part := read(c))}):
        parts |= better
        evidence = _joined(job, own, parts, pair)

    templates = dict(own.templates)
    if options.wants_template_hits and not (options.template_database or options.pdb_hit_file):
        for chain in parts if options.template_mmcif_dir else chains:
            if chain not in templates and (part := read(chain)):
                templates[chain] = part.templates[chain]
                if options.max_template_date or chain in job.template_cutoffs:
                    require_dates(chain, templates[chain])
    return replace(evidence, templates=templates)


def require_dates(chain: str, templates: Sequence[Template]) -> None:
    if any(template.released == UNDATED for template in templates):
        raise InputError(
            f"Chain {label_of(chain)}: templates from AlphaPulldown's pickles have no release dates, so "
            "--max-template-date and maxTemplateDate cannot apply. Leave the date out, or give the pickles with "
            "--template-database and --template-mmcif-dir to search for templates again."
        )


def _joined(job: Job, own: Evidence, parts: Mapping[str, Evidence], pair: bool) -> Evidence:
    if not parts:
        return own
    unpaired = {chain: part.unpaired[chain] for chain, part in parts.items()}
    pickled = Evidence(unpaired, {chain: part.pairing[chain] for chain, part in parts.items()}, prepaired=False)
    others = [chain for chain in own.unpaired if chain not in parts]
    return recombined(job, [own.of_chains(others), pickled], pair=pair) if others else pickled
