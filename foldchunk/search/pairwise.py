"""Aligning one sequence to another, for templates that come without an alignment."""

import math
from dataclasses import dataclass

import numpy as np
from Bio.Align import PairwiseAligner, substitution_matrices

from foldchunk.inputs.structures import UNNAMED

# BLAST's protein defaults: BLOSUM62, gap costs of 11 and 1, and the Karlin-Altschul constants for them.
_GAP_OPEN, _GAP_EXTEND, _LAMBDA, _K = 11, 1, 0.267, 0.041
_MAX_E_VALUE = 1e-3
_NEARLY_ALL = 0.9
_AS_UNKNOWN = str.maketrans("JOU", "XXC")


@dataclass(frozen=True)
class Match:
    pairs: np.ndarray  # [M, 2] indices into the first and the second sequence
    score: float
    identical: int


def align(first: str, second: str) -> Match | None:
    """The best local alignment, or None if chance could explain it."""
    scores = substitution_matrices.load("BLOSUM62")
    for letter in scores.alphabet:
        scores[letter, UNNAMED] = scores[UNNAMED, letter] = 0
    aligner = PairwiseAligner(
        mode="local",
        substitution_matrix=scores,
        open_gap_score=-_GAP_OPEN - _GAP_EXTEND,
        extend_gap_score=-_GAP_EXTEND,
    )
    alignments = aligner.align(first.translate(_AS_UNKNOWN), second.translate(_AS_UNKNOWN))
    best = next(iter(alignments), None)
    if best is None:
        return None
    pairs = best.indices.T[(best.indices >= 0).all(0)]
    identical = count_identical(first, second, pairs)
    e_value = _K * len(first) * len(second) * math.exp(-_LAMBDA * best.score)
    # A short peptide cannot reach significance even against itself.
    if e_value > _MAX_E_VALUE and identical < _NEARLY_ALL * len(first):
        return None
    return Match(pairs, best.score, identical)


def count_identical(first: str, second: str, pairs: np.ndarray) -> int:
    return sum(first[i] == second[j] for i, j in pairs.tolist())
