"""Job lists in CSV and TSV: ColabFold's, and nf-core/proteinfold's sample sheets, as spreadsheets save them."""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from foldchunk.base.errors import InputError
from foldchunk.base.text import MAX_LIST_BYTES, error_at, path_named, quoted, read_text, split_name
from foldchunk.inputs.columns import (
    COLUMN_OF_TITLE,
    NO_VALUE,
    Cell,
    check_unused,
    plain,
    used_columns,
)
from foldchunk.inputs.fasta import read_fasta_jobs
from foldchunk.msa.a3m import evidence_for, read_a3m
from foldchunk.protein.chain_names import describe
from foldchunk.protein.features import MAX_TEMPLATES
from foldchunk.protein.header_options import OPTIONS, HeaderOptions, colon_joined, split_options
from foldchunk.protein.job import Job
from foldchunk.protein.job_names import safe_name
from foldchunk.protein.limits import check_batch
from foldchunk.protein.sequences import LETTER, clean_chains
from foldchunk.protein.titles import chains_of_record, check_title, refuse_nucleic_acids

SEPARATORS = "\t;|,"
# The title that makes a line the header, with the separators beside it.
_CHAINS_TITLE = re.compile(
    rf'(?:^|[{SEPARATORS}])(?:[^\S\t]|["_#\ufeff-])*+(?:seq(?:uences?)?|fasta)(?:[^\S\t]|["_#-])*+(?:[{SEPARATORS}]|$)',
    re.IGNORECASE,
)
_LIKE_JOB = re.compile(rf'(?!\W*#).*(?:(?i:{LETTER}){{20}}|[{SEPARATORS}][" ]*{LETTER}{{8,}}(?:[":{SEPARATORS}]|\s*$))')
_TWO_CELLS = re.compile(rf'\w[" ]*[{SEPARATORS}]\W*\w')

_FastaReader = Callable[[Path, frozenset[str]], list[Job]]


def read_table_jobs(path: Path, *, each_record: bool, settled: Collection[str]) -> Iterator[Job | InputError]:
    """Yield each row's jobs, or an error in their place if the row names a FASTA file that cannot be read."""
    text = read_text(path, MAX_LIST_BYTES)
    check_batch(path, text.count("\n"), 0)
    lines = text.split("\n")
    header_line, separator = _find_header(path, lines)
    rows = numbered_rows(path, lines, header_line, separator)
    titles = next(rows)[1]
    columns, empty = used_columns(path, header_line, titles), True
    unused: dict[str, list[Cell]] = defaultdict(list)
    read_fasta = _fasta_reader(each_record)
    known_titles = {*COLUMN_OF_TITLE, *map(plain, titles)}
    for number, cells in rows:
        if not cells:
            continue
        if _is_header(cells, known_titles, len(titles)):
            titles, columns = cells, used_columns(path, number, cells)  # Tables were joined.
            continue
        row = {column: cells[index] for column, index in columns.items() if index < len(cells)}
        chains_column = "sequence" if "sequence" in columns and "fasta" not in row else "fasta"
        if cells[0].startswith(("#", "```")) and not (row.get(chains_column) and columns[chains_column]):
            continue
        _refuse_spilled_cell(path, number, cells, len(titles), columns, separator)
        filled = {column: cell for column, cell in row.items() if _has_value(column, cell)}
        jobs = list(_jobs(path, number, filled, read_fasta, settled))
        chains = [chain for job in jobs if isinstance(job, Job) for chain in job.input_chains]
        for index, cell in enumerate(cells):
            if chains and index not in columns.values() and cell.lower() not in NO_VALUE:
                unused[titles[index]].append(Cell(cell, chains, {*settled, *filled}))
        yield from jobs
        empty = False
    if empty:
        raise error_at(path, header_line, "no jobs follow the header.")
    check_unused(path, header_line, unused)


def _refuse_spilled_cell(
    path: Path, number: int, cells: list[str], width: int, columns: dict[str, int], separator: str
) -> None:
    """Refuse a row in which a cell that holds the separator, but no quotes, has become two."""
    remedy = f"Separate chains with ':', and put quotes round a cell that holds {separator!r}."
    if len(cells) > width:
        raise error_at(path, number, f"{quoted(cells[-1])} is in a column with no title. {remedy}")
    for column, like_it in ("range", "[0-9]+-[0-9]+"), ("mutations", "[A-Z][0-9]+[A-Z]"):
        after = columns.get(column, width) + 1
        spilled = cells[after] if after < len(cells) and after not in columns.values() else ""
        if re.fullmatch(like_it, spilled) and cells[after - 1] not in ("", spilled):
            raise error_at(path, number, f"{quoted(spilled)} lies beside the column {column!r}. {remedy}")


def _has_value(column: str, cell: str) -> bool:
    # NA can be a name. As a number of copies it is a fault to report.
    is_kept = column in ("id", "copies") or (column in ("range", "mutations") and cell.lower() == "none")
    return bool(cell) if is_kept else cell.lower() not in NO_VALUE


def _find_header(path: Path, lines: list[str]) -> tuple[int, str]:
    """Return the number of the first line that names a sequence column, and its separator. Notes may come above it."""
    for number, line in enumerate(lines, 1):
        if len(line) <= csv.field_size_limit() and (found := _CHAINS_TITLE.search(line)):
            if not _TWO_CELLS.search(line) and any(map(_has_several_titles, lines[number : number + 10])):
                continue  # a title such as "Sequences"
            if job := next((at for at, above in enumerate(lines[: number - 1], 1) if _LIKE_JOB.match(above)), None):
                cause = f"this looks like a job, but the header is on line {number}. Move it below the header."
                raise error_at(path, job, f"{cause} If it is a note, start it with '#'.")
            sniffer = csv.Sniffer()
            sniffer.preferred = list(SEPARATORS)  # The added comma counts only in a table of one column.
            return number, sniffer.sniff(found[0].replace('"', "") + ",", SEPARATORS).delimiter
    raise error_at(path, 1, "no row names a 'sequence' column. Start the file with the line 'id,sequence'.")


