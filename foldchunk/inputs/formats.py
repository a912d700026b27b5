"""Which reader a file goes to."""

import logging
from collections.abc import Collection, Iterable
from pathlib import Path

from foldchunk.base.errors import InputError
from foldchunk.base.text import MAX_DOCUMENT_BYTES, listed, read_lines, split_name
from foldchunk.inputs.af3 import read_json_jobs
from foldchunk.inputs.fasta import read_fasta_jobs
from foldchunk.inputs.pickles import read_features
from foldchunk.inputs.table import read_table_jobs
from foldchunk.msa.a3m import read_a3m
from foldchunk.protein.constructs import Chain
from foldchunk.protein.features import ranges_text
from foldchunk.protein.header_options import apply_options
from foldchunk.protein.job import Job
from foldchunk.protein.job_names import safe_name
from foldchunk.protein.limits import check_batch
from foldchunk.protein.titles import check_title
from foldchunk.structures.reading import STRUCTURE_SUFFIXES, read_structure

log = logging.getLogger(__name__)

FORMAT_OF_SUFFIX = {
    **dict.fromkeys((".fasta", ".fa", ".faa", ".fas", ".fsa", ".pep"), "FASTA"),
    **dict.fromkeys((".csv", ".tsv"), "a table"),
    **dict.fromkeys((".pkl", ".pickle", ".npz"), "AlphaFold features"),
    **dict.fromkeys(STRUCTURE_SUFFIXES, "a structure"),
    ".a3m": "A3M",
    ".json": "JSON",
}
ACCEPTED = "FASTA (.fasta), .a3m, .csv, .tsv, .json or features.pkl"
FOREIGN = {
    **dict.fromkeys(
        (".yaml", ".yml"),
        "YAML, such as Boltz's, is not read. Write its proteins as FASTA, with copies=N in the header for several ids.",
    ),
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "It is an Office document, not plain text. Save it as CSV."),
    **dict.fromkeys((".sto", ".pqt"), "Give the sequences as INPUT, and a folder of .a3m or .sto as --alignments."),
}


def format_of(path: Path) -> str:
    """Tell a file's format by its suffix or, failing that, by its first lines."""
    suffix = split_name(path)[1]
    if suffix in FORMAT_OF_SUFFIX:
        return FORMAT_OF_SUFFIX[suffix]
    if suffix in FOREIGN:
        raise InputError(f"Cannot read {path}. {FOREIGN[suffix]}")
    if path.exists() and not path.is_file():
        return "FASTA"  # a pipe can be read only once
    for _, line in read_lines(path, MAX_DOCUMENT_BYTES):
        text = line.strip()
        if text.startswith(">"):
            return "FASTA"
        if text.startswith(("{", "[")):
            return "JSON"
        if text and not text.startswith(("#", ";")):
            if "sequence" in text.lower() or "fasta" in text.lower():
                return "a table"
            break
    raise InputError(
        f"Cannot tell the format of {path}. Give a {ACCEPTED} file, or a folder of them. A list of names, such as "
        "AlphaPulldown's, lacks the sequences: write a table with the columns id, sequence and copies."
    )


def read_file(
    path: Path, each_record: bool, settled: Collection[str], letters_checked: int
) -> tuple[list[Job], list[InputError]]:
    """Return the file's jobs, and the errors of that file or of those that it names."""
    jobs, unread, chains = [], [], 0
    try:
        for job in _jobs_in(path, each_record, settled, letters_checked):
            if isinstance(job, InputError):
                unread.append(job)
            else:
                jobs.append(job)
                chains += sum(chain.copies for chain in job.input_chains)
                check_batch(path, len(jobs), chains)
    except InputError as error:
        return [], [error]
    return jobs, unread


def _jobs_in(
    path: Path, each_record: bool, settled: Collection[str], letters_checked: int
) -> Iterable[Job | InputError]:
    kind = format_of(path)
    log.info("Reading %s as %s.", path, kind)
    match kind:
        case "FASTA":
            return read_fasta_jobs(path, each_record=each_record, settled=settled)
        case "a table":
            return read_table_jobs(path, each_record=each_record, settled=settled)
        case "JSON":
            return read_json_jobs(path, settled)
        case "A3M":
            return _a3m_jobs(path, each_record, settled, letters_checked)
        case "a structure":
            return [_structure_job(path, settled)]
    return [_features_job(path)]


def _a3m_jobs(path: Path, each_record: bool, settled: Collection[str], letters_checked: int) -> list[Job]:
    a3m = read_a3m(path, enough=letters_checked)
    place = f"{path}, the first row"
    title, options = a3m.title_and_options(place)
    if options.copies and len(a3m.chains) > len(a3m.input_chains):
        raise InputError(f"{place}: copies are given both here and on the file's first line. Keep one.")
    chains = apply_options(place, a3m.input_chains, options)
    check_title(place, title, chains, {*settled, *options.settled})
    groups = [chains]
    if len(chains) > 1 and not a3m.has_complex_header:
        reading = "separate jobs" if each_record else "one complex, unpaired; --each-record folds them apart"
        log.info("%s holds alignments for %d queries, read as %s.", path, len(chains), reading)
        groups = [[chain] for chain in chains] if each_record else groups
    name = safe_name(split_name(path)[0])
    return [Job.of(name, group, a3m.description, path, needs_search=False, a3m=path) for group in groups]


def _structure_job(path: Path, settled: Collection[str]) -> Job:
    structure = read_structure(path)
    labels = {chain: label for chain, label in structure.labels.items() if not chain.is_unknown}
    if not labels:
        raise InputError(f"{path} holds a backbone but no sequence: all its residues are unknown. Give a FASTA.")
    log.info("%s: only the sequences of its protein chains are used.", path)
    structure.warn_of_doubts(path)
    if structure.nucleic_acids:
        log.warning(
            "%s: AlphaFold2 folds only proteins, so chain %s is left out.", path, listed(structure.nucleic_acids)
        )
    if unknown := [label for chain, label in structure.labels.items() if chain.is_unknown]:
        log.warning("%s: chain %s is left out, since all its residues are unknown.", path, ", ".join(unknown))
    if structure.other_assembly and "copies" not in settled:
        log.warning(
            "%s: its chains are folded as they stand, but %s. If that is the complex, add --copies, "
            "with a number for each of these %d chain(s).",
            *(path, structure.other_assembly, len(labels)),
        )
    chains = [Chain(chain.letters, numbers=chain.gapped_numbers, name=chain.name) for chain in labels]
    for chain, label in zip(chains, labels.values(), strict=True):
        if chain.numbers:
            log.info(
                "%s: chain %s has gaps, and is folded as residues %s. If its parts are several molecules, give each a "
                "chain name of its own. For the whole chain, give a FASTA.",
                *(path, label, ranges_text(chain.numbers)),
            )
    return Job.of(safe_name(split_name(path)[0]), chains, path.name, path)


def _features_job(path: Path) -> Job:
    features, stem = read_features(path), split_name(path)[0]
    # AlphaFold gives every such file the same name, in a folder named for the target.
    name = safe_name(path.absolute().parent.name, stem) if stem == "features" else safe_name(stem)
    chains, slots = map(Chain, features.residues.chains), len(features.templates)
    return Job.of(name, chains, name, path, template_slots=slots, needs_search=False, features_file=path)
