"""Ranking a job, once all its predictions are settled."""

import logging

from foldchunk.base.errors import NonFiniteError
from foldchunk.base.units import counted
from foldchunk.engine.claims import RANKING
from foldchunk.engine.job.state import JobState, Leases
from foldchunk.runtime.memory import release_cached_memory

log = logging.getLogger(__name__)


def conclude(state: JobState) -> None:
    """Each copy looks after its own last write, so the last of them finds the job complete."""
    try:
        if not state.hopeless:
            _rank_if_complete(state)
    finally:
        state.preparation.unload()


def _rank_if_complete(state: JobState) -> None:
    ledger = state.ledger
    needed = ledger.needed()
    left = [model for model in needed if not ledger.is_settled(model)]
    state.awaits_first = bool(left) and ledger.awaits_first(left[-1])
    if state.awaits_first:
        del left[1:]  # Their claims are free, but of no use yet.
    state.waits_for = [state.claims.path(state.name, model.tag) for model in left]
    if causes := [ledger.failed[model] for model in needed if model in ledger.failed]:
        finished = len(ledger.finished)
        kept = f" {counted(finished, 'other model')} finished, and stay unranked." if finished else ""
        raise NonFiniteError(causes[0] + kept, names_job=True)
    if state.waits_for:
        return
    with state.claiming(RANKING) as leases:
        if not leases:
            state.waits_for = [state.claims.path(state.name, RANKING)]
        elif not state.claims.done(state.name, RANKING):
            _rank(state, leases)


def _rank(state: JobState, leases: Leases) -> None:
    models = state.ledger.needed()
    if reason := state.ledger.ends_the_job(models[-1]):
        log.info("%s: %s", state.name, reason)
    if state.settings.num_relax:
        release_cached_memory()  # OpenMM runs in another process, on the same card.
    state.ranked = state.change(leases, "finish", models, msa=state.preparation.features().msa)
    state.claims.mark_done(state.name, RANKING)
    state.claims.features_path(state.name).unlink(missing_ok=True)
