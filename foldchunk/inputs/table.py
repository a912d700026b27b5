"""CSV and TSV job lists, as ColabFold defines them and as spreadsheets save them."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from foldchunk.errors import InputError
from foldchunk.features import MAX_TEMPLATES
from foldchunk.inputs.a3m import evidence_for, read_a3m
from foldchunk.inputs.job import Job, safe_name
from foldchunk.inputs.sequences import clean_chains
from foldchunk.inputs.text import MAX_LIST_BYTES, error_at, quoted, read_lines, split_name

_SEPARATORS = ",\t;|"
_COLUMN_OF_TITLE = {
    **dict.fromkeys(("id", "name", "job", "jobid", "jobname"), "id"),
    **dict.fromkeys(("sequence", "sequences", "seq"), "sequence"),
    "a3mpath": "a3mpath",
    "templatepath": "templatepath",
}
# Several of these spell a peptide, which would be folded without complaint.
_NO_VALUE = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null", "none"})


def read_table_jobs(path: Path) -> list[Job]:
    lines = [line for _, line in read_lines(path, MAX_LIST_BYTES)]
    header_line, separator, titles = _find_header(path, lines)
    columns = _columns(path, header_line, titles)
    jobs = []
    for number, cells in _rows(path, lines, header_line, separator):
        if not any(cells) or _trimmed(cells) == _trimmed(titles):
            continue
        row = {column: cells[index] if index < len(cells) else "" for column, index in columns.items()}
        if cells[0].startswith(("#", "```")) and not (row["sequence"] and columns["sequence"]):
            continue
        if surplus := _trimmed(cells)[len(_trimmed(titles)) :]:
            raise error_at(
                path,
                number,
                f"{quoted(surplus[-1])} is in a column with no title. Separate chains with ':', and put "
                f"quotes round a cell that holds {separator!r}.",
            )
        jobs.append(_job(path, number, row))
    if not jobs:
        raise error_at(path, header_line, "no jobs follow the header.")
    return jobs


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max((index + 1 for index, cell in enumerate(cells) if cell), default=0)]


def _plain(title: str) -> str:
    return re.sub(r"[\s_#-]", "", title).lower()


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The first line that names a sequence column. Titles and notes may come above it."""
    for number, line in enumerate(lines, 1):
        if "seq" not in line.lower() or len(line) > csv.field_size_limit():
            continue
        for separator in _SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            if any(_COLUMN_OF_TITLE.get(_plain(cell)) == "sequence" for cell in cells):
                return number, separator, [cell.strip() for cell in cells]
    raise error_at(path, 1, "no row names a 'sequence' column. Start the file with the line 'id,sequence'.")


def _columns(path: Path, line: int, titles: list[str]) -> dict[str, int]:
    plain = [_plain(title) for title in titles]
    if sum(bool(re.fullmatch(r"seq(uences?)?[0-9]*", title)) for title in plain) > 1:
        raise error_at(path, line, "two columns hold sequences. Put all chains in one, separated by ':'.")
    columns: dict[str, int] = {}
    for title, column in _COLUMN_OF_TITLE.items():
        if plain.count(title) > 1:
            raise error_at(path, line, f"two columns are called {title!r}. Rename or remove one.")
        if title in plain:
            columns.setdefault(column, plain.index(title))
    return columns


def _rows(path: Path, lines: list[str], header_line: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    # Only an open quote can reach the added empty line.
    body = (line + "\n" for line in [*lines[header_line:], ""])
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True)
    number = header_line + 1
    try:
        for cells in reader:
            if header_line + reader.line_num > len(lines) and cells:
                raise error_at(path, number, "a quote opens here and never closes.")
            yield number, [cell.strip() for cell in cells]
            number = header_line + reader.line_num + 1
    except csv.Error as error:
        raise error_at(path, number, f"{error}.") from error


def _named_path(path: Path, number: int, cell: str) -> Path | None:
    if cell.lower() in _NO_VALUE:
        return None
    for spelling in (cell, cell.replace("\\", "/")):
        for candidate in (path.parent / spelling, Path(spelling)):
            try:
                if candidate.exists():
                    return candidate
            except OSError as error:
                raise error_at(path, number, f"cannot open {quoted(cell)}: {error.strerror}.") from error
    raise error_at(path, number, f"{quoted(cell)} is neither beside this file nor in the working folder.")


def _job(path: Path, number: int, row: dict[str, str]) -> Job:
    if row["sequence"].lower() in _NO_VALUE:
        raise error_at(path, number, "this row has no sequence. Fill it in, or remove the row.")
    chains = clean_chains([(f"{path}, line {number}, sequence", row["sequence"])])
    a3m, templates = (_named_path(path, number, row.get(key, "")) for key in ("a3mpath", "templatepath"))
    if a3m:
        try:
            evidence_for(chains, a3m, read_a3m(a3m, enough=0).evidence)
        except InputError as error:
            raise error_at(path, number, str(error)) from error
    title = row.get("id", "")
    return Job(
        safe_name(title, f"{split_name(path)[0]}_line_{number}"),
        chains,
        title,
        path,
        template_slots=MAX_TEMPLATES if templates else 0,
        needs_search=a3m is None,
        a3m=a3m,
        template_path=templates,
    )
