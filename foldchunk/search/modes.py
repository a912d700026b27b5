"""Choose the searchers that the options ask for."""

from collections.abc import Sequence

from foldchunk.protein.job import Job
from foldchunk.protein.prediction import Progress
from foldchunk.search.hmmer import Hmmer
from foldchunk.search.mmseqs import Mmseqs
from foldchunk.search.searcher import Needs, Searcher, chains_to_search
from foldchunk.search.server import Server
from foldchunk.settings.alignments import MMSEQS_MODES, SERVER_MODES, AlignmentOptions

_LOCAL: dict[str | None, type[Mmseqs | Hmmer]] = {**dict.fromkeys(MMSEQS_MODES, Mmseqs), "jackhmmer": Hmmer}
_OF_MODE: dict[str | None, type[Searcher]] = {**dict.fromkeys(SERVER_MODES, Server), **_LOCAL}


def searchers_for(options: AlignmentOptions, batch: str = "") -> tuple[Searcher | None, Searcher | None]:
    """Return the searcher for alignments, and the one for template hits. Refuse if either lacks a file or a program."""
    searcher = _OF_MODE[options.msa_mode](options, batch) if options.searches else None
    return searcher, Hmmer(options, batch) if options.template_database else searcher


def search_batch(jobs: Sequence[Job], options: AlignmentOptions, progress: Progress | None) -> None:
    if chains_to_search(jobs, options) and (searcher := searchers_for(options)[0]):
        searcher.search_batch(jobs, progress)


def local_needs(jobs: Sequence[Job], options: AlignmentOptions) -> Needs | None:
    """Return what to ask a cluster for, if these jobs need a search of the user's own databases."""
    chains = chains_to_search(jobs, options)
    return _LOCAL[options.msa_mode].needs(options, len(chains)) if chains and options.msa_mode in _LOCAL else None
