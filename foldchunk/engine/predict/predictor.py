"""Load, run and score one model. Every rank does this, and rank 0 gets the prediction."""

import gc
import logging
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict
from functools import partial

import numpy as np
import torch

from foldchunk.base.errors import ClaimLostError, InputError
from foldchunk.base.units import MIB
from foldchunk.device.tile_choice import chosen_tiles
from foldchunk.distributed.signals import StopRequest
from foldchunk.engine.predict.assembly import make_network
from foldchunk.engine.predict.chosen_pass import ChosenPass
from foldchunk.engine.predict.recycling import Draws, Outcome, run_passes
from foldchunk.engine.predict.saver import Saver
from foldchunk.engine.predict.task import Task, Usage
from foldchunk.engine.predict.weight_cache import WeightCache
from foldchunk.model.network import Network
from foldchunk.planning.timings import record_pass
from foldchunk.protein.features import Features
from foldchunk.protein.prediction import OnPass, PassResult, PassScores, Prediction, Progress
from foldchunk.runtime.context import download, make_context
from foldchunk.runtime.group import Group
from foldchunk.runtime.memory import heap_within, host_free_bytes, release_cached_memory, resident_bytes, start_peak
from foldchunk.runtime.precision import PRECISIONS, full_precision_products
from foldchunk.settings.fold import Settings, config_for
from foldchunk.weights.layout import Layout
from foldchunk.weights.source import WeightSource

log = logging.getLogger(__name__)

# What waiting weights and checkpoints leave of --memory-limit on a CPU, for library code and the heap. An allowance.
_UNPLANNED_BYTES = 256 * MIB


