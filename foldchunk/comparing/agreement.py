"""Gather how well each model agrees with one reference. Only one model is held at a time."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from foldchunk.base.errors import InputError
from foldchunk.base.text import listed
from foldchunk.comparing.assembly import Assembly, ChainPair
from foldchunk.comparing.chain_map import ChainMap, map_chains
from foldchunk.comparing.correspondence import ChainCorrespondence
from foldchunk.comparing.dockq import ACCEPTABLE_DOCKQ, ReferenceInterface
from foldchunk.comparing.kinds import repeats_of, sort_into_kinds
from foldchunk.comparing.loose_ends import UNSEEN, Trimmer, kept_rows, merge_states, range_of, saving_of, states_of
from foldchunk.comparing.results import ComparedInterface, ComparedModel, Comparison, InterfaceKind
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
    def __init__(self, reference: Reference) -> None:
        self.reference, self.assembly = reference, reference.assembly
        self.models: list[ComparedModel] = []
        lengths = [len(subunit) for subunit in self.assembly.subunits]
        # For each residue of each chain: the models that have it, and the sum of its squared distances from them.
        self._seen, self._squares = ([np.zeros(length) for length in lengths] for _ in range(2))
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

    def add(self, assembly: Assembly) -> tuple[ChainMap, Motion]:
        """Score a model, and return the map and the motion that lay it on the reference."""
        reference, model = self.reference, ChainCorrespondence(self.assembly.subunits, assembly)
        if not model.blocks:
            raise NothingInCommonError(
                f"{assembly.path} and {self.assembly.path} have no chain in common: no sequence of one resembles a "
                f"sequence of the other. The first has {_chains(assembly)}; the second has {_chains(self.assembly)}."
            )
        chain_map = map_chains(self.assembly, reference.interfaces, model)
        fixed, moving, motion = self._superpose(model, chain_map)
        dockqs = self._score_interfaces(model, chain_map)
        self._untrained |= assembly.untrained
        self.tangled |= assembly.tangled
        if assembly.is_prediction:
            states = self._add_prediction(assembly)
            for ours, theirs in chain_map.items():
                partners = model.pairing(ours, theirs).partners
                merge_states(self._states[ours], partners, states[theirs])

        labels = [subunit.label for subunit in assembly.subunits]
        expected = {frozenset((chain_map[a], chain_map[b])) for a, b in dockqs}
        compared = ComparedModel(
            path=assembly.path,
            chain_map=dict.fromkeys(reference.labels) | {reference.labels[a]: labels[b] for a, b in chain_map.items()},
            rmsd=round(rmsd(fixed, motion.moved(moving)), 3),
            tm_score=round(tm_score(fixed, moving), 4),
            matched_residues=len(fixed),
            interfaces=tuple(
                ComparedInterface(*reference.names(pair), round(dockqs.get(pair, 0.0), 4), reference.kind_of[pair])
                for pair in reference.interfaces
            ),
            other_interfaces=tuple((labels[a], labels[b]) for a, b in assembly.contacts if {a, b} not in expected),
        )
        self.models.append(compared)
        return chain_map, motion

    @property
    def deviations(self) -> list[np.ndarray]:
        """Return each residue's RMS distance from the superposed models, by chain. It is NaN if no model has it."""
        return [
            np.sqrt(squares / np.where(seen, seen, np.nan))
            for squares, seen in zip(self._squares, self._seen, strict=True)
        ]

    @property
    def kept(self) -> list[slice]:
        """Return each chain's rows, without its loose ends."""
        return list(map(kept_rows, self._states))

    def result(self, job: JobModels) -> Comparison:
        reference, subunits, trimmer = self.reference, self.assembly.subunits, self._trimmer
        # The job's names are for its own chains, so not for those of a prediction from elsewhere.
        is_own = any(file.path.resolve() == self.assembly.path.resolve() for file in job.files)
        names = job.names if is_own or not self.assembly.is_prediction else {}
        trims = trimmer.trims(job.name, names) if trimmer else []
        in_job = reference.labels if is_own or not self.models else list(self.models[0].chain_map.values())
        kinds = tuple(self._kind(index, job, in_job) for index in range(len(reference.kinds)))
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
        )

    def _add_prediction(self, prediction: Assembly) -> list[np.ndarray]:
        """Count a prediction toward the trims, and return its states."""
        self._predictions += 1
        self._trimmer = self._trimmer or Trimmer(prediction)
        self._trimmer.add(prediction, states := states_of(prediction))
        return states

    def _kind(self, index: int, job: JobModels, in_job: Sequence[str | None]) -> InterfaceKind:
        """Describe one kind of interface. `in_job` has the job's chain for each of the reference's."""
        pairs, copies = self.reference.kinds[index], self._copies[index]
        name_a, name_b = (job.names.get(in_job[chain] or "", "") for chain in pairs[0])
        return InterfaceKind(
            kind=index + 1,
            pairs=tuple(map(self.reference.names, pairs)),
            contacts=len(self.assembly.contacts[pairs[0]]),
            found_in=sum(map(bool, copies)),
            copies=tuple(copies),
            dockq=tuple(self._dockqs[index]),
            names=(name_a, name_b),
            supplied=sum(any({in_job[a], in_job[b]} <= group for group in job.supplied) for a, b in pairs),
        )

    def _superpose(self, model: ChainCorrespondence, chain_map: ChainMap) -> tuple[np.ndarray, np.ndarray, Motion]:
        """Add to the deviations, and return the matched alpha carbons of both and the motion between them."""
        rows = {ours: model.pairing(ours, theirs).rows.T for ours, theirs in chain_map.items()}
        fixed = [self.assembly.subunits[ours].alphas[rows[ours][0]] for ours in chain_map]
        moving = [model.assembly.subunits[theirs].alphas[rows[ours][1]] for ours, theirs in chain_map.items()]
        motion = superposition(*(points := (np.concatenate(fixed), np.concatenate(moving))))
        for ours, own, theirs in zip(chain_map, fixed, moving, strict=True):
            self._seen[ours][rows[ours][0]] += 1
            self._squares[ours][rows[ours][0]] += np.square(own - motion.moved(theirs)).sum(1)
        return *points, motion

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


def _chains(assembly: Assembly) -> str:
    return listed([f"{subunit.label} ({len(subunit):,} residues)" for subunit in assembly.subunits], 4)
