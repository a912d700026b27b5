"""Read crosslinks from the tables of xiVIEW, xiNET and xiFDR, and from the lists of AlphaLink2 and CombFold."""

import re
from collections.abc import Iterator
from itertools import product
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from foldchunk.base.errors import InputError
from foldchunk.base.text import MAX_LIST_BYTES, error_at, quoted, read_text
from foldchunk.inputs.columns import NO_VALUE, plain
from foldchunk.inputs.table import SEPARATORS, numbered_rows
from foldchunk.settings.flags import as_path

MAX_CROSSLINKS = 200_000  # rows, and pairs of residues once the alternatives are spelt out
_HEADER = re.compile(rf'(?i)(?:^|([{SEPARATORS}]))[ \xa0"#\ufeff]*+protein[ _-]?1[ \xa0"]*+([{SEPARATORS}]|$)')
_DECIMAL = re.compile(r"(?i)(?:[0-9]++\.?|\.[0-9])[0-9]*+(?:e[-+]?[0-9]{1,2})?")
_DECOY = re.compile(r"(?i)decoy[_:]|(?:rev|reverse|ran)_(?:sp\||tr\||[A-Z][0-9]\w{3}[0-9])")  # but not RAN_HUMAN
_TRUE, _FALSE = {"true", "t", "yes", "1", "1.0"}, {"false", "f", "no", "0", "0.0", *NO_VALUE}
_PLACES = ("abspos1", "abspos2"), ("seqpos1", "seqpos2"), ("fromsite", "tosite"), ("linkpos1", "linkpos2")
_DECOYS, _NO_PLACE = ("decoy1", "decoy2", "isdecoy"), NO_VALUE | {"-1"}
_USED = "protein1", "protein2", "peppos1", "peppos2", *_DECOYS, *(title for both in _PLACES for title in both)
_FORMATS = "Give a table with the titles Protein1, Protein2, AbsPos1 and AbsPos2, or lines such as '12 A 40 B 0.05'."
SitePair = tuple[tuple[str, int], tuple[str, int]]  # each a protein as the file names it, and a residue's number
_GivenLink = tuple[list[SitePair], float]  # the alternatives, of which one was linked, and the limit in Å


class CrosslinkTable(NamedTuple):
    path: Path
    links: tuple[_GivenLink, ...]  # each once, in the file's order
    joins_letters: bool  # CombFold writes ABC for three copies.


def read_crosslinks(path: str | PathLike[str], distance: float) -> CrosslinkTable:
    """Return the links of a file. Those for which it gives no limit get `distance`."""
    if not (isinstance(distance, Real) and 0 < distance < float("inf")):
        raise InputError(f"--crosslink-distance must be a number of Å above 0; got {distance!r}.")
    lines = read_text(path := as_path("--crosslinks", path), MAX_LIST_BYTES).split("\n")
    _check_size(path, sum(1 for line in lines if line.strip(f"{SEPARATORS} ")))
    header = next(((at, it[1] or it[2]) for at, line in enumerate(lines, 1) if (it := _HEADER.search(line))), None)
    links, count = dict[object, _GivenLink](), 0
    for pairs, limit in _table(path, lines, *header, distance) if header else _list(path, lines, distance):
        _check_size(path, count := count + len(pairs))
        links.setdefault((frozenset(map(frozenset, pairs)), limit), (pairs, float(limit)))
    if not links:
        raise InputError(f"{path} holds no link between two residues, decoys aside. {_FORMATS}")
    return CrosslinkTable(path, tuple(links.values()), joins_letters=not header)


def _check_size(path: Path, count: int) -> None:
    if count > MAX_CROSSLINKS:
        raise InputError(f"{path} passes the limit of {MAX_CROSSLINKS:,} rows or pairs of residues. Filter it first.")


