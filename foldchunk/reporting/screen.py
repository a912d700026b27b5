"""List all the jobs of some output folders, those that failed included, the best first."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from foldchunk.base.text import listed, split_name, visible_files
from foldchunk.base.units import counted
from foldchunk.comparing.own_scores import DAMAGE, json_beside
from foldchunk.comparing.sources import DamagedArchive, FoldedFile, JobModels
from foldchunk.engine.status import read_status
from foldchunk.outputs.file_names import Kind
from foldchunk.outputs.folder.results_table import job_rows
from foldchunk.outputs.formats.batch_tables import with_copies
from foldchunk.outputs.formats.job_files import UNTRAINED_SUFFIX
from foldchunk.outputs.scoring.interfaces import DOUBTFUL_IPSAE
from foldchunk.protein.chain_names import shortened

_NOT_FINISHED = "Not finished."


@dataclass
class ListedJob:
    name: str
    models: JobModels | None = None
    names: str = ""  # of its chains
    residues: int | None = None
    ipsae: float | None = None  # with a bait, the mean for bait with prey; otherwise the best model's highest
    iptm: float | None = None
    plddt: float | None = None
    note: str = ""  # why it has no scores, or why they are no evidence
    has_failed: bool = False
    is_of_bait: bool = False
    untrained: bool = False
    section: int | None = None  # its place among the jobs that are shown in full


def list_jobs_of(sources: Sequence[Path], jobs: Sequence[JobModels]) -> list[ListedJob]:
    by_folder: dict[Path | None, dict[str, JobModels]] = defaultdict(dict)
    found = []
    for job in jobs:
        if isinstance(first := job.files[0], FoldedFile):
            by_folder[first.outdir][job.name] = job
        elif isinstance(first, DamagedArchive):
            found.append(ListedJob(job.name, job, note="Its zip file cannot be read."))
        else:
            found.append(_of_another_program(job) if len(jobs) > 1 else ListedJob(job.name, job))
    for folder in {source.resolve(): source for source in sources if source.is_dir()}.values():
        found += _of_folder(folder, by_folder[folder], {job.name for job in jobs})
    counts = Counter(job.name for job in found)
    for each in found:
        if counts[each.name] > 1 and each.models:
            each.name = f"{each.models.files[0].path.parent.resolve().name}/{each.name}"
    return sorted(
        found, key=lambda job: (bool(job.note), *(-(score or 0) for score in (job.ipsae, job.iptm, job.plddt)))
    )


def screen_headline(jobs: Sequence[ListedJob], untrained: bool) -> str:
    scored = [job for job in jobs if job.ipsae is not None and not job.note]
    hits = [f"{job.name} ({job.ipsae:.2f})" for job in scored if (job.ipsae or 0) >= DOUBTFUL_IPSAE]
    answer = f"There are {len(jobs):,} jobs."
    if scored and not untrained:
        verb, best = "has" if len(hits) < 2 else "have", f": {listed(hits, 3)}" if hits else ""
        confident = f"an interface with an ipSAE of at least {DOUBTFUL_IPSAE}"
        answer = f"Of {len(jobs):,} jobs, {len(hits) or 'none'} {verb} {confident}{best}."
    elif not untrained and (top := jobs[0]).plddt:
        score = f"an ipTM of {top.iptm:.2f}" if top.iptm else f"a pLDDT of {top.plddt:.0f}"
        answer = f"Of {len(jobs):,} jobs, the most confident is {top.name}, with {score}."
    failed, waiting = sum(job.has_failed for job in jobs), sum(job.note == _NOT_FINISHED for job in jobs)
    answer += f" {counted(failed, 'job')} failed." if failed else ""
    return answer + (f" Not finished: {counted(waiting, 'job')}." if waiting else "")


def _of_folder(folder: Path, own: dict[str, JobModels], known: set[str]) -> Iterator[ListedJob]:
    rows, causes = {row["job"]: row for row in job_rows(folder, own)}, dict[str, str | None]()
    for status in read_status(folder):
        causes[status.job] = causes.get(status.job) or status.cause
    if (folder / "config.json").exists():  # ColabFold writes a job's alignment before it predicts.
        causes |= {
            stem: None
            for stem, suffix in map(split_name, visible_files(folder))
            if suffix == ".a3m" and stem not in known
        }
    for name, cause in causes.items():
        if (row := rows.get(name)) and name in own:
            is_of_bait = row["ipsae_mean"] is not None
            ipsae, note = row["ipsae_mean" if is_of_bait else "ipsae"], "You supplied this interface."
            is_supplied = row["rank_by"].startswith("supplied") or (row["supplied"] and ipsae is None)
            scores = row["residues"], ipsae, row["iptm"], row["plddt"]
            yield ListedJob(
                name,
                own.get(name),
                _chains_of(own[name]),
                *scores,
                note if is_supplied else "",
                is_of_bait=is_of_bait,
                untrained=name.endswith(UNTRAINED_SUFFIX),
            )
        else:
            yield ListedJob(
                name, own.get(name), note=f"Failed: {cause}" if cause else _NOT_FINISHED, has_failed=bool(cause)
            )


def _of_another_program(job: JobModels) -> ListedJob:
    """Take the scores that ColabFold wrote for the best model. Its own ipSAE has another cutoff, so it is left out."""
    entry, scores = ListedJob(job.name, job), json_beside(job.files[0].path, Kind.SCORES)
    with suppress(*DAMAGE):
        entry.residues, entry.plddt = len(scores["plddt"]), fmean(scores["plddt"])
        entry.iptm = float(scores["iptm"])
    return entry


def _chains_of(job: JobModels) -> str:
    return with_copies(list(map(shortened, job.names.values())))
