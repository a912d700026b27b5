"""Comparing features, and making small alignments and structures."""

import numpy as np

from foldchunk.protein.residues import ALPHABET, decode_sequence


def dense(features):
    return features.msa.take(np.arange(features.msa.depth))


def rows_of(features):
    return [decode_sequence(row) for row in dense(features)[0]]


def assert_same_features(actual, expected):
    for part in ("residues", "templates"):
        for key, array in vars(getattr(expected, part)).items():
            np.testing.assert_array_equal(getattr(getattr(actual, part), key), array, err_msg=key, strict=True)
    for ours, theirs in zip(dense(actual), dense(expected), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def random_sequence(length, seed):
    return decode_sequence(np.random.default_rng(seed).integers(0, 20, length))


def mutated(sequence, share, seed):
    rng = np.random.default_rng(seed)
    return "".join(ALPHABET[rng.integers(20)] if rng.random() < share else letter for letter in sequence)
