"""Which columns of a table are used, and which of the others would change the job if they were."""

import logging
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from foldchunk.base.text import error_at, quoted
from foldchunk.protein.constructs import Chain, copies_by_sequence
from foldchunk.protein.sequences import LETTER
from foldchunk.protein.titles import misspelling_of, mutations_in, ranges_in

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

_WORTH_A_CHECK = ("copies", "range", "mutations", "a3mpath", "templatepath")
_SECOND_SEQUENCE = re.compile(r"seq(?:uences?)?(?:[0-9]*|[a-z])")
_RESIDUES = re.compile(rf"(?:{LETTER}{{5}}|{LETTER.lower()}{{16}})(?i:{LETTER}|[X:*\s])*")
# The fewest letters that make a chain under such a title. A shorter cell may be a protein's name.
_SHORTEST_CHAIN = {"seq|peptide|epitope": 5, "chain|partner|binder": 8, "": 20}
_RELATIVE_TITLE = re.compile("(?!.*partner).*(?:cdr|motif|^wt|wild|native|original|parent|germline)")
_OTHER_ALPHABETS = set("ACGTUN"), set("BCEGHILST")  # of genes, and of secondary structure
_RANGE_TITLE = re.compile("range|region|residues|crop|trim|trunc|fragment|construct|domain|^start$|^from$")
_PLACE_TITLE = re.compile("well|plate|gene|protein|name|symbol|desc|id$")  # H2A is a histone, and A1C a place.
_MOLECULE_TITLE = re.compile("smiles|ccd|(?:ligand|glycan|modification|^ptm)s?$")
COPIES_TITLE = re.compile("(?<!s)cop(?:y|ies)|stoich|oligomer|^multimer$|howmany")
_LIKE_COPIES = re.compile(r"(?i)(?<![0-9.])[1-9][0-9]*+(?!\.0*[1-9])|mer$")
COUNT_TITLE = re.compile("n|count|ratio|(?:n|num|numberof)?(?:chains|subunits)")  # These may count anything.
_SMALL_COUNTS = re.compile(r"(?:[x×]?[1-9][0-9]?(?![0-9])(?:\.0)?:?)+")
_JOIN = "Put all chains in the 'sequence' column, separated by ':'."


class Cell(NamedTuple):
    text: str
    chains: Sequence[Chain]  # of its row
    settled: Collection[str]  # the options that the row or a flag gives


def plain(title: str) -> str:
    return re.sub(r"[\s_#\ufeff-]", "", title).lower()


def looks_like_sequence(cell: str) -> bool:
    return bool(_RESIDUES.fullmatch(cell))


def used_columns(path: Path, line: int, titles: list[str]) -> dict[str, int]:
    names = [plain(title) for title in titles]
    if names == ["key", "sequence"]:
        raise error_at(path, line, "this looks like a Boltz alignment. Save it as .a3m, or call the first column 'id'.")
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


def check_unused(path: Path, line: int, cells_of: Mapping[str, Sequence[Cell]]) -> None:
    """Refuse a column that is not used, if it describes other chains than those that would be folded."""
    cells_of = dict(cells_of)
    title_of = {plain(title): title for title in cells_of}
    for first, last in ("start", "end"), ("start", "stop"), ("from", "to"):
        if first in title_of and last in title_of:
            ends = zip(cells_of[title_of[first]], cells_of[title_of[last]], strict=False)
            cells_of[title_of[first]] = [a._replace(text=f"{a.text}-{b.text}") for a, b in ends]
    for title, cells in cells_of.items():
        shown = f"column {quoted(title)}" if title else "a column with no title"
        if found := next(_suspicions(plain(title), cells), None):
            kind, remedy = found
            cause = f"{shown} would be left out, but looks like {kind}. {remedy}"
            raise error_at(path, line, f"{cause} If it is only a note, remove it, or start its title with 'note'.")
        log.info("%s: %s is not used.", path, shown)


def _suspicions(name: str, cells: Sequence[Cell]) -> Iterator[tuple[str, str]]:
    """Yield what the column may hold, each time with the remedy."""
    if name.startswith(("note", "comment")):
        return
    if not name.endswith("id") and (meant := misspelling_of(name, _WORTH_A_CHECK)):
        yield f"{meant!r} misspelt", "Correct it."
    may_count = COUNT_TITLE.fullmatch(name) or cells[0].text[0] in "x×"
    is_count = COPIES_TITLE.search(name) or (may_count and all(_SMALL_COUNTS.fullmatch(cell.text) for cell in cells))
    for text, chains, settled in cells:
        if is_count and "copies" not in settled and _LIKE_COPIES.search(text) and not _counts_the_row(text, chains):
            yield "numbers of copies", "To use it, call it 'copies'. Its cells are like 12:2."
        if _is_another_chain(name, text, chains):
            yield "sequences", _JOIN
        if re.search(r"\.(?:a3m|sto)(?:\.\w+)?$", text) or (re.search("msa|a3m|alignment", name) and "/" in text):
            yield "alignments", "To use it, call it 'a3mpath'."
        if "template" in name and re.search(r"\.(?:pdb|cif)(?:\.\w+)?$|/$", text):
            yield "templates", "To use it, call it 'templatepath'."
        if _MOLECULE_TITLE.search(name) and re.search("[A-Za-z]", text) and text.lower() not in ("no", "false"):
            yield "other molecules", "AlphaFold2 folds only proteins."
        if "range" not in settled and _RANGE_TITLE.search(name) and any(ranges_in(f"range {text}", chains)):
            yield "ranges of residues", "To use it, give one column 'range', with cells like 41-850."
        if "mutations" not in settled and not _PLACE_TITLE.search(name) and any(mutations_in(text, chains)):
            yield "mutations that the sequence lacks", "To use it, call it 'mutations'. Its cells are like H399A."


def _counts_the_row(text: str, chains: Sequence[Chain]) -> bool:
    """Return whether a cell such as `A2B1`, `3` or `trimer` only counts the chains that its row has."""
    counts = copies_by_sequence(chains)
    numbers = list(map(int, re.findall(r"(?<!\.)[0-9]{1,9}", text)))
    if not numbers:
        return (text.lower() == "monomer") == (counts.total() == 1)
    return set(numbers) == {1} or numbers in ([counts.total()], list(counts.values()))


def _is_another_chain(name: str, text: str, chains: Sequence[Chain]) -> bool:
    if _SECOND_SEQUENCE.fullmatch(name) and text[0].isalpha():
        return True
    if not looks_like_sequence(text) or _RELATIVE_TITLE.match(name):
        return False
    letters, shortest = text.upper(), next(least for title, least in _SHORTEST_CHAIN.items() if re.search(title, name))
    if len(letters) < shortest or any(set(letters) <= alphabet for alphabet in _OTHER_ALPHABETS):
        return False
    # A table may also list the parts of its sequences. A partner that equals the row's only chain makes a dimer.
    is_dimer = len(chains) == 1 and letters == chains[0].whole
    return is_dimer or not any(letters in chain.whole for chain in chains)
