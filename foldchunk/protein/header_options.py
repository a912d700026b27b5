"""The words copies=, range= and mutations= in a FASTA header, a table's id or a name given in Python."""

import re
from dataclasses import dataclass, fields

from foldchunk.base.errors import InputError
from foldchunk.protein.constructs import DASH

_JOINS = rf"(?:[,:]|{DASH})"
# A list may have spaces round its commas, colons and dashes. UCSC's own range=chr1:5-9 is a place in a genome.
_VALUE = rf"[^\s|;\])]*(?:(?:(?<=[,:-])\s+|\s+{_JOINS}\s*)(?=[A-Z]?[0-9]|all\b|none\b)[^\s|;\])]+)*"
_PATTERNS = {
    "copies": r"copies\s*=\s*([^\s|;\])]*(?: *: *[0-9]+)*(?: +- +[0-9]+(?= *(?:$|[|;\])]|range|mutation)))?)",
    "range": rf"ranges?\s*=(?!\s*chr)\s*({_VALUE})",
    "mutations": rf"mutations?\s*=\s*({_VALUE})",
}
_OPTIONS = {
    option: re.compile(rf"[\[(]?(?<![A-Za-z]){text}[\])]?", re.IGNORECASE) for option, text in _PATTERNS.items()
}
_NEXT_OPTION = re.compile(r"[,_](?=(?:copies|ranges?|mutations?)\s*=)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class HeaderOptions:
    """Each has a value for every chain, joined by ':'. None where it is not given."""

    copies: str | None = None
    range: str | None = None
    mutations: str | None = None

    def __bool__(self) -> bool:
        return (self.copies, self.range, self.mutations) != (None, None, None)

    def beside(self, other: "HeaderOptions", place: str) -> "HeaderOptions":
        values = {}
        for option in (each.name for each in fields(self)):
            given = {getattr(self, option), getattr(other, option)} - {None}
            if len(given) > 1:
                raise InputError(f"{place}: {option} is given twice, in the name and in its column. Keep one.")
            values[option] = given.pop() if given else None
        return HeaderOptions(**values)


def split_options(place: str, text: str) -> tuple[str, HeaderOptions]:
    """The title without the words, and the words."""
    if "=" not in text:
        return text, HeaderOptions()
    title, values = _NEXT_OPTION.sub(" ", text), {}
    for option, pattern in _OPTIONS.items():
        if given := pattern.findall(title):
            if len(set(given)) > 1:
                joining = "" if option == "copies" else ", and join its parts with ','"
                raise InputError(f"{place}: the header gives {option}= twice. Keep one{joining}.")
            title, values[option] = pattern.sub("", title), given[0].rstrip(",")
    return title.strip(" \t|;,_") if values else text, HeaderOptions(**values)
