"""One complex to fold."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from pathlib import Path
from typing import Any

from foldchunk.base.errors import InputError
from foldchunk.protein.chain_names import naming
from foldchunk.protein.constructs import Chain, Construct
from foldchunk.protein.header_options import HeaderOptions, apply_options
from foldchunk.protein.limits import MAX_NAME_LENGTH, MAX_RESIDUES, check_size

_TERMS_SHOWN = 100


@dataclass(frozen=True)
class Job:
    """One complex to fold. Alignments and templates stay on disk until features are made."""

    name: str
    input_chains: tuple[Chain, ...]  # each once, as the input writes it
    description: str
    source: Path
    template_slots: int = 0  # the most template slots that the input itself can fill
    needs_search: bool = True  # whether some chain comes without an alignment
    template_dates: tuple[tuple[str, str], ...] = ()  # whole sequences, with the last release date for their hits
    a3m: Path | None = None
    features_file: Path | None = None
    template_path: Path | None = None
    json_entry: int | None = None  # which job of `source` holds alignments or templates for this one
    fasta: Path | None = None  # where a sample sheet says that the chains are
    bait: "Job | None" = None  # Its chains come first. It may bring alignments and templates of its own.
    is_a_part: bool = False  # of the complex that its file describes
    plain_name: str = ""  # the name without its ranges and mutations, by which the user's other files may know it
    batch: str = field(default="", compare=False)  # shared by the jobs of one reading of an input, if it has several

    def __post_init__(self) -> None:
        check_chains(f"{self.source}, job {self.name}", self.input_chains)

    @classmethod
    def of(cls, name: str, chains: Iterable[Chain], description: str, source: Path, **fields: Any) -> "Job":
        return cls(name, _with_short_names(chains), description, source, **fields)

    @cached_property
    def chains(self) -> tuple[str, ...]:
        """Return the sequences as they are folded, in input order and with copies repeated."""
        return self._for_each_copy(lambda chain: chain.sequence)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Return the user's name for each of `chains`, with its changes, or "" where it has neither."""
        return self._for_each_copy(lambda chain: chain.full_name)

    @cached_property
    def constructs(self) -> tuple[Construct, ...]:
        """Return the construct of each of `chains`, or nothing if no chain is cut, mutated or has gaps."""
        needed = any(chain.is_changed or chain.numbers for chain in self.input_chains)
        return self._for_each_copy(lambda chain: chain.construct) if needed else ()

    def _for_each_copy(self, value_of: Callable[[Chain], Any]) -> tuple[Any, ...]:
        return tuple(value for chain in self.input_chains for value in repeat(value_of(chain), chain.copies))

    @property
    def is_changed(self) -> bool:
        return any(chain.is_changed for chain in self.input_chains)

    @property
    def template_cutoffs(self) -> dict[str, str]:
        """Return the earliest of the `template_dates` that this job or its bait gives each of its whole chains."""
        dates = sorted([*self.template_dates, *(self.bait.template_dates if self.bait else ())], reverse=True)
        return {whole: date for whole, date in dates if any(chain.whole == whole for chain in self.input_chains)}

    @property
    def distinct_chains(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.chains))

    @property
    def whole(self) -> "Job":
        """Return this job with its chains in full and unchanged, as they are searched."""
        if not self.is_changed:
            return self
        chains = [replace(chain, ranges=(), mutations=()) for chain in self.input_chains]
        if sum(len(chain.whole) * chain.copies for chain in chains) > MAX_RESIDUES:
            # A search needs no more than one copy of each, and a second.
            distinct = list(dict.fromkeys(chain.whole for chain in chains))
            chains = [Chain(sequence) for sequence in (*distinct, distinct[0])]
        return replace(self, name=self.plain_name or self.name, input_chains=tuple(chains))

    @property
    def bait_chains(self) -> int:
        return sum(chain.copies for chain in self.input_chains[: len(self.bait.input_chains)]) if self.bait else 0

    @property
    def composition(self) -> str:
        """Describe the chains, as in `12 × capsid (183) + 2 × portal 41-552 (512) = 3,220 residues`."""
        names = {chain.sequence: chain.name for chain in reversed(self.input_chains) if chain.name}
        counts, terms = list(Counter(self._for_each_copy(lambda chain: chain.construct)).items()), []
        for construct, count in counts[:_TERMS_SHOWN]:
            chain = construct.sequence
            name = names.get(chain) or (chain if len(chain) <= 11 else chain[:8] + "...")
            terms.append(f"{count:,} × {construct.labelled(name)} ({len(chain):,})")
        if rest := sum(count for _, count in counts[_TERMS_SHOWN:]):
            terms.append(f"{rest:,} more")
        return f"{' + '.join(terms)} = {sum(map(len, self.chains)):,} residues"

    def naming(self) -> AbstractContextManager[None]:
        """Make messages within the block call this job's chains by their letters and names."""
        return naming(
            self.names, self.chains, *zip(*((each.fragment, each.whole) for each in self.constructs), strict=True)
        )

    def with_chains(self, chains: Iterable[Chain], **fields: Any) -> "Job":
        return replace(self, input_chains=_with_short_names(chains), **fields)

    def with_options(self, options: HeaderOptions, place: str) -> "Job":
        """Return this job with the given copies, ranges and mutations."""
        if options == HeaderOptions():
            return self
        if self.features_file and options.copies is not None:
            raise InputError(f"{self.source} holds finished features, so --copies cannot change its chains.")
        chains = apply_options(place, self.input_chains, options)
        check_chains(place, chains)
        return self.with_chains(chains)


def check_chains(place: str, chains: Sequence[Chain]) -> None:
    """Refuse chains that, with all their copies, pass the limits for one job."""
    residues = sum(len(chain.sequence) * chain.copies for chain in chains)
    check_size(place, sum(chain.copies for chain in chains), residues)


def _with_short_names(chains: Iterable[Chain]) -> tuple[Chain, ...]:
    return tuple(
        chain if (name := _short_name(chain.name)) == chain.name else replace(chain, name=name) for chain in chains
    )


def _short_name(name: str) -> str:
    """Return the name printable and on one line, or only its first word if it is long."""
    printable = name if name.isprintable() else "".join(c if c.isprintable() else " " for c in name[:1000])
    words = printable[:1000].split()
    whole = " ".join(words)
    return whole if len(whole) <= MAX_NAME_LENGTH else words[0][:MAX_NAME_LENGTH]
