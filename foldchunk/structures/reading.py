"""Read protein chains from PDB and mmCIF files, whether from the archive or from someone's own program."""

import itertools
import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foldchunk.base.errors import InputError
from foldchunk.base.text import Source
from foldchunk.structures.blocks import StructureBlock, read_blocks
from foldchunk.structures.chain import StructureChain
from foldchunk.structures.molecules import Contents, contents_of

log = logging.getLogger(__name__)

STRUCTURE_SUFFIXES = (".pdb", ".ent", ".cif", ".mmcif", *(f".pdb{assembly}" for assembly in range(1, 10)))

_DOUBTS_LOGGED = 5
_SAME_PLACE = 3.5  # Å between alpha carbons. Those of molecules that touch are further apart.
_MOST_SHARED = 0.05  # of the residues. A loop on an axis of symmetry can meet its own copy.


@dataclass(frozen=True)
class Structure:
    chains: tuple[StructureChain, ...]  # one for each protein molecule, in file order
    released: str | None
    nucleic_acids: tuple[str, ...] = ()  # the names of those chains
    other_assembly: str = ""  # how the file shows that the complex is not just these chains
    doubts: tuple[str, ...] = ()  # where the file can be read in two ways
    models: int = 1  # that lie on each other. Only the first of those is read.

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
    kept: list[list[Contents]] = []  # for each of several joined files
    models, other_assembly, released = 1, "", None
    for blocks in read_blocks(source):
        first = next(blocks)
        released = released if kept else first.released
        parts = _assembly_or_first(_contents(source, block) for block in itertools.chain([first], blocks))
        models = max(models, first.models) if len(parts) == 1 else models
        if any(_sequences(parts) == _sequences(earlier) and _overlaps(parts, earlier) for earlier in kept):
            models += 1
        else:
            kept.append(parts)
            other_assembly = other_assembly or (_other_assembly(first, parts[0]) if len(parts) == 1 else "")
    found = [contents for parts in kept for contents in parts]
    chains = tuple(chain for contents in found for chain in contents.chains)
    if not chains:
        raise InputError(f"{source} holds no protein chain with coordinates.")
    if (count := sum(bool(contents.chains) for contents in found)) > 1:
        log.info("%s holds %d structures or models that are read as one complex.", source, count)
    nucleic_acids = tuple(name for contents in found for name in contents.nucleic_acids)
    doubts = tuple(dict.fromkeys(doubt for contents in found for doubt in contents.doubts))
    return Structure(chains, released, nucleic_acids, other_assembly, doubts, models)


def _contents(source: Source, block: StructureBlock) -> Contents:
    try:
        return contents_of(block)
    except InputError as error:
        raise InputError(f"{source}: {error}") from error


def _assembly_or_first(models: Iterable[Contents]) -> list[Contents]:
    """Return all models if they lie apart, as in the PDB's assemblies. Of an NMR ensemble, return the first."""
    parts: list[Contents] = []
    for model in models:
        if parts and _overlaps([model], parts):
            return parts[:1]
        parts.append(model)
    return parts


def _sequences(parts: list[Contents]) -> list[str]:
    return [chain.sequence for contents in parts for chain in contents.chains]


def _overlaps(later: list[Contents], earlier: list[Contents]) -> bool:
    """Return whether the later molecules pass through the earlier ones."""
    from scipy.spatial import KDTree  # Most files have one model, and SciPy is slow to import.

    ours, theirs = (np.concatenate([contents.points for contents in parts]) for parts in (later, earlier))
    distances = KDTree(ours).query(theirs, distance_upper_bound=_SAME_PLACE)[0]
    return bool(np.isfinite(distances).sum() > _MOST_SHARED * min(len(ours), len(theirs)))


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
