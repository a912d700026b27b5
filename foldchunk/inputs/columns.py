"""Which columns of a table are used, and which of the others would change the job if they were."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import starmap
from pathlib import Path

from foldchunk.base.text import error_at, quoted
from foldchunk.protein.constructs import Chain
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
_RESIDUES = re.compile(rf"(?:{LETTER}{{8}}|{LETTER.lower()}{{16}})(?i:{LETTER}|[X:*\s])*")
_SHORTEST_PROTEIN = 20  # A shorter cell needs a title that calls it a chain.
_CHAIN_TITLE = re.compile("seq|chain|partner|peptide|binder|bait|prey|target|antigen|ligand")
_NO_CHAIN_TITLE = re.compile("cdr|epitope|motif|^wt|wild|native|original|parent|dna|cds|codon|primer|barcode")
_RANGE_TITLE = re.compile("range|region|residues|crop|trim|trunc|fragment|construct|domain")
_PLACE_TITLE = re.compile("well|plate|gene|protein|name|symbol|desc|id$")  # H2A is a histone, and A1C a place.
_MOLECULE_TITLE = re.compile("smiles|ccd|(?:ligand|glycan|modification|^ptm)s?$")
COPIES_TITLE = re.compile(
    "cop(?:y|ies)|stoich|oligom|multim|howmany|^ratio$|^(?:n|count|(?:n|num|numberof)?(?:chains|subunits))$"
)
_COPIES = re.compile(r"(?i)(?:[a-z×]?[1-9][0-9]?(?![0-9])(?:\.0)?[:x×]?+)+|[a-z0-9-]+mer")
_JOIN = "Put all chains in the 'sequence' column, separated by ':'."

Cell = tuple[str, Sequence[Chain]]  # a value, and the chains of its row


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


def check_unused(path: Path, line: int, cells_of: Mapping[str, Sequence[Cell]], settled: Collection[str]) -> None:
    """Refuse a column that is not used, if it describes other chains than those that would be folded."""
    cells_of = dict(cells_of)
    title_of = {plain(title): title for title in cells_of}
    for first, last in ("start", "end"), ("start", "stop"), ("from", "to"):
        if first in title_of and last in title_of:
            ends = zip(cells_of.pop(title_of[first]), cells_of.pop(title_of[last]), strict=False)
            cells_of[f"range from {first} and {last}"] = [(f"{a}-{b}", chains) for (a, chains), (b, _) in ends]
    for title, cells in cells_of.items():
        shown = f"column {quoted(title)}" if title else "a column with no title"
        if found := next(_suspicions(plain(title), cells, settled), None):
            kind, remedy = found
            cause = f"{shown} would be left out, but looks like {kind}. {remedy}"
            raise error_at(path, line, f"{cause} If it is only a note, remove it, or start its title with 'note'.")
        log.info("%s: %s is not used.", path, shown)


def _suspicions(name: str, cells: Sequence[Cell], settled: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield what the column may hold, each time with the remedy."""
    if name.startswith(("note", "comment")):
        return
    if (meant := misspelling_of(name, _WORTH_A_CHECK)) and meant not in settled:
        yield f"{meant!r} misspelt", "Correct it."
    may_count = "copies" not in settled and (COPIES_TITLE.search(name) or cells[0][0][0] in "x×")
    if may_count and all(_COPIES.fullmatch(text) for text, _ in cells) and not all(starmap(_counts_the_row, cells)):
        yield "numbers of copies", "To use it, call it 'copies'. Its cells are like 12:2."
    for text, chains in cells:
        if _is_another_chain(name, text, chains):
            yield "sequences", _JOIN
        if re.search(r"\.(?:a3m|sto)(?:\.\w+)?$", text) or (re.search("msa|a3m|alignment", name) and "/" in text):
            yield "alignments", "To use it, call it 'a3mpath'."
        if "template" in name and re.search(r"\.(?:pdb|cif)(?:\.\w+)?$|/$", text):
            yield "templates", "To use it, call it 'templatepath'."
        if _MOLECULE_TITLE.search(name) and re.search("[A-Za-z]", text):
            yield "other molecules", "AlphaFold2 folds only proteins."
        if "range" not in settled and _RANGE_TITLE.search(name) and any(ranges_in(f"range {text}", chains)):
            yield "ranges of residues", "To use it, call it 'range'. Its cells are like 41-850."
        if "mutations" not in settled and not _PLACE_TITLE.search(name) and any(mutations_in(text, chains)):
            yield "mutations that the sequence lacks", "To use it, call it 'mutations'. Its cells are like H399A."


def _counts_the_row(text: str, chains: Sequence[Chain]) -> bool:
    """Return whether a cell such as `A2B1`, `3` or `trimer` only counts the chains that its row has."""
    counts = Counter(chain.whole for chain in chains for _ in range(chain.copies))
    numbers = list(map(int, re.findall(r"(?<!\.)[0-9]{1,9}", text)))
    if not numbers:
        return (text.lower() == "monomer") == (counts.total() == 1)
    return set(numbers) == {1} or numbers in ([counts.total()], list(counts.values()))


def _is_another_chain(name: str, text: str, chains: Sequence[Chain]) -> bool:
    if _NO_CHAIN_TITLE.search(name):
        return False
    if _SECOND_SEQUENCE.fullmatch(name) and text[0].isalpha():
        return True
    is_long_enough = _CHAIN_TITLE.search(name) or len(text) >= _SHORTEST_PROTEIN
    if not (is_long_enough and looks_like_sequence(text)):
        return False
    # A table may also list the parts of its sequences. A partner that equals the row's only chain makes a dimer.
    is_dimer = len(chains) == 1 and text.upper() == chains[0].whole
    return is_dimer or not any(text.upper() in chain.whole for chain in chains)
