"""Measure crosslinks. A job's first model, the *anchor*, says which residues a table's names and numbers mean."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from scipy.spatial.distance import cdist

from foldchunk.base.errors import InputError
from foldchunk.base.text import listed, quoted
from foldchunk.comparing.assembly import Assembly
from foldchunk.comparing.correspondence import ChainCorrespondence, equal_chains
from foldchunk.comparing.crosslink_table import CrosslinkTable, LinkedSite, SitePair
from foldchunk.comparing.results import Crosslink, Crosslinks, LinkEnd
from foldchunk.comparing.sources import JobModels

_CHANGES = re.compile(r"(?: [0-9]+-[0-9]+(?:,[0-9]+-[0-9]+)*)?(?: [A-Z][0-9]+[A-Z](?:,[A-Z][0-9]+[A-Z])*)?$")
_UNIPROT = re.compile(r">?(?:sp|tr)\|([^|\s]+)\|?(\S*)")

_Alternatives = dict[tuple[tuple[int, ...], ...], SitePair]  # by the anchor's residues at either end
_Length = tuple[float, tuple[LinkEnd, LinkEnd], SitePair]


def check_proteins(table: CrosslinkTable, jobs: Sequence[JobModels]) -> None:
    """Refuse a table that names no protein of any job."""
    if any(any(_chains_named(table, job.proteins).values()) for job in jobs):
        return
    names = dict.fromkeys(quoted(name) for job in jobs for name in job.proteins.values() if name)
    if letters := list(dict.fromkeys(chain for job in jobs for chain in job.proteins)):  # or no model can be read
        given = listed([quoted(protein) for protein in _chains_named(table, {})])
        remedy = f"Call them by a chain's letter ({listed(letters, 12)})"
        remedy += f" or name ({listed(list(names), 12)})." if names else ". These models hold no names."
        raise InputError(f"None of the proteins in {table.path} is in the models: {given}. {remedy}")


def _chains_named(table: CrosslinkTable, names: Mapping[str, str]) -> dict[str, list[str]]:
    """Return the chains for each of the table's proteins. A chain's exact name goes before another's letter."""
    exact, loose = defaultdict(list), defaultdict(list)
    for chain, name in names.items():
        for own in {name, _CHANGES.sub("", name)}:
            exact[own].append(chain)
            for key in _keys(own) + _keys(own.partition(" ")[0]):
                loose[key].append(chain)

    def chains(protein: str) -> list[str]:
        letters = list(protein) if table.joins_letters and names.keys() >= set(protein) else []
        alike = next((loose[key] for key in _keys(protein) if key in loose), letters)
        return exact.get(protein) or ([protein] if protein in names else alike)

    proteins = dict.fromkeys(protein for pairs, _ in table.links for pair in pairs for protein, _ in pair)
    return {protein: chains(protein) for protein in proteins}


def ends_of(structure: Assembly) -> list[LinkEnd]:
    """Return the chain and the number of each residue, in the file's order."""
    seqids = ((subunit.label, residue.seqid) for subunit in structure.subunits for residue in subunit.residues)
    return [(label, str(seqid) if seqid.icode.strip() else seqid.num or 0) for label, seqid in seqids]


def _keys(name: str) -> list[bytes]:
    """Return the name, its accession and its entry name, in lower case and escaped as in our mmCIF files."""
    words = [name, *(found.groups() if (found := _UNIPROT.match(name)) else ())]
    return [word.encode("ascii", "backslashreplace").lower() for word in words if word]


