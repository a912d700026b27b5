"""Constructs: a chain that is written in full, and then cut to ranges or mutated. Numbers count from 1 in the whole."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from foldchunk.protein.features import Ranges, ranges_text

REMEDY = "For a fragment or a mutant, write the chain in full and add range=41-85 or mutations=H50A."


@dataclass(frozen=True, slots=True)
class Construct:
    whole: str
    ranges: Ranges = ()  # in order, with a gap between any two; none for the whole chain
    mutations: tuple[str, ...] = ()  # such as H399A, in order
    numbers: Ranges = ()  # of the residues of `whole`, if it comes from a structure that skips some without naming them

    @property
    def numbering(self) -> Ranges:
        """Return the numbers of the residues that are folded, or nothing if they run from 1 without a gap."""
        return self.ranges or self.numbers

    @property
    def is_changed(self) -> bool:
        return bool(self.ranges or self.mutations)

    @property
    def fragment(self) -> str:
        """Return the sequence cut to its ranges, but not mutated."""
        return self._cut(self.whole)

    @property
    def sequence(self) -> str:
        """Return the sequence as it is folded."""
        return self._cut(self.mutant) if self.mutations else self.fragment

    @property
    def mutant(self) -> str:
        """Return the sequence mutated, but not cut."""
        letters = list(self.whole)
        for mutation in self.mutations:
            letters[int(mutation[1:-1]) - 1] = mutation[-1]
        return "".join(letters)

    @property
    def label(self) -> str:
        """Describe the changes, as in `41-85,100-120 H50A`."""
        return f"{ranges_text(self.ranges)} {','.join(self.mutations)}".strip()

    def labelled(self, name: str) -> str:
        """Return the name with the changes at its end."""
        return name if name.endswith(self.label) else f"{name} {self.label}".strip()

    def _cut(self, letters: str) -> str:
        return "".join(letters[first - 1 : last] for first, last in self.ranges) if self.ranges else letters


@dataclass(frozen=True, slots=True, kw_only=True)
class Chain(Construct):
    """A chain as the input writes it: once and in full, with its name and number of copies."""

    name: str = ""
    copies: int = 1
    max_copies: int = 0  # if each number from `copies` to this is to be a job

    @property
    def construct(self) -> Construct:
        return Construct(self.whole, self.ranges, self.mutations, self.numbers)

    @property
    def full_name(self) -> str:
        return self.labelled(self.name)


def copies_by_sequence(chains: Iterable[Chain]) -> Counter[str]:
    counts = Counter[str]()
    for chain in chains:
        counts[chain.whole] += chain.copies
    return counts
