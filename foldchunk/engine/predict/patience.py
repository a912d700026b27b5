"""Apply --patience: end a prediction whose score has stopped rising, and choose its best pass."""

from collections.abc import Sequence
from dataclasses import dataclass

from foldchunk.outputs.results import ranking_score
from foldchunk.protein.prediction import PassScores

LEAST_GAIN = 1.0  # out of 100


@dataclass(frozen=True)
class Patience:
    passes: int | None = None  # With None, no score ends a prediction, and its last pass is the one written.
    rank: str = "auto"

    def has_run_out(self, history: Sequence[PassScores]) -> bool:
        """Return whether patience ran out after any of these passes.

        A pass is compared with the last one that improved the score, so that small rises can add up.
        """
        to_beat, without_gain = -float("inf"), 0
        for scores in history if self.passes else ():
            if (score := ranking_score(scores, self.rank)) > to_beat:
                to_beat, without_gain = score + LEAST_GAIN, 0
            elif (without_gain := without_gain + 1) == self.passes:
                return True
        return False

    def chosen(self, history: Sequence[PassScores]) -> PassScores:
        """Return the pass to write: the first with the best score, or without --patience the last."""
        return max(history, key=lambda scores: ranking_score(scores, self.rank)) if self.passes else history[-1]


NO_PATIENCE = Patience()
