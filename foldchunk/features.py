"""What the input side hands to the model. N is the total length, with chains in input order."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from foldchunk.residues import ATOM_NAMES, GAP, decode_sequence, encode_sequence

MAX_TEMPLATES = 4


@dataclass(frozen=True)
class MsaBlock:
    """Consecutive rows of the merged MSA. Each distinct column is stored once."""

    tokens: np.ndarray  # [S, W] uint8, indices into residues.ALPHABET
    deletions: np.ndarray  # [S, W] uint16
    columns: np.ndarray  # [N] integers: the column that each residue reads, or -1 for a gap

    def runs(self) -> list[tuple[slice, slice]]:
        """Ranges of residues that read consecutive columns, each with those columns. Other residues read gaps."""
        covered = self.columns >= 0
        continues = covered[:-1] & (np.diff(self.columns) == 1)
        firsts, lasts = (np.flatnonzero(covered & ~edge) for edge in (np.r_[False, continues], np.r_[continues, False]))
        return [
            (slice(first, last + 1), slice(self.columns[first], self.columns[last] + 1))
            for first, last in zip(firsts.tolist(), lasts.tolist(), strict=True)
        ]


@dataclass(frozen=True)
class Msa:
    """The merged MSA, never dense: with many distinct chains nearly all of it is gaps.

    Row 0 is the query. There are no padding rows, so there is no mask.
    """

    blocks: tuple[MsaBlock, ...]

    @property
    def depth(self) -> int:
        return sum(len(block.tokens) for block in self.blocks)

    def take(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Tokens and deletion counts of the given rows, each [len(rows), N]."""
        shape = len(rows), len(self.blocks[0].columns)
        tokens, deletions = np.full(shape, GAP, np.uint8), np.zeros(shape, np.uint16)
        first = 0
        for block in self.blocks:
            wanted = np.flatnonzero((rows >= first) & (rows < first + len(block.tokens)))
            inside = rows[wanted] - first
            for residues, columns in block.runs():
                tokens[wanted, residues] = block.tokens[inside, columns]
                deletions[wanted, residues] = block.deletions[inside, columns]
            first += len(block.tokens)
        return tokens, deletions

    def counts(self) -> np.ndarray:
        """[N, 22]: how many rows hold each token at each residue. Every pass asks, so it is counted once."""
        return self._counts.copy()

    @cached_property
    def _counts(self) -> np.ndarray:
        total = np.zeros((len(self.blocks[0].columns), GAP + 1), np.int64)
        for block in self.blocks:
            covered = block.columns >= 0
            by_column = np.stack([np.bincount(column, minlength=GAP + 1) for column in block.tokens.T])
            total[covered, :GAP] += by_column[block.columns[covered], :GAP]
        total[:, GAP] = self.depth - total.sum(1)
        return total


@dataclass(frozen=True)
class Templates:
    """Up to MAX_TEMPLATES slots. A chain with no template in a slot has type 0 and no atoms there."""

    aatype: np.ndarray  # [T, N] uint8
    positions: np.ndarray  # [T, N, 37, 3] float32, zero where there is no atom
    mask: np.ndarray  # [T, N, 37] bool

    @classmethod
    def empty(cls, slots: int, residues: int) -> "Templates":
        shape = slots, residues, len(ATOM_NAMES)
        return cls(np.zeros(shape[:2], np.uint8), np.zeros((*shape, 3), np.float32), np.zeros(shape, bool))

    def __len__(self) -> int:
        return len(self.aatype)


@dataclass(frozen=True)
class Residues:
    """Per-residue identity, each [N]. Ids count from 0 in order of first appearance."""

    aatype: np.ndarray
    residue_index: np.ndarray  # restarts in each chain
    asym_id: np.ndarray  # the chain; never decreases
    entity_id: np.ndarray  # the distinct sequence
    sym_id: np.ndarray  # which copy of that sequence

    @classmethod
    def of(cls, chains: Sequence[str]) -> "Residues":
        entity_of = {sequence: index for index, sequence in enumerate(dict.fromkeys(chains))}
        lengths = [len(chain) for chain in chains]
        return cls(
            aatype=encode_sequence("".join(chains)),
            residue_index=np.concatenate([np.arange(length) for length in lengths]),
            asym_id=np.repeat(np.arange(len(chains)), lengths),
            entity_id=np.repeat([entity_of[chain] for chain in chains], lengths),
            sym_id=np.repeat([chains[:index].count(chain) for index, chain in enumerate(chains)], lengths),
        )

    @property
    def chains(self) -> tuple[str, ...]:
        pieces = np.split(self.aatype, np.flatnonzero(np.diff(self.asym_id)) + 1)
        return tuple(decode_sequence(piece) for piece in pieces)

    def __len__(self) -> int:
        return len(self.aatype)


@dataclass(frozen=True)
class Steering:
    """The user's structures, each laid on the whole complex as one slot."""

    initial_guess: Templates | None = None  # what the first pass recycles
    complex_template: Templates | None = None  # goes before the other templates, and shows how its chains lie


@dataclass(frozen=True)
class Features:
    residues: Residues
    msa: Msa
    templates: Templates
    steering: Steering = Steering()

    def _parts(self) -> dict[str, object]:
        blocks = {f"msa{index}": block for index, block in enumerate(self.msa.blocks)}
        given = {name: part for name, part in vars(self.steering).items() if part is not None}
        return {"residues": self.residues, "templates": self.templates, **blocks, **given}

    def digest(self) -> str:
        """A hash of everything that the model reads."""
        digest = hashlib.sha256()
        for name, part in self._parts().items():
            if name in vars(self.steering):
                digest.update(name.encode())
            for array in vars(part).values():
                digest.update(f"{array.dtype}{array.shape}".encode())
                digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return digest.hexdigest()

    def save(self, path: Path) -> None:
        """For other ranks of the same run; not a format to keep."""
        arrays = {f"{name}.{key}": array for name, part in self._parts().items() for key, array in vars(part).items()}
        with path.open("wb") as file:
            np.savez(file, **arrays)

    @classmethod
    def load(cls, path: Path) -> "Features":
        parts: dict[str, dict[str, np.ndarray]] = {}
        with np.load(path) as file:
            for entry, array in file.items():
                name, key = entry.split(".")
                parts.setdefault(name, {})[key] = array
        blocks = tuple(MsaBlock(**part) for name, part in parts.items() if name.startswith("msa"))
        steering = Steering(**{name: Templates(**parts[name]) for name in vars(Steering()) if name in parts})
        return cls(Residues(**parts["residues"]), Msa(blocks), Templates(**parts["templates"]), steering)
