"""Each of a job's predictions that no other copy has. The clerk writes one while the cards begin the next."""

import logging
from contextlib import ExitStack, suppress
from functools import partial

from foldchunk.base.errors import ClaimLostError, FoldchunkError, NonFiniteError, StoppedError
from foldchunk.base.locks import require_held
from foldchunk.base.units import GIB
from foldchunk.distributed.helper import HelperDiedError
from foldchunk.engine.claims import RANKING
from foldchunk.engine.command import InHand
from foldchunk.engine.job.state import JobState, Leases
from foldchunk.engine.msa_share import report_shares
from foldchunk.engine.predict.task import Task, Usage
from foldchunk.engine.record import announce, record_of, report
from foldchunk.engine.workdir import make_folder, note_identity, note_scores
from foldchunk.planning.estimates import parked_bytes
from foldchunk.protein.prediction import ModelId, PassResult, Prediction
from foldchunk.runtime.memory import host_free_bytes
from foldchunk.settings.fold import config_for

log = logging.getLogger(__name__)


def take_unclaimed(state: JobState) -> None:
    ledger, stop = state.ledger, state.batch.stop
    for model in state.models:
        stop.honour()
        if ledger.is_settled(model):
            continue
        if ledger.awaits_first(model) or ledger.is_surplus(model) or state.hopeless:
            return
        with ExitStack() as claim, stop.deferred():
            leases = claim.enter_context(state.claiming(model.tag))
            if leases and not ledger.is_settled(model):
                made = _attempt(state, model, leases)
                state.later(partial(_store, state, model, made, leases), claim.pop_all())
        state.clerk.wait_for_room()


def _attempt(state: JobState, model: ModelId, leases: Leases) -> tuple[Prediction, Usage] | None:
    """None if nothing came of it that is to be written."""
    try:
        return _make(state, model, leases)
    except NonFiniteError as error:
        require_held(leases)
        state.ledger.enter_failure(model, cause := f"{model.label(state.name)}: {error}")
        if len(state.models) > 1:
            log.error("%s", cause)
    except (FoldchunkError, OSError) as error:
        # Where claims are not seen, a copy that has finished the model may have removed this one's files.
        if isinstance(error, StoppedError | ClaimLostError) or not state.ledger.result(model):
            raise
    return None


def _make(state: JobState, model: ModelId, leases: Leases) -> tuple[Prediction, Usage] | None:
    batch, features, task = state.batch, state.preparation.features(), _task(state, model, leases)
    batch.introduce(state)
    if not state.announced:
        state.announced = True
        plan, config = batch.plan(state.job)[1], config_for(state.settings, model)
        announce(plan, state.models, config, features.msa.depth)
        report_shares(state.job, features.msa, config, plan, partial(batch.plan_with_msa, state.job))
    require_held(leases)
    make_folder(task.folder)
    note_identity(task.folder, state.preparation.identities[model])
    state.change(leases, "reopen")
    state.claims.mark_undone(state.name, RANKING)
    batch.work_ahead_of(state)
    newest: PassResult | None = None

    def show(result: PassResult) -> None:
        with suppress(ClaimLostError, HelperDiedError):
            if result is newest:  # The clerk may have fallen behind.
                require_held(leases)
                note_scores(task.folder, result)
                state.change(leases, "preview", result)

    def on_pass(result: PassResult) -> bool:
        nonlocal newest
        if state.ledger.is_surplus(model) or state.hopeless:
            return True
        newest = result
        state.later(partial(show, result), light=True)
        return bool(state.on_pass and state.on_pass(result))

    with batch.ranks.sharing(task, features, InHand(state.name, model.tag, batch.size == 1)) as group:
        prediction, usage = batch.predictor.predict(task, features, group, on_pass)
    assert prediction is not None
    if state.ledger.is_surplus(model):
        log.info("%s: not needed, after the score of an earlier model", task.label)
    elif not (prediction.cut_short and state.hopeless):
        state.ledger.expect(model, prediction)
        return prediction, usage
    return None


def _store(state: JobState, model: ModelId, made: tuple[Prediction, Usage] | None, leases: Leases) -> None:
    """Write a model. Until this is done it is claimed, unfinished, and keeps its checkpoint."""
    ledger = state.ledger
    try:
        if made:
            _write(state, model, *made, leases)
    except (FoldchunkError, OSError) as error:
        if isinstance(error, ClaimLostError) or not ledger.result(model):
            raise
    finally:
        ledger.expected.pop(model, None)
    require_held(leases)
    # Another copy may have ranked the job without this model, before this one reopened it.
    state.claims.mark_undone(state.name, RANKING)
    if ledger.result(model) or ledger.is_surplus(model):
        state.tidy(model)


def _write(state: JobState, model: ModelId, prediction: Prediction, usage: Usage, leases: Leases) -> None:
    batch, settings, identity = state.batch, state.settings, state.preparation.identities[model]
    memory, plan = batch.plan(state.job, with_options=True)
    record = record_of(settings, config_for(settings, model), identity, plan, usage, batch.ranks.kernel_fault)
    if settings.initial_guess or settings.complex_template:
        steering = state.preparation.features().steering
        record["supplied"] = steering.supplied(prediction.residues.asym_id)
    overwrite = settings.overwrite_existing_results or model in state.cut_short
    result = state.change(leases, "write", model, identity.key, prediction, record, overwrite=overwrite)
    state.ledger.enter(model, result)
    report(model.label(state.name), result, usage, plan, memory.card.gpu)


def _task(state: JobState, model: ModelId, leases: Leases) -> Task:
    batch, identity, (memory, plan) = state.batch, state.preparation.identities[model], state.batch.plan(state.job)
    execution = memory.execution(state.settings.block_rows)
    host_need = parked_bytes(memory) * batch.ranks.processes_on_node + 2 * GIB
    later = state.models[state.models.index(model) + 1 :]
    following = next((each for each in later if each not in state.ledger.finished), None)
    folder, state_folder = state.preparation.folders(state.outdir, model)
    return Task(
        job=state.name,
        model=model,
        key=identity.key,
        folder=folder,
        weights=batch.weights.path(model),
        execution=execution,
        park_on_disk=not execution.gpu or host_free_bytes() < host_need,
        state_key=identity.state_key,
        state_folder=state_folder,
        host_bytes=plan.host_bytes,
        peak_bytes=plan.peak_bytes,
        batch_seconds=plan.estimated_seconds_per_pass * plan.max_passes * batch.size,
        models_recur=batch.size > 1 or state.settings.num_seeds > 1,
        waiting_weight_bytes=memory.waiting_weight_bytes,
        next_model=following,
        next_weights=batch.weights.path(following) if following else None,
        leases=leases,
    )
