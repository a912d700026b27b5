"""Job lists in CSV and TSV: ColabFold's, and nf-core/proteinfold's sample sheets, as spreadsheets save them."""

import csv
import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from foldchunk.base.errors import InputError
from foldchunk.base.text import MAX_LIST_BYTES, error_at, path_named, quoted, read_text, split_name
from foldchunk.inputs.columns import COLUMN_OF_TITLE, NO_VALUE, looks_like_sequence, plain, report_unused, used_columns
from foldchunk.inputs.fasta import read_fasta_jobs
from foldchunk.msa.a3m import evidence_for, read_a3m
from foldchunk.protein.features import MAX_TEMPLATES
from foldchunk.protein.header_options import HeaderOptions, chains_of_record, split_options
from foldchunk.protein.job import Job
from foldchunk.protein.job_names import safe_name
from foldchunk.protein.limits import check_batch
from foldchunk.protein.sequences import clean_chains

log = logging.getLogger(__name__)

_SEPARATORS = "\t;|,"
# The title that makes a line the header, with the separators beside it.
_CHAINS_TITLE = re.compile(
    rf'(?:^|[{_SEPARATORS}])(?:[^\S\t]|["_#\ufeff-])*+(?:seq(?:uences?)?|fasta)(?:[^\S\t]|["_#-])*+(?:[{_SEPARATORS}]|$)',
    re.IGNORECASE,
)
_TWO_CELLS = re.compile(rf'\w[" ]*[{_SEPARATORS}]\W*\w')


def read_table_jobs(path: Path, *, each_record: bool) -> Iterator[Job | InputError]:
    """Yield each row's jobs, or an error in their place if the row names a FASTA file that cannot be read."""
    text = read_text(path, MAX_LIST_BYTES)
    check_batch(path, text.count("\n"), 0)
    lines = text.split("\n")
    header_line, separator = _find_header(path, lines)
    rows = _rows(path, lines, header_line, separator)
    titles = next(rows)[1]
    columns, unused, empty = used_columns(path, header_line, titles), defaultdict(list), True
    uncounted: list[int] = []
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
        if len(cells) > len(titles):
            raise error_at(
                path,
                number,
                f"{quoted(cells[-1])} is in a column with no title. Separate chains with ':', and put "
                f"quotes round a cell that holds {separator!r}.",
            )
        for index, cell in enumerate(cells):
            if index not in columns.values() and cell.lower() not in NO_VALUE:
                unused[titles[index]].append(cell)
        filled = {column: cell for column, cell in row.items() if _has_value(column, cell)}
        if "copies" in columns and "copies" not in filled and "fasta" not in filled:
            uncounted.append(number)
        yield from _jobs(path, number, filled, each_record)
        empty = False
    if empty:
        raise error_at(path, header_line, "no jobs follow the header.")
    if uncounted:
        log.warning(
            "%s: 'copies' is empty in %d row(s), first on line %d, so each chain there is folded once. "
            "Write 1 if that is meant.",
            *(path, len(uncounted), uncounted[0]),
        )
    for title, cells in unused.items():
        report_unused(path, header_line, title, cells)


def _has_value(column: str, cell: str) -> bool:
    # NA can be a name. As a number of copies it is a fault to report.
    return bool(cell) if column in ("id", "copies") else cell.lower() not in NO_VALUE


def _find_header(path: Path, lines: list[str]) -> tuple[int, str]:
    """Return the number of the first line that names a sequence column, and its separator. Notes may come above it."""
    for number, line in enumerate(lines, 1):
        if len(line) <= csv.field_size_limit() and (found := _CHAINS_TITLE.search(line)):
            if not _TWO_CELLS.search(line) and any(map(_has_several_titles, lines[number : number + 10])):
                continue  # a title such as "Sequences"
            if any(re.search("[ACDEFGHIKLMNPQRSTVWY]{20}", above) for above in lines[: number - 1]):
                log.warning("%s: rows above the header, line %d, are not used. Move jobs below it.", path, number)
            sniffer = csv.Sniffer()
            sniffer.preferred = list(_SEPARATORS)  # The added comma counts only in a table of one column.
            return number, sniffer.sniff(found[0].replace('"', "") + ",", _SEPARATORS).delimiter
    raise error_at(path, 1, "no row names a 'sequence' column. Start the file with the line 'id,sequence'.")


