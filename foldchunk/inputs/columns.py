"""Which columns of a table are used, and which of the others the user must be told about."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

from foldchunk.base.text import error_at, quoted

log = logging.getLogger(__name__)

COLUMN_OF_TITLE = {
    **dict.fromkeys(("id", "name", "job", "jobid", "jobname"), "id"),
    **dict.fromkeys(("sequence", "sequences", "seq"), "sequence"),
    **dict.fromkeys(("range", "ranges"), "range"),
    **dict.fromkeys(("mutations", "mutation"), "mutations"),
    **{title: title for title in ("fasta", "copies", "a3mpath", "templatepath")},
}
# Several of these spell a peptide, which would be folded without complaint.
NO_VALUE = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null", "none"})

_SECOND_SEQUENCE = re.compile(r"seq(?:uences?)?(?:[0-9]*|[a-z])")
_RESIDUES = re.compile(r"[ACDEFGHIKLMNPQRSTVWY]{8}[A-Z:*\s]*|[acdefghiklmnpqrstvwy]{16}[a-z:*\s]*")
_MEASURE = re.compile("len|size|residues|index|rank|score|batch|plate|well|year|start|end|id$")
_JOIN = "Put all chains in the 'sequence' column, separated by ':'."
_RENAME = "To use it, call it {!r}."
# What a column may hold, as a pattern for its title and one for a cell, and the remedy.
_SUSPECTS = (
    ("alignments", "a3m|msa|alignment", r".*\.(?:a3m|sto)(?:\.\w+)?", _RENAME.format("a3mpath")),
    ("templates", "template", r".*\.(?:pdb|cif)(?:\.\w+)?", _RENAME.format("templatepath")),
    ("FASTA files", "fasta", r".*\.(?:fasta|faa?)(?:\.\w+)?", "To use them, call it 'fasta', in place of 'sequence'."),
    (
        "ranges of residues",
        "range|region|crop|trim|trunc|fragment|construct|domain|^(?:start|end|from|to|stop)$",
        r"(?:[0-9]+ ?[-–] ?[0-9]+[,;: ]*)+",
        _RENAME.format("range") + " Its cells are like 41-850, and need quotes if they hold a comma.",
    ),
    (
        "mutations",
        "muta|variant|substitution",
        r"(?:[A-Z][0-9]+[A-Z][,;: /+]*)+",
        _RENAME.format("mutations") + " Its cells are like H399A, and need quotes if they hold a comma.",
    ),
    ("other molecules", "ligand|smiles|ccd|glycan|modification|ptms?$", "(?!)", "AlphaFold2 folds only proteins."),
    (
        "numbers of copies",
        "cop(?:y|ies)|stoich|oligo|count$|multipl|^n$",
        r"[1-9][0-9]?(?::[1-9][0-9]?)+|(?:[A-Z][0-9]+:?){2,}|[x×][0-9]+|[0-9]+[x×]",
        _RENAME.format("copies") + " Its cells are like 12:2.",
    ),
)


def plain(title: str) -> str:
    return re.sub(r"[\s_#\ufeff-]", "", title).lower()


def looks_like_sequence(cell: str) -> bool:
    return bool(_RESIDUES.fullmatch(cell))


def used_columns(path: Path, line: int, titles: list[str]) -> dict[str, int]:
    names = [plain(title) for title in titles]
    if names == ["key", "sequence"]:
        log.warning("%s looks like a Boltz alignment, but each row is read as a job. Save alignments as .a3m.", path)
    columns: dict[str, int] = {}
    for title, column in COLUMN_OF_TITLE.items():
        if names.count(title) > 1:
            remedy = _JOIN if column == "sequence" else "Rename or remove one."
            raise error_at(path, line, f"two columns are called {title!r}. {remedy}")
        if title in names:
            if column in columns and column in ("range", "mutations"):
                raise error_at(path, line, f"two columns give the {column}. Rename or remove one.")
            columns.setdefault(column, names.index(title))
    return columns


def report_unused(path: Path, line: int, title: str, cells: Sequence[str]) -> None:
    """Tell the user of a column that is not used. `cells` are those of its cells that hold a value."""
    name, shown = plain(title), f"column {quoted(title)}" if title else "a column with no title"
    if _SECOND_SEQUENCE.fullmatch(name) and any(cell[0].isalpha() for cell in cells):
        raise error_at(path, line, f"two columns hold sequences, and {shown} would be left out. {_JOIN}")
    if found := _suspicion(name, cells):
        log.warning("%s: %s is not used, but looks like %s. %s", path, shown, *found)
    else:
        log.info("%s: %s is not used.", path, shown)


def _suspicion(name: str, cells: Sequence[str]) -> tuple[str, str] | None:
    named_so = re.search("seq|chain|partner|peptide|binder|bait|prey", name)
    if any(looks_like_sequence(cell) or (named_so and len(cell) > 1 and cell.isalpha()) for cell in cells):
        return "sequences", _JOIN
    for kind, in_title, as_cell, remedy in _SUSPECTS:
        if re.search(in_title, name) or any(re.fullmatch(as_cell, cell) for cell in cells):
            return kind, remedy
    if not _MEASURE.search(name) and all(re.fullmatch(r"[1-9][0-9]{0,2}(?:\.0)?", cell) for cell in cells):
        numbers = [int(float(cell)) for cell in cells]
        if max(numbers) > 1 and numbers != list(range(1, len(numbers) + 1)):  # not just the rows' numbers
            return "numbers of copies", _SUSPECTS[-1][-1]
    return None
