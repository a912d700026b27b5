"""What the input side hands to the model. N is the total length, with chains in input order."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from foldchunk.protein.residues import ATOM_NAMES, GAP, decode_sequence, encode_sequence

MAX_TEMPLATES = 4

# The parts of a chain that are folded: first and last residue, counted from 1 in the whole chain. None means all of it.
Ranges = tuple[tuple[int, int], ...]


def ranges_text(ranges: Ranges) -> str:
    return ",".join(f"{first}-{last}" for first, last in ranges)


def ranges_of(numbers: np.ndarray) -> Ranges:
    """Return the unbroken runs of some residue numbers. Insertion codes may repeat a number."""
    runs = np.split(numbers, np.flatnonzero(~np.isin(np.diff(numbers), (0, 1))) + 1)
    return tuple((int(run[0]), int(run[-1])) for run in runs)


def residue_indices(length: int, ranges: Ranges) -> np.ndarray:
    """Return where the kept residues lie in the whole chain, from 0. `length` counts only if there are no ranges."""
    return np.concatenate([np.arange(first - 1, last) for first, last in ranges or [(1, length)]])


@dataclass(frozen=True)
class MsaBlock:
    """Consecutive rows of the merged MSA. Each distinct column is stored once."""

    tokens: np.ndarray  # [S, W] uint8, indices into residues.ALPHABET
    deletions: np.ndarray  # [S, W] uint16
    columns: np.ndarray  # [N] integers: the column that each residue reads, or -1 for a gap

    def runs(self) -> list[tuple[slice, slice]]:
        """Return the ranges of residues that read consecutive columns, each with those columns. Others read gaps."""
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
        """Return the tokens and deletion counts of the given rows, each [len(rows), N]."""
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

    def rows_covering(self, residues: slice) -> np.ndarray:
        """Say for each row whether it has anything but gaps at these residues."""
        columns = (block.columns[residues] for block in self.blocks)
        return np.concatenate(
            [(block.tokens[:, own[own >= 0]] != GAP).any(1) for block, own in zip(self.blocks, columns, strict=True)]
        )

    @cached_property
    def counts(self) -> np.ndarray:
        """Return how many rows hold each token at each residue, as [N, 22]. Every pass asks, so it is counted once."""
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
    residue_index: np.ndarray  # restarts in each chain, and skips what a range leaves out
    asym_id: np.ndarray  # the chain; never decreases
    entity_id: np.ndarray  # the distinct sequence
    sym_id: np.ndarray  # which copy of that sequence

    @classmethod
    def of(cls, chains: Sequence[str], ranges: Sequence[Ranges] = ()) -> "Residues":
        entity_of = {sequence: index for index, sequence in enumerate(dict.fromkeys(chains))}
        lengths = [len(chain) for chain in chains]
        return cls(
            aatype=encode_sequence("".join(chains)),
            residue_index=np.concatenate(list(map(residue_indices, lengths, ranges or [()] * len(chains)))),
            asym_id=np.repeat(np.arange(len(chains)), lengths),
            entity_id=np.repeat([entity_of[chain] for chain in chains], lengths),
            sym_id=np.repeat([chains[:index].count(chain) for index, chain in enumerate(chains)], lengths),
        )

    @property
    def stretch_id(self) -> np.ndarray:
        """Return the number of each residue's stretch: a part of one chain with no gap in its backbone."""
        return np.cumsum(np.r_[0, (np.diff(self.asym_id) != 0) | (np.diff(self.residue_index) != 1)])

    @property
    def chains(self) -> tuple[str, ...]:
        pieces = np.split(self.aatype, np.flatnonzero(np.diff(self.asym_id)) + 1)
        return tuple(decode_sequence(piece) for piece in pieces)

    def __len__(self) -> int:
        return len(self.aatype)


@dataclass(frozen=True)
class TemplateFiles:
    """The several files that a complex's template comes from. How one file's chains lie to another's is unknown."""

    number: np.ndarray  # [N] the file that each residue's chain was taken from, or -1


@dataclass(frozen=True)
class Steering:
    """The user's structures, each laid on the whole complex as one slot."""

    initial_guess: Templates | None = None  # what the first pass recycles
    complex_template: Templates | None = None  # goes before the other templates, and shows how its chains lie
    template_files: TemplateFiles | None = None  # None for a single file

    def supplied(self, asym_id: np.ndarray) -> dict[str, list[list[int]]]:
        """Return, for each kind of structure given, the groups of chains that the model is shown together."""
        found = {}
        for name, files in ("initial_guess", None), ("complex_template", self.template_files):
            if (slot := getattr(self, name)) is not None:
                number = np.where(slot.mask[0].any(1), files.number if files else 0, -1)
                found[name] = [np.unique(asym_id[number == own]).tolist() for own in range(number.max() + 1)]
        return found


@dataclass(frozen=True)
class Origin:
    """An origin is one search that gave a chain rows or templates."""

    mode: str  # the --msa-mode, if one was given
    tool: str
    version: str  # A server does not give its own.
    databases: list[str]
    date: str  # of the search, as YYYY-MM-DD
    of_templates: bool = False
    server: str | None = None  # its address, without a password


@dataclass(frozen=True)
class Features:
    residues: Residues
    msa: Msa
    templates: Templates
    steering: Steering = Steering()
    origins: Sequence[Origin] = ()  # for the record; the model does not read them

    def _parts(self) -> dict[str, object]:
        blocks = {f"msa{index}": block for index, block in enumerate(self.msa.blocks)}
        given = {name: part for name, part in vars(self.steering).items() if part is not None}
        return {"residues": self.residues, "templates": self.templates, **blocks, **given}

    def digest(self) -> str:
        """Hash everything that the model reads."""
        digest = hashlib.sha256()
        for name, part in self._parts().items():
            if name in vars(self.steering):
                digest.update(name.encode())
            for array in vars(part).values():
                digest.update(f"{array.dtype}{array.shape}".encode())
                digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return digest.hexdigest()

    def save(self, path: Path) -> None:
        """Save the features for the other ranks of this run. The format is not one to keep."""
        arrays = {f"{name}.{key}": array for name, part in self._parts().items() for key, array in vars(part).items()}
        with path.open("wb") as file:
            np.savez(file, origins=json.dumps(list(map(asdict, self.origins))), **arrays)

    @classmethod
    def load(cls, path: Path) -> "Features":
        parts: dict[str, dict[str, np.ndarray]] = {}
        with np.load(path) as file:
            arrays = dict(file)
        origins = [Origin(**each) for each in json.loads(arrays.pop("origins").item())]
        for entry, array in arrays.items():
            name, key = entry.split(".")
            parts.setdefault(name, {})[key] = array
        blocks = tuple(MsaBlock(**part) for name, part in parts.items() if name.startswith("msa"))
        kinds = {"initial_guess": Templates, "complex_template": Templates, "template_files": TemplateFiles}
        steering = Steering(**{name: kind(**parts[name]) for name, kind in kinds.items() if name in parts})
        return cls(Residues(**parts["residues"]), Msa(blocks), Templates(**parts["templates"]), steering, origins)
