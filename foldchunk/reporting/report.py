"""This is the public function `report`. docs/judging.md explains the page."""

import datetime
import logging
import math
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import jinja2
from Bio.Data.IUPACData import protein_letters_1to3

from foldchunk.base.errors import InputError, WriteError
from foldchunk.base.files import write_text
from foldchunk.base.units import counted
from foldchunk.base.version import __version__
from foldchunk.comparing import dockq
from foldchunk.comparing.agreement import NothingInCommonError
from foldchunk.comparing.comparison import Given, Paths, Request
from foldchunk.comparing.results import CROSSLINK_DISTANCE, Comparison
from foldchunk.comparing.sources import JobModels
from foldchunk.outputs.file_names import UNTRAINED_NOTICE
from foldchunk.outputs.formats.citations import bibtex_entry, full_citation
from foldchunk.outputs.formats.plots import PLDDT_BANDS
from foldchunk.outputs.scoring.interfaces import DOUBTFUL_IPSAE
from foldchunk.reporting import verdicts
from foldchunk.reporting.drawings import MOST_DRAWN, Draughtsman, pae_scale
from foldchunk.reporting.job_section import JobSection
from foldchunk.reporting.screen import ListedJob, list_jobs_of, screen_headline
from foldchunk.settings.flags import as_path

log = logging.getLogger(__name__)

# These keep the file under the 15 MB or so that mail allows. A drawn residue takes up to 70 bytes, and a pixel 1.
_MOST_JOBS_SHOWN, _MOST_RESIDUES_DRAWN, _MOST_PAE_PIXELS, _WIDEST_PAE = 10, 70_000, 5_000_000, 1000
_MARK = b'<meta name="generator" content="foldchunk'


def report(
    sources: Paths,
    *,
    output: Given | None = None,
    reference: Given | None = None,
    crosslinks: Given | None = None,
    crosslink_distance: float = CROSSLINK_DISTANCE,
) -> Path:
    """Write one HTML file that needs no network, by default report.html, and return its path.

    The arguments are those of `compare`. If some models cannot be read, the rest are shown before the error is raised.
    """
    path = as_path("--output", "report.html" if output is None else output)
    _check_output(path)
    request = Request(sources, reference, crosslinks, crosslink_distance)
    listed = list_jobs_of(request.paths, request.jobs)
    shown = _best_jobs(listed)
    pixels = min(_WIDEST_PAE, math.isqrt(_MOST_PAE_PIXELS // sum(map(_drawn, shown))))
    jobs, known = [job.models for job in shown if job.models], request.known
    draughtsmen = [Draughtsman(pixels, known.assembly if known else None) for _ in shown]
    comparisons, sections = request.compare(jobs, draughtsmen, None), list[JobSection]()
    for job, own, beside, drawn in zip(shown, comparisons, _beside_known(request, jobs), draughtsmen, strict=True):
        if own:
            job.section = len(sections)
            sections.append(JobSection(job, own, beside if beside and beside.models else None, drawn))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise WriteError.at(path, error) from error
    write_text(path, _page(listed, sections, request.paths[0]).encode(errors="replace").decode())
    request.raise_unreadable(comparisons)
    return path


def _beside_known(request: Request, jobs: Sequence[JobModels]) -> Sequence[Comparison | None]:
    try:
        return request.compare(jobs, None, request.known) if request.known else [None] * len(jobs)
    except NothingInCommonError as error:
        if len(jobs) == len(request.jobs):
            raise
        log.warning("--reference concerns none of the jobs that are shown in full. %s", error)
        return [None] * len(jobs)


def _check_output(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"--output names the HTML file, and {path} is a folder.")
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if _MARK not in file.read(1024):
                raise InputError(f"{path} is not a report of foldchunk's, so it is left alone. Give another --output.")


def _drawn(job: ListedJob) -> int:
    return min(MOST_DRAWN, len(job.models.files)) if job.models else 0


def _best_jobs(listed: Sequence[ListedJob]) -> list[ListedJob]:
    """Return the jobs that are shown in full: the best, and as many of the next as the file has room for."""
    shown, residues = list[ListedJob](), 0
    for job in filter(_drawn, listed):
        residues += _drawn(job) * (job.residues or 0)
        if shown and (len(shown) == _MOST_JOBS_SHOWN or residues > _MOST_RESIDUES_DRAWN):
            break
        shown.append(job)
    return shown


def _page(listed: Sequence[ListedJob], sections: Sequence[JobSection], source: Path) -> str:
    loader = jinja2.PackageLoader("foldchunk.reporting", "page")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {"counted": counted, "citation": full_citation, "bibtex": bibtex_entry}
    untrained = any(each.comparison.untrained for each in sections) or any(job.untrained for job in listed)
    return environment.get_template("report.html").render(
        title=source.resolve().name if len(listed) > 1 else sections[0].title,
        jobs=listed if len(listed) > 1 else [],
        screen_answer=screen_headline(listed, untrained),
        sections=sections,
        untrained=UNTRAINED_NOTICE if untrained else "",
        limits={
            "ipsae": DOUBTFUL_IPSAE,
            "drawn": MOST_DRAWN,
            "dockq": dockq.ACCEPTABLE_DOCKQ,
            "clashes": verdicts.MANY_CLASHES,
            "contacts": verdicts.FEW_CONTACTS,
        },
        data={
            "jobs": [each.for_script for each in sections],
            "paeScale": pae_scale(),
            "plddtBands": PLDDT_BANDS,
            "aminoAcids": protein_letters_1to3,
        },
        version=__version__,
        today=datetime.date.today(),
        own_file=lambda name: (files("foldchunk.reporting") / "page" / name).read_text(encoding="utf-8"),
    )
