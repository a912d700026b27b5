"""What is known about each distinct chain before the chains are merged."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from string import ascii_lowercase
from typing import Any

import numpy as np

from foldchunk.protein.features import Origin
from foldchunk.protein.residues import ALPHABET

INSERTED = ascii_lowercase.encode()
MAX_DELETIONS = np.iinfo(np.uint16).max

# In alignments AlphaFold reads the ambiguous and rare letters as their nearest standard ones.
_TOKEN_OF_LETTER = bytes.maketrans(
    (ALPHABET + "BZUJO").encode(), bytes(ALPHABET.index(letter) for letter in ALPHABET + "DECXX")
)
_LETTERS_PER_BATCH = 1 << 20


@dataclass(frozen=True)
class Alignment:
    """Rows in A3M form, the query first. As text they take a third of the memory of arrays."""

    names: list[str] = field(default_factory=list)
    rows: list[bytes] = field(default_factory=list)

    @classmethod
    def of_query(cls, sequence: str) -> "Alignment":
        return cls(["query"], [sequence.encode()])

    @classmethod
    def joined(cls, parts: Iterable["Alignment"]) -> "Alignment":
        whole = cls()
        for part in parts:
            whole.names.extend(part.names)
            whole.rows.extend(part.rows)
        return whole

    @property
    def query(self) -> str:
        return self.rows[0].decode()

    def __len__(self) -> int:
        return len(self.rows)

    def append(self, name: str, row: bytes) -> None:
        self.names.append(name)
        self.rows.append(row)

    def without_repeats(self) -> "Alignment":
        """Keep only the first of any rows that have the same aligned letters."""
        seen, kept = set(), Alignment()
        for name, row in zip(self.names, self.rows, strict=True):
            letters = row.translate(None, INSERTED)
            if letters not in seen:
                seen.add(letters)
                kept.append(name, row)
        return kept

    def as_a3m(self) -> bytes:
        pairs = zip(self.names, self.rows, strict=True)
        return b"".join(b">%b\n%b\n" % (name.encode(), row) for name, row in pairs)


@dataclass(frozen=True)
class Template:
    """One structure laid on one chain of length L."""

    name: str
    aatype: np.ndarray  # [L] uint8, a gap where nothing is aligned
    positions: np.ndarray  # [L, 37, 3] float32
    mask: np.ndarray  # [L, 37] bool
    released: str | None = None  # YYYY-MM-DD, for the hits of a search


@dataclass(frozen=True)
class Evidence:
    """Alignments and templates, each keyed by the chain's sequence.

    With `prepaired`, row i of every `pairing` alignment belongs together, as in ColabFold. Otherwise
    they are candidates to be paired: by taxon if they come from MMseqs2, and else by species, as in AlphaFold.
    """

    unpaired: Mapping[str, Alignment] = field(default_factory=dict)
    pairing: Mapping[str, Alignment] = field(default_factory=dict)
    prepaired: bool = True
    templates: Mapping[str, Sequence[Template]] = field(default_factory=dict)
    complete: bool = False  # whether a species must be present in every chain to be paired
    pairing_settled: bool = False  # Pairing was tried or declined, though `pairing` may not show it.
    origins: Mapping[str, Sequence[Origin]] = field(default_factory=dict)

    def of_chains(self, chains: Sequence[str]) -> "Evidence":
        """Drop the other chains, and the rows that were paired only with those."""
        parts: list[Mapping[str, Any]] = [self.unpaired, self.pairing, self.templates]
        unpaired, pairing, templates = ({chain: part[chain] for chain in chains if chain in part} for part in parts)
        if self.prepaired:
            rows = zip(*(alignment.rows for alignment in pairing.values()), strict=True)
            kept = [index for index, pieces in enumerate(rows) if index == 0 or sum(map(has_residues, pieces)) > 1]
            pairing = {
                chain: Alignment([alignment.names[i] for i in kept], [alignment.rows[i] for i in kept])
                for chain, alignment in pairing.items()
            }
        return replace(self, unpaired=unpaired, pairing=pairing, templates=templates)


def queries_only(chains: Iterable[str]) -> dict[str, Alignment]:
    return {chain: Alignment.of_query(chain) for chain in chains}


def tokens_of(row: bytes) -> bytes:
    return row.translate(_TOKEN_OF_LETTER, INSERTED)


def has_residues(row: bytes) -> bool:
    return bool(row.strip(INSERTED + b"-"))


def has_relatives(rows: Sequence[bytes]) -> bool:
    """Return whether any row has residues and is not the query, which comes first."""
    query = tokens_of(rows[0])
    return any(has_residues(row) and tokens_of(row) != query for row in rows)


def encode_rows(rows: Sequence[bytes], width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the tokens, and the count of insertions before each column, both [len(rows), width]."""
    tokens, deletions = np.empty((len(rows), width), np.uint8), np.empty((len(rows), width), np.uint16)
    step = max(1, _LETTERS_PER_BATCH // width)
    for start in range(0, len(rows), step):
        # Insertions after the last column count nowhere, and must not pass to the next row.
        text = b"".join(row.rstrip(INSERTED) for row in rows[start : start + step])
        aligned = np.flatnonzero(np.frombuffer(text, np.uint8) < ord("a"))
        skipped = np.diff(aligned, prepend=-1) - 1
        tokens[start : start + step] = np.frombuffer(tokens_of(text), np.uint8).reshape(-1, width)
        deletions[start : start + step] = skipped.clip(max=MAX_DELETIONS).reshape(-1, width)
    return tokens, deletions
