"""Read crosslinks from the tables of xiVIEW, xiNET and xiFDR, and from the lists of AlphaLink2 and CombFold."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from numbers import Real
from os import PathLike
from pathlib import Path

from foldchunk.base.errors import InputError
from foldchunk.base.text import MAX_LIST_BYTES, error_at, quoted, read_text
from foldchunk.inputs.columns import NO_VALUE, plain
from foldchunk.inputs.table import SEPARATORS, numbered_rows
from foldchunk.settings.flags import as_path

MAX_CROSSLINKS = 200_000  # rows, and pairs of residues once the alternatives are spelt out

_HEADER = re.compile(
    rf'(?i)(?:^|([{SEPARATORS}]))(?:[^\S\t]|["#\ufeff])*+protein[ _-]?1(?:[^\S\t]|")*+([{SEPARATORS}]|$)'
)
_LISTED = re.compile(r'[\s"]*+[0-9]++(?:\.0+)?"? *([,;]?)')
_WHOLE_NUMBER = re.compile(r"([0-9]{1,9})(?:[.,](?!000$)0+)?")  # 1.000 may be a thousand.
_DECOY = re.compile(r"(?i)decoy[_:]|(?:rev|reverse|ran)_(?:sp\||tr\||[A-Z][0-9]\w{3}[0-9])")  # but not RAN_HUMAN
_IS_DECOY = dict.fromkeys([*NO_VALUE, "false", "f", "no", "0", "0.0"], False)
_IS_DECOY |= dict.fromkeys(["true", "t", "yes", "1", "1.0"], True)
_NO_PLACE = NO_VALUE | {"-1"}
_PLACES = ("abspos1", "abspos2"), ("seqpos1", "seqpos2"), ("fromsite", "tosite"), ("linkpos1", "linkpos2")
_DECOYS = "decoy1", "decoy2", "isdecoy"
_USED = "protein1", "protein2", "peppos1", "peppos2", *_DECOYS, *(title for both in _PLACES for title in both)
_FORMATS = "Give a table with the titles Protein1, Protein2, AbsPos1 and AbsPos2, or lines such as '12 A 40 B 0.05'."

LinkedSite = tuple[str, int]  # a protein as the file names it, and a residue of its full sequence
SitePair = tuple[LinkedSite, LinkedSite]
GivenLink = tuple[list[SitePair], float]  # the alternatives, of which one was linked, and the limit in Å


@dataclass(frozen=True)
class CrosslinkTable:
    path: Path
    links: tuple[GivenLink, ...]  # each once, in the file's order
    joins_letters: bool  # CombFold writes ABC for three copies.


def read_crosslinks(path: str | PathLike[str], distance: float) -> CrosslinkTable:
    """Return the links of a file. Those for which it gives no limit get `distance`."""
    if not (isinstance(distance, Real) and 0 < distance < math.inf):
        raise InputError(f"--crosslink-distance must be a number of Å above 0; got {distance!r}.")
    path = as_path("--crosslinks", path)
    lines = read_text(path, MAX_LIST_BYTES).split("\n")
    _check_size(path, sum(1 for line in lines if line.strip(f"{SEPARATORS} ")))
    header = next(((at, found) for at, line in enumerate(lines, 1) if (found := _HEADER.search(line))), None)
    rows = _table(path, lines, header[0], header[1][1] or header[1][2] or ",") if header else _list(path, lines)
    links, count = dict[object, GivenLink](), 0
    for pairs, limit in rows:
        _check_size(path, count := count + len(pairs))
        links.setdefault((frozenset(map(frozenset, pairs)), limit), (pairs, limit or float(distance)))
    if not links:
        raise InputError(f"{path} holds no link between two residues, decoys aside. {_FORMATS}")
    return CrosslinkTable(path, tuple(links.values()), joins_letters=not header)


def _check_size(path: Path, count: int) -> None:
    if count > MAX_CROSSLINKS:
        raise InputError(f"{path} passes the limit of {MAX_CROSSLINKS:,} rows or pairs of residues. Filter it first.")


def _list(path: Path, lines: list[str]) -> Iterator[tuple[list[SitePair], float | None]]:
    """Yield the link of each line, with CombFold's limit."""
    separator = next((found[1] for line in lines if (found := _LISTED.match(line))), "") or " "
    for line, cells in numbered_rows(path, [" ".join(each.split("#")[0].split()) for each in lines], 1, separator):
        if not re.search("[0-9]", "".join(cells)):
            continue  # a title
        rest = [cell.replace(",", ".") for cell in cells[4:]]
        are_numbers = all(re.fullmatch(r"(?i)(?:[0-9]+\.?|\.[0-9])[0-9]*+(?:e[-+]?[0-9]{1,2})?", cell) for cell in rest)
        if not (4 <= len(cells) <= 7 and all(cells) and are_numbers):
            raise error_at(path, line, f"{quoted(lines[line - 1])} is not a link. {_FORMATS} Start a note with '#'.")
        limit = float(rest[1]) if len(rest) > 1 else None
        if rest and float(rest[0]) >= (1 if limit is None else limit):
            raise error_at(path, line, "after the chains, give an FDR below 1, or the least and the most distance.")
        yield [((cells[1], _residue(path, line, cells[0])), (cells[3], _residue(path, line, cells[2])))], limit


