"""Weigh the evidence for each kind of interface, and put the job's answer into words."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from foldchunk.base.text import listed
from foldchunk.base.units import counted
from foldchunk.comparing.results import Comparison, InterfaceKind
from foldchunk.outputs.scoring.interfaces import DOUBTFUL_IPSAE
from foldchunk.protein.chain_names import shortened

SUPPORTED, MIXED, DOUBTFUL, SUPPLIED, UNTESTED = "supported", "mixed", "doubtful", "supplied", "untested"
# Rules of thumb, like that for ipSAE. Fewer clashes are side chains, which relaxation can part.
MANY_CLASHES, FEW_CONTACTS = 100, 10
_CONFIDENCE, _AGREEMENT, _CROSSLINKS = "the network's confidence", "the models' agreement", "crosslinks"
_OBJECTIONS = {_CONFIDENCE: "low confidence", _AGREEMENT: "models disagree", _CROSSLINKS: "crosslinks too long"}


class Share(NamedTuple):
    met: int
    tried: int

    def __str__(self) -> str:
        return f"{self.met:,} of {self.tried:,}" if self.tried else ""

    @property
    def is_enough(self) -> bool:
        return 2 * self.met >= self.tried


class JudgedKind(NamedTuple):
    """This is one row of the table of interfaces."""

    kind: InterfaceKind
    agreeing: Share  # of the models that were set beside the reference
    crosslinks: Share  # of those whose nearest copies are the two chains of one of its interfaces
    is_void: bool  # The model has untrained weights, or passes through itself.
    known_dockq: float | None = None

    @property
    def title(self) -> str:
        names = (
            shortened(name) or f"chain {chain}" for name, chain in zip(self.kind.names, self.kind.pairs[0], strict=True)
        )
        return " with ".join(names)

    @property
    def tests(self) -> dict[str, bool]:
        """Return whether it passes each test that could be made, by the name of its evidence."""
        tests = {}
        if self.kind.ipsae is not None:
            tests[_CONFIDENCE] = self.kind.ipsae >= DOUBTFUL_IPSAE
        if self.agreeing.tried:
            tests[_AGREEMENT] = self.agreeing.is_enough
        if self.crosslinks.tried:
            tests[_CROSSLINKS] = self.crosslinks.is_enough
        return tests

    @property
    def objections(self) -> list[str]:
        faults = {
            "the model passes through itself": self.is_void,
            "chains overlap": self.overlaps,
            "few contacts": self.kind.contacts < FEW_CONTACTS,
        }
        faults |= {_OBJECTIONS[evidence]: not passed for evidence, passed in self.tests.items()}
        return [words for words, applies in faults.items() if applies]

    @property
    def overlaps(self) -> bool:
        return self.kind.clashes >= MANY_CLASHES

    @property
    def verdict(self) -> str:
        passed = self.tests.values()
        if self.kind.supplied:
            return SUPPLIED
        if self.overlaps or self.is_void or (passed and not any(passed)):
            return DOUBTFUL
        return UNTESTED if not passed else MIXED if self.objections else SUPPORTED


def headline(comparison: Comparison, kinds: Sequence[JudgedKind], plddt: float | None) -> str:
    if comparison.untrained:
        return "These structures are random, so they say nothing about the proteins."
    if len(comparison.ranges) == 1:
        return "This is a single chain." + (f" Its mean confidence (pLDDT) is {plddt:.0f} of 100." if plddt else "")
    if not kinds:
        return "No two chains touch."
    if len(kinds) == 1 and kinds[0].verdict == SUPPORTED:
        *others, last = kinds[0].tests
        tests = f"{', '.join(others)} and {last}" if others else last
        return f"The interface of {kinds[0].title} is supported by {tests}."
    if len(kinds) == 1:
        states = {MIXED: "has mixed evidence", SUPPLIED: "was supplied by you", UNTESTED: "could not be tested"}
        return f"The interface of {kinds[0].title} {states.get(kinds[0].verdict, f'is {kinds[0].verdict}')}."
    supported = [each.title for each in kinds if each.verdict == SUPPORTED]
    if not supported:
        return f"None of the {len(kinds):,} kinds of interface is supported."
    titles = [title if count == 1 else f"{title} (in {count} ways)" for title, count in Counter(supported).items()]
    verb = "is" if len(supported) == 1 else "are"
    return f"Of {len(kinds):,} kinds of interface, {len(supported):,} {verb} supported: {listed(titles, 4)}."


def known_remarks(known: Comparison | None) -> Iterator[str]:
    """Yield what `compare --reference` finds: how like the known structure the best model is, and its interfaces."""
    if known is None:
        return
    best, name = known.models[0], known.reference.name
    label = "The best other model" if known.reference_rank == 1 else "The best model"
    yield (
        f"{label} matches {best.matched_residues:,} of the {known.residues:,} residues of {name}, with a TM-score "
        f"of {best.reference_tm_score:.2f} and an RMSD of {best.rmsd:.1f} Å."
    )
    if folded := [kind for kind in known.kinds if kind.dockq[0] is not None]:
        repeated, kinds = sum(bool(kind.copies[0]) for kind in folded), counted(len(folded), "kind")
        yield f"That structure has {kinds} of interface between the folded chains, and the model repeats {repeated}."


def remarks(comparison: Comparison, kinds: Sequence[JudgedKind], labels: Sequence[str]) -> Iterator[str]:
    """Yield the sentences that follow the headline. `labels` names each model, the best first."""
    if comparison.models:
        scores = sorted(f"{model.reference_tm_score:.2f}" for model in comparison.models)
        span, count = " to ".join(dict.fromkeys([scores[0], scores[-1]])), counted(len(scores), "other model")
        yield f"In overall shape, {count} scored {span} against {labels[0]} (TM-score, where 1 means the same)."
    else:
        yield "There is only one model, so it is not known whether others would agree."
    if kinds and all(each.kind.ipsae is None for each in kinds):
        yield "No PAE lies beside these files, so the network's confidence in the interfaces is not known."
    touching = {chain for each in kinds for pair in each.kind.pairs for chain in pair}
    if kinds and (alone := [comparison.label_of(chain) for chain in comparison.ranges if chain not in touching]):
        yield f"These chains touch nothing, so their places mean nothing: {listed(alone)}."
    if elsewhere := sum(bool(model.other_interfaces) for model in comparison.models):
        yield f"In {counted(elsewhere, 'model')}, chains touch that do not touch in {labels[0]}."
    if comparison.unreadable:
        yield f"These models could not be read: {listed([path.name for path in comparison.unreadable])}."
