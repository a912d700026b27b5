"""Constructs: a chain that is written in full, and then cut to ranges or mutated. Numbers count from 1 in the whole."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TypeVar

from foldchunk.base.errors import InputError
from foldchunk.base.text import quoted
from foldchunk.protein.features import Ranges, ranges_text
from foldchunk.protein.residues import ALPHABET, UNKNOWN

UNCHANGED = ("all", "none")
REMEDY = "For a fragment or a mutant, write the chain in full and add range=41-85 or mutations=H50A."
DASH = r"(?:[-\u2010-\u2015\u2212]|\.\.)"
_RANGE = re.compile(rf"([0-9]{{1,9}})\s*{DASH}\s*([0-9]{{1,9}})")
_MUTATION = re.compile(r"([A-Z])([0-9]{1,9})([A-Z])")
_BETWEEN = re.compile(rf"\s*[,;+/]\s*|(?<=[0-9A-Za-z])\s+(?!\s|{DASH}|[,;+/])")
_LIKE_RANGE = re.compile(rf"(?<![0-9.-])[A-Za-z]?([0-9]{{1,6}}) ?(?:{DASH}|to|:) ?[A-Za-z]?([0-9]{{1,6}})(?![0-9-])")
_SHORTEST_LIKE_RANGE = 4  # Numbers that are closer are part of a name, as in 14-3-3 or 1-2.
_LIKE_DATE = re.compile(r"(?i)jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|[0-9]+[-/.][0-9]+[-/.]|^[0-9]{5}$")
_LIKE_MUTATION = re.compile(r"(?<![A-Za-z0-9])([A-Z])([0-9]{1,6})([A-Z])(?![A-Za-z0-9])")


@dataclass(frozen=True, slots=True)
class Construct:
    whole: str
    ranges: Ranges = ()  # in order, with a gap between any two; none for the whole chain
    mutations: tuple[str, ...] = ()  # such as H399A, in order

    @property
    def is_changed(self) -> bool:
        return bool(self.ranges or self.mutations)

    @property
    def fragment(self) -> str:
        """Cut, but not mutated."""
        return self._cut(self.whole)

    @property
    def sequence(self) -> str:
        """As it is folded."""
        return self._cut(self.mutant) if self.mutations else self.fragment

    @property
    def mutant(self) -> str:
        """Mutated, but not cut."""
        letters = list(self.whole)
        for mutation in self.mutations:
            letters[int(mutation[1:-1]) - 1] = mutation[-1]
        return "".join(letters)

    @property
    def label(self) -> str:
        """Such as `41-85,100-120 H50A`."""
        return f"{ranges_text(self.ranges)} {','.join(self.mutations)}".strip()

    def _cut(self, letters: str) -> str:
        return "".join(letters[first - 1 : last] for first, last in self.ranges) if self.ranges else letters


AnyConstruct = TypeVar("AnyConstruct", bound=Construct)


def changed(
    place: str, constructs: Sequence[AnyConstruct], ranges: str | None, mutations: str | None
) -> list[AnyConstruct]:
    """Each text has a value for each chain, joined by ':', and takes the place of what the chain had."""
    if ranges is not None:
        values = _values(place, "range", ranges, len(constructs), "41-85", "all")
        constructs = [
            replace(each, ranges=_ranges(place, text, each.whole))
            for each, text in zip(constructs, values, strict=True)
        ]
    if mutations is not None:
        values = _values(place, "mutations", mutations, len(constructs), "H50A", "none")
        constructs = [
            replace(each, mutations=_mutations(place, text, each.whole))
            for each, text in zip(constructs, values, strict=True)
        ]
    for each in constructs:
        for mutation in each.mutations if each.ranges else ():
            if not any(first <= int(mutation[1:-1]) <= last for first, last in each.ranges):
                raise InputError(
                    f"{place}: the mutation {mutation} lies outside the range {ranges_text(each.ranges)}, so it would "
                    "change nothing. Both count from 1 in the full sequence. Remove it, or widen the range."
                )
    return list(constructs)


def _values(place: str, option: str, text: str, chains: int, example: str, unchanged: str) -> list[str]:
    values = [value.strip() for value in str(text).split(":", chains)]
    if len(values) == 1 and values[0].lower() in UNCHANGED:
        return values * chains
    if len(values) != chains:
        joined = ":".join([example, *[unchanged] * min(chains - 1, 5)]) + ":..." * (chains > 6)
        raise InputError(
            f"{place}: {option} {quoted(str(text))} does not have one value for each of the {chains} chain(s) as they "
            f"are written. Write it like {joined}. A ':' separates chains, and a ',' the parts of one."
        )
    return values


def _items(text: str) -> list[str]:
    return [] if text.lower() in UNCHANGED else _BETWEEN.split(text.rstrip(",; "))


def _ranges(place: str, text: str, whole: str) -> Ranges:
    pairs = []
    for item in _items(text):
        if not (found := _RANGE.fullmatch(item)):
            raise InputError(
                f"{place}: {quoted(text)} is not a range. Write the first and last residue, as in 41-850 or "
                f"1-120,150-300, or 'all'.{date_advice(item)}"
            )
        first, last = map(int, found.groups())
        if not 1 <= first <= last <= len(whole):
            raise InputError(
                f"{place}: the range {first}-{last} does not fit the chain, which has residues 1-{len(whole)}. Write "
                "the chain in full, count from 1, and put the lower number first."
            )
        pairs.append((first, last))
    if any(before[1] >= after[0] for before, after in pairwise(pairs)):
        raise InputError(f"{place}: the ranges {quoted(text)} overlap or are out of order. List them from the start.")
    joined: list[tuple[int, int]] = []
    for first, last in pairs:
        joined.append((joined.pop()[0] if joined and joined[-1][1] + 1 == first else first, last))
    return () if joined == [(1, len(whole))] else tuple(joined)


def _mutations(place: str, text: str, whole: str) -> tuple[str, ...]:
    letters: dict[int, str] = {}
    for item in _items(text):
        found = _MUTATION.fullmatch(item.upper())
        if not found or found[3] not in ALPHABET[:UNKNOWN]:
            raise InputError(
                f"{place}: {quoted(item)} is not a mutation. Write the old letter, the number and the new standard "
                "letter, as in H399A,K12E, or 'none'. To delete residues, give a range."
            )
        old, number, new = found[1], int(found[2]), found[3]
        if not 1 <= number <= len(whole) or whole[number - 1] != old:
            has = (
                f"residue {number} is {whole[number - 1]}" if 1 <= number <= len(whole) else "there is no such residue"
            )
            raise InputError(
                f"{place}: the mutation {found[0]} does not match the chain: {has}. Write the unchanged chain in full, "
                f"and count from 1 to {len(whole)} in it."
            )
        if letters.setdefault(number, new) != new:
            raise InputError(
                f"{place}: residue {number} is mutated twice. Give each mutant a record or row of its own."
            )
    return tuple(f"{whole[at - 1]}{at}{new}" for at, new in sorted(letters.items()) if new != whole[at - 1])


def date_advice(text: str) -> str:
    """The end of an error's message, if the refused text looks like a date."""
    return " A spreadsheet may have made a date of it: format that column as text." if _LIKE_DATE.search(text) else ""


def unapplied_options(title: str, constructs: Sequence[Construct]) -> Iterator[tuple[str, str]]:
    """Parts of a title that look like a change to one of its chains that is not made, each with the word for it.

    A range as long as a chain describes one that is already cut, as Pfam's names do.
    """
    lengths = {len(each.whole) for each in constructs}
    for found in _LIKE_RANGE.finditer(title):
        first, last = map(int, found.groups())
        fits = 1 <= first <= last - _SHORTEST_LIKE_RANGE and last <= max(lengths) and last - first + 1 not in lengths
        if fits and not any((first, last) in each.ranges for each in constructs):
            yield found[0], f"range={first}-{last}"
    for found in _LIKE_MUTATION.finditer(title):
        at = int(found[2])
        fitting = [each for each in constructs if at and each.whole[at - 1 : at] == found[1] != found[3]]
        if fitting and not any(found[0] in each.mutations for each in fitting):
            yield found[0], f"mutations={found[0]}"
