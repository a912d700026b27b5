"""Find the interfaces that repeat one another, between other copies of the same chains."""

from collections.abc import Iterable, Mapping

from foldchunk.comparing.assembly import Assembly, ChainPair
from foldchunk.comparing.correspondence import ChainCorrespondence
from foldchunk.comparing.dockq import ACCEPTABLE_DOCKQ, ReferenceInterface


def sort_into_kinds(reference: Assembly, interfaces: Mapping[ChainPair, ReferenceInterface]) -> list[list[ChainPair]]:
    """Group the interfaces. The kind with the largest comes first, and that interface first in its kind."""
    itself, kinds = ChainCorrespondence(reference.subunits, reference), []
    left = sorted(interfaces, key=lambda pair: -len(interfaces[pair].contacts))
    while left:
        members = {left[0], *repeats_of(interfaces[left[0]], itself, left)}
        kinds.append([left[0], *sorted(members - {left[0]})])
        left = [pair for pair in left if pair not in members]
    return kinds


def repeats_of(interface: ReferenceInterface, other: ChainCorrespondence, among: Iterable[ChainPair]) -> set[ChainPair]:
    """Return the pairs that repeat the interface acceptably, either way round.

    A chain takes each side of an interface only once, with the partner that repeats it best. That parts neighbours
    from chains that lie across an axis, which can meet with the same few residues.
    """
    scored = [
        (interface.dockq(other, turned), turned, pair)
        for pair in among
        for turned in (pair, pair[::-1])
        if interface.may_be_repeated_by(other, turned)
    ]
    repeats, taken = set(), set[tuple[int, int]]()
    for dockq, turned, pair in sorted(scored, reverse=True):
        if dockq >= ACCEPTABLE_DOCKQ and taken.isdisjoint(enumerate(turned)):
            taken.update(enumerate(turned))
            repeats.add(pair)
    return repeats
