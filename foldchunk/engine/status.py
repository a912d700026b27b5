"""Find the state of each prediction in an output folder. This only reads, and imports no PyTorch."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Literal

from foldchunk.base.errors import InputError
from foldchunk.base.locks import seems_held
from foldchunk.engine.claims import RANKING, BatchNote, Claims, SearchNote
from foldchunk.engine.ledger import Ledger
from foldchunk.engine.workdir import KeptWork, find_kept
from foldchunk.outputs.file_names import preview_path
from foldchunk.outputs.folder.index import read_results
from foldchunk.outputs.folder.results_table import job_rows
from foldchunk.outputs.results import JobResult, ranking_score
from foldchunk.protein.job_names import safe_name
from foldchunk.protein.prediction import ModelId

State = Literal["waiting", "running", "stopped", "failed", "done"]


@dataclass(frozen=True)
class CheckpointStatus:
    path: Path
    bytes: int
    passes: int
    kind: Literal["checkpoint", "state"]  # a state is what --keep-state leaves
    other_settings: bool  # the latest command cannot use it


@dataclass
class PredictionStatus:
    """Scores are those of the latest pass, and `rank` is the place among the job's finished models so far."""

    job: str
    model: int
    seed: int
    state: State
    model_type: str
    passes: int = 0
    plddt: float | None = None
    ptm: float | None = None
    iptm: float | None = None
    rank: int | None = None
    structure: Path | None = None
    cause: str | None = None  # of a failure
    checkpoints: list[CheckpointStatus] = field(default_factory=list)
    seconds_per_pass: float | None = None  # of its latest pass, while it is unfinished
    seconds_left: float | None = None  # an estimate, if it does not stop early
    changes: str = ""  # the job's mutants and fragments that its name does not show
    job_rank: int | None = None  # a finished job's place in results.csv
    bait_ipsae: float | None = None  # in a screen, the mean ipSAE of bait with prey that gives it that place
    bait_supplied: bool = False  # whether the user supplied that interface


def read_status(outdir: Path) -> list[PredictionStatus]:
    """Return the latest command's predictions in their order, and then whatever else the folder holds.

    The finished jobs of a screen come before all of those, best first.
    """
    if not outdir.exists():
        raise InputError(
            f"{outdir} does not exist. A fold makes it as it starts: if you submitted one, it may still be in the "
            "queue (see `squeue`), or have failed before that (see its slurm-NUMBER.out)."
        )
    claims = Claims(outdir)
    batch = claims.batch() or BatchNote()
    results = {job.name: job for job in read_results(outdir)}
    kept: dict[str, list[KeptWork]] = defaultdict(list)
    for each in find_kept(outdir):
        kept[each.job].append(each)
    statuses = [
        status
        for job in dict.fromkeys([*batch.jobs, *results, *kept])
        for status in _of_job(outdir, job, batch, claims, results.get(job), kept[job])
    ]
    _add_times_left(statuses, claims.pace().jobs)
    _add_job_facts(statuses, outdir, results)
    return sorted(statuses, key=lambda each: (1, 0) if each.bait_ipsae is None else (0, each.job_rank))


def _add_job_facts(statuses: Sequence[PredictionStatus], outdir: Path, results: Mapping[str, JobResult]) -> None:
    rows = {row["job"]: (place, row) for place, row in enumerate(job_rows(outdir, results), 1)}
    for each in statuses:
        if each.state == "done":
            job = results[each.job]
            changed = dict(zip(job.names, job.changes, strict=False))
            each.changes = ", ".join(name for name, own in changed.items() if own and safe_name(own) not in job.name)
            if each.job in rows:
                each.job_rank, row = rows[each.job]
                each.bait_ipsae, each.bait_supplied = row["ipsae_mean"], row["rank_by"].startswith("supplied")


def _add_times_left(statuses: Sequence[PredictionStatus], paces: Mapping[str, tuple[float, int]]) -> None:
    """Give each unfinished prediction the plan's time, corrected by the passes that are being timed now."""
    left = [each for each in statuses if each.job in paces and each.state not in ("done", "failed")]
    ratios = [each.seconds_per_pass / paces[each.job][0] for each in left if each.seconds_per_pass]
    for each in left:
        planned, passes = paces[each.job]
        seconds = each.seconds_per_pass or planned * (median(ratios) if ratios else 1)
        each.seconds_left = seconds * max(0, passes - each.passes)


def _of_job(
    outdir: Path,
    job: str,
    batch: BatchNote,
    claims: Claims,
    results: JobResult | None,
    kept: Sequence[KeptWork],
) -> Iterator[PredictionStatus]:
    planned, search, ranked = batch.models_of(job), claims.search(job) or SearchNote(), claims.done(job, RANKING)
    # An earlier command's result of other settings stays in the folder until it is replaced.
    to_do = set(search.to_do)
    stale = {model for model in planned if model.tag in to_do and not claims.done(job, model.tag)}
    finished = {each.model: each for each in (results.models if results else ()) if ranked or each.model not in stale}
    order = list(finished.values())
    if not (results and results.finished):  # Ranks in the names of an open job's files are an earlier run's.
        order.sort(key=lambda each: -ranking_score(each, batch.rank))
    places = {result.model: place for place, result in enumerate(order, 1)}
    wanted = set() if ranked else set(Ledger(job, planned, claims, batch, finished.get).needed())

    kept_of: dict[ModelId, list[KeptWork]] = defaultdict(list)
    for each in kept:
        kept_of[each.model].append(each)
    for model in dict.fromkeys([*planned, *finished, *(each.model for each in kept if each.holds_work)]):
        status = PredictionStatus(job, model.number, model.seed, "waiting", model.model_type)
        own = kept_of[model]
        key = search.keys.get(model.tag)
        if result := finished.get(model):
            status.state, status.passes, status.rank = "done", result.passes, places[model]
            status.plddt, status.ptm, status.iptm = result.mean_plddt, result.ptm, result.iptm
            status.structure = result.cif_path
        else:
            _fill_unfinished(status, model, claims, [each for each in own if not key or each.belongs_to(key)])
            if status.passes and (preview := preview_path(outdir, job, model)).exists():
                status.structure = preview
        status.checkpoints = [_checkpoint(each, key, result is not None) for each in own if each.holds_work]
        if status.state != "waiting" or status.checkpoints or model in wanted:
            yield status


def _fill_unfinished(status: PredictionStatus, model: ModelId, claims: Claims, kept: Sequence[KeptWork]) -> None:
    claim, begun = claims.path(status.job, model.tag), [each for each in kept if not each.is_state]
    if seems_held(claim):
        status.state = "running"
    elif failure := claims.failure(status.job, model.tag) or claims.failure(status.job):
        status.state, status.cause = "failed", failure.cause
    elif begun or claim.exists():
        status.state = "stopped"
    for each in begun:
        scores = each.scores()
        if (passes := max(scores.passes, each.saved_passes())) >= status.passes:
            status.passes, status.seconds_per_pass = passes, scores.seconds
            status.plddt, status.ptm, status.iptm = scores.plddt, scores.ptm, scores.iptm


def _checkpoint(kept: KeptWork, key: str | None, finished: bool) -> CheckpointStatus:
    other = not kept.is_state and (not kept.belongs_to(key) if key else finished)
    return CheckpointStatus(
        kept.folder, kept.size(), kept.saved_passes(), "state" if kept.is_state else "checkpoint", other
    )
