"""Gather all that the page shows of one job. It is judged by its own models, and a known structure stands beside."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from foldchunk.base.text import listed
from foldchunk.comparing.own_scores import json_beside
from foldchunk.comparing.picture import chain_colours
from foldchunk.comparing.results import ComparedModel, Comparison, InterfaceKind
from foldchunk.outputs.file_names import Kind
from foldchunk.outputs.formats.batch_tables import with_copies
from foldchunk.reporting.drawings import Draughtsman, Drawing
from foldchunk.reporting.methods import methods_of
from foldchunk.reporting.screen import ListedJob
from foldchunk.reporting.verdicts import JudgedKind, Share, headline, known_remarks, remarks

MOST_LINKS_LISTED = 500


class ModelRow(NamedTuple):
    label: str
    file: str
    iptm: float | None
    plddt: float | None
    compared: ComparedModel | None  # None for the best model
    beside_known: ComparedModel | None
    crosslinks: Share


class LinkRow(NamedTuple):
    index_in_file: int
    sites: list[str]
    limit: float
    distance: float | None  # in the best model
    models: Share  # that satisfy it


class JobSection:
    def __init__(self, job: ListedJob, comparison: Comparison, known: Comparison | None, drawn: Draughtsman) -> None:
        """`comparison` sets the models beside the best of them, and `known` beside the user's structure."""
        self.comparison, self.known, self._drawn = comparison, known, drawn
        self.best, self.links = drawn.drawings[0], comparison.crosslinks.links if comparison.crosslinks else ()
        self.paths = [comparison.reference, *(model.path for model in comparison.models)]
        has_ranks = comparison.is_ranked and comparison.reference_rank
        self.labels = comparison.labels if has_ranks else [path.name for path in self.paths]
        if len(set(self.labels)) < len(self.labels):
            self.labels = [f"{path.parent.name}/{path.name}" for path in self.paths]
        self.drawings = list(zip(self.labels, drawn.drawings, strict=False))
        self.drawings += [(known.reference.name, drawn.known)] if known and drawn.known else []
        self.is_tangled, is_named = self.paths[0] in drawn.tangled, bool(job.models and job.models.is_named)
        self.title = self.paths[0].name if is_named else job.name
        self.composition = with_copies(self.best.names) if all(self.best.names) else ""
        self.colours = chain_colours(len(self.best.chains))
        self.headline = headline(comparison, self.kinds, drawn.plddt[self.paths[0]])
        self.remarks = [
            job.note,
            *known_remarks(known),
            *remarks(comparison, self.kinds, self.labels),
            *self._remarks(),
        ]
        self.methods = methods_of(comparison, self.paths, is_named)

    @cached_property
    def kinds(self) -> list[JudgedKind]:
        """Return the rows of the table: the most confident first, and those that the user supplied last."""
        comparison, rows, across = self.comparison, [], self._links_across()
        for kind in comparison.kinds:
            keys = {key for pair in kind.pairs for key in (frozenset(pair), self._proteins(*pair))}
            links = [satisfied for key in keys for satisfied in across[key]]
            shares = Share(kind.found_in, len(comparison.models)), Share(sum(links), len(links))
            rows.append(JudgedKind(kind, *shares, self.is_tangled or comparison.untrained, self._known_dockq(kind)))
        return sorted(rows, key=lambda row: (bool(row.kind.supplied), -(row.kind.ipsae or 0)))

    @property
    def models(self) -> Iterator[ModelRow]:
        beside = {model.path: model for model in self.known.models} if self.known else {}
        for place, (path, compared) in enumerate(zip(self.paths, [None, *self.comparison.models], strict=True)):
            scores = _iptm(path), self._drawn.plddt[path]
            yield ModelRow(self.labels[place], path.name, *scores, compared, beside.get(path), self._share(place))

    @property
    def link_rows(self) -> list[LinkRow]:
        """Return the crosslinks, the longest first."""
        rows, title_of = [], dict(zip(self.best.chains, self.best.titles, strict=True))
        for index, link in enumerate(self.links):
            ends = link.ends[0] or ((link.protein_a, link.residue_a), (link.protein_b, link.residue_b))
            sites = [f"residue {number} of {title_of.get(chain, chain)}" for chain, number in ends]
            share = Share(sum(map(link.is_satisfied, range(len(self.paths)))), len(self.paths))
            rows.append(LinkRow(index, sites, link.limit, link.distances[0], share))
        return sorted(rows, key=lambda row: -(row.distance or 0))[:MOST_LINKS_LISTED]

    @property
    def for_script(self) -> dict[str, Any]:
        models = [_for_script(drawing, self.comparison, place) for place, drawing in enumerate(self._drawn.drawings)]
        models += [_for_script(self._drawn.known, self.known, 0)] if self.known and self._drawn.known else []
        return {"colours": self.colours, "models": models}

    def _links_across(self) -> dict[frozenset, list[bool]]:
        """Return whether the links between two chains are satisfied, by those chains.

        The nearest copies of a long link may not touch. It then counts for every interface of its two proteins.
        """
        touching, across = {frozenset(pair) for kind in self.comparison.kinds for pair in kind.pairs}, defaultdict(list)
        for link in self.links:
            if len(chains := frozenset(chain for chain, _ in link.ends[0] or ())) == 2:
                across[chains if chains in touching else self._proteins(*chains)].append(link.is_satisfied(0))
        return across

    def _proteins(self, *chains: str) -> frozenset[bytes]:
        return frozenset(self.best.sequences[chain] for chain in chains)

    def _known_dockq(self, kind: InterfaceKind) -> float | None:
        """Return the DockQ that `compare --reference` gives these chains of the best model, if the known ones touch."""
        if not self.known or (best := self.known.models[0]).path != self.paths[0]:
            return None
        pairs, chain_of = set(map(frozenset, kind.pairs)), best.chain_map
        own = (each.dockq for each in best.interfaces if {chain_of[each.chain_a], chain_of[each.chain_b]} in pairs)
        return max(own, default=None)

    def _share(self, place: int) -> Share:
        crosslinks = self.comparison.crosslinks
        return Share(crosslinks.satisfied[place], len(crosslinks.links)) if crosslinks else Share(0, 0)

    def _remarks(self) -> Iterator[str]:
        others = zip(self.labels[1:], self.paths[1:], strict=True)
        if tangled := [label for label, path in others if path in self._drawn.tangled]:
            yield f"Chains pass through each other in {listed(tangled)}."
        if self.links:
            yield f"In {self.labels[0]}, {self._share(0)} crosslinks are satisfied."
        if (crosslinks := self.comparison.crosslinks) and crosslinks.not_modelled:
            yield f"Crosslinks to residues that the models lack are left out: {crosslinks.not_modelled:,}."


def _for_script(drawing: Drawing, comparison: Comparison, place: int) -> dict[str, Any]:
    """Add each crosslink's two residues, and whether it is satisfied, if the structure has it."""
    at, links = drawing.residue_at, comparison.crosslinks.links if comparison.crosslinks else ()
    own = [(ends := link.ends[place]) and (at[ends[0]], at[ends[1]], link.is_satisfied(place)) for link in links]
    return drawing.for_script | {
        "starts": drawing.starts,
        "chains": drawing.titles,
        "paeWidth": drawing.pae_width,
        "links": own,
    }


def _iptm(path: Path) -> float | None:
    """Read the record if there is one, since the scores file also holds the whole PAE."""
    iptm = (json_beside(path, Kind.RECORD).get("scores") or json_beside(path, Kind.SCORES)).get("iptm")
    return iptm if isinstance(iptm, float) else None
