"""One job, as far as this copy can take it: its search, each prediction that no other copy has, and its ranking."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import takewhile
from pathlib import Path

from foldchunk.engine.claims import RANKING, SEARCH
from foldchunk.engine.folders import checkpoint_folder, make_folder, remove_folder, state_folder
from foldchunk.engine.kept import note_identity, note_scores, review_kept
from foldchunk.engine.predictor import Task
from foldchunk.engine.preparation import Preparation
from foldchunk.engine.reporting import announce, record_of, report
from foldchunk.engine.workshop import Workshop
from foldchunk.errors import FoldchunkError, NonFiniteError, StoppedError
from foldchunk.inputs import Job
from foldchunk.locks import if_free, is_lost
from foldchunk.outputs import JobResult, JobWriter, ModelResult, preview_path, ranking_score
from foldchunk.planning.estimates import parked_bytes
from foldchunk.planning.report import Plan
from foldchunk.planning.schedule import MemoryPlan
from foldchunk.prediction import ModelId, PassResult
from foldchunk.runtime.memory import host_free_bytes
from foldchunk.settings import config_for, models_for
from foldchunk.units import GIB, counted

log = logging.getLogger(__name__)


class JobWork:
    def __init__(self, shop: Workshop, job: Job, number: int, writer: JobWriter) -> None:
        self.job, self.name = job, writer.name
        self.models = models_for(shop.command.settings, len(job.chains))
        self.waits_for: list[Path] = []  # other copies' claims that stand between this job and its end
        self._shop, self._number, self._writer = shop, number, writer
        self._settings, self._outdir, self._claims = shop.command.settings, shop.command.outdir, shop.claims
        precision = shop.leader.hardware.precision.name
        self._preparation = Preparation(
            job, self.name, self.models, self._settings, precision, shop.claims, shop.weights
        )
        self._finished: dict[ModelId, ModelResult] = {}
        self._cut_short: set[ModelId] = set()  # by an earlier run's callback
        self._failed: dict[ModelId, str] = {}
        self._result: JobResult | None = None
        self._announced = False

    @property
    def prepared(self) -> bool:
        return bool(self._preparation.identities)

    def plan(self) -> tuple[MemoryPlan, Plan]:
        return self._shop.plan(self.job)

    def result(self) -> JobResult:
        return self._result or self._writer.result()

    def advance(self) -> None:
        """Do all that can be claimed now."""
        self._shop.leader.rank.stop.honour()
        self.waits_for = []
        if error := self._shop.command.failed.get(self.name):
            raise error
        if self._claims.done(self.name, RANKING):
            return
        try:
            if self.prepared or self._prepare():
                self._predict_unclaimed()
                self._conclude()
        finally:
            self._preparation.unload()

    def give_up(self, error: FoldchunkError | None) -> None:
        self.waits_for = []
        if error:
            with suppress(OSError):
                self._claims.features_path(self.name).unlink()
        if error and self.name not in self._shop.command.failed and not self._failed:
            self._claims.mark_failed(self.name, "", str(error))

    def _introduce(self) -> None:
        if self._shop.current != self.name:
            self._shop.current, residues = self.name, sum(map(len, self.job.chains))
            line = "Query %d/%d: %s (length %d)"  # ColabFold's, which other programs parse
            log.info(line, self._number, self._shop.jobs, self.name, residues, extra={"query": True})
            log.info("%s: %s", self.name, self.job.composition)

    def _prepare(self) -> bool:
        """False while another copy is searching."""
        self.plan()  # Refuse before anything slow.
        if self._preparation.adopt():
            return True
        with if_free(self._claims.path(self.name, SEARCH)) as claim:
            if not claim:
                self.waits_for = [self._claims.path(self.name, SEARCH)]
            elif not self._preparation.adopt():
                self._introduce()
                self._preparation.search()
                self._take_stock()
        return self.prepared

    def _take_stock(self) -> None:
        """Of what earlier runs left, before any copy begins to predict."""
        review_kept(self._outdir, self.name, self._preparation.identities, self._settings.discard_checkpoints)
        needed = self._needed()
        for model in filter(self._is_finished, needed):
            log.info("%s: already finished, skipping", self._label(model))
            self._tidy(model)
        self._preparation.publish([model for model in needed if model not in self._finished])

    def _is_finished(self, model: ModelId) -> bool:
        overwriting = self._settings.overwrite_existing_results
        if model not in self._finished and (not overwriting or self._claims.done(self.name, model.tag)):
            result = self._writer.finished(model, self._preparation.identities[model].key)
            if result and result.cut_short and not self._shop.command.on_pass:
                self._cut_short.add(model)
            elif result:
                self._finished[model] = result
        return model in self._finished

    def _reaches_goal(self, model: ModelId) -> bool:
        goal, metric = self._settings.stop_at_score, self._settings.rank
        return goal < 100 and self._is_finished(model) and ranking_score(self._finished[model], metric) >= goal

    def _needed(self) -> list[ModelId]:
        """The models that one command alone would make: up to the first that reaches --stop-at-score."""
        last = next((index for index, model in enumerate(self.models) if self._reaches_goal(model)), len(self.models))
        return self.models[: last + 1]

    def _is_surplus(self, model: ModelId) -> bool:
        return any(map(self._reaches_goal, takewhile(lambda other: other != model, self.models)))

    def _is_settled(self, model: ModelId) -> bool:
        return model in self._failed or self._is_finished(model) or self._failed_elsewhere(model)

    def _failed_elsewhere(self, model: ModelId) -> bool:
        if (failure := self._claims.failure(self.name, model.tag)) and failure["certain"]:
            self._failed[model] = failure["cause"]
        return model in self._failed

    def _predict_unclaimed(self) -> None:
        for model in self.models:
            self._shop.leader.rank.stop.honour()
            if self._is_settled(model):
                continue
            if self._is_surplus(model):
                return
            with if_free(self._claims.path(self.name, model.tag)) as claim:
                if claim and not self._is_settled(model):
                    self._try_predicting(model, partial(is_lost, claim))
                    if self._is_finished(model) or self._is_surplus(model):
                        self._tidy(model)

    def _try_predicting(self, model: ModelId, lost: Callable[[], bool]) -> None:
        try:
            with self._shop.leader.rank.stop.deferred():
                self._predict(model, lost)
        except NonFiniteError as error:
            self._failed[model] = f"{self._label(model)}: {error}"
            self._claims.mark_failed(self.name, model.tag, self._failed[model], certain=True)
            if len(self.models) > 1:
                log.error("%s", self._failed[model])
        except (FoldchunkError, OSError) as error:
            # A copy that took this one for dead may have removed the folder from under it.
            if isinstance(error, StoppedError) or not (lost() or self._is_finished(model)):
                raise
        finally:  # Another copy may have ranked the job without this model, before this one reopened it.
            self._claims.mark_undone(self.name, RANKING)

    def _predict(self, model: ModelId, lost: Callable[[], bool]) -> None:
        leader, settings, identity = self._shop.leader, self._settings, self._preparation.identities[model]
        features, config, label = self._preparation.features(), config_for(settings, model), self._label(model)
        memory, plan = self._shop.plan(self.job, with_options=True)
        self._introduce()
        if not self._announced:
            self._announced = True
            announce(plan, self.models, config, features.msa.depth)
        task = self._task(model, memory, plan)
        make_folder(task.folder)
        note_identity(task.folder, identity)

        def unwanted() -> bool:
            return lost() or self._is_surplus(model)

        def on_pass(result: PassResult) -> bool:
            if unwanted():
                return True
            note_scores(task.folder, result)
            self._writer.preview(result)
            return bool(self._shop.command.on_pass and self._shop.command.on_pass(result))

        self._writer.reopen()
        in_hand = {"job": self.name, "tag": model.tag, "only job": self._shop.jobs == 1}
        prediction, usage = leader.predict(task, features, on_pass, in_hand)
        if lost():
            log.warning("%s: this copy was silent for too long, and another has taken the prediction over", label)
            return
        if unwanted():
            log.info("%s: not needed, since an earlier model has reached --stop-at-score", label)
        else:
            record = record_of(settings, config, identity, plan, usage, leader.kernel_fault)
            overwrite = settings.overwrite_existing_results or model in self._cut_short
            self._finished[model] = self._writer.write(model, identity.key, prediction, record, overwrite=overwrite)
            self._claims.mark_done(self.name, model.tag)
            report(label, self._finished[model], usage, plan, memory.hardware.card.gpu)
        if task.state_folder and task.state_folder.exists():
            note_identity(task.state_folder, identity)

    def _tidy(self, model: ModelId) -> None:
        remove_folder(self._checkpoint_folder(model), self._outdir)
        preview_path(self._outdir, self.name, model).unlink(missing_ok=True)
        if self._settings.discard_checkpoints and not self._settings.keep_state:
            remove_folder(self._state_folder(model), self._outdir)

    def _task(self, model: ModelId, memory: MemoryPlan, plan: Plan) -> Task:
        identity = self._preparation.identities[model]
        host_need = parked_bytes(memory) * self._shop.leader.rank.processes_on_node + 2 * GIB
        return Task(
            job=self.name,
            model=model,
            key=identity.key,
            folder=self._checkpoint_folder(model),
            weights=self._shop.weights.path(model),
            execution=memory.execution(self._settings.block_rows),
            park_on_disk=not memory.hardware.card.gpu or host_free_bytes() < host_need,
            state_key=identity.state_key,
            state_folder=self._state_folder(model),
            host_bytes=plan.host_bytes,
            peak_bytes=plan.peak_bytes,
            batch_seconds=plan.estimated_seconds_per_pass * plan.max_passes * self._shop.jobs,
            models_recur=self._shop.jobs > 1 or self._settings.num_seeds > 1,
        )

    def _conclude(self) -> None:
        """Each copy looks after its own last write, so the last of them finds the job complete."""
        needed = self._needed()
        self.waits_for = [self._claims.path(self.name, model.tag) for model in needed if not self._is_settled(model)]
        if causes := [self._failed[model] for model in needed if model in self._failed]:
            finished = len(self._finished)
            kept = f" {counted(finished, 'other model')} finished, and stay unranked." if finished else ""
            raise NonFiniteError(causes[0] + kept)
        if self.waits_for:
            return
        with if_free(self._claims.path(self.name, RANKING)) as claim:
            if not claim:
                self.waits_for = [self._claims.path(self.name, RANKING)]
            elif not self._claims.done(self.name, RANKING):
                self._rank(self._needed())

    def _rank(self, models: list[ModelId]) -> None:
        if self._reaches_goal(models[-1]):
            log.info("%s: reached --stop-at-score %g", self.name, self._settings.stop_at_score)
        self._result = self._writer.finish(models, msa=self._preparation.features().msa)
        self._claims.mark_done(self.name, RANKING)
        self._claims.features_path(self.name).unlink(missing_ok=True)

    def _checkpoint_folder(self, model: ModelId) -> Path:
        return checkpoint_folder(self._outdir, self.name, model.tag, self._preparation.identities[model].key)

    def _state_folder(self, model: ModelId) -> Path:
        return state_folder(self._outdir, self.name, model.tag, self._preparation.identities[model].state_key)

    def _label(self, model: ModelId) -> str:
        return f"{self.name}, model {model.number}, seed {model.seed}"