class Ruler:
    """A ruler measures a table's links in the structures of one job, and holds only the anchor and the reference."""

    def __init__(self, table: CrosslinkTable, job: JobModels, known: Assembly | None) -> None:
        self._table, self._names, self._waiting = table, job.proteins, [known] if known else []
        self._anchor: Assembly | None = None
        self._links: list[tuple[_Alternatives, float, SitePair]] = []
        self._not_modelled, self._lengths = 0, list[list[_Length | None]]()
        if known and known.path.resolve() == job.files[0].path.resolve():
            self.add(self._waiting.pop())

    def add(self, model: Assembly) -> None:
        """Measure the next structure, after the reference if that has waited for an anchor."""
        anchor = self._anchor = self._anchor or self._resolve(model)
        for structure in *self._waiting, model:
            self._lengths.append(_Residues(anchor, structure).shortest(each for each, _, _ in self._links))
        self._waiting = []

    def result(self) -> Crosslinks:
        if self._waiting:
            self.add(self._waiting.pop())
        links = []
        for (_, limit, (a, b)), own in zip(self._links, zip(*self._lengths, strict=True), strict=True):
            distances, ends = zip(*(each[:2] if each else (None, None) for each in own), strict=True)
            links.append(Crosslink(*a, *b, limit, distances, ends))
        satisfied = (sum(link.is_satisfied(index) for link in links) for index in range(len(self._lengths)))
        return Crosslinks(tuple(links), tuple(satisfied), self._not_modelled)

    def _resolve(self, anchor: Assembly) -> Assembly:
        """Keep each distinct link that lies in the anchor, under the name of its shortest alternative there."""
        chains, residues = _chains_named(self._table, self._names), _Residues(anchor, anchor)
        serial_of = {end: serial for serial, end in enumerate(residues.ends)}

        def copies(site: LinkedSite) -> tuple[int, ...]:
            own = (serial_of[chain, site[1]] for chain in chains[site[0]] if (chain, site[1]) in serial_of)
            return tuple(sorted({copy for serial in own for copy in residues.copies[serial]}))

        found = [{tuple(map(copies, pair)): pair for pair in pairs} for pairs, _ in self._table.links]
        distinct: dict[object, tuple[_Alternatives, float, SitePair]] = {}
        for own, (_, limit), length in zip(found, self._table.links, residues.shortest(found), strict=True):
            if length:
                distinct.setdefault((frozenset(map(frozenset, filter(all, own))), limit), (own, limit, length[2]))
            self._not_modelled += not length
        self._links = list(distinct.values())
        return anchor


class _Residues:
    """This finds every copy of the anchor's residues in one structure."""

    def __init__(self, anchor: Assembly, other: Assembly) -> None:
        self._alphas, self.ends = other.alphas, ends_of(other)
        pairs = [
            (pairing.objections, *pair)
            for ours, theirs, pairing in ChainCorrespondence(anchor.subunits, other).blocks
            for chain in theirs
            for pair in (
                np.add(pairing.rows, [anchor.subunits[ours[0]].serials[0], other.subunits[chain].serials[0]])
            ).tolist()
        ]
        # A mutant, a paralogue or a repeat is no copy, unless one of the two residues has no better partner.
        self.copies, least = [list[int]() for _ in anchor.alphas], dict[tuple[int, int], int]()
        for objections, a, b in sorted(pairs):
            if objections in (least.setdefault((0, a), objections), least.setdefault((1, b), objections)):
                self.copies[a].append(b)
        for first, *others in equal_chains(anchor.subunits):
            for chain in others:
                for a, b in zip(anchor.subunits[first].serials, anchor.subunits[chain].serials, strict=True):
                    self.copies[b] = self.copies[a]

    def shortest(self, links: Iterable[_Alternatives]) -> list[_Length | None]:
        """Return each link's length over all copies and alternatives, or None where the structure lacks it."""
        lengths = ((self._length(*each) for each in link.items()) for link in links)
        return [min(filter(None, own), key=lambda length: length[0], default=None) for own in lengths]

    def _length(self, ends: tuple[tuple[int, ...], ...], pair: SitePair) -> _Length | None:
        ours, theirs = (sorted({copy for serial in end for copy in self.copies[serial]}) for end in ends)
        distances = cdist(self._alphas[ours], self._alphas[theirs])
        distances[np.equal.outer(ours, theirs)] = np.inf  # A residue linked to itself needs two copies.
        if not np.isfinite(distances).any():
            return None
        a, b = divmod(int(distances.argmin()), len(theirs))
        return round(float(distances[a, b]), 3), (self.ends[ours[a]], self.ends[theirs[b]]), pair