def _has_several_titles(line: str) -> bool:
    return bool(_CHAINS_TITLE.search(line) and _TWO_CELLS.search(line))


def _is_header(cells: list[str], known_titles: set[str], width: int) -> bool:
    names = [plain(cell) for cell in cells if cell]
    return len(names) >= min(width, 2) and set(names) <= known_titles and bool(_CHAINS_TITLE.search(",".join(cells)))


def _rows(path: Path, lines: list[str], number: int, separator: str) -> Iterator[tuple[int, list[str]]]:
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


def _jobs(path: Path, number: int, row: dict[str, str], each_record: bool) -> Iterator[Job | InputError]:
    place = f"{path}, line {number}"
    if "fasta" in row and "sequence" in row:
        if "id" in row or looks_like_sequence(row["sequence"]):
            log.warning("%s: %s is not read. To use it, empty the 'sequence' cell.", place, quoted(row.pop("fasta")))
        else:
            row["id"] = row.pop("sequence")  # nf-core/proteinfold once called its ids so
    title, options = split_options(place, row.get("id", ""))
    in_columns = {option: row[option] for option in ("copies", "range", "mutations") if option in row}
    for option, value in in_columns.items():
        if getattr(options, option) not in (None, value):
            raise InputError(f"{place}: {option} is given twice, in the name and in its column. Keep one.")
    options = replace(options, **in_columns) if in_columns else options
    name = safe_name(title, f"{split_name(path)[0]}_line_{number}")
    if "fasta" in row:
        try:
            jobs = _fasta_jobs(path_named(path, number, row["fasta"]), place, options, each_record)
        except InputError as error:
            yield error
            return
        names = [name] if len(jobs) == 1 else [safe_name(f"{name}_{job.name}") for job in jobs]
        jobs = [replace(job, name=own, source=path, fasta=job.source) for job, own in zip(jobs, names, strict=True)]
    elif "sequence" in row:
        chains = clean_chains([(f"{place}, sequence", row["sequence"])])
        jobs = [Job.of(name, chains_of_record(place, chains, title, options), title, path)]
    else:
        raise error_at(path, number, "this row has no sequence. Fill it in, or remove the row.")
    a3m, templates = (path_named(path, number, row[key]) if key in row else None for key in ("a3mpath", "templatepath"))
    for job in jobs:
        if a3m:
            _check_a3m(place, job.whole, a3m)
            job = replace(job, a3m=a3m, needs_search=False)
        yield replace(job, template_path=templates, template_slots=MAX_TEMPLATES) if templates else job


def _fasta_jobs(fasta: Path, place: str, options: HeaderOptions, each_record: bool) -> list[Job]:
    try:
        jobs = list(read_fasta_jobs(fasta, each_record=each_record))
    except InputError as error:
        raise InputError(f"{place}: {error}") from error
    return [job.with_options(options, place) for job in jobs]


def _check_a3m(place: str, job: Job, path: Path) -> None:
    try:
        a3m = read_a3m(path, enough=0)
        evidence_for(job.distinct_chains, path, a3m.evidence)
    except InputError as error:
        raise InputError(f"{place}: {error}") from error
    if a3m.has_complex_header and len(a3m.chains) > len(job.chains):
        log.warning(
            "%s: the row's %d chain(s) are folded, not the %d of %s. Give the others in 'sequence' or 'copies'.",
            *(place, len(job.chains), len(a3m.chains), path),
        )
