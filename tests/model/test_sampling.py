"""MSA noise by its statistics, and clustering against the dense equations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldchunk.config import model_config
from foldchunk.features import Msa, MsaBlock
from foldchunk.residues import GAP, MASKED
from foldchunk.sampling import sample_msa

EVERY = slice(None)


def config(centres, extra, model_type="alphafold2_multimer_v3", **changes):
    return model_config(model_type, 3, max_msa=(centres, extra), **changes)


def dense(tokens, deletions=None):
    deletions = np.zeros(tokens.shape) if deletions is None else deletions
    return Msa((MsaBlock(tokens.astype(np.uint8), deletions.astype(np.uint16), np.arange(tokens.shape[1])),))


def test_replacements_have_alphafolds_frequencies():
    # Half of every column is type 0 and half type 1, so a draw from the profile can be told from a uniform one.
    tokens = np.repeat(np.arange(400)[:, None] % 2, 1000, axis=1)
    sample = sample_msa(dense(tokens, tokens), config(400, 0), 0, 0, EVERY).centres
    seen = sample.tokens[sample.features[:, 0, 0] == 0]
    shares = np.bincount(seen.ravel(), minlength=MASKED + 1) / seen.size
    assert shares[MASKED] == pytest.approx(0.15 * 0.7, rel=0.03)
    assert shares[1] == pytest.approx(0.15 * (0.1 / 2 + 0.1 / 20), rel=0.08)
    assert shares[2:20].sum() == pytest.approx(0.15 * 0.1 * 18 / 20, rel=0.08)
    assert shares[20] == shares[GAP] == 0


def test_query_stays_first_and_other_rows_are_drawn_evenly():
    msa, centres = dense(np.zeros((11, 4)), np.repeat(np.arange(11)[:, None], 4, 1)), np.zeros(11)
    for seed in range(300):
        sample = sample_msa(msa, config(4, 3), seed, 0, EVERY)
        rows = [
            np.rint(3 * np.tan(part.features[:, 0, 1] * np.pi / 2)).astype(int)
            for part in (sample.centres, sample.extra)
        ]
        assert rows[0][0] == 0
        assert len({*rows[0], *rows[1]}) == 7
        assert not sample.extra.tokens.any()
        centres[rows[0]] += 1
    np.testing.assert_allclose(centres[1:] / 300, 0.3, atol=0.08)


def test_draws_depend_on_seed_and_pass_but_not_on_the_shard():
    msa = dense(np.random.default_rng(0).integers(22, size=(30, 25)))

    def draw(seed, pass_index, residues=EVERY, **changes):
        return sample_msa(msa, config(8, 8, **changes), seed, pass_index, residues).centres

    assert not np.array_equal(draw(0, 0).tokens, draw(0, 1).tokens)
    assert not np.array_equal(draw(0, 1).tokens, draw(1, 0).tokens)
    np.testing.assert_allclose(draw(3, 2, slice(7, 19)).features, draw(3, 2).features[:, 7:19], atol=1e-6)
    np.testing.assert_array_equal(draw(0, 0, msa_noise=False).features, draw(5, 1, msa_noise=False).features)


@given(st.integers(0, 10**6), st.integers(1, 9), st.booleans())
def test_compact_clustering_equals_the_dense_equations(seed, centres, multimer):
    random = np.random.default_rng(seed)
    blocks = [
        MsaBlock(
            random.choice([0, 1, 20, 21], (rows, 5)).astype(np.uint8),
            random.integers(4, size=(rows, 5), dtype=np.uint16),
            random.integers(-1, 5, 12),
        )
        for rows in (4, 1, 7)
    ]
    msa = Msa(tuple(blocks))
    settings = config(centres, 3, "alphafold2_multimer_v3" if multimer else "alphafold2_ptm", msa_noise=False)
    features = sample_msa(msa, settings, 0, 0, EVERY).centres.features

    tokens, deletions = msa.take(np.arange(msa.depth))
    values = np.concatenate([np.eye(23)[tokens], deletions[..., None]], -1)
    agreement = np.einsum("nrc,mrc->nm", values[:centres, :, :21], values[centres:, :, :21])
    if multimer:
        weights = np.exp(1000 * (agreement - agreement.max(0)))
        weights *= 12 / weights.sum(0)
    else:
        weights = np.eye(centres)[agreement.argmax(0)].T
    means = (values[:centres] + np.einsum("nm,mrc->nrc", weights, values[centres:])) / (1 + weights.sum(1))[
        :, None, None
    ]
    np.testing.assert_allclose(features[..., 2:25], means[..., :23], atol=1e-5)
    np.testing.assert_allclose(features[..., 25], np.arctan(means[..., 23] / 3) * 2 / np.pi, atol=1e-5)
    np.testing.assert_array_equal(msa.counts(), np.eye(22)[tokens].sum(0))
