"""The options copies=, range= and mutations= in a FASTA header, a table's id or a name given in Python."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from foldchunk.base.errors import InputError
from foldchunk.base.text import quoted
from foldchunk.protein.constructs import Chain
from foldchunk.protein.features import Ranges, ranges_text
from foldchunk.protein.limits import MAX_CHAINS
from foldchunk.protein.residues import ALPHABET, UNKNOWN

OPTIONS = ("copies", "range", "mutations")
DASH = r"(?:[-\u2010-\u2015\u2212]|\.\.|to)"
_UNCHANGED = ("all", "none", "wt")
_RANGE = re.compile(rf"([0-9]{{1,9}})\s*{DASH}\s*([0-9]{{1,9}})")
_MUTATION = re.compile(r"([A-Z])([0-9]{1,9})([A-Z])")
_BETWEEN = re.compile(rf"\s*[,;+/]\s*|(?<=[0-9A-Za-z])(?<!to)\s+(?!\s|{DASH}|[,;+/])")
_LIKE_DATE = re.compile(r"(?i)jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|[0-9]+[-/.][0-9]+[-/.]|^[0-9]{5}$")
_SPAN = re.compile(rf"\s*([0-9]+)\s*{DASH}\s*([0-9]+)\s*")
_JOINS = rf"(?:[,:]|{DASH})"
# A list may have spaces round its commas, colons and dashes. UCSC's own range=chr1:5-9 is a place in a genome.
_VALUE = rf"[^\s|;\])]*(?:(?:(?<=[,:-])\s+|\s+{_JOINS}\s*)(?=[A-Z]?[0-9]|all\b|none\b)[^\s|;\])]+)*"
_COUNT = r"[0-9]+(?![0-9A-Za-z.]|\s*[kM]Da)"  # not the start of a remark, such as "50S subunit"
_PATTERNS = {
    "copies": rf"copies\s*=\s*([^\s|;\])]*(?:\s*(?::|{DASH})\s*{_COUNT})*)",
    "range": rf"ranges?\s*=(?!\s*chr)\s*({_VALUE})",
    "mutations": rf"mutations?\s*=\s*({_VALUE})",
}
_FINDERS = {
    option: re.compile(rf"[\[(]?(?<![A-Za-z]){text}[\])]?", re.IGNORECASE) for option, text in _PATTERNS.items()
}
_MORE_NUMBERS = re.compile(rf"[\s,;&+]*(?:(?:and|or)\s+)?{_COUNT}")
_NEXT_OPTION = re.compile(r"[,_](?=(?:copies|ranges?|mutations?)\s*=)", re.IGNORECASE)

Copies = str | int | Sequence[int]  # "12:2", (12, 2), 12 for one chain, or "2-6" for five jobs


@dataclass(frozen=True, slots=True)
class HeaderOptions:
    """Each option is None, or has a value for every chain, joined by ':'."""

    copies: str | None = None
    range: str | None = None
    mutations: str | None = None

    @property
    def given(self) -> dict[str, str]:
        return {option: text for option in OPTIONS if (text := getattr(self, option)) is not None}

    @property
    def settled(self) -> list[str]:
        """Return the options that overrule a title. One mutation says nothing of another that the title names."""
        values = {option: set(text.lower().split(":")) for option, text in self.given.items()}
        return [option for option, own in values.items() if option == "copies" or own <= set(_UNCHANGED)]


def split_options(place: str, text: str) -> tuple[str, HeaderOptions]:
    """Return the title without its options, and the options."""
    if "=" not in text:
        return text, HeaderOptions()
    title, values = _NEXT_OPTION.sub(" ", text), {}
    for option, pattern in _FINDERS.items():
        if given := pattern.findall(title):
            if len(set(given)) > 1:
                joining = "" if option == "copies" else ", and join its parts with ','"
                raise InputError(f"{place}: the header gives {option}= twice. Keep one{joining}.")
            if (found := pattern.search(title)) and (more := _MORE_NUMBERS.match(title, found.end())):
                raise InputError(
                    f"{place}: {quoted(more[0].strip())} follows {quoted(found[0])} but is no part of it. Write a span "
                    "as 2-4, and several ranges as 1-20,31-40. If it belongs to the name, put it before the option."
                )
            title, values[option] = pattern.sub("", title), given[0].rstrip(",")
    return title.strip(" \t|;,_") if values else text, HeaderOptions(**values)


def apply_options(place: str, chains: Sequence[Chain], options: HeaderOptions) -> Sequence[Chain]:
    """Return the chains with each given option in place of what they had."""
    if options.copies is not None:
        counts = _copies(place, options.copies, len(chains))
        chains = [
            replace(chain, copies=least, max_copies=most if most > least else 0)
            for chain, (least, most) in zip(chains, counts, strict=True)
        ]
    if options.range is not None:
        texts = zip(chains, _values(place, "range", options.range, len(chains), "41-85", "all"), strict=True)
        chains = [replace(chain, ranges=_ranges(place, text, chain.whole)) for chain, text in texts]
    if options.mutations is not None:
        texts = zip(chains, _values(place, "mutations", options.mutations, len(chains), "H50A", "none"), strict=True)
        chains = [replace(chain, mutations=_mutations(place, text, chain.whole)) for chain, text in texts]
    for chain in chains:
        if chain.numbers and chain.is_changed:
            raise InputError(
                f"{place}: chain {chain.name} of the structure has gaps, so its numbers are not those of its full "
                "sequence. To cut or mutate it, give that sequence as a FASTA."
            )
        for mutation in chain.mutations:
            if chain.ranges and not any(first <= int(mutation[1:-1]) <= last for first, last in chain.ranges):
                raise InputError(
                    f"{place}: the mutation {mutation} lies outside the range {ranges_text(chain.ranges)}, so it would "
                    "change nothing. Both count from 1 in the full sequence. Remove it, or widen the range."
                )
    return chains


def colon_joined(values: object) -> str | None:
    """Write an option that Python code may give as a sequence in the way that a header would."""
    if isinstance(values, Iterable) and not isinstance(values, str):
        return ":".join(map(str, values))
    return None if values is None else str(values)


def _copies(place: str, text: str, chains: int) -> list[tuple[int, int]]:
    """Return the least and the most copies for each of that many chains. Spreadsheets write 12 as 12.0 or 1.2E+01."""
    try:
        spans = [
            (found.groups() if (found := _SPAN.fullmatch(part)) else (part, part))
            for part in text.split(":", MAX_CHAINS)
        ]
        parts = [(float(least), float(most)) for least, most in spans]
    except ValueError:
        parts = [(0.0, 0.0)]
    if not all(1 <= least <= most and least.is_integer() for least, most in parts):
        raise InputError(
            f"{place}: copies are whole numbers above 0, joined by ':' as in 12:2, not {quoted(text)}. "
            f"A span such as 2-6 makes a job for each number.{_date_advice(text)}"
        )
    parts = parts * chains if parts == [(1, 1)] else parts
    if len(parts) != chains:
        example = f", such as {':'.join(['2'] * chains)}" if chains <= 10 else ""
        raise InputError(
            f"{place}: {quoted(text)} gives {len(parts)} number(s) of copies, but {chains} chain(s) are written. "
            f"Give one number for each{example}."
        )
    return [(int(min(least, 1e18)), int(min(most, 1e18))) for least, most in parts]


def _values(place: str, option: str, text: str, chains: int, example: str, unchanged: str) -> list[str]:
    values = [value.strip() for value in text.split(":", chains)]
    if len(values) == 1 and values[0].lower() in _UNCHANGED:
        return values * chains
    if len(values) != chains:
        joined = ":".join([example, *[unchanged] * min(chains - 1, 5)]) + (":..." if chains > 6 else "")
        raise InputError(
            f"{place}: {option} {quoted(text)} does not have one value for each of the {chains} chain(s) as they "
            f"are written. Write it like {joined}. A ':' separates chains, and a ',' the parts of one."
        )
    return values


def _items(text: str) -> list[str]:
    return [] if text.lower() in _UNCHANGED else _BETWEEN.split(text.rstrip(",; "))


def _ranges(place: str, text: str, whole: str) -> Ranges:
    pairs = []
    for item in _items(text):
        if not (found := _RANGE.fullmatch(item)):
            raise InputError(
                f"{place}: {quoted(text)} is not a range. Write the first and last residue, as in 41-850 or "
                f"1-120,150-300, or 'all'.{_date_advice(item)}"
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


def _date_advice(text: str) -> str:
    """Return the sentence that ends an error's message if the refused text looks like a date."""
    return " A spreadsheet may have made a date of it: format that column as text." if _LIKE_DATE.search(text) else ""
