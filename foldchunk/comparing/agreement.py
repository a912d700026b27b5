"""Gather how well each model agrees with one reference. Only one model is held at a time."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from statistics import fmean

import numpy as np

from foldchunk.base.errors import InputError
from foldchunk.base.text import listed
from foldchunk.comparing.assembly import JOINED, Assembly, ChainPair
from foldchunk.comparing.chain_map import ChainMap
from foldchunk.comparing.correspondence import ChainCorrespondence
from foldchunk.comparing.dockq import ACCEPTABLE_DOCKQ, ReferenceInterface
from foldchunk.comparing.kinds import repeats_of, sort_into_kinds
from foldchunk.comparing.loose_ends import UNSEEN, Trimmer, kept_rows, merge_states, range_of, saving_of, states_of
from foldchunk.comparing.own_scores import OwnScores, own_scores, rank_of
from foldchunk.comparing.residue_map import ResidueMap, map_residues
from foldchunk.comparing.results import ALL, ComparedInterface, ComparedModel, Comparison, InterfaceKind
from foldchunk.comparing.sources import JobModels
from foldchunk.comparing.superposition import Motion, rmsd, superposition, tm_score


class NothingInCommonError(InputError):
    """No chain of a model is a chain of the reference."""


class Reference:
    """A reference holds a structure and its interfaces. One may serve many jobs."""

    def __init__(self, assembly: Assembly) -> None:
        self.assembly, self.labels = assembly, [subunit.label for subunit in assembly.subunits]
        self.interfaces = {pair: ReferenceInterface(assembly, pair) for pair in assembly.contacts}
        self.kinds = sort_into_kinds(assembly, self.interfaces)
        self.kind_of = {pair: kind for kind, pairs in enumerate(self.kinds, 1) for pair in pairs}

    def names(self, pair: ChainPair) -> tuple[str, str]:
        return self.labels[pair[0]], self.labels[pair[1]]


class Agreement:
    def __init__(self, reference: Reference, job: JobModels, is_own: bool) -> None:
        """`is_own` says that the reference is one of the job's models."""
        self.reference, self.assembly, self._job, self.is_own = reference, reference.assembly, job, is_own
        self._own_scores: dict[frozenset[str], OwnScores] = {}
        self._names = job.names
        if is_own:
            self._take_own(self.assembly)
        self.models: list[ComparedModel] = []
        lengths = [len(subunit) for subunit in self.assembly.subunits]
        # For each residue: the models that have it, and the sum of its squared distances from them.
        self._seen, self._squares = np.zeros((2, sum(lengths)))
        # For each residue of either side of an interface, the models in which it touches the same chain.
        self.touching = {pair: [np.zeros(lengths[chain], int) for chain in pair] for pair in reference.interfaces}
        self._copies: list[list[int]] = [[] for _ in reference.kinds]
        self._dockqs: list[list[float | None]] = [[] for _ in reference.kinds]
        self._predictions = 0
        self._trimmer: Trimmer | None = None
        self._states = [np.full(length, UNSEEN) for length in lengths]
        if self.assembly.is_prediction:
            self._states = self._add_prediction(self.assembly)
        self._untrained, self.tangled = self.assembly.untrained, self.assembly.tangled

    def add(self, assembly: Assembly) -> tuple[ResidueMap, Motion]:
        """Score a model, and return the map and the motion that lay it on the reference."""
        reference, model = self.reference, ChainCorrespondence(self.assembly.subunits, assembly)
        if not model.blocks:
            raise NothingInCommonError(
                f"{assembly.path} and {self.assembly.path} have no chain in common: no sequence of one resembles a "
                f"sequence of the other. The first has {_chains(assembly)}; the second has {_chains(self.assembly)}."
            )
        partners, model, chain_map = residue_map = map_residues(self.assembly, reference.interfaces, model)
        fixed, moving, motion = self._superpose(assembly, partners)
        dockqs = self._score_interfaces(model, chain_map)
        self._untrained |= assembly.untrained
        self.tangled |= assembly.tangled
        if assembly.is_prediction:
            states = np.concatenate(self._add_prediction(assembly))
            for so_far, own in zip(self._states, partners, strict=True):
                merge_states(so_far, own, states)

        labels, matched = [subunit.label for subunit in model.assembly.subunits], np.concatenate(partners)
        tm_scores = {length: round(tm_score(fixed, moving, length), 4) for length in {len(fixed), len(matched)}}
        expected = {frozenset((chain_map[a], chain_map[b])) for a, b in dockqs}
        compared = ComparedModel(
            path=assembly.path,
            chain_map=dict.fromkeys(reference.labels) | {reference.labels[a]: labels[b] for a, b in chain_map.items()},
            rmsd=round(rmsd(fixed, motion.moved(moving)), 3),
            tm_score=tm_scores[len(fixed)],
            reference_tm_score=tm_scores[len(matched)],
            matched_residues=len(fixed),
            unmatched=_unmatched(self.assembly, matched >= 0),
            unmatched_in_model=_unmatched(assembly, np.isin(range(len(assembly.alphas)), matched)),
            interfaces=tuple(
                ComparedInterface(*reference.names(pair), round(dockqs.get(pair, 0.0), 4), reference.kind_of[pair])
                for pair in reference.interfaces
            ),
            other_interfaces=tuple(
                (labels[a], labels[b]) for a, b in model.assembly.contacts if {a, b} not in expected
            ),
            rank=rank_of(assembly.path),
        )
        if not self.is_own and not self.models:
            self._take_own(assembly)
        self.models.append(compared)
        return residue_map, motion

    @property
    def deviations(self) -> list[np.ndarray]:
        """Return each residue's RMS distance from the superposed models, by chain. It is NaN if no model has it."""
        distances = np.sqrt(self._squares / np.where(self._seen, self._seen, np.nan))
        return [distances[subunit.serials] for subunit in self.assembly.subunits]

    @property
    def kept(self) -> list[slice]:
        """Return each chain's rows, without its loose ends."""
        return list(map(kept_rows, self._states))

    def result(self, unreadable: Sequence[Path]) -> Comparison:
        job, is_own = self._job, self.is_own
        reference, subunits, trimmer = self.reference, self.assembly.subunits, self._trimmer
        # The job's names are for its own chains, so not for those of a prediction from elsewhere.
        names = self._names if is_own or not self.assembly.is_prediction else {}
        trims = trimmer.trims(job.name, names) if trimmer else []
        in_job = reference.labels if is_own or not self.models else list(self.models[0].chain_map.values())
        chains = [(label or "").split(JOINED) for label in in_job]
        kinds = tuple(self._kind(index, chains) for index in range(len(reference.kinds)))
        named = {label: self._names.get(own[0], "") for label, own in zip(reference.labels, chains, strict=True)}
        ranges = (range_of(each.numbers[rows]) for each, rows in zip(subunits, self.kept, strict=True))
        return Comparison(
            name=job.name,
            reference=self.assembly.path,
            residues=sum(map(len, subunits)),
            models=tuple(self.models),
            kinds=kinds,
            ranges=dict(zip(reference.labels, ranges, strict=True)),
            predictions=self._predictions,
            trims=tuple(trims),
            saving=saving_of(trimmer.residues, trims) if trimmer and trims else None,
            untrained=self._untrained,
            unreadable=tuple(unreadable),
            reference_rank=rank_of(self.assembly.path) if is_own else None,
            chain_names={label: name for label, name in named.items() if name},
        )

    def _take_own(self, best: Assembly) -> None:
        """Take the scores of the job's best model and, if a fold wrote it, the names in its file."""
        self._own_scores = own_scores(best)
        if best.is_own:
            self._names = self._job.proteins

    def _add_prediction(self, prediction: Assembly) -> list[np.ndarray]:
        """Count a prediction toward the trims, and return its states."""
        self._predictions += 1
        self._trimmer = self._trimmer or Trimmer(prediction)
        self._trimmer.add(prediction, states := states_of(prediction))
        return states

    def _kind(self, index: int, chains: Sequence[list[str]]) -> InterfaceKind:
        """Describe one kind of interface. `chains` has the job's chains for each of the reference's."""
        job, pairs, copies = self._job, self.reference.kinds[index], self._copies[index]
        in_job = {frozenset(pair) for a, b in pairs for pair in product(chains[a], chains[b])}
        scores = [self._own_scores[pair] for pair in in_job & self._own_scores.keys()]
        name_a, name_b = (self._names.get(chains[chain][0], "") for chain in pairs[0])
        return InterfaceKind(
            kind=index + 1,
            pairs=tuple(map(self.reference.names, pairs)),
            contacts=len(self.assembly.contacts[pairs[0]]),
            found_in=sum(map(bool, copies)),
            copies=tuple(copies),
            dockq=tuple(self._dockqs[index]),
            names=(name_a, name_b),
            supplied=sum(any({*chains[a], *chains[b]} <= group for group in job.supplied) for a, b in pairs),
            ipsae=max((each.ipsae for each in scores if each.ipsae is not None), default=None),
            clashes=max((each.clashes for each in scores), default=0),
        )

    def _superpose(self, model: Assembly, partners: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray, Motion]:
        """Add to the deviations, and return the matched alpha carbons of both and the motion between them."""
        matched = np.concatenate(partners)
        fixed, moving = self.assembly.alphas[paired := matched >= 0], model.alphas[matched[paired]]
        motion = superposition(fixed, moving)
        self._seen += paired
        self._squares[paired] += np.square(fixed - motion.moved(moving)).sum(1)
        return fixed, moving, motion

    def _score_interfaces(self, model: ChainCorrespondence, chain_map: ChainMap) -> dict[ChainPair, float]:
        """Count the kinds that the model has, and return the DockQ of each interface whose chains it has."""
        interfaces, dockqs = self.reference.interfaces, {}
        for (a, b), interface in interfaces.items():
            if a in chain_map and b in chain_map:
                dockqs[a, b] = interface.dockq(model, theirs := (chain_map[a], chain_map[b]))
                sides = self.touching[a, b], interface.partners(model, theirs), model.assembly.contacts_of(*theirs).T
                for counts, partners, touching in zip(*sides, strict=True):
                    counts += np.isin(partners, touching)
        explained = [{chain_map[a], chain_map[b]} for (a, b), dockq in dockqs.items() if dockq >= ACCEPTABLE_DOCKQ]
        others = [pair for pair in model.assembly.contacts if set(pair) not in explained]
        for pairs, copies, means in zip(self.reference.kinds, self._copies, self._dockqs, strict=True):
            scores = [dockqs[pair] for pair in pairs if pair in dockqs]
            if (found := sum(score >= ACCEPTABLE_DOCKQ for score in scores)) < len(pairs):
                # A model that is built another way can hold the interface between chains that the map keeps apart.
                found = min(len(pairs), found + len(repeats_of(interfaces[pairs[0]], model, others)))
            copies.append(found)
            means.append(round(fmean(scores), 4) if scores else None)
        return dockqs


def _unmatched(assembly: Assembly, is_matched: np.ndarray) -> dict[str, str]:
    """Return the numbers of the residues that have no partner, for each chain that has some."""
    left = {subunit: subunit.numbers[~is_matched[subunit.serials]] for subunit in assembly.subunits}
    return {each.label: ALL if len(own) == len(each) else range_of(own) for each, own in left.items() if len(own)}


def _chains(assembly: Assembly) -> str:
    return listed([f"{subunit.label} ({len(subunit):,} residues)" for subunit in assembly.subunits], 4)
