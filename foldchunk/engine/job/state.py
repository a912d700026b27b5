"""What the three parts of a job share: its ledger, its claims, and the way to change its files."""

import logging
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from operator import methodcaller
from pathlib import Path
from typing import TYPE_CHECKING, Any

from foldchunk.base.errors import FoldchunkError, StoppedError
from foldchunk.base.locks import LeaseToken, if_free
from foldchunk.engine.claims import Goal
from foldchunk.engine.ledger import Ledger
from foldchunk.engine.preparation import Preparation
from foldchunk.engine.scribe import Scribe
from foldchunk.engine.workdir import remove_folder
from foldchunk.outputs.file_names import preview_path
from foldchunk.outputs.folder.writer import JobWriter
from foldchunk.outputs.results import JobResult, ModelResult
from foldchunk.protein.job import Job
from foldchunk.protein.prediction import ModelId
from foldchunk.settings.fold import models_for

if TYPE_CHECKING:
    from foldchunk.engine.batch import Batch

log = logging.getLogger(__name__)

Leases = tuple[LeaseToken, ...]
Tidings = queue.SimpleQueue[logging.LogRecord | Exception | None]  # of a search that runs ahead; None is its end


class JobState:
    def __init__(self, batch: "Batch", job: Job, reader: JobWriter) -> None:
        command, settings = batch.command, batch.settings
        self.job, self.name, self.models = job, reader.name, models_for(settings, len(job.chains))
        self.batch, self.settings, self.outdir, self.reader = batch, settings, command.outdir, reader
        self.claims, self.clerk, self.on_pass = batch.claims, batch.clerk, command.on_pass
        self.preparation = Preparation(
            job, self.name, self.models, settings, batch.precision, batch.claims, batch.weights
        )
        self.ledger = Ledger(self.name, self.models, batch.claims, Goal.of(settings), self._look_up)
        self.waits_for: list[Path] = []  # other copies' claims that stand between this job and its end
        self.awaits_first = False  # The one claim is that of the prediction which decides whether the rest run.
        self.cut_short: set[ModelId] = set()  # by an earlier run's callback
        self.given_up, self.ended_ranks = False, command.failed.get(self.name)
        self.from_scout: Tidings | None = None
        self.announced = False
        self.ranked: JobResult | None = None  # if this copy has done that
        self._reading = threading.Lock()

    @property
    def prepared(self) -> bool:
        return bool(self.preparation.identities)

    @property
    def hopeless(self) -> bool:
        return self.given_up or self.clerk.failure is not None

    def has_results(self) -> bool:
        """Of any settings. They may need only zipping or relaxing, which a node that cannot predict them can do."""
        return any(stored.chains == self.job.chains for stored in self.reader.stored())

    def give_up(self, error: FoldchunkError | None) -> None:
        self.waits_for, self.given_up = [], error is not None
        self.preparation.unload()
        if error:
            with suppress(OSError):
                self.claims.features_path(self.name).unlink()
        if error and not self.ended_ranks and not self.ledger.failed:
            self.claims.mark_failed(self.name, "", str(error))

    def later(self, work: Callable[[], None], holding: ExitStack | None = None, light: bool = False) -> None:
        """Leave work to the clerk, with the claim that it needs."""

        def attended() -> None:
            with self.batch.attending(self), holding or ExitStack():
                work()

        self.clerk.do(attended, light=light)

    def change(self, leases: Leases, method: str, *arguments: Any, **options: Any) -> Any:
        """Have the scribe call a method of the job's writer."""
        how = methodcaller(method, *arguments, **options)
        result, news = self.clerk.call(Scribe.change, self.reader.files, leases, how)
        if news:
            self.batch.note_change()
        return result

    @contextmanager
    def claiming(self, work: str) -> Iterator[Leases]:
        """Gives all that must hold for this copy to write, or nothing if another copy has the work."""
        membership, path = self.batch.membership, self.claims.path(self.name, work)
        membership.confirm()
        with if_free(path) as claim:
            leases = (claim, membership.lease_token) if claim else ()
            try:
                yield leases
            except (FoldchunkError, OSError) as error:
                # A copy that took this one for dead may have removed its files from under it.
                if isinstance(error, StoppedError) or not any(lease_token.lost for lease_token in leases):
                    raise
                membership.confirm()
                log.warning("%s: this copy was silent for too long, and another has taken over %s", self.name, work)
                self.waits_for = [path]

    def tidy(self, model: ModelId) -> None:
        checkpoint, state = self.preparation.folders(self.outdir, model)
        remove_folder(checkpoint, self.outdir)
        preview_path(self.outdir, self.name, model).unlink(missing_ok=True)
        if self.settings.discard_checkpoints and not self.settings.keep_state:
            remove_folder(state, self.outdir)

    def _look_up(self, model: ModelId) -> ModelResult | None:
        settings, identity = self.settings, self.preparation.identities[model]
        if settings.overwrite_existing_results and not self.claims.done(self.name, model.tag):
            return None
        with self._reading:
            result = self.reader.finished(model, *identity.accepted_keys(settings))
        if result and result.cut_short and not self.on_pass:
            self.cut_short.add(model)
            return None
        return result
