"""What every way of searching offers: the MSA server, MMseqs2 and HMMER."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from foldchunk.base.text import Source
from foldchunk.msa.alignment import Evidence
from foldchunk.protein.features import Origin
from foldchunk.protein.job import Job
from foldchunk.protein.prediction import Progress
from foldchunk.search.cache import Cache, date_of
from foldchunk.search.hits import Hit
from foldchunk.settings.alignments import AlignmentOptions

Hits = dict[str, list[Hit]]


class Needs(NamedTuple):
    """These are the allowances that a search is given on a cluster."""

    cores: int
    memory_bytes: int
    seconds: float


class Searcher(ABC):
    """A searcher answers from the search cache where it can. Making one checks that it has what it needs."""

    structure_of: Callable[[Hit], Source] | None = None  # where its hits' structures are, if it knows
    most_hits: int | None = None  # worth trying, where each structure is costly to get

    def __init__(self, options: AlignmentOptions, batch: str = "") -> None:
        self._options, self._batch, self._cache = options, batch, Cache(options.cache_dir)
        self.origins: dict[str, list[Origin]] = defaultdict(list)  # of what it has given for each chain

    def search_batch(self, jobs: Sequence[Job], progress: Progress | None) -> None:  # noqa: B027
        """Fill the cache for all these jobs, if that is quicker than searching for one after another."""

    @abstractmethod
    def alignments(self, job: Job, chains: Sequence[str], *, to_save: bool) -> Evidence:
        """Return the rows for these chains of the job. With `to_save`, they may later serve other complexes."""

    @abstractmethod
    def template_hits(self, chains: Sequence[str], evidence: Evidence) -> Hits | None:
        """Return each chain's hits, the best first, or None if it has no database of structures."""

    def _note_origin(
        self, chain: str, cached: Path, tool: str, version: str, databases: Iterable[str], **more: Any
    ) -> None:
        mode = self._options.msa_mode or ""
        self.origins[chain].append(Origin(mode, tool, version, list(databases), date_of(cached), **more))


def chains_to_search(jobs: Sequence[Job], options: AlignmentOptions) -> list[str]:
    """Return each whole chain once. A job that brings its own alignments may still lack templates."""
    wanting = (job for job in jobs if job.needs_search or (options.wants_template_hits and not job.features_file))
    return list(dict.fromkeys(chain for job in wanting for chain in job.whole.distinct_chains))
