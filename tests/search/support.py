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


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def a3m_text(chain, *names):
    """The query, and a relative under each name."""
    return f">query\n{chain}\n" + "".join(f">{name}\n{mutated(chain, 0.4, n)}\n" for n, name in enumerate(names))


def complex_text(*chains):
    """ColabFold's A3M, with one paired row and one row for each chain alone."""
    gaps = ["-" * len(chain) for chain in chains]
    alone = [[*gaps[:n], mutated(chain, 0.4, 8), *gaps[n + 1 :]] for n, chain in enumerate(chains)]
    rows = [chains, [mutated(chain, 0.4, 7) for chain in chains], *alone]
    header = f"#{','.join(str(len(chain)) for chain in chains)}\t{','.join('1' * len(chains))}\n"
    return header + "".join(f">{101 + n}\n{''.join(row)}\n" for n, row in enumerate(rows))
