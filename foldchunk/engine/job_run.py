"""Take one job as far as this copy can: its search, each prediction that no other copy has, and its ranking."""

import logging
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from foldchunk.base.errors import ClaimLostError, Failures, FoldchunkError, NonFiniteError, StoppedError, WriteError
from foldchunk.base.files import make_folder, remove_folder
from foldchunk.base.locks import Leases, if_free, require_held
from foldchunk.base.units import GIB, counted
from foldchunk.distributed.helper import HelperDiedError, handle_here
from foldchunk.engine.background import BackgroundWorker
from foldchunk.engine.claims import RANKING, SEARCH, Goal, Membership
from foldchunk.engine.command import Command, InHand
from foldchunk.engine.ledger import Ledger
from foldchunk.engine.msa_share import report_shares
from foldchunk.engine.plans import Plans
from foldchunk.engine.predict.predictor import Predictor
from foldchunk.engine.predict.task import Task, Usage
from foldchunk.engine.preparation import Preparation, WeightFiles, make_features
from foldchunk.engine.ranks import Ranks
from foldchunk.engine.record import announce, record_of, report, review_results
from foldchunk.engine.workdir import note_identity, note_scores, review_kept
from foldchunk.outputs.file_names import preview_path
from foldchunk.outputs.folder.result_folder import ResultFolder
from foldchunk.outputs.folder.writer import JobWriter
from foldchunk.outputs.formats.citations import papers_for
from foldchunk.outputs.formats.job_files import Heading
from foldchunk.outputs.results import JobResult, ModelResult
from foldchunk.planning.estimates import parked_bytes
from foldchunk.protein.features import Features
from foldchunk.protein.job import Job
from foldchunk.protein.prediction import ModelId, PassResult, Prediction
from foldchunk.runtime.memory import host_free_bytes, release_cached_memory
from foldchunk.settings.fold import config_for, models_for

log = logging.getLogger(__name__)

# These come from a search that runs ahead. None ends them.
SearchMessages = queue.SimpleQueue[logging.LogRecord | Exception | None]


@dataclass
class Shared:
    """The jobs of one copy's batch all use these."""

    command: Command
    job_count: int
    ranks: Ranks
    plans: Plans
    weights: WeightFiles
    predictor: Predictor
    membership: Membership
    folder: ResultFolder
    failures: Failures
    background: BackgroundWorker  # It scores, writes, plots, ranks and zips.
    prefetcher: BackgroundWorker  # It prepares the next job's features.
    introduced: str = ""  # the job that the log speaks of


