"""A job's search, in its turn or while the job before it is predicted, and the review of what earlier runs left."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from foldchunk.base.locks import require_held
from foldchunk.distributed.helper import HelperDiedError, handle_here
from foldchunk.engine.claims import SEARCH
from foldchunk.engine.job.state import JobState, Tidings
from foldchunk.engine.preparation import make_features
from foldchunk.engine.record import review_results
from foldchunk.engine.workdir import review_kept
from foldchunk.protein.features import Features

log = logging.getLogger(__name__)


def prepare(state: JobState) -> bool:
    """False while another copy is searching."""

    def features() -> Features:
        state.batch.introduce(state)
        return make_features(state.settings, state.job)

    if not state.batch.can_run(state.job) and not state.has_results():
        state.batch.plan(state.job)  # This refuses it, before anything slow.
    _search(state, features)
    return not state.waits_for


def prepare_ahead(state: JobState) -> None:
    """What the search says, and any error, waits for `hear_scout`."""
    if state.from_scout or state.prepared or state.ended_ranks or not state.batch.can_run(state.job):
        return
    scout, tidings = state.batch.scout, Tidings()
    state.from_scout = tidings

    def search() -> None:
        try:
            with suppress(HelperDiedError):  # The job's own turn tries again.
                _search(state, partial(scout.call, make_features, state.job, on_log=tidings.put))
        except Exception as error:  # noqa: BLE001  It is raised in the job's turn.
            tidings.put(error)
        tidings.put(None)

    scout.start()
    scout.do(search, light=True)


def hear_scout(state: JobState) -> None:
    tidings, state.from_scout = state.from_scout, None
    while tidings and (news := tidings.get()):
        state.batch.introduce(state)
        if isinstance(news, Exception):
            raise news
        handle_here(news)


def _search(state: JobState, features: Callable[[], Features]) -> None:
    if state.preparation.adopt():
        return
    with state.claiming(SEARCH) as leases:
        if not leases:
            state.waits_for = [state.claims.path(state.name, SEARCH)]
        elif not state.preparation.adopt():
            state.preparation.search(features)
            require_held(leases)
            _take_stock(state)


def _take_stock(state: JobState) -> None:
    """Of what earlier runs left, before any copy begins to predict."""
    identities, finished = state.preparation.identities, state.ledger.finished
    review_kept(state.outdir, state.name, identities, state.settings.discard_checkpoints)
    needed = state.ledger.needed()
    for model in filter(state.ledger.result, needed):
        log.info("%s: already finished, skipping", model.label(state.name))
        state.tidy(model)
    to_do = [model for model in needed if model not in finished]
    review_results(state.name, state.reader.stored(), identities, to_do, state.settings)
    state.preparation.publish(to_do)
