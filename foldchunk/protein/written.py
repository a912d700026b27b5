"""Chains as the input writes them: each once and in full, with its copies, ranges and mutations."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from foldchunk.base.errors import InputError
from foldchunk.base.text import quoted
from foldchunk.protein.constructs import DASH, Construct, changed, date_advice, unapplied_options
from foldchunk.protein.header_options import HeaderOptions
from foldchunk.protein.limits import MAX_CHAINS

log = logging.getLogger(__name__)

_SPAN = re.compile(rf"\s*([0-9]+)\s*{DASH}\s*([0-9]+)\s*")

Copies = str | int | Sequence[int]  # "12:2", (12, 2), 12 for one chain, or "2-6" for five jobs


@dataclass(frozen=True, slots=True, kw_only=True)
class Chain(Construct):
    """A chain as the input writes it."""

    name: str = ""
    copies: int = 1
    max_copies: int = 0  # if each number from `copies` to this is to be a job

    @property
    def construct(self) -> Construct:
        return Construct(self.whole, self.ranges, self.mutations)


def chains_of_record(place: str, sequences: Sequence[str], title: str, options: HeaderOptions) -> list[Chain]:
    """The chains of one record or row. Its title names a lone chain, and `a:b` names two."""
    names = [title] if len(sequences) == 1 else title.split(":", len(sequences))
    if len(names) != len(sequences):
        names = [title if len(set(sequences)) == 1 else ""] * len(sequences)
    chains = [Chain(sequence, name=name) for sequence, name in zip(sequences, names, strict=True)]
    chains = apply_options(place, chains, options)
    for found, option in islice(unapplied_options(title[:1000], chains), 1):
        log.warning("%s: %s is only a name, and changes nothing. If it should, write %s.", place, quoted(found), option)
    return chains


def apply_options(place: str, chains: Sequence[Chain], options: HeaderOptions) -> list[Chain]:
    if options.copies is not None:
        counts = _copies(place, options.copies, len(chains))
        chains = [
            replace(chain, copies=least, max_copies=most if most > least else 0)
            for chain, (least, most) in zip(chains, counts, strict=True)
        ]
    return changed(place, chains, options.range, options.mutations)


def colon_joined(values: object) -> str | None:
    """What Python may give as a sequence, as a header would write it."""
    if isinstance(values, Iterable) and not isinstance(values, str):
        return ":".join(map(str, values))
    return None if values is None else str(values)


def _copies(place: str, text: str, chains: int) -> list[tuple[int, int]]:
    """The least and the most for each of that many chains. Spreadsheets write 12 as 12.0 or 1.2E+01."""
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
            f"A span such as 2-6 makes a job for each number.{date_advice(text)}"
        )
    if len(parts) != chains:
        example = f", such as {':'.join(['2'] * chains)}" if chains <= 10 else ""
        raise InputError(
            f"{place}: {quoted(text)} gives {len(parts)} number(s) of copies, but {chains} chain(s) are written. "
            f"Give one number for each{example}."
        )
    return [(int(min(least, 1e18)), int(min(most, 1e18))) for least, most in parts]
