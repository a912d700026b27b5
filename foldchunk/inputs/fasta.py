"""FASTA files, and the two conventions for what several records mean."""

import logging
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from foldchunk.base.errors import InputError
from foldchunk.base.text import MAX_LIST_BYTES, error_at, lines_of, quoted, read_text, split_name
from foldchunk.inputs.headers import Header, read_header
from foldchunk.msa.records import COMMENT_MARKS, Record, read_records
from foldchunk.protein.constructs import Chain
from foldchunk.protein.job import Job
from foldchunk.protein.job_names import safe_name
from foldchunk.protein.limits import MAX_CHAINS, MAX_RESIDUES, check_batch, check_size
from foldchunk.protein.sequences import LETTER, clean_chains, count_letters
from foldchunk.protein.titles import chains_of_record, own_words, refuse_nucleic_acids

log = logging.getLogger(__name__)

_NOT_SEQUENCE = re.compile(r"[>#;][^\n\v\f\x85\u2028\u2029]*")
_PIR_HEADER = re.compile(r"(?:[PF]1|[DR][LC]|N[13]|XX);")
_OPTION_AS_COMMENT = re.compile(
    r"(?i)[#;\s]*(?:(copies|range|mutations)\s*[=:]\s*[A-Z]?[0-9].*|[x×] ?[0-9]+|[0-9]+ copies)"
    r"|#[0-9,]+\s+(?![1,]+$)[0-9,]+"  # the first line of an A3M that has copies
)
# An enzyme's name in capitals can have only these letters too.
_RESIDUES = re.compile(rf"(?<![A-Z_=-])(?:{LETTER}{{15,}}|(?:{LETTER}{{10}} )+{LETTER}{{10}}(?: {LETTER}+)?)(?<!ASE)$")


def read_fasta_jobs(path: Path, *, each_record: bool, settled: Collection[str]) -> Iterator[Job]:
    stem, text = split_name(path)[0], read_text(path, MAX_LIST_BYTES)
    _refuse_oversize(path, text, each_record)
    lines = _with_comments_checked(path, lines_of(text), settled)
    records = [_read_record(path, record, settled) for record in read_records(path, lines)]
    if len(records) == 1 or each_record or any(len(chains) > 1 for _, chains in records):
        if len(records) > 1:
            reason = "as --each-record and --bait ask" if each_record else "a record holds ':'"
            log.info("%s: each of the %d records is its own job (%s).", path, len(records), reason)
        for header, chains in records:
            _warn_of_listed_chains(path, [header], len(chains), settled, whole_file=len(records) == 1)
            yield Job.of(safe_name(header.title, stem), chains, header.text, path)
        return
    log.info(
        "%s: the %d records are the chains of one complex. To fold them apart, add --each-record.", path, len(records)
    )
    headers = [header for header, _ in records]
    _warn_of_listed_chains(path, headers, 1, settled, whole_file=True)
    description = "; ".join(header.text for header in headers)
    yield Job.of(safe_name(stem), [chains[0] for _, chains in records], description, path)


def _refuse_oversize(path: Path, text: str, each_record: bool) -> None:
    """Check the limits by counts over the whole text, since millions of lines take minutes to read one by one."""
    check_batch(path, text.count(">"), 0)
    records = text.count("\n>") + text.startswith(">")
    if not each_record and (records > MAX_CHAINS or len(text) > MAX_RESIDUES):
        letters = _NOT_SEQUENCE.sub("", text)
        if ":" not in letters:
            check_size(str(path), records, count_letters(letters))
    line = 1
    for record in text.split(">"):
        if len(record) > MAX_CHAINS:
            letters = _NOT_SEQUENCE.sub("", ">" + record)
            check_size(f"{path}, line {line}", letters.count(":") + 1, count_letters(letters))
        line += record.count("\n")


def _with_comments_checked(path: Path, lines: list[str], settled: Collection[str]) -> Iterator[tuple[int, str]]:
    hidden_header = None
    for number, line in enumerate(lines, 1):
        if not (text := line.strip()):
            continue
        if text.startswith(COMMENT_MARKS):
            if text.lstrip("#; ").startswith(">"):
                hidden_header = number
            elif (found := _OPTION_AS_COMMENT.fullmatch(text[:1000])) and (found[1] or "copies").lower() not in settled:
                option = (found[1] or "copies").lower()
                cause = f"{quoted(text)} is a comment, so it changes nothing. Write {option}= in the header instead."
                raise error_at(path, number, cause)
        elif hidden_header:
            if not text.startswith(">"):
                cause = "this header is commented out but its sequence is not. Put '#' before those lines too."
                raise error_at(path, hidden_header, cause)
            hidden_header = None
        yield number, line


def _read_record(path: Path, record: Record, settled: Collection[str]) -> tuple[Header, Sequence[Chain]]:
    place = f"{path}, line {record.line}"
    header = read_header(place, record.header)
    if not record.body:
        raise InputError(f"{place}: the header {quoted(record.header)} has no sequence below it.")
    first, last = record.body[0][1].strip(), record.body[-1][1].strip()
    if _PIR_HEADER.match(record.header) and len(record.body) > 1 and (last.endswith("*") or not first.isalpha()):
        raise InputError(
            f"{place}: this is the PIR format, where a title follows the header. "
            f"For FASTA, delete the title and the {record.header[:3]!r}."
        )
    sequences = clean_chains((f"{path}, line {number}", text) for number, text in record.body)
    if (residues := _RESIDUES.search(own_words(header.title))) and residues[0] not in "".join(sequences):
        raise InputError(
            f"{place}: the header ends in {quoted(residues[0])}, which looks like residues. Move them to the next "
            "line. If they are only a name, end the header with another word."
        )
    refuse_nucleic_acids(place, header.title, sequences)
    return header, chains_of_record(place, sequences, header.name, header.options, settled, header.title)


def _warn_of_listed_chains(
    path: Path, headers: list[Header], chains_each: int, settled: Collection[str], whole_file: bool
) -> None:
    # The PDB lists the chains of a crystal's asymmetric unit, which need not be the complex.
    if "copies" not in settled and any(not each.options.copies and each.listed > chains_each for each in headers):
        counts = ":".join(header.options.copies or str(header.listed) for header in headers)
        log.warning(
            "%s: the headers list more chains than the one copy of each that the file gives. To fold them all, %s.",
            path,
            f"add --copies {counts}" if whole_file else f"write copies={counts} after {quoted(headers[0].text)}",
        )
