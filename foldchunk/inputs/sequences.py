"""Turning typed sequences into chains."""

import logging
import re
from collections.abc import Iterable

from foldchunk.errors import InputError
from foldchunk.residues import ALPHABET, UNKNOWN

log = logging.getLogger(__name__)

STANDARD_LETTERS = frozenset(ALPHABET[:UNKNOWN])
_INVISIBLE = r"\s\u200b-\u200f\u2060\ufeff\xad"
_LAYOUT = re.compile(rf"[{_INVISIBLE}0-9]+")
_FOREIGN = re.compile(rf"[^A-Za-z0-9:*{_INVISIBLE}]")
_AFTER_STOP = re.compile(rf"\*[{_INVISIBLE}]*[^:{_INVISIBLE}]")
_OTHER_MOLECULE = re.compile(r"(?:^|:)\s*(dna|rna|ccd|smiles)\|", re.IGNORECASE)
_SHORTEST_NUCLEIC_ACID = 30


def clean_chains(pieces: Iterable[tuple[str, str]]) -> tuple[str, ...]:
    """The chains in one sequence, given as (place, text) for each line of it.

    Case, spaces and numbers mean nothing, `:` separates chains, and a chain may end in one `*`.
    """
    pieces = list(pieces)
    text = "".join(line for _, line in pieces)

    def refuse(offset: int, cause: str) -> InputError:
        for place, line in pieces:
            if offset < len(line):
                return InputError(f"{place}, position {offset + 1}: {cause}")
            offset -= len(line)
        return InputError(f"{pieces[-1][0]}: {cause}")

    if found := _OTHER_MOLECULE.search(text):
        raise refuse(found.start(1), f"AlphaFold2 folds only proteins, not a {found[1]} entry. Remove it.")
    if found := _FOREIGN.search(text):
        remedy = "Remove the gaps, or give an alignment as .a3m." if found[0] in "-." else "Remove it."
        raise refuse(found.start(), f"{found[0]!r} is not an amino acid. {remedy}")
    if found := _AFTER_STOP.search(text):
        raise refuse(found.start(), "'*' may only end a chain. Remove it, or separate chains with ':'.")

    chains, offset = [], 0
    for part in text.split(":"):
        chain = _LAYOUT.sub("", part).removesuffix("*").upper()
        if not chain and ":" in text:
            raise refuse(max(offset - 1, 0), "this ':' leaves an empty chain. Remove it, or add the chain.")
        if not chain:
            raise InputError(f"{pieces[0][0]}: the sequence is empty.")
        chains.append(chain)
        offset += len(part) + 1
    for chain in dict.fromkeys(chains):
        _warn_if_odd(pieces[0][0], chain)
    return tuple(chains)


def _warn_if_odd(place: str, chain: str) -> None:
    letters = set(chain)
    if len(chain) >= _SHORTEST_NUCLEIC_ACID and len(letters) >= 4 and letters <= set("ACGTUN"):
        log.warning("%s looks like DNA or RNA. It is folded as a protein.", place)
    elif unknown := letters - STANDARD_LETTERS:
        log.warning("%s: %s read as unknown residues, which get no atoms.", place, ", ".join(sorted(unknown)))


def same_sequence(chain: str, query: str) -> bool:
    """Whether an alignment's query is this chain. Search programs rewrite non-standard letters."""
    return chain == query or (
        len(chain) == len(query) and all(a == b or a not in STANDARD_LETTERS for a, b in zip(chain, query, strict=True))
    )


def describe(chain: str) -> str:
    return f"{chain if len(chain) <= 15 else chain[:12] + '...'} ({len(chain)} residues)"


def describe_difference(chain: str, query: str) -> str:
    if len(chain) != len(query):
        return f"it has {len(query)} residues and the chain has {len(chain)}"
    at = next(i for i, (a, b) in enumerate(zip(chain, query, strict=True)) if not same_sequence(a, b))
    return f"residue {at + 1} is {query[at]} there and {chain[at]} in the chain"
