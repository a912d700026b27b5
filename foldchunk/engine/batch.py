"""One copy's way through a batch: what its jobs share, their plans, and the loop over them."""

import logging
import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial

from foldchunk.base.errors import Failures, FoldchunkError, InputError, StoppedError, WriteError
from foldchunk.base.locks import still_held
from foldchunk.base.units import counted, format_duration
from foldchunk.device.setup import warn_of_slow_path
from foldchunk.distributed.signals import StopRequest
from foldchunk.engine.claims import BatchNote, Claims, Goal, Membership, PaceNote
from foldchunk.engine.clerk import Clerk
from foldchunk.engine.command import Command
from foldchunk.engine.identity import command_facts
from foldchunk.engine.job.search import prepare_ahead
from foldchunk.engine.job.state import JobState
from foldchunk.engine.job.turn import advance
from foldchunk.engine.log_file import LogFile
from foldchunk.engine.predict.predictor import Predictor
from foldchunk.engine.preflight import advise_on_cards, check_relaxation, check_run
from foldchunk.engine.preparation import WeightFiles
from foldchunk.engine.ranks import Ranks
from foldchunk.engine.scribe import Scribe
from foldchunk.outputs.folder.result_folder import ResultFolder
from foldchunk.outputs.results import JobResult
from foldchunk.planning.hardware import Hardware
from foldchunk.planning.report import Plan, add_options, describe, require_fit
from foldchunk.planning.schedule import MemoryPlan, choose
from foldchunk.planning.speed import Forecaster
from foldchunk.planning.workload import workload_of_job
from foldchunk.protein.job import Job
from foldchunk.protein.prediction import Progress
from foldchunk.runtime.memory import frozen_heap
from foldchunk.search.checks import check_options

log = logging.getLogger(__name__)

# With no GPU and no --device, a longer job is refused: its passes would take from many minutes to days.
MAX_RESIDUES_ON_UNASKED_CPU = 400
LEAST_SECONDS_FOR_HELPERS = 5.0  # A shorter batch would spend longer in starting their processes than they save.
_CLAIM_POLL_SECONDS = 0.25