class Predictor:
    def __init__(self, settings: Settings, stop: StopRequest, progress: Progress | None) -> None:
        self._settings, self._stop, self._progress = settings, stop, progress
        self._weights, self._job = WeightCache(), ""
        self._draws = Draws()
        self._save_pause: dict[str, float] = {}  # as it was last timed, for the latest job

    def predict(
        self, task: Task, features: Features, group: Group, on_pass: OnPass | None = None
    ) -> tuple[Prediction | None, Usage]:
        """Run one prediction, which only rank 0 gets. Rank 0 also calls `on_pass`, and its answer holds for all."""
        settings, cache, started, received = self._settings, self._weights, time.monotonic(), group.received_bytes
        tiles = chosen_tiles(task.execution, group, task.batch_seconds)
        if task.job == self._job and task.execution.gpu:
            gc.collect()  # A job's models reuse one another's memory, once no cycle holds it.
        else:
            release_cached_memory()
        self._job, held = task.job, cache.held_bytes
        read_peak = start_peak(group.device, held)
        config, dtype = config_for(settings, task.model), PRECISIONS[task.execution.precision].dtype
        parking_folder = task.folder if task.park_on_disk else None

        with torch.no_grad(), full_precision_products(), tiles, ExitStack() as stack:
            if settings.memory_limit and not task.execution.gpu:
                stack.enter_context(heap_within(settings.memory_limit))
            with group.excused():
                task.folder.mkdir(parents=True, exist_ok=True)
                source, room = WeightSource.open(config, task.weights), self._spare_host_bytes(task, group)
                cache_room = room if task.models_recur else 0
                weights = cache.get(source, group.device, dtype, cache_room, task.waiting_weight_bytes)
                if cache.held_bytes < held and not task.execution.gpu:  # What was let go was an earlier model's.
                    release_cached_memory()
                    read_peak = start_peak(group.device, cache.held_bytes)
                # Half of what the weights leave, since the page cache also needs room while a checkpoint is written.
                checkpoint_room = (room - cache.host_bytes - 2 * source.layout.device_bytes(4)) // 2
                stack.enter_context(cache.loading_ahead(self._next_source(task), dtype, room, group))
            context_for = partial(make_context, execution=task.execution, group=group, parking_folder=parking_folder)
            network = make_network(features, weights, config, context_for)
            ctx, chosen = network.ctx, ChosenPass(task, settings, network)
            saver = stack.enter_context(closing(Saver(task, settings, self._stop, network, chosen, checkpoint_room)))
            saver.pause = self._save_pause.get(task.job, saver.pause)

            def after_pass(outcome: Outcome) -> bool:
                task.require_claim(group)
                if settings.patience and chosen.is_latest(outcome.cursor):
                    chosen.save(outcome.cursor, outcome.confidence)
                if settings.patience:
                    chosen.discard_all_but([outcome.cursor, *saver.cursors_on_disk], task.folder)
                return self._report_pass(task, network, source.layout, on_pass, outcome)

            following = task.next_model
            self._draws.next_prediction = (config_for(settings, following), following.seed) if following else None
            outcome = run_passes(
                network,
                features.msa,
                task.model.seed,
                task.label,
                saver,
                self._progress,
                after_pass,
                chosen.patience,
                self._draws,
            )
            self._save_pause = {task.job: saver.pause}
            if settings.keep_state:
                saver.keep(outcome.cursor)
            if not settings.patience:
                chosen.save(outcome.cursor, outcome.confidence)
            prediction = self._prediction(task, network, chosen, outcome) if group.rank == 0 else None

        waiting = cache.device_bytes - source.layout.device_bytes(dtype.itemsize)
        if (peak := read_peak()) is not None:
            peak -= waiting if task.execution.gpu else cache.host_bytes
        recoveries, peak = group.maximum(ctx.workspace.recoveries), group.maximum(peak or 0) or None
        return prediction, Usage(time.monotonic() - started, peak, group.received_bytes - received, recoveries)

    def release(self) -> None:
        """Let go of the weights and the last prediction's tensors, whose room a later fold may need."""
        self._weights = WeightCache()
        gc.collect()

    def _next_source(self, task: Task) -> WeightSource | None:
        with suppress(InputError, OSError):  # That model's own prediction will report it.
            if task.next_model:
                return WeightSource.open(config_for(self._settings, task.next_model), task.next_weights)
        return None

    def _spare_host_bytes(self, task: Task, group: Group) -> int:
        """Return this rank's share of the host memory that the plan leaves over."""
        settings = self._settings
        share = resident_bytes() + host_free_bytes() // (group.size * settings.workers)
        room = share - task.host_bytes // group.size
        if settings.memory_limit and not task.execution.gpu:
            return min(room, settings.memory_limit - task.peak_bytes - _UNPLANNED_BYTES)
        return room

    def _report_pass(
        self, task: Task, network: Network, layout: Layout, on_pass: OnPass | None, outcome: Outcome
    ) -> bool:
        group, ended = network.group, False
        if group.rank == 0:
            scores = outcome.cursor.history[-1]
            result = PassResult(
                **asdict(scores),
                job=task.job,
                model=task.model,
                chains=network.residues.chains,
                positions=download(network.positions),
                plddt=np.array(outcome.confidence.plddt),
                seconds=outcome.seconds,
                last=outcome.complete,
            )
            with group.excused(), suppress(ClaimLostError):  # All ranks hear of that below.
                log.info("%s %s", task.model.tag, _as_colabfold_logs(scores), extra={"under_query": True})
                if outcome.seconds is not None:
                    record_pass(task.execution, network.ctx.costs, layout, outcome.seconds)
                if self._settings.save_recycles or self._settings.keep_state:
                    task.snapshots.write(result.recycle, result.positions, result.plddt)
                ended = bool(on_pass and on_pass(result))
        task.require_claim(group)
        return bool(group.maximum(ended))

    def _prediction(self, task: Task, network: Network, chosen: ChosenPass, outcome: Outcome) -> Prediction:
        passes, save_recycles = outcome.cursor.pass_index, self._settings.save_recycles
        with network.group.excused():
            of_pass, snapshots = chosen.load(outcome.cursor), task.snapshots.found(passes) if save_recycles else {}
        if save_recycles and len(snapshots) < passes:
            log.warning(
                "%s: %d of its %d passes have no file. They ran without --save-recycles, or on a full disk.",
                *(task.label, passes - len(snapshots), passes),
            )
        return Prediction(
            residues=network.residues,
            passes=passes,
            history=outcome.cursor.history,
            snapshots=snapshots,
            cut_short=not outcome.complete,
            **of_pass,
        )


def _as_colabfold_logs(scores: PassScores) -> str:
    """Return the scores as ColabFold logs them, since other programs parse that line."""
    values = {"pLDDT": scores.mean_plddt, "pTM": scores.ptm, "ipTM": scores.iptm, "tol": scores.distance_change}
    shown = (f"{name}={value:.3g}" for name, value in values.items() if value is not None)
    return " ".join([f"recycle={scores.recycle}", *shown])