def _list(path: Path, lines: list[str], distance: float) -> Iterator[_GivenLink]:
    """Yield the link of each line. Comments, and titles with no digit, are passed over."""
    lines = [" ".join(re.sub(r"(?<!\S)#.*|^\D*+$", "", line).split()) for line in lines]
    separator = next((found[1] for line in lines if (found := re.match(r'"?[0-9.]++"? ?([,;]?)', line))), "") or " "
    for line, cells in filter(lambda row: row[1], numbered_rows(path, lines, 1, separator)):
        rest = [cell.replace(",", ".") for cell in cells[4:]]
        if not (4 <= len(cells) <= 7 and all(cells) and all(map(_DECIMAL.fullmatch, rest))):
            raise error_at(path, line, f"{quoted(lines[line - 1])} is not a link. {_FORMATS} Start a note with '#'.")
        if rest and float(rest[0]) >= float([*rest, "1"][1]):
            raise error_at(path, line, "after the chains, give an FDR below 1, or the least and the most distance.")
        pair = (cells[1], _residue(path, line, cells[0])), (cells[3], _residue(path, line, cells[2]))
        yield [pair], float(rest[1]) if len(rest) > 1 else distance


def _table(path: Path, lines: list[str], start: int, separator: str, distance: float) -> Iterator[_GivenLink]:
    """Yield each row that links two residues and is no decoy. With no second protein, both lie in the first."""
    for line, cells in numbered_rows(path, lines, start, separator or ","):
        if is_header := line == start or "protein1" in map(plain, cells):  # Tables may have been joined.
            titles, width = list(map(plain, cells)), lines[line - 1].count(separator) + 1
            if twice := [title for title in _USED if titles.count(title) > 1]:
                raise error_at(path, line, f"two columns are called {twice[0]!r}. Rename or remove one.")
            if not (places := [both for both in _PLACES if {*both, "protein1", "protein2"} <= set(titles)]):
                raise error_at(path, line, f"the titles do not name two proteins and two residues. {_FORMATS}")
        row = dict.fromkeys(_USED, "") | dict(zip(titles, cells, strict=False))
        if is_header or not cells or re.match("(?i)#|total$", cells[0]):
            continue
        if len(cells) > width:
            raise error_at(path, line, f"{quoted(cells[-1])} has no title. Quote any cell that holds {separator!r}.")
        if (marks := {row[title].lower() for title in _DECOYS} - _FALSE) - _TRUE:
            raise error_at(path, line, f"{quoted(min(marks - _TRUE))} marks no decoy or target. Write true or false.")
        if not marks and (both := next((each for each in places if row[each[1]].lower() not in _NO_PLACE), ())):
            is_loop = row["protein2"].lower() in ("", "-", "n/a")  # NA is a protein.
            ours, theirs = _sites(path, line, row, 1, both[0]), _sites(path, line, row, 1 if is_loop else 2, both[1])
            _check_size(path, len(ours) * len(theirs))
            pairs = zip(ours, theirs, strict=True) if is_loop and len(ours) == len(theirs) else product(ours, theirs)
            if targets := [(a, b) for a, b in pairs if not (_DECOY.match(a[0]) or _DECOY.match(b[0]))]:
                yield targets, distance


def _sites(path: Path, line: int, row: dict[str, str], side: int, title: str) -> list[tuple[str, int]]:
    """Return the alternatives for one end. A cell that holds one value serves them all."""
    has_peptide = title.startswith("link") and row[f"peppos{side}"].lower() not in _NO_PLACE
    cells = row[f"protein{side}"], row[title], row[f"peppos{side}"] if has_peptide else "1"
    parts = [[part.strip() for part in cell.strip("; ").split(";")] for cell in cells]
    if not all(parts[0]) or {*map(len, parts)} - {1, count := max(map(len, parts))}:
        raise error_at(path, line, f"Protein{side} is {quoted(cells[0])}. Give one protein, or one for each place.")
    sites = zip(*(each * (count // len(each)) for each in parts), strict=True)
    return [(protein, _residue(path, line, at) + _residue(path, line, start) - 1) for protein, at, start in sites]


def _residue(path: Path, line: int, text: str) -> int:
    if not (found := re.fullmatch(r"0*+([0-9]{1,9})(?:[.,](?!000$)0+)?", text)):  # 1.000 may be a thousand.
        raise error_at(path, line, f"{quoted(text)} is not a residue's number. Write a whole number, counted from 1.")
    return int(found[1])
