"""One complex to fold."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from itertools import accumulate, repeat
from itertools import chain as concatenate
from operator import mul
from pathlib import Path
from typing import Any

from foldchunk.base.errors import InputError
from foldchunk.protein.chain_names import naming
from foldchunk.protein.constructs import Construct
from foldchunk.protein.features import Ranges
from foldchunk.protein.limits import MAX_NAME_LENGTH, MAX_RESIDUES, check_size
from foldchunk.protein.words import HeaderOptions
from foldchunk.protein.written import Chain, with_words_applied

_TERMS_SHOWN = 100


@dataclass(frozen=True)
class Job:
    """One complex to fold. Alignments and templates stay on disk until features are made."""

    name: str
    chains: tuple[str, ...]  # as they are folded, in input order, copies repeated
    description: str
    source: Path
    template_slots: int = 0  # the most template slots that the input itself can fill
    needs_search: bool = True  # whether some chain comes without an alignment
    a3m: Path | None = None
    features_file: Path | None = None
    template_path: Path | None = None
    json_entry: int | None = None  # which job of `source` holds alignments or templates for this one
    names: tuple[str, ...] = ()  # the user's name for each of `chains`, or ""
    copies: tuple[int, ...] = ()  # for each chain as the input writes it
    fasta: Path | None = None  # where a sample sheet says that the chains are
    constructs: tuple[Construct, ...] = ()  # for each of `chains`, if any is cut or mutated
    most_copies: tuple[int, ...] = ()  # like `copies`, while the job still stands for a series of jobs
    bait: "Job | None" = None  # It may bring alignments and templates of its own.
    bait_entries: int = 0  # how many of the chains as written are the bait's
    is_a_part: bool = False  # of the complex that its file describes
    batch: str = field(default="", compare=False)  # shared by the jobs of one reading of an input, if it has several

    def __post_init__(self) -> None:
        check_size(f"{self.source}, job {self.name}", len(self.chains), sum(map(len, self.chains)))
        object.__setattr__(self, "names", self.names or ("",) * len(self.chains))
        object.__setattr__(self, "copies", self.copies or (1,) * len(self.chains))

    @classmethod
    def of(cls, name: str, written: Sequence[Chain], description: str, source: Path, **fields: Any) -> "Job":
        return cls(
            name, description=description, source=source, **_repeated(f"{source}, job {name}", written), **fields
        )

    @property
    def distinct_chains(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.chains))

    @property
    def written(self) -> list[Chain]:
        chains, most = [], self.most_copies or (0,) * len(self.copies)
        for at, copies, most_copies in zip(accumulate(self.copies, initial=0), self.copies, most, strict=False):
            own = self.constructs[at] if self.constructs else Construct(self.chains[at])
            chains.append(Chain(own.whole, self.names[at], copies, most_copies, own.ranges, own.mutations))
        return chains

    @property
    def whole(self) -> "Job":
        """With its chains in full and unchanged, as they are searched."""
        if not self.constructs:
            return self
        chains = tuple(each.whole for each in self.constructs)
        if sum(map(len, chains)) > MAX_RESIDUES:  # A search needs no more than one copy of each, and a second.
            chains = (*dict.fromkeys(chains), chains[0])
            return replace(self, chains=chains, names=(), copies=(), constructs=())
        return replace(self, chains=chains, constructs=())

    @property
    def ranges(self) -> tuple[Ranges, ...]:
        return tuple(each.ranges for each in self.constructs)

    @property
    def bait_chains(self) -> int:
        return sum(self.copies[: self.bait_entries])

    @property
    def composition(self) -> str:
        """Such as `12 × capsid (183) + 2 × portal 41-552 (512) = 3,220 residues`."""
        names = {chain: name for chain, name in zip(self.chains[::-1], self.names[::-1], strict=True) if name}
        kinds = zip(self.chains, [each.label for each in self.constructs] or repeat(""), strict=False)
        counts, terms = list(Counter(kinds).items()), []
        for (chain, label), count in counts[:_TERMS_SHOWN]:
            name = names.get(chain) or (chain if len(chain) <= 11 else chain[:8] + "...")
            terms.append(f"{count:,} × {name}{f' {label}' * (not name.endswith(label))} ({len(chain):,})")
        if rest := sum(count for _, count in counts[_TERMS_SHOWN:]):
            terms.append(f"{rest:,} more")
        return f"{' + '.join(terms)} = {sum(map(len, self.chains)):,} residues"

    def naming(self) -> AbstractContextManager[None]:
        """In the block, messages call this job's chains by their letters and names."""
        return naming(
            self.names, self.chains, *zip(*((each.fragment, each.whole) for each in self.constructs), strict=True)
        )

    def with_chains(self, written: Sequence[Chain], place: str = "") -> "Job":
        return replace(self, **_repeated(place or f"{self.source}, job {self.name}", written))

    def with_words(self, words: HeaderOptions, place: str) -> "Job":
        """These in place of the input's own."""
        if self.features_file and words.copies is not None:
            raise InputError(f"{self.source} holds finished features, so --copies cannot change its chains.")
        return self.with_chains(with_words_applied(place, self.written, words), place) if words else self

    def with_constructs_named(self) -> "Job":
        """Where one name covers different constructs, each gets its label."""
        kinds = Counter(name for name, _ in set(zip(self.names, self.constructs, strict=False)))
        names = (
            f"{name} {each.label}".strip() if name and kinds[name] > 1 else name
            for name, each in zip(self.names, self.constructs, strict=False)
        )
        return replace(self, names=tuple(names)) if self.constructs else self


def _repeated(place: str, written: Sequence[Chain]) -> dict[str, Any]:
    copies, folded = tuple(chain.copies for chain in written), [chain.construct.sequence for chain in written]
    check_size(place, sum(copies), sum(map(mul, map(len, folded), copies)))

    def repeated(values: Iterable[Any]) -> tuple[Any, ...]:
        return tuple(concatenate.from_iterable(map(repeat, values, copies)))

    is_changed = any(chain.ranges or chain.mutations for chain in written)
    most = tuple(chain.most_copies for chain in written)
    return {
        "chains": repeated(folded),
        "names": repeated(_label(chain.name) for chain in written),
        "copies": copies,
        "constructs": repeated(chain.construct for chain in written) if is_changed else (),
        "most_copies": most if any(most) else (),
    }


def _label(name: str) -> str:
    """Printable, and on one line. Of a long header, the first word."""
    words = "".join(c if c.isprintable() else " " for c in name[:1000]).split()
    whole = " ".join(words)
    return whole if len(whole) <= MAX_NAME_LENGTH else words[0][:MAX_NAME_LENGTH]