def _has_several_titles(line: str) -> bool:
    return bool(_CHAINS_TITLE.search(line) and _TWO_CELLS.search(line))


def _is_header(cells: list[str], known_titles: set[str], width: int) -> bool:
    names = [plain(cell) for cell in cells if cell]
    return len(names) >= min(width, 2) and set(names) <= known_titles and bool(_CHAINS_TITLE.search(",".join(cells)))


def numbered_rows(path: Path, lines: list[str], number: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the numbered rows from line `number` on, without the empty cells at their ends."""
    above = number - 1
    # Only an open quote can reach the added empty line.
    body = (line.strip("\ufeff\x1a") + "\n" for line in [*lines[above:], ""])
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if above + reader.line_num > len(lines) and cells:
                raise error_at(path, number, "a quote opens here and never closes.")
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            yield number, cells
            number = above + reader.line_num + 1
    except csv.Error as error:
        raise error_at(path, number, f"{error}.") from error


def _jobs(
    path: Path, number: int, row: dict[str, str], read_fasta: _FastaReader, settled: Collection[str]
) -> Iterator[Job | InputError]:
    place = f"{path}, line {number}"
    if "fasta" in row and "sequence" in row:
        if "id" in row or _LIKE_JOB.match(f",{row['sequence']}"):
            raise InputError(f"{place}: the row has both a sequence and the file {quoted(row['fasta'])}. Keep one.")
        row["id"] = row.pop("sequence")  # nf-core/proteinfold once called its ids so
    title, options = split_options(place, row.get("id", ""))
    in_columns = {option: row[option] for option in OPTIONS if option in row}
    for option, value in in_columns.items():
        if getattr(options, option) not in (None, value):
            raise InputError(f"{place}: {option} is given twice, in the name and in its column. Keep one.")
    options = replace(options, **in_columns) if in_columns else options
    later = {*settled, "copies"} if "a3mpath" in row else settled  # The alignment may give the copies.
    name = safe_name(title, f"{split_name(path)[0]}_line_{number}")
    if "fasta" in row:
        try:
            jobs = _fasta_jobs(path_named(path, number, row["fasta"]), place, options, read_fasta, settled)
        except InputError as error:
            yield error
            return
        names = [name] if len(jobs) == 1 else [safe_name(f"{name}_{job.name}") for job in jobs]
        jobs = [replace(job, name=own, source=path, fasta=job.source) for job, own in zip(jobs, names, strict=True)]
    elif "sequence" in row:
        chains = clean_chains([(f"{place}, sequence", row["sequence"])])
        refuse_nucleic_acids(place, title, chains)
        jobs = [Job.of(name, chains_of_record(place, chains, title, options, later), title, path)]
    else:
        raise error_at(path, number, "this row has no sequence. Fill it in, or remove the row.")
    a3m, templates = (path_named(path, number, row[key]) if key in row else None for key in ("a3mpath", "templatepath"))
    for job in jobs:
        if a3m:
            job = _with_alignment(place, job, a3m, has_copies="copies" in {*settled, *options.given})
        if a3m or "fasta" in row:
            check_title(place, title, job.input_chains, {*settled, *options.settled})
        yield replace(job, template_path=templates, template_slots=MAX_TEMPLATES) if templates else job


def _fasta_reader(each_record: bool) -> _FastaReader:
    """Return a reader that remembers, since a table of variants names one file in every row."""
    return cache(lambda fasta, settled: list(read_fasta_jobs(fasta, each_record=each_record, settled=settled)))


def _fasta_jobs(
    fasta: Path, place: str, options: HeaderOptions, read_fasta: _FastaReader, settled: Collection[str]
) -> list[Job]:
    try:
        jobs = read_fasta(fasta, frozenset({*settled, *options.given}))
    except InputError as error:
        raise InputError(f"{place}: {error}") from error
    return [job.with_options(options, place) for job in jobs]


def _with_alignment(place: str, job: Job, path: Path, has_copies: bool) -> Job:
    """Give the job its alignment and, as ColabFold does, the copies in that file unless the row has its own."""
    try:
        a3m = read_a3m(path, enough=0)
        evidence = evidence_for(job.whole.distinct_chains, path, a3m.evidence)
    except InputError as error:
        raise InputError(f"{place}: {error}") from error
    job = replace(job, a3m=path, needs_search=False)
    options = HeaderOptions(a3m.title_and_options(str(path))[1].copies)
    if has_copies or not (a3m.has_complex_header or options.copies):
        return job
    in_file = Counter(job.with_chains(a3m.input_chains).with_options(options, str(path)).chains)
    queries = [evidence.unpaired[chain.whole].query for chain in job.input_chains]
    in_row = Counter(evidence.unpaired[chain].query for chain in job.whole.chains)
    if in_row == Counter(in_file.keys()):
        return job.with_options(HeaderOptions(colon_joined(in_file[query] for query in queries)), place)
    if lacking := in_file - in_row:
        raise InputError(
            f"{place}: {path} is of a larger complex, with more of {describe(next(iter(lacking)))}. Write each of its "
            "chains once in the row or, to fold only what the row has, fill a 'copies' column."
        )
    return job
