"""Measure crosslinks. A job's first model, the *anchor*, says which residues a table's names and numbers mean."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

from foldchunk.base.errors import InputError
from foldchunk.base.text import listed, quoted
from foldchunk.comparing.assembly import Assembly
from foldchunk.comparing.correspondence import ChainCorrespondence
from foldchunk.comparing.crosslink_table import CrosslinkTable, SitePair
from foldchunk.comparing.results import Crosslink, Crosslinks, LinkEnd
from foldchunk.comparing.sources import JobModels
from foldchunk.protein.chain_names import without_changes

_UNIPROT = re.compile(r">?(?:sp|tr)\|([^|\s]+)\|?(\S*)")
# The length, its two residues, the alternative that gave it, and all residues that the link could have joined.
_Length = tuple[float, tuple[LinkEnd, LinkEnd], SitePair, frozenset[object]]


def check_proteins(table: CrosslinkTable, jobs: Sequence[JobModels]) -> None:
    """Refuse a table that names no protein of any job that can be read."""
    letters = list({chain: None for job in jobs for chain in job.proteins})
    if letters and not any(any(_chains_named(table, job.proteins).values()) for job in jobs):
        names = listed(list({quoted(name): None for job in jobs for name in job.proteins.values() if name}), 12)
        cause = f"No protein in {table.path} is in the models: {listed([*map(quoted, _chains_named(table, {}))])}."
        raise InputError(f"{cause} Use a chain's letter ({listed(letters, 12)}) or name ({names or 'none has one'}).")


def _chains_named(table: CrosslinkTable, names: Mapping[str, str]) -> dict[str, list[str]]:
    """Return the chains for each of the table's proteins. A chain's exact name goes before another's letter."""
    known, found = defaultdict[object, list[str]](list), {}
    for chain, name in names.items():
        bare = without_changes(name)
        for key in [name, bare, *_keys(name), *_keys(bare), *_keys(name.partition(" ")[0])]:
            known[key].append(chain)
    for protein in {protein: None for pairs, _ in table.links for pair in pairs for protein, _ in pair}:
        letters = list(protein) if table.joins_letters and names.keys() >= set(protein) else []
        alike = next(filter(None, map(known.get, _keys(protein))), letters)
        found[protein] = known.get(protein) or ([protein] if protein in names else alike)
    return found


def _keys(name: str) -> list[bytes]:
    """Return the name, its accession and its entry name, in lower case and escaped as in our mmCIF files."""
    words = [name, *(found.groups() if (found := _UNIPROT.match(name)) else ())]
    return [word.encode("ascii", "backslashreplace").lower() for word in words if word]


class Ruler:
    """A ruler measures a table's links in the structures of one job, and holds only the anchor and the reference."""

    def __init__(self, table: CrosslinkTable, job: JobModels, known: Assembly | None) -> None:
        self._table, self._known, self._chains = table, known, _chains_named(table, job.proteins)
        self._anchor = known if known and known.path.resolve() == job.files[0].path.resolve() else None
        self._lengths: dict[Path, list[_Length | None]] = {}  # of the models

    def add(self, model: Assembly) -> None:
        self._anchor = self._anchor or model
        self._lengths[model.path] = list(self._measure(self._anchor, model))

    def result(self) -> Crosslinks:
        """Return each distinct link that lies in the anchor, under the name of its shortest alternative there."""
        known, anchor = self._known, self._anchor or self._known
        assert anchor
        lengths = ({known.path: list(self._measure(anchor, known))} if known else {}) | self._lengths
        links, own = dict[object, Crosslink](), lengths[anchor.path]
        for (_, limit), length, *others in zip(self._table.links, own, *lengths.values(), strict=True):
            if length:
                distances, ends = (tuple(each and each[field] for each in others) for field in (0, 1))
                (protein_a, a), (protein_b, b) = length[2]
                links.setdefault((length[3], limit), Crosslink(protein_a, a, protein_b, b, limit, distances, ends))
        satisfied = (sum(link.is_satisfied(index) for link in links.values()) for index in range(len(lengths)))
        return Crosslinks(tuple(links.values()), tuple(satisfied), own.count(None))

    def _measure(self, anchor: Assembly, other: Assembly) -> Iterator[_Length | None]:
        """Yield each link's length over all copies and alternatives, or None if the structure lacks it."""
        copies, ends = _copies(anchor, other), ends_of(other)
        for pairs, _ in self._table.links:
            found = dict[object, tuple[float, tuple[LinkEnd, LinkEnd], SitePair]]()
            for pair in (pair for pair in pairs if all(self._chains[name] for name, _ in pair)):
                ours, theirs = (sorted({at for c in self._chains[name] for at in copies[c, n]}) for name, n in pair)
                distances = cdist(other.alphas[ours], other.alphas[theirs])
                distances[np.equal.outer(ours, theirs)] = np.inf  # A residue linked to itself needs two copies.
                if np.isfinite(distances).any():
                    a, b = divmod(int(distances.argmin()), len(theirs))
                    length = round(float(distances[a, b]), 3), (ends[ours[a]], ends[theirs[b]]), pair
                    found.setdefault(frozenset([tuple(ours), tuple(theirs)]), length)
            yield (*min(found.values(), key=lambda length: length[0]), frozenset(found)) if found else None


def ends_of(assembly: Assembly) -> list[LinkEnd]:
    """Return the chain and the number of each residue, in the file's order."""
    seqids = ((subunit.label, residue.seqid) for subunit in assembly.subunits for residue in subunit.residues)
    return [(label, str(seqid) if seqid.icode.strip() else seqid.num or 0) for label, seqid in seqids]


def _copies(anchor: Assembly, other: Assembly) -> dict[LinkEnd, list[int]]:
    """Return, for each of the anchor's residues, the indices of all its copies in the other structure's `alphas`."""
    copies, ends, least = defaultdict[LinkEnd, list[int]](list), ends_of(anchor), dict[tuple[int, ...], int]()
    blocks = sorted(ChainCorrespondence(anchor.subunits, other).blocks, key=lambda block: block[2].objections)
    for ours, theirs, (rows, _, objections) in blocks:
        for a, b in rows.tolist():
            # A mutant, a paralogue or a repeat is no copy, unless one of the two residues has no better partner.
            if objections in [least.setdefault(key, objections) for key in ((0, ours[0], a), (1, theirs[0], b))]:
                own = [ends[anchor.subunits[chain].serials[a]] for chain in ours]
                copies |= dict.fromkeys(own, copies[own[0]] + [other.subunits[at].serials.item(b) for at in theirs])
    return copies
