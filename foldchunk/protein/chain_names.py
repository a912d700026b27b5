"""What files and messages call a chain: its letter, with the user's name for it."""

import itertools
import re
import string
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

PDB_CHAIN_NAMES = string.ascii_uppercase + string.ascii_lowercase + string.digits
UNIPROT_NAME = re.compile(r"(?:sp|tr)\|\w+(?P<isoform>-[0-9]+)?\|(?P<entry>\w+)")
_MAX_NAME, _MAX_CHANGES = 24, 48
_CHANGES = re.compile(r"( [0-9]+-[-0-9,]+)?( [A-Z][0-9]+[A-Z][A-Z0-9,]*)?$")

# Searches know a chain only by its sequence, since one search serves many jobs.
_LABEL_OF: ContextVar[Mapping[str, str] | None] = ContextVar("labels", default=None)


def chain_names(count: int) -> list[str]:
    """Name chains A to Z, a to z and 0 to 9, as in ColabFold; then AA, AB and so on."""
    longer = (
        "".join(letters)
        for width in itertools.count(2)
        for letters in itertools.product(string.ascii_uppercase, repeat=width)
    )
    return list(itertools.islice(itertools.chain(PDB_CHAIN_NAMES, longer), count))


def chain_labels(names: Sequence[str]) -> list[str]:
    """Label each chain like `A (capsid)`, or `B` where there is no name."""
    return [f"{chain} ({name})" if name else chain for chain, name in zip(chain_names(len(names)), names, strict=True)]


def without_changes(name: str) -> str:
    return _CHANGES.sub("", name)


def shortened(name: str, most: int = _MAX_NAME) -> str:
    """Return the name cut short, but with the ranges and mutations at its end, which tell constructs apart.

    Of a header from UniProt it keeps the entry's name.
    """
    changes = name.removeprefix(bare := without_changes(name))
    if found := UNIPROT_NAME.match(bare):
        bare = found.expand(r"\g<entry>\g<isoform>") + ("" if " OS=" in bare else bare[found.end() :])
    parts = (bare, most), (changes, _MAX_CHANGES)
    return "".join(text if len(text) <= limit else f"{text[: limit - 1]}…" for text, limit in parts)


@contextmanager
def naming(names: Sequence[str], *sequences: Sequence[str]) -> Iterator[None]:
    """Make each sequence go by its first copy's label within the block. A chain may be known by several sequences."""
    pairs = [pair for own in sequences for pair in zip(own, chain_labels(names), strict=False)]
    token = _LABEL_OF.set(dict(reversed(pairs)))
    try:
        yield
    finally:
        _LABEL_OF.reset(token)


def label_of(chain: str) -> str:
    """Return the chain's label or, outside a job, the start of its sequence."""
    return (_LABEL_OF.get() or {}).get(chain) or _start_of(chain)


def describe(chain: str) -> str:
    """Return the start of the sequence and the chain's label, for an error that may be about either."""
    return " = ".join(dict.fromkeys([_start_of(chain), label_of(chain)]))


def _start_of(chain: str) -> str:
    return f"{chain if len(chain) <= 15 else chain[:12] + '...'} ({len(chain)} residues)"
