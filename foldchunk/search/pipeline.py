"""The two things done with a job's alignments: making features now, or saving them for later."""

import logging
from dataclasses import replace
from pathlib import Path

from foldchunk.base.errors import FoldchunkError, InputError
from foldchunk.base.units import counted
from foldchunk.inputs.pickles import read_features
from foldchunk.msa.alignment import Evidence, has_relatives
from foldchunk.msa.cutting import cut_evidence, cut_features, with_mutations
from foldchunk.msa.merging import MAX_ROWS_PER_CHAIN, merge_msa, merge_templates
from foldchunk.msa.pairing import paired_by_taxon
from foldchunk.protein.features import MAX_TEMPLATES, Features, Msa, MsaBlock, Residues, Steering, Templates
from foldchunk.protein.job import Job
from foldchunk.search.checks import check_options
from foldchunk.search.sources import gather, in_pair_mode
from foldchunk.search.store import write_stored
from foldchunk.settings.alignments import AlignmentOptions

log = logging.getLogger(__name__)

_UNSTEERED = Steering()
_LONGEST_PEPTIDE = 20  # A search may find nothing even for a natural one.
_NO_COMPLEX_TEMPLATES = "Monomer models take no templates for a complex"


def prepare_features(
    job: Job, options: AlignmentOptions, *, monomer: bool, steering: Steering = _UNSTEERED
) -> Features:
    """Make features for the monomer models, or else for AlphaFold-Multimer."""
    check_options([job], options)
    joined = monomer and len(job.chains) > 1
    if job.features_file:
        features = _from_file(job.features_file, options, monomer)
        if job.constructs:
            features = _mutated(job, cut_features(job.constructs, features))
    elif joined and (job.template_slots or options.custom_template_path):
        raise InputError(f"{_NO_COMPLEX_TEMPLATES}, so yours would go unused. Choose a multimer --model-type.")
    else:
        with job.naming():
            features = _merged(job, gather(job.whole, options), options, monomer)
    if joined and len(features.templates):
        log.warning("%s. Choose a multimer --model-type to use them.", _NO_COMPLEX_TEMPLATES)
        features = replace(features, templates=Templates.empty(0, len(features.residues)))
    slots = min(len(features.templates) + 1, MAX_TEMPLATES) if steering.complex_template else len(features.templates)
    log.info("Job %s: the network is shown %s.", job.name, counted(slots, "template") if slots else "no template")
    return replace(features, steering=steering)


def save_alignments(job: Job, options: AlignmentOptions, outdir: Path) -> None:
    """Search and save the whole chains, so that `alignments=outdir` later gives the same features with no network."""
    check_options([job], options)
    if job.features_file:
        log.info("%s holds finished features, so there is nothing to search for.", job.source)
        return
    log.info("%s: %s", job.name, job.composition)
    with job.naming():
        evidence = gather(job.whole, options, to_save=True)
        if options.uses_server and job.needs_search:
            _refuse_empty_search(job, evidence)
        path = write_stored(job.whole, evidence, outdir)
        # Merged only for its report of the depths and coverage that a fold will use.
        _merged(job, evidence, options, monomer=len(job.chains) == 1)
    log.info("Job %s: saved %s.", job.name, path)


def _refuse_empty_search(job: Job, evidence: Evidence) -> None:
    alignments = [*evidence.unpaired.values(), *evidence.pairing.values()]
    if max(map(len, evidence.unpaired)) > _LONGEST_PEPTIDE and not any(has_relatives(a.rows) for a in alignments):
        raise FoldchunkError(
            f"The MSA server found no relatives for any chain of job {job.name}, as happens when it is in trouble, "
            "so nothing is saved. Run the same command later. If these chains are designed and have no relatives, "
            "save them with --msa-mode single_sequence."
        )


def _merged(job: Job, evidence: Evidence, options: AlignmentOptions, monomer: bool) -> Features:
    every_origin = [origin for found in evidence.origins.values() for origin in found]
    origins = list({repr(origin): origin for origin in every_origin}.values())
    if len(job.chains) > 1:
        evidence = paired_by_taxon(evidence)
    if len(job.whole.distinct_chains) == 1 and not evidence.prepaired:
        evidence = replace(evidence, pairing={})  # These rows were saved for complexes with other chains.
    chains = tuple(each.fragment for each in job.constructs) or job.chains
    if any(each.ranges for each in job.constructs):
        evidence = cut_evidence(job.constructs, evidence, pair=options.pair_mode != "unpaired")
        evidence = in_pair_mode(evidence, list(dict.fromkeys(chains)), options)
    msa, templates = merge_msa(chains, evidence, monomer=monomer), merge_templates(chains, evidence.templates)
    residues = Residues.of(chains, [each.numbering for each in job.constructs])
    return _mutated(job, Features(residues, msa, templates, origins=origins))


def _mutated(job: Job, features: Features) -> Features:
    """Apply the job's mutations. This comes last, so that they cannot change which rows are paired or kept."""
    if not job.constructs:
        return features
    residues = replace(Residues.of(job.chains), residue_index=features.residues.residue_index)
    return replace(features, residues=residues, msa=with_mutations(job.constructs, features.msa))


def _from_file(path: Path, options: AlignmentOptions, monomer: bool) -> Features:
    features = read_features(path)
    depth = features.msa.depth
    if options.msa_mode == "single_sequence":
        log.warning("--msa-mode single_sequence: of the %d rows in %s only the query is used.", depth, path)
        depth = 1
    elif options.msa_mode or options.alignments or options.pair_mode != AlignmentOptions.pair_mode:
        log.info("%s holds finished features; the alignment options do not apply to it.", path)
    if not monomer and not features.residues.asym_id.any() and depth > MAX_ROWS_PER_CHAIN:
        log.info("Multimer models take the first %d of the %d rows in %s.", MAX_ROWS_PER_CHAIN, depth, path)
        depth = MAX_ROWS_PER_CHAIN
    (block,) = features.msa.blocks
    return replace(features, msa=Msa((MsaBlock(block.tokens[:depth], block.deletions[:depth], block.columns),)))
