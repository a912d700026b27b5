"""Refusing options that cannot work, before any search starts."""

from collections.abc import Sequence

from foldchunk.base.errors import InputError, missing_error
from foldchunk.protein.job import Job
from foldchunk.search.modes import searchers_for
from foldchunk.search.templates import structure_files
from foldchunk.settings.alignments import AlignmentOptions, check_values

_CHOICES = """Choose one:
  --msa-mode mmseqs2_uniref_env               search on an MSA server; the sequences leave this machine
  --msa-mode local_uniref_env --database DIR  search your own copy of ColabFold's databases
  --msa-mode jackhmmer --database FASTA       search your own FASTA databases, which is slower
  --alignments DIR                            use alignments made earlier
  --msa-mode single_sequence                  use none; far less accurate"""


def check_options(jobs: Sequence[Job], options: AlignmentOptions) -> None:
    check_values(options)
    _check_combinations(options)
    for job in jobs:  # First, since nothing that comes later can mend these faults.
        _check_job(job, options)
    _check_paths(options)
    searchers_for(options)


def check_pairing_database(jobs: Sequence[Job], options: AlignmentOptions) -> None:
    """Refuse to queue a search that pairs nothing. A fold itself first finds out whether the chains have relatives."""
    unpairable = options.msa_mode == "jackhmmer" and not options.pairing_database and options.pair_mode != "unpaired"
    if unpairable and any(job.needs_search and len(job.whole.distinct_chains) > 1 for job in jobs):
        raise InputError(
            "To pair the chains of a complex, jackhmmer needs --pairing-database, a FASTA file of UniProt. "
            "To go on without paired rows, add --pair-mode unpaired."
        )


def _check_combinations(options: AlignmentOptions) -> None:
    if options.alignments and options.msa_mode:
        raise InputError("--alignments and --msa-mode both say where alignments come from. Give only one.")
    if options.msa_mode == "jackhmmer" and not options.databases:
        raise InputError("--msa-mode jackhmmer needs at least one --database, a FASTA file such as UniRef90.")
    if options.uses_mmseqs and len(options.databases) != 1:
        raise InputError(
            f"--msa-mode {options.msa_mode} needs one --database: the folder that ColabFold's setup_databases.sh "
            "made. FOLDCHUNK_DATABASE can name it instead."
        )
    if options.msa_mode != "jackhmmer" and options.databases and not options.uses_mmseqs:
        raise InputError("--database is searched only with --msa-mode jackhmmer, local_uniref_env or local_uniref.")
    if options.msa_mode != "jackhmmer" and options.pairing_database:
        raise InputError("--pairing-database is searched only with --msa-mode jackhmmer. MMseqs2 pairs from UniRef.")
    if options.template_database and options.pdb_hit_file:
        raise InputError("--template-database and --pdb-hit-file both supply template hits. Give only one.")
    if (options.template_database or options.pdb_hit_file) and not options.template_mmcif_dir:
        raise InputError("Template hits need their structures. Add --template-mmcif-dir.")


def _check_paths(options: AlignmentOptions) -> None:
    for flag, folder in (
        ("--alignments", options.alignments),
        ("--template-mmcif-dir", options.template_mmcif_dir),
    ):
        if folder and not folder.is_dir():
            raise missing_error(folder)(f"{flag}: {folder} is not a folder.")
    if options.pdb_hit_file and not options.pdb_hit_file.is_file():
        raise missing_error(options.pdb_hit_file)(f"--pdb-hit-file: {options.pdb_hit_file} is not a file.")
    if options.custom_template_path:
        if not options.custom_template_path.exists():
            raise InputError(f"--custom-template-path: {options.custom_template_path} does not exist.")
        structure_files(options.custom_template_path)


def _check_job(job: Job, options: AlignmentOptions) -> None:
    if job.needs_search and not (options.alignments or options.msa_mode):
        raise InputError(f"{job.source} gives no alignments for job {job.name}. {_CHOICES}")
    if job.features_file:
        if options.custom_template_path or options.template_mmcif_dir:
            raise InputError(f"{job.source} holds finished features, so templates cannot be added to it.")
        return
    brings_templates = job.template_path or job.template_slots
    may_have_hits = options.uses_server or options.uses_mmseqs or options.template_mmcif_dir or options.alignments
    if options.wants_template_hits and not (may_have_hits or brings_templates):
        raise InputError(
            f"--templates has no source for job {job.name}. Add --custom-template-path for your own "
            "structures, --template-mmcif-dir for the hits of a local search, or "
            "search with MMseqs2, as with --msa-mode local_uniref_env."
        )
