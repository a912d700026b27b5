"""Read protein chains from PDB and mmCIF files, whether from the archive or from someone's own program."""

import logging
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foldchunk.base.errors import InputError
from foldchunk.base.text import Source
from foldchunk.structures.amino_acids import MAX_CA_STEP
from foldchunk.structures.blocks import StructureBlock, read_blocks
from foldchunk.structures.chain import StructureChain
from foldchunk.structures.molecules import Contents, contents_of

log = logging.getLogger(__name__)

STRUCTURE_SUFFIXES = (".pdb", ".ent", ".cif", ".mmcif")

_DOUBTS_LOGGED = 5


@dataclass(frozen=True)
class Structure:
    chains: tuple[StructureChain, ...]  # one for each protein molecule of the first model, in file order
    released: str | None
    others: tuple[str, ...] = ()  # nucleic acids and ligands
    other_assembly: str = ""  # how the file shows that the complex is not just these chains
    doubts: tuple[str, ...] = ()  # where the file can be read in two ways
    models: int = 1

    @cached_property
    def labels(self) -> dict[StructureChain, str]:
        """Return each molecule's name for messages. Molecules that share a name are A#1, A#2 and so on."""
        counts, seen, labels = Counter(chain.name for chain in self.chains), Counter[str](), {}
        for chain in self.chains:
            seen[chain.name] += 1
            labels[chain] = (chain.name or "(unnamed)") + (f"#{seen[chain.name]}" if counts[chain.name] > 1 else "")
        return labels

    def warn_of_doubts(self, title: object) -> None:
        for doubt in self.doubts[:_DOUBTS_LOGGED]:
            log.warning("%s: %s", title, doubt)
        if len(self.doubts) > _DOUBTS_LOGGED:
            log.warning("%s: %d more places are in doubt in the same way.", title, len(self.doubts) - _DOUBTS_LOGGED)


def read_structure(source: Source) -> Structure:
    blocks = read_blocks(source)
    kept: list[Contents] = []
    models, other_assembly = max((block.models for block in blocks), default=1), ""
    for block in blocks:
        try:
            contents = contents_of(block)
        except InputError as error:
            raise InputError(f"{source}: {error}") from error
        if any(_is_another_frame(contents, earlier) for earlier in kept):
            models += 1
        else:
            kept.append(contents)
            other_assembly = other_assembly or _other_assembly(block, contents)
    chains = tuple(chain for contents in kept for chain in contents.chains)
    if not chains:
        raise InputError(f"{source} holds no protein chain with coordinates.")
    others = [f"chain {name}" for contents in kept for name in contents.nucleic_acids]
    others += sorted({name for contents in kept for name in contents.ligands})
    doubts = [doubt for contents in kept for doubt in contents.doubts]
    if (count := sum(bool(contents.chains) for contents in kept)) > 1:
        log.info("%s holds %d structures one after another, which are read as one complex.", source, count)
    other_assembly = f"it has {models} models" if models > 1 else other_assembly
    return Structure(chains, blocks[0].released, tuple(others), other_assembly, tuple(doubts), models)


def _is_another_frame(later: Contents, earlier: Contents) -> bool:
    """Return whether a block has an earlier one's molecules in the same place, as the frames of a simulation do."""
    if not later.chains or [chain.sequence for chain in later.chains] != [chain.sequence for chain in earlier.chains]:
        return False
    distances = [
        one[0].pos.dist(other[0].pos)
        for ours, theirs in zip(later.chains, earlier.chains, strict=True)
        for one, other in zip(ours.residues.values(), theirs.residues.values(), strict=False)
    ]
    return bool(np.median(distances) < MAX_CA_STEP)


def _other_assembly(block: StructureBlock, contents: Contents) -> str:
    proteins = [(chain.name, next(iter(chain.residues.values()))) for chain in contents.chains]
    count = sum(
        len(generator.operators)
        for assembly in block.structure.assemblies[:1]
        for generator in assembly.generators
        for name, first in proteins
        if name in generator.chains or first.subchain in generator.subchains
    )
    return f"its first biological assembly has {count} protein chain(s)" if count not in (0, len(proteins)) else ""