class Batch:
    def __init__(self, command: Command, ranks: Ranks, stop: StopRequest, progress: Progress | None) -> None:
        self.command, self.settings, self.ranks, self.stop = command, command.settings, ranks, stop
        self.predictor = Predictor(self.settings, stop, progress)
        self.claims, self.weights = Claims(command.outdir), WeightFiles(self.settings, progress)
        hardware = ranks.hardware
        self.precision = hardware.precision.name
        self._listing = command.read_jobs()
        self.clerk = Clerk(
            "The process that writes results", partial(Scribe, command.outdir, self.settings), Scribe.warm_up
        )
        self.scout = Clerk("The process that searches ahead", partial(replace, self.settings))
        self._folder = ResultFolder(command.outdir, self.settings, partial(self.clerk.call, Scribe.draw_pairs))
        self._states: list[JobState] = []
        self._places = {job.name: place for place, job in enumerate(self._listing.jobs)}
        self.size = len(self._listing.jobs)
        self._failures, self._worth_helpers = Failures(self.size), False
        self._introduced: JobState | None = None
        self._forecasters: dict[Hardware, Forecaster] = {}  # Kernels and links are checked after the first plans.
        self._plans: dict[str, tuple[MemoryPlan, Plan]] = {}

    def run(self, log_file: LogFile) -> list[JobResult]:
        command, settings, jobs = self.command, self.settings, self._listing.jobs
        check_options(jobs, settings.search)
        folder = self._folder
        self._states = states = [JobState(self, job, folder.writer_for(job)) for job in jobs]
        note = BatchNote(
            command=command_facts(jobs, settings, self.precision),
            jobs={state.name: state.models[0].model_type for state in states},
            models=[(model.number, model.seed) for model in states[0].models],
            **vars(Goal.of(settings)),
        )
        self.membership = membership = Membership(command.outdir, command.copy, note, restarted=bool(command.failed))
        with membership.held(), folder, frozen_heap(), self._with_clerks():
            log_file.start(shared=not membership.first)
            if not membership.first and not command.failed:
                log.info("Sharing this batch with the other copies of the command that are running.")
            try:
                self._get_ready(states)
                results = self._work_through()
            finally:
                warn_of_slow_path(self.ranks.kernel_fault)
                self.predictor.release()
            if any(job.finished and len(job.models) > 1 for job in results):
                log.info("To see whether the models agree: foldchunk compare %s", shlex.quote(str(command.outdir)))
        self._listing.raise_unread()
        return results

    def plan(self, job: Job, with_options: bool = False) -> tuple[MemoryPlan, Plan]:
        """The plan that `foldchunk plan` prints, or the reason why the job cannot run.

        The options for other numbers of GPUs are slow to work out, and only a result's record needs them.
        """
        schedule, hardware = self.settings.schedule, self.ranks.hardware
        if hardware not in self._forecasters:
            self._forecasters[hardware] = Forecaster(hardware)
        forecaster = self._forecasters[hardware]
        if job.name not in self._plans or self._plans[job.name][0].hardware != hardware:
            memory = choose(workload_of_job(job, self.settings, self.size), hardware, schedule)
            self._plans[job.name] = memory, replace(describe(memory, schedule, forecaster), composition=job.composition)
        memory, plan = self._plans[job.name]
        self._require_runnable(plan)
        if with_options and not plan.options:
            self._plans[job.name] = memory, add_options(plan, memory, schedule, forecaster)
        return self._plans[job.name]

    def plan_with_msa(self, job: Job, max_msa: tuple[int, int]) -> Plan:
        workload = workload_of_job(job, replace(self.settings, max_msa=max_msa), self.size)
        return describe(choose(workload, self.ranks.hardware, self.settings.schedule), self.settings.schedule)

    def can_run(self, job: Job) -> bool:
        with suppress(FoldchunkError):
            return bool(self.plan(job))
        return False

    def work_ahead_of(self, state: JobState) -> None:
        """The cards are about to predict for this job. Meanwhile, results are written and the next job is prepared."""
        if not self._worth_helpers:
            return
        self.clerk.start()
        options, place = self.settings.search, self._places[state.job.name]
        for following in self._states[place + 1 : place + 2] if options.msa_mode != "single_sequence" else ():
            if following.models == state.models:  # Other weights may have to be downloaded, which shows a bar.
                prepare_ahead(following)

    def note_change(self) -> None:
        self._folder.note_change()

    @contextmanager
    def attending(self, state: JobState) -> Iterator[None]:
        """An error in the block fails this job alone, unless it dooms every later one."""
        try:
            with _as_this_jobs_failure():
                yield
        except FoldchunkError as error:
            self.membership.confirm()  # The folder's new owner may be the cause, and must not be told of this.
            if state.given_up and not isinstance(error, StoppedError):
                return
            state.give_up(None if isinstance(error, StoppedError) else error)
            if isinstance(error, WriteError) and error.disk_is_full:
                raise  # Every later job would be computed, and then lost.
            self._failures.add(state.job.name, error)

    def introduce(self, state: JobState) -> None:
        """Say which job the log speaks of next."""
        if self._introduced is not state:
            self._introduced, job = state, state.job
            line = "Query %d/%d: %s (length %d)"  # ColabFold's, which other programs parse
            residues = sum(map(len, job.chains))
            log.info(line, self._places[job.name] + 1, self.size, state.name, residues, extra={"query": True})
            log.info("%s: %s", state.name, job.composition)

    @property
    def _on_cpu_unasked(self) -> bool:
        hardware = self.ranks.hardware
        return not hardware.card.gpu and self.settings.device is None

    def _require_runnable(self, plan: Plan) -> None:
        if self.settings.memory_limit:
            require_fit(plan)
        if self._on_cpu_unasked and plan.residues > MAX_RESIDUES_ON_UNASKED_CPU:
            raise InputError(
                f"No GPU was found, and {plan.name} has {plan.residues:,} residues: an estimated "
                f"{format_duration(plan.estimated_seconds_per_pass)} for each pass on this CPU. "
                "`foldchunk doctor` says why there is no GPU; --device cpu runs it anyway."
            )
        require_fit(plan)

    def _get_ready(self, states: Sequence[JobState]) -> None:
        """All that can go wrong before any search or download."""
        command, settings, ranks = self.command, self.settings, self.ranks
        if settings.untrained:
            log.warning("UNTRAINED WEIGHTS: these structures are random. They only show that the machinery runs.")
        if self._on_cpu_unasked:
            log.warning("No GPU was found; running on the CPU.")
        if settings.overwrite_existing_results:
            log.info("Finished models are computed again. To resume this run, leave --overwrite-existing-results out.")
        check_relaxation(settings)
        plans: list[Plan] = []
        runnable: list[Job] = []
        for state in states:
            try:
                plans.append(self.plan(state.job)[1])
                runnable.append(state.job)
            except FoldchunkError as error:
                if state is not states[0] and not state.has_results():
                    log.warning("A later job will fail. %s", str(error))
        if plans:
            check_run(settings, runnable, plans, command.outdir, ranks.processes_on_node)
            ranks.get_ready()
            advise_on_cards(command, ranks.placement, ranks.hardware, runnable)
            planned = {plan.name: plan for plan in plans}
            paces = {
                state.name: (plan.total_seconds / plan.max_passes, plan.max_passes // plan.predictions)
                for state in states
                if (plan := planned.get(state.job.name))
            }
            self.claims.note_pace(PaceNote(paces))
            seconds = sum(plan.estimated_seconds_per_pass * plan.max_passes for plan in plans)
            self._worth_helpers = sum(plan.predictions for plan in plans) > 1 and seconds >= LEAST_SECONDS_FOR_HELPERS

    @contextmanager
    def _with_clerks(self) -> Iterator[None]:
        """However the block ends, what has been predicted is still written. A further Ctrl-C ends that too."""
        with closing(self.clerk):
            try:
                with closing(self.scout):
                    yield
            finally:
                self.clerk.wait()

    def _work_through(self) -> list[JobResult]:
        """Go round the jobs until all that is left is in the hands of copies that are alive."""
        clerk, left = self.clerk, self._states
        while left:
            for state in left:
                self.membership.confirm()
                with self.attending(state):
                    advance(state)
                clerk.raise_failure()
            clerk.wait()
            clerk.raise_failure()
            left = [state for state in left if state.waits_for]
            if left and not _wait_for_more(left):
                log.info("Nothing is left to claim. Other copies will finish %s.", counted(len(left), "job"))
                break
        self._failures.raise_as_one()
        return [state.ranked or state.reader.result() for state in self._states]


def _wait_for_more(states: Sequence[JobState]) -> bool:
    """Whether another copy has let go of something. Work that predictions may follow is worth waiting for."""
    claims = [path for state in states for path in state.waits_for]
    if len(list(still_held(claims))) < len(claims):
        return True
    awaited = next((state for state in states if state.awaits_first or not state.prepared), None)
    if awaited is None:
        return False
    log.info("%s: waiting for another copy's %s", awaited.name, "first prediction" if awaited.prepared else "search")
    while len(list(still_held(claims))) == len(claims):
        time.sleep(_CLAIM_POLL_SECONDS)
    return True


@contextmanager
def _as_this_jobs_failure() -> Iterator[None]:
    """A shortage on the host fails one job, not the batch."""
    try:
        yield
    except MemoryError as error:
        raise FoldchunkError("The host ran out of memory. `foldchunk plan` says how much to ask for.") from error
    except OSError as error:
        raise WriteError(f"{error}. Mend that, then run the same command again.", error) from error