def _table(path: Path, lines: list[str], start: int, separator: str) -> Iterator[tuple[list[SitePair], None]]:
    """Yield the alternatives of each row that links two residues and is no decoy."""
    for line, cells in numbered_rows(path, lines, start, separator):
        if line == start or "protein1" in map(plain, cells):  # Tables may have been joined.
            titles, width = list(map(plain, cells)), lines[line - 1].count(separator) + 1
            places = [both for both in _PLACES if {*both, "protein1", "protein2"} <= set(titles)]
            if twice := [title for title in _USED if titles.count(title) > 1]:
                raise error_at(path, line, f"two columns are called {twice[0]!r}. Rename or remove one.")
            if not places:
                raise error_at(path, line, f"the titles do not name two proteins and two residues. {_FORMATS}")
        elif cells and not cells[0].startswith("#"):
            if len(cells) > width:
                cause = f"{quoted(cells[-1])} is in a column with no title."
                raise error_at(path, line, f"{cause} Put quotes round a cell that holds {separator!r}.")
            row = dict.fromkeys(_USED, "") | dict(zip(titles, cells, strict=False))
            if odd := [row[title] for title in _DECOYS if row[title].lower() not in _IS_DECOY]:
                raise error_at(path, line, f"{quoted(odd[0])} does not say if this is a decoy. Write true or false.")
            filled = next((both for both in places if row[both[1]].lower() not in _NO_PLACE), None)
            is_link = filled and not any(_IS_DECOY[row[title].lower()] for title in _DECOYS)
            if filled and is_link and (pairs := _pairs(path, line, row, *filled)):
                yield pairs, None


def _pairs(path: Path, line: int, row: dict[str, str], first: str, second: str) -> list[SitePair]:
    """Return the pairs of residues that a row may mean. With no second protein, both lie in the first peptide."""
    is_loop = row["protein2"].lower() in ("", "-", "n/a")  # NA is a protein.
    ours, theirs = (
        _sites(path, line, row[f"protein{side}"], row[title], row[f"peppos{side}"] if "link" in title else "")
        for side, title in ((1, first), (1 if is_loop else 2, second))
    )
    _check_size(path, len(ours) * len(theirs))
    pairs = zip(ours, theirs, strict=True) if is_loop and len(ours) == len(theirs) else product(ours, theirs)
    return [(a, b) for a, b in pairs if not (_DECOY.match(a[0]) or _DECOY.match(b[0]))]


def _sites(path: Path, line: int, proteins: str, places: str, peptides: str) -> list[LinkedSite]:
    """Return the alternatives for one end. A cell that holds one value serves them all."""
    cells = proteins, places, "1" if peptides.lower() in _NO_PLACE else peptides
    parts = [[part.strip() for part in cell.strip("; ").split(";")] for cell in cells]
    count = max(map(len, parts))
    if not all(parts[0]) or any(len(each) not in (1, count) for each in parts):
        cause = f"the proteins {quoted(proteins)} do not fit the places {quoted(peptides or places)}."
        raise error_at(path, line, f"{cause} Give one protein, or one for each place.")
    return [
        (protein, _residue(path, line, place) + _residue(path, line, start) - 1)
        for protein, place, start in zip(*(each * (count // len(each)) for each in parts), strict=True)
    ]


def _residue(path: Path, line: int, text: str) -> int:
    if not (found := _WHOLE_NUMBER.fullmatch(text)) or not int(found[1]):
        raise error_at(path, line, f"{quoted(text)} is not a residue's number. Write a whole number, counted from 1.")
    return int(found[1])
