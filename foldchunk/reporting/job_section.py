"""Gather all that the page shows of one job."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from foldchunk.comparing.own_scores import json_beside
from foldchunk.comparing.picture import chain_colours
from foldchunk.comparing.results import ComparedModel, Comparison
from foldchunk.comparing.sources import FILES_JOB
from foldchunk.outputs.file_names import Kind
from foldchunk.outputs.formats.batch_tables import with_copies
from foldchunk.reporting.drawings import Draughtsman
from foldchunk.reporting.methods import Methods, methods_of
from foldchunk.reporting.verdicts import JudgedKind, Share, headline, remarks

MOST_LINKS_LISTED = 500


class ModelRow(NamedTuple):
    label: str
    file: str
    plddt: float | None  # of those that are drawn
    compared: ComparedModel | None  # None for the reference
    crosslinks: Share


class LinkRow(NamedTuple):
    index_in_file: int
    sites: list[str]
    limit: float
    distance: float | None  # in the job's best model
    models: Share  # that satisfy it


class JobSection:
    def __init__(self, comparison: Comparison, draughtsman: Draughtsman) -> None:
        self.comparison, self.drawings, self.tangled = comparison, draughtsman.drawings, draughtsman.tangled
        self.best = 0 if draughtsman.is_own or not comparison.models else 1  # the place of the job's own best model
        self.links = comparison.crosslinks.links if comparison.crosslinks else ()
        self.paths = [comparison.reference, *(model.path for model in comparison.models)]
        self.labels = comparison.labels if comparison.is_ranked else [path.name for path in self.paths]
        if len(set(self.labels)) < len(self.labels):
            self.labels = [f"{path.parent.name}/{path.name}" for path in self.paths]
        if comparison.is_ranked and not comparison.reference_rank:
            self.labels[0] = comparison.reference.name
        self.colours = dict(zip(comparison.ranges, chain_colours(len(comparison.ranges)), strict=True))
        self.headline = headline(comparison, self.kinds)
        self.remarks = [*remarks(comparison, self.kinds, self.labels), *self._crosslink_remarks()]

    @property
    def title(self) -> str:
        """Return the job's name. Files that were given by name go by the first of them."""
        return self.paths[self.best].name if self.comparison.name == FILES_JOB else self.comparison.name

    @property
    def composition(self) -> str:
        names = self.drawings[self.best].names
        return with_copies(names) if all(names) else ""

    @cached_property
    def kinds(self) -> list[JudgedKind]:
        """Return the rows of the table: the most confident first, and those that the user supplied last."""
        comparison, drawing, chains = self.comparison, self.drawings[self.best], [*self.comparison.ranges, ""]
        across = defaultdict(list)
        for *residues, satisfied in filter(None, self._links_in(self.best)):
            across[frozenset(chains[drawing.stands_for[residue]] for residue in residues)].append(satisfied)
        rows, is_sound = [], not (comparison.untrained or self.tangled)
        for kind in comparison.kinds:
            links = [satisfied for pair in kind.pairs for satisfied in across[frozenset(pair)]]
            rows.append(
                JudgedKind(kind, Share(kind.found_in, len(comparison.models)), Share(sum(links), len(links)), is_sound)
            )
        return sorted(rows, key=lambda row: (bool(row.kind.supplied), -(row.kind.ipsae or 0)))

    @property
    def models(self) -> Iterator[ModelRow]:
        for place, compared in enumerate([None, *self.comparison.models]):
            plddt = self.drawings[place].mean_plddt if place < len(self.drawings) else None
            yield ModelRow(self.labels[place], self.paths[place].name, plddt, compared, self._share(place))

    @property
    def link_rows(self) -> list[LinkRow]:
        """Return the crosslinks, the longest first."""
        rows, drawing = [], self.drawings[self.best]
        title_of = dict(zip(drawing.chains, drawing.titles, strict=True))
        for index, link in enumerate(self.links):
            own = list(map(link.is_satisfied, range(self.best, len(self.paths))))
            ends = link.ends[self.best] or ((link.protein_a, link.residue_a), (link.protein_b, link.residue_b))
            sites = [f"residue {number} of {title_of.get(chain, chain)}" for chain, number in ends]
            rows.append(LinkRow(index, sites, link.limit, link.distances[self.best], Share(sum(own), len(own))))
        return sorted(rows, key=lambda row: -(row.distance or 0))[:MOST_LINKS_LISTED]

    @cached_property
    def methods(self) -> Methods:
        return methods_of(self.comparison, self.paths[self.best :], json_beside(self.paths[self.best], Kind.RECORD))

    @property
    def for_script(self) -> dict[str, Any]:
        models = [
            drawing.for_script
            | {"starts": drawing.starts, "chains": drawing.titles, "paeWidth": drawing.pae_width}
            | {"links": self._links_in(place)}
            for place, drawing in enumerate(self.drawings)
        ]
        return {"colours": list(self.colours.values()), "best": self.best, "models": models}

    def _links_in(self, place: int) -> list[tuple[int, int, bool] | None]:
        """Return each crosslink's two residues in a drawn model and whether it is satisfied, if the model has it."""
        at = self.drawings[place].residue_at
        return [
            (ends := link.ends[place]) and (at[ends[0]], at[ends[1]], link.is_satisfied(place)) for link in self.links
        ]

    def _share(self, place: int) -> Share:
        crosslinks = self.comparison.crosslinks
        return Share(crosslinks.satisfied[place], len(crosslinks.links)) if crosslinks else Share(0, 0)

    def _crosslink_remarks(self) -> Iterator[str]:
        if self.links:
            yield f"In {self.labels[self.best]}, {self._share(self.best)} crosslinks are satisfied."
        if (crosslinks := self.comparison.crosslinks) and crosslinks.not_modelled:
            yield f"Crosslinks to residues that the models lack are left out: {crosslinks.not_modelled:,}."