class JobRun:
    """A job's turn is `search`, `predict` and `rank`. It gets another while it `waits_for` other copies."""

    def __init__(self, job: Job, place: int, shared: Shared) -> None:
        self.job, self.place, self._shared = job, place, shared
        self._settings, self._outdir = settings, _ = shared.command.settings, shared.command.outdir
        self._claims, self._background, self._stop = shared.membership.claims, shared.background, shared.ranks.stop
        self._reader, self._reading = shared.folder.writer(Heading.of(job, settings.untrained)), threading.Lock()
        self.name, self.models = self._reader.name, models_for(settings, len(job.chains))
        precision = shared.ranks.hardware.precision.name
        self._preparation = Preparation(job, self.name, self.models, settings, precision, self._claims, shared.weights)
        self._ledger = Ledger(self.name, self.models, self._claims, Goal.of(settings), self._look_up)
        self.waits_for: list[Path] = []  # other copies' claims that stand between this job and its end
        self.awaits_first = False  # The one claim is that of the prediction which decides whether the rest run.
        self._cut_short: set[ModelId] = set()  # by an earlier run's callback
        self._ended_ranks = shared.command.failed.get(self.name)
        self._search_messages: SearchMessages | None = None
        self._failed = self._announced = self._has_written = self._preview_failed = False
        self._ranked: JobResult | None = None  # if this copy has done that

    @property
    def prepared(self) -> bool:
        return bool(self._preparation.identities)

    def has_results(self) -> bool:
        """Return whether the folder holds a result for these chains, made with any settings.

        Such results may need only zipping or relaxing, which a node that cannot predict them can do.
        """
        return any(stored.chains == self.job.chains for stored in self._reader.stored())

    def result(self) -> JobResult:
        return self._ranked or self._reader.result()

    def search(self) -> bool:
        """Get the job's features. Return False if another copy is searching for them, or has ranked the job."""
        self._stop.honour()
        self._show_search_messages()
        self.waits_for = []
        if self._ended_ranks:
            raise self._ended_ranks
        if self._claims.done(self.name, RANKING):
            self._preparation.unload()
            return False
        if not self.prepared:
            if not self._shared.plans.can_run(self.job) and not self.has_results():
                self._shared.plans.of(self.job)  # This refuses it, before anything slow.
            self._prepare(self._make_features)
        return not self.waits_for

    def search_ahead(self) -> None:
        """Begin the search in the background. What it logs, and any error, waits for the job's turn."""
        if self._search_messages or self.prepared or self._ended_ranks or not self._shared.plans.can_run(self.job):
            return
        prefetcher, messages = self._shared.prefetcher, SearchMessages()
        self._search_messages, features = messages, partial(make_features, self._settings, self.job)

        def search() -> None:
            try:
                with suppress(HelperDiedError):  # The job's own turn tries again.
                    self._prepare(lambda: prefetcher.call(features, messages.put))
            except Exception as error:  # noqa: BLE001  It is raised in the job's turn.
                messages.put(error)
            messages.put(None)

        prefetcher.start()
        prefetcher.submit(search, light=True)

    def predict(self, work_ahead: Callable[[], None]) -> None:
        """Make each prediction that no other copy has. `work_ahead` is called just before the cards begin one."""
        ledger = self._ledger
        for model in self.models:
            self._stop.honour()
            if ledger.is_settled(model):
                continue
            if ledger.awaits_first(model) or ledger.is_surplus(model) or self._aborted:
                return
            with ExitStack() as claim, self._stop.deferred():
                leases, made = claim.enter_context(self._claiming(model.tag)), None
                if leases and not ledger.is_settled(model):
                    with self._unless_finished_elsewhere(model):
                        made = self._predict_model(model, leases, work_ahead)
                    self._later(partial(self._store, model, made, leases), claim.pop_all())
            self._background.wait_for_room()

    def rank(self) -> None:
        """Rank the job after this copy's last write, if it is complete then. So the last copy to write ranks it."""
        if self._settings.num_relax:  # OpenMM needs the card, and a signal must be able to end it.
            self._background.wait()
            self._rank_if_complete()
        else:
            self._later(self._rank_if_complete)
            self._background.wait_for_room()

    @contextmanager
    def failing_alone(self) -> Iterator[None]:
        """Let an error in the block fail this job and no other, unless it dooms every later one."""
        try:
            with _host_errors_explained():
                yield
        except FoldchunkError as error:
            self._shared.membership.confirm()  # The folder's new owner may be the cause, and must not be told of this.
            if isinstance(error, StoppedError):
                raise
            if self._failed:
                return
            self.waits_for, self._failed = [], True
            self._preparation.discard()
            if not self._ended_ranks and not self._ledger.failed:
                self._claims.mark_failed(self.name, "", str(error))
            if isinstance(error, WriteError) and error.disk_is_full:
                raise  # Every later job would be computed, and then lost.
            self._shared.failures.add(self.job.name, error)

    @property
    def _aborted(self) -> bool:
        return self._failed or self._background.failure is not None

    def _later(self, work: Callable[[], None], claim: ExitStack | None = None, light: bool = False) -> None:
        """Leave work to the background worker, with the claim that it needs."""

        def work_for_this_job() -> None:
            with self.failing_alone(), claim or ExitStack():
                work()

        self._background.submit(work_for_this_job, light=light)

    def _writer(self, leases: Leases) -> JobWriter:
        """Return a writer that can be sent to another process, and that changes nothing once a lease is lost."""
        return replace(self._reader, leases=leases)

    @contextmanager
    def _claiming(self, work: str) -> Iterator[Leases]:
        """Claim the work, and give the leases that must hold for this copy to write. Give none if another has it."""
        membership, path = self._shared.membership, self._claims.path(self.name, work)
        membership.confirm()
        with if_free(path) as claim:
            leases = (claim, membership.lease_token) if claim else ()
            try:
                yield leases
            except (FoldchunkError, OSError) as error:
                # A copy that took this one for dead may have removed its files from under it.
                if isinstance(error, StoppedError) or not any(lease.lost for lease in leases):
                    raise
                membership.confirm()
                log.warning("%s: this worker was silent for too long, and another has taken over %s", self.name, work)
                self.waits_for = [path]

    @contextmanager
    def _unless_finished_elsewhere(self, model: ModelId) -> Iterator[None]:
        """Ignore an error if the model is finished. Where claims are not seen, another copy then removes its files."""
        try:
            yield
        except (FoldchunkError, OSError) as error:
            if isinstance(error, StoppedError | ClaimLostError) or not self._ledger.result(model):
                raise

    def _introduce(self) -> None:
        """Say that the log speaks of this job next."""
        if self._shared.introduced != self.name:
            self._shared.introduced, residues = self.name, sum(map(len, self.job.chains))
            line = "Query %d/%d: %s (length %d)"  # ColabFold's, which other programs parse
            log.info(line, self.place, self._shared.job_count, self.name, residues, extra={"query": True})
            log.info("%s: %s", self.name, self.job.composition)

    def _make_features(self) -> Features:
        self._introduce()
        return make_features(self._settings, self.job)

    def _show_search_messages(self) -> None:
        messages, self._search_messages = self._search_messages, None
        while messages and (message := messages.get()):
            self._introduce()
            if isinstance(message, Exception):
                raise message
            handle_here(message)

    def _prepare(self, features: Callable[[], Features]) -> None:
        if self._preparation.adopt():
            return
        with self._claiming(SEARCH) as leases:
            if not leases:
                self.waits_for = [self._claims.path(self.name, SEARCH)]
            elif not self._preparation.adopt():
                self._preparation.search(features)
                require_held(leases)
                self._review_earlier_work()

    def _review_earlier_work(self) -> None:
        """Review earlier results and checkpoints, and publish the list of models still to predict."""
        identities, needed = self._preparation.identities, self._ledger.needed()
        review_kept(self._outdir, self.name, identities, self._settings.discard_checkpoints)
        for model in filter(self._ledger.result, needed):
            log.info("%s: already finished, skipping", model.label(self.name))
            self._remove_work_files(model)
        to_do = [model for model in needed if model not in self._ledger.finished]
        review_results(self.name, self._reader.stored(), identities, to_do, self._settings)
        self._preparation.publish(to_do)

    def _look_up(self, model: ModelId) -> ModelResult | None:
        if self._settings.overwrite_existing_results and not self._claims.done(self.name, model.tag):
            return None
        with self._reading:
            result = self._reader.finished(model, *self._preparation.identities[model].accepted_keys(self._settings))
        if result and result.cut_short and not self._shared.command.on_pass:
            self._cut_short.add(model)
            return None
        return result

    def _predict_model(
        self, model: ModelId, leases: Leases, work_ahead: Callable[[], None]
    ) -> tuple[Prediction, Usage] | None:
        """Run one model on the ranks. Return None if nothing came of it that is to be written."""
        shared, features, task = self._shared, self._preparation.features(), self._task(model, leases)
        self._announce(model, features)
        require_held(leases)
        make_folder(task.folder)
        note_identity(task.folder, self._preparation.identities[model])
        self._writer(leases).reopen()
        self._claims.mark_undone(self.name, RANKING)
        work_ahead()
        try:
            with shared.ranks.sharing(task, features, InHand(self.name, model.tag, shared.job_count == 1)) as group:
                prediction, usage = shared.predictor.predict(task, features, group, self._after_each_pass(task))
        except NonFiniteError as error:
            require_held(leases)
            self._ledger.enter_failure(model, cause := f"{task.label}: {error}")
            if len(self.models) > 1:
                log.error("%s", cause)
            return None
        assert prediction is not None
        if self._ledger.is_surplus(model):
            log.info("%s: not needed, after the score of an earlier model", task.label)
        elif not (prediction.cut_short and self._aborted):
            self._ledger.expected[model] = prediction  # Its score says at once whether the next model is needed.
            return prediction, usage
        return None

    def _announce(self, model: ModelId, features: Features) -> None:
        self._introduce()
        if not self._announced:
            self._announced, plans = True, self._shared.plans
            plan, config = plans.of(self.job)[1], config_for(self._settings, model)
            announce(plan, self.models, config, features.msa.depth)
            report_shares(self.job, features.msa, config, plan, partial(plans.with_msa, self.job))

    def _task(self, model: ModelId, leases: Leases) -> Task:
        shared, identity = self._shared, self._preparation.identities[model]
        memory, plan = shared.plans.of(self.job)
        execution = memory.execution()
        host_need = parked_bytes(memory) * shared.ranks.processes_on_node + 2 * GIB
        later = self.models[self.models.index(model) + 1 :]
        following = next((each for each in later if each not in self._ledger.finished), None)
        folder, state_folder = self._preparation.folders(self._outdir, model)
        return Task(
            job=self.name,
            model=model,
            key=identity.key,
            folder=folder,
            weights=shared.weights.path(model),
            execution=execution,
            park_on_disk=not execution.gpu or host_free_bytes() < host_need,
            state_key=identity.state_key,
            state_folder=state_folder,
            host_bytes=plan.host_bytes,
            peak_bytes=plan.peak_bytes,
            batch_seconds=plan.estimated_seconds_per_pass * plan.max_passes * shared.job_count,
            models_recur=shared.job_count > 1 or self._settings.num_seeds > 1,
            waiting_weight_bytes=memory.waiting_weight_bytes,
            next_model=following,
            next_weights=shared.weights.path(following) if following else None,
            leases=leases,
        )

    def _after_each_pass(self, task: Task) -> Callable[[PassResult], bool]:
        """Return the function that previews each pass, and answers whether the prediction ends there."""
        newest: PassResult | None = None

        def preview(result: PassResult) -> None:
            try:
                with suppress(ClaimLostError, HelperDiedError):
                    if result is newest:  # The background worker may have fallen behind.
                        require_held(task.leases)
                        note_scores(task.folder, result)
                        self._background.call(partial(self._writer(task.leases).preview, result))
            except WriteError as error:
                if not self._preview_failed:
                    self._preview_failed = True
                    log.warning("%s: no preview. %s", self.name, error)

        def after_pass(result: PassResult) -> bool:
            nonlocal newest
            if self._ledger.is_surplus(task.model) or self._aborted:
                return True
            newest, on_pass = result, self._shared.command.on_pass
            self._later(partial(preview, result), light=True)
            return bool(on_pass and on_pass(result))

        return after_pass

    def _store(self, model: ModelId, made: tuple[Prediction, Usage] | None, leases: Leases) -> None:
        """Write a model. Until this is done it is claimed, unfinished, and keeps its checkpoint."""
        try:
            with self._unless_finished_elsewhere(model):
                if made:
                    self._write_model(model, *made, leases)
        finally:
            self._ledger.expected.pop(model, None)
        require_held(leases)
        # Another copy may have ranked the job without this model, before this one reopened it.
        self._claims.mark_undone(self.name, RANKING)
        if self._ledger.result(model) or self._ledger.is_surplus(model):
            self._remove_work_files(model)

    def _write_model(self, model: ModelId, prediction: Prediction, usage: Usage, leases: Leases) -> None:
        settings, identity, ranks = self._settings, self._preparation.identities[model], self._shared.ranks
        memory, plan = self._shared.plans.of(self.job, with_options=True)
        command, config, features = self._shared.command, config_for(settings, model), self._preparation.features()
        record = record_of(command, config, identity, features.origins, plan, usage, ranks.kernel_fault)
        if settings.initial_guess or settings.complex_template:
            record["supplied"] = features.steering.supplied(prediction.residues.asym_id)
        overwrite = settings.overwrite_existing_results or model in self._cut_short
        write = partial(self._writer(leases).write, model, identity.key, prediction, record)
        result = self._background.call(partial(write, overwrite=overwrite, first=not self._has_written))
        self._has_written = True
        self._ledger.enter(model, result)
        report(model.label(self.name), result, usage, plan, memory.card.gpu)

    def _remove_work_files(self, model: ModelId) -> None:
        checkpoint, state = self._preparation.folders(self._outdir, model)
        remove_folder(checkpoint, self._outdir)
        preview_path(self._outdir, self.name, model).unlink(missing_ok=True)
        if self._settings.discard_checkpoints and not self._settings.keep_state:
            remove_folder(state, self._outdir)

    def _rank_if_complete(self) -> None:
        try:
            if not self._aborted and self._is_complete():
                with self._claiming(RANKING) as leases:
                    if not leases:
                        self.waits_for = [self._claims.path(self.name, RANKING)]
                    elif not self._claims.done(self.name, RANKING):
                        self._finish(leases)
        finally:
            self._preparation.unload()

    def _is_complete(self) -> bool:
        """Return whether all needed models are finished, and note the claims on the rest. Raise if one has failed."""
        ledger = self._ledger
        needed = ledger.needed()
        left = [model for model in needed if not ledger.is_settled(model)]
        self.awaits_first = bool(left) and ledger.awaits_first(left[-1])
        if self.awaits_first:
            del left[1:]  # Their claims are free, but of no use yet.
        self.waits_for = [self._claims.path(self.name, model.tag) for model in left]
        if causes := [ledger.failed[model] for model in needed if model in ledger.failed]:
            finished = len(ledger.finished)
            kept = f" {counted(finished, 'other model')} finished, and stay unranked." if finished else ""
            raise NonFiniteError(causes[0] + kept, names_job=True)
        return not left

    def _finish(self, leases: Leases) -> None:
        models = self._ledger.needed()
        if reason := self._ledger.ends_the_job(models[-1]):
            log.info("%s: %s", self.name, reason)
        if self._settings.num_relax:
            release_cached_memory()  # OpenMM runs in another process, on the same card.
        features = self._preparation.features()
        self._ranked = self._background.call(partial(self._writer(leases).finish, models, msa=features.msa))
        self._shared.folder.cite(
            papers_for(asdict(self._settings), models[0].model_type, len(self.job.chains), features.origins)
        )
        self._shared.folder.note_change()
        self._claims.mark_done(self.name, RANKING)
        self._preparation.discard()


@contextmanager
def _host_errors_explained() -> Iterator[None]:
    """Turn a shortage on the host into an error that fails one job, and not the batch."""
    try:
        yield
    except MemoryError as error:
        raise FoldchunkError("The host ran out of memory. `foldchunk plan` says how much to ask for.") from error
    except OSError as error:
        raise WriteError(f"{error}. Mend that, then run the same command again.", error) from error
