"""Align one sequence to another, and score the match."""

import math
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from Bio.Align import PairwiseAligner, substitution_matrices

from foldchunk.structures.chain import UNNAMED

# BLAST's protein defaults: BLOSUM62, gap costs of 11 and 1, and the Karlin-Altschul constants for them.
_GAP_OPEN, _GAP_EXTEND, _LAMBDA, _K = 11, 1, 0.267, 0.041
_MAX_E_VALUE = 1e-3
NEARLY_ALL = 0.9
_AS_UNKNOWN = str.maketrans("JOU", "XXC")


@dataclass(frozen=True, eq=False)
class Match:
    pairs: np.ndarray  # [M, 2] indices into the first and the second sequence, both rising
    score: float
    identical: int
    named: int  # the pairs for which the first sequence has a letter

    @classmethod
    def of(cls, first: str, second: str, pairs: np.ndarray) -> "Match":
        ours, theirs = codes_of(first)[pairs[:, 0]], codes_of(second)[pairs[:, 1]]
        gaps = np.diff(pairs, axis=0) - 1
        score = _scores()[ours, theirs].sum() - _GAP_OPEN * np.count_nonzero(gaps) - _GAP_EXTEND * gaps.sum()
        return cls(pairs, float(score), int((ours == theirs).sum()), int((ours != ord(UNNAMED)).sum()))

    def is_significant(self, first: str, second: str) -> bool:
        """Return whether chance is ruled out, or nearly all of `first` is found, which is all that a peptide can do."""
        log_e_value = math.log(_K * len(first) * len(second)) - _LAMBDA * self.score
        return log_e_value <= math.log(_MAX_E_VALUE) or self.identical >= NEARLY_ALL * len(first)


@lru_cache(maxsize=1024)  # Copies of a chain ask the same again.
def align(first: str, second: str) -> Match | None:
    """Return the best local alignment, or None if chance could explain it."""
    best = next(iter(_aligner().align(first.translate(_AS_UNKNOWN), second.translate(_AS_UNKNOWN))), None)
    if best is None:
        return None
    match = Match.of(first, second, best.indices.T[(best.indices >= 0).all(0)])
    return match if match.is_significant(first, second) else None


def codes_of(sequence: str) -> np.ndarray:
    return np.frombuffer(sequence.encode(), np.uint8)


def words_of(sequence: str, length: int) -> set[str]:
    """Return every run of so many letters. Sequences that share none are seldom worth aligning."""
    return {sequence[start : start + length] for start in range(len(sequence) - length + 1)}


@cache
def _aligner() -> PairwiseAligner:
    scores = substitution_matrices.load("BLOSUM62")
    for letter in scores.alphabet:
        scores[letter, UNNAMED] = scores[UNNAMED, letter] = 0
    return PairwiseAligner(
        mode="local",
        substitution_matrix=scores,
        open_gap_score=-_GAP_OPEN - _GAP_EXTEND,
        extend_gap_score=-_GAP_EXTEND,
    )


@cache
def _scores() -> np.ndarray:
    """Return the aligner's scores, indexed by the letters' codes."""
    matrix = _aligner().substitution_matrix
    index = [max(matrix.alphabet.find(chr(code).translate(_AS_UNKNOWN)), 0) for code in range(128)]
    return np.array(matrix)[np.ix_(index, index)]
