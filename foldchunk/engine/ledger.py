"""Say which of a job's predictions are done, failed or surplus. A fold and `status` both ask here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from foldchunk.engine.claims import Claims, Goal
from foldchunk.outputs.results import ModelResult, Scored, ranking_score
from foldchunk.protein.prediction import ModelId


@dataclass
class Ledger:
    job: str
    models: Sequence[ModelId]  # in the order that they run
    claims: Claims
    goal: Goal
    look_up: Callable[[ModelId], ModelResult | None]  # the result on disk, if it is one that this command wants

    def __post_init__(self) -> None:
        self.finished: dict[ModelId, ModelResult] = {}
        self.expected: dict[ModelId, Scored] = {}  # predicted, and waiting to be written
        self.failed: dict[ModelId, str] = {}  # with the cause; any copy would fail in the same way

    def result(self, model: ModelId) -> ModelResult | None:
        if model not in self.finished and (result := self.look_up(model)):
            self.finished[model] = result
        return self.finished.get(model)

    def enter(self, model: ModelId, result: ModelResult) -> None:
        self.finished[model] = result
        self.claims.mark_done(self.job, model.tag)

    def enter_failure(self, model: ModelId, cause: str) -> None:
        self.failed[model] = cause
        self.claims.mark_failed(self.job, model.tag, cause, certain=True)

    def is_settled(self, model: ModelId) -> bool:
        """Return whether the model is finished, or has failed in a way that another try would repeat."""
        if model in self.failed or self.result(model):
            return True
        if (failure := self.claims.failure(self.job, model.tag)) and failure.certain:
            self.failed[model] = failure.cause
        return model in self.failed

    def ends_the_job(self, model: ModelId) -> str | None:
        """Return why the model's score makes the later models surplus, if it does."""
        goal = self.goal
        floor = goal.give_up_below if model == self.models[0] else None
        scored = self.expected.get(model) or self.result(model) if goal.stop_at_score < 100 or floor else None
        if scored is None:
            return None
        if (score := ranking_score(scored, goal.rank)) >= goal.stop_at_score and goal.stop_at_score < 100:
            return f"reached --stop-at-score {goal.stop_at_score:g}"
        if floor and score < floor:
            return (
                f"the first model scored {score:.1f}, under --give-up-below {floor:g}. Without that flag the rest run"
            )
        return None

    def awaits_first(self, model: ModelId) -> bool:
        """Return whether --give-up-below has yet to say if this model is to run."""
        first = self.models[0]
        return (
            bool(self.goal.give_up_below) and model != first and not (first in self.expected or self.is_settled(first))
        )

    def is_surplus(self, model: ModelId) -> bool:
        return any(map(self.ends_the_job, takewhile(lambda other: other != model, self.models)))

    def needed(self) -> Sequence[ModelId]:
        """Return the models that one command alone would make: those up to the first whose score ends the job."""
        last = next((index for index, model in enumerate(self.models) if self.ends_the_job(model)), len(self.models))
        return self.models[: last + 1]
