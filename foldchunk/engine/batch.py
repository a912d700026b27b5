"""Take one copy of the command through a batch: join the folder, check what can be checked, and go round the jobs."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial

from foldchunk.base.errors import Failures, FoldchunkError
from foldchunk.base.locks import still_held
from foldchunk.base.units import counted
from foldchunk.device.setup import warn_of_slow_path
from foldchunk.engine.background import BackgroundWorker
from foldchunk.engine.claims import BatchNote, Goal, Membership, PaceNote
from foldchunk.engine.command import FROM_PYTHON, Command
from foldchunk.engine.identity import command_facts
from foldchunk.engine.job_run import JobRun, Shared
from foldchunk.engine.log_file import LogFile
from foldchunk.engine.plans import Plans
from foldchunk.engine.predict.predictor import Predictor
from foldchunk.engine.preflight import advise_on_cards, check_relaxation, check_run
from foldchunk.engine.preparation import WeightFiles
from foldchunk.engine.ranks import Ranks
from foldchunk.outputs.folder.result_folder import ResultFolder
from foldchunk.outputs.formats.job_files import Heading, load_plotting
from foldchunk.outputs.results import JobResult
from foldchunk.planning.report import Plan
from foldchunk.protein.job import Job
from foldchunk.protein.prediction import Progress
from foldchunk.runtime.memory import frozen_heap
from foldchunk.search.checks import check_options
from foldchunk.search.modes import search_batch
from foldchunk.settings.fold import models_for

log = logging.getLogger(__name__)

LEAST_SECONDS_FOR_HELPERS = 5.0  # A shorter batch would spend longer in starting their processes than they save.
_CLAIM_POLL_SECONDS = 0.25


def run_batch(command: Command, ranks: Ranks, progress: Progress | None, log_file: LogFile) -> list[JobResult]:
    """Go round the jobs until all that is left is in the hands of copies that are alive."""
    listing = command.read_jobs()
    check_options(listing.jobs, command.settings.search)
    with _joined(command, listing.jobs, ranks, progress, log_file) as shared:
        runs = left = [JobRun(job, place, shared) for place, job in enumerate(listing.jobs, 1)]
        worth_helpers = _get_ready(shared, runs)
        _search_for_all(shared, runs, progress)
        while left:
            for run in left:
                shared.membership.confirm()
                with run.failing_alone():
                    if run.search():
                        run.predict(partial(_work_ahead, shared, run, runs) if worth_helpers else lambda: None)
                        run.rank()
                shared.background.raise_failure()
            shared.background.wait()
            shared.background.raise_failure()
            left = [run for run in left if run.waits_for]
            if left and not _wait_for_more(left):
                log.info("Nothing is left to claim. Other workers will finish %s.", counted(len(left), "job"))
                break
        shared.failures.raise_as_one()
        results = [run.result() for run in runs]
    listing.raise_unread()
    return results


@contextmanager
def _joined(
    command: Command, jobs: Sequence[Job], ranks: Ranks, progress: Progress | None, log_file: LogFile
) -> Iterator[Shared]:
    """Hold a place in the output folder. However the block ends, what has been predicted is still written."""
    settings, precision = command.settings, ranks.hardware.precision.name
    note = BatchNote(
        command=command_facts(jobs, settings, precision),
        jobs={
            Heading.of(job, settings.untrained).name: models_for(settings, len(job.chains))[0].model_type
            for job in jobs
        },
        models=[(model.number, model.seed) for model in models_for(settings, len(jobs[0].chains))],
        **vars(Goal.of(settings)),
    )
    background = BackgroundWorker("The process that writes results")
    shared = Shared(
        command=command,
        job_count=len(jobs),
        ranks=ranks,
        plans=Plans(settings, ranks, len(jobs)),
        weights=WeightFiles(settings, progress),
        predictor=Predictor(settings, ranks.stop, progress),
        membership=Membership(command.outdir, command.copy, note, restarted=bool(command.failed)),
        folder=ResultFolder(command.outdir, settings, background.call, suggests_report=command.line != FROM_PYTHON),
        failures=Failures(len(jobs)),
        background=background,
        prefetcher=BackgroundWorker("The process that searches ahead"),
    )
    with shared.membership.held(), shared.folder, frozen_heap(), closing(background):
        log_file.start(shared=not shared.membership.first)
        if not shared.membership.first and not command.failed:
            log.info("Sharing this batch with the other workers that are running this command.")
        try:
            yield shared
        finally:
            shared.prefetcher.close()
            warn_of_slow_path(ranks.kernel_fault)
            shared.predictor.release()
            background.wait()  # A further Ctrl-C ends this too.


def _get_ready(shared: Shared, runs: Sequence[JobRun]) -> bool:
    """Check all that can go wrong before any search or download. Return whether helper processes would save time."""
    command, settings, ranks = shared.command, shared.command.settings, shared.ranks
    if settings.untrained:
        log.warning("UNTRAINED WEIGHTS: these structures are random. They only show that the machinery runs.")
    if shared.plans.on_cpu_unasked:
        log.warning("No GPU was found; running on the CPU.")
    if settings.overwrite_existing_results:
        log.info("Finished models are computed again. To resume this run, leave --overwrite-existing-results out.")
    check_relaxation(settings)
    plan_of: dict[JobRun, Plan] = {}
    for run in runs:
        try:
            plan_of[run] = shared.plans.of(run.job)[1]
        except FoldchunkError as error:
            if run is not runs[0] and not run.has_results():
                log.warning("A later job will fail. %s", str(error))
    if not plan_of:
        return False
    runnable, plans = [run.job for run in plan_of], list(plan_of.values())
    check_run(settings, runnable, plans, command.outdir, ranks.processes_on_node)
    ranks.get_ready()
    advise_on_cards(command, ranks.placement, ranks.hardware, runnable)
    paces = {
        run.name: (plan.total_seconds / plan.max_passes, plan.max_passes // plan.predictions)
        for run, plan in plan_of.items()
    }
    shared.membership.claims.note_pace(PaceNote(paces))
    seconds = sum(plan.estimated_seconds_per_pass * plan.max_passes for plan in plans)
    return sum(plan.predictions for plan in plans) > 1 and seconds >= LEAST_SECONDS_FOR_HELPERS


def _search_for_all(shared: Shared, runs: Sequence[JobRun], progress: Progress | None) -> None:
    options = shared.command.settings.search
    if options.uses_mmseqs and (runs := [run for run in runs if shared.plans.can_run(run.job) or run.has_results()]):
        shared.weights.fetch(runs[0].models)  # Missing weights should not come to light after hours of searching.
        search_batch([run.job for run in runs], options, progress)


def _work_ahead(shared: Shared, run: JobRun, runs: Sequence[JobRun]) -> None:
    """Have results written and the next job prepared, while the cards predict for this job."""
    settings = shared.command.settings
    shared.background.start(partial(load_plotting, settings))
    if run.place < len(runs) and settings.search.msa_mode != "single_sequence":
        following = runs[run.place]  # Places count from 1.
        if following.models == run.models:  # Other weights may have to be downloaded, which shows a bar.
            following.search_ahead()


def _wait_for_more(runs: Sequence[JobRun]) -> bool:
    """Return whether another copy has let go of something. Wait for that, if predictions may follow its work."""
    claims = [path for run in runs for path in run.waits_for]
    if len(list(still_held(claims))) < len(claims):
        return True
    awaited = next((run for run in runs if run.awaits_first or not run.prepared), None)
    if awaited is None:
        return False
    log.info("%s: waiting for another worker's %s", awaited.name, "first prediction" if awaited.prepared else "search")
    while len(list(still_held(claims))) == len(claims):
        time.sleep(_CLAIM_POLL_SECONDS)
    return True
