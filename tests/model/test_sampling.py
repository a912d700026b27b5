"""Test MSA noise by its statistics and by the first release's draws, and clustering against the dense equations."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from threading import Barrier

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from foldchunk.model.clustering import cluster, deletion_features
from foldchunk.protein.features import Msa, MsaBlock
from foldchunk.protein.residues import GAP, MASKED
from foldchunk.runtime.context import make_context
from foldchunk.runtime.execution import Execution
from foldchunk.runtime.group import Group
from foldchunk.runtime.precision import full_precision_products
from foldchunk.runtime.sampling import sample_msa, sampled_depths
from foldchunk.runtime.sizes import MSA, Shape
from foldchunk.settings.models import model_config
from tests.cases import CPU

EVERY = slice(None)
MULTIMER, MONOMER = "alphafold2_multimer_v3", "alphafold2_ptm"


def config(centres, extra, model_type=MULTIMER, **changes):
    return model_config(model_type, 3, max_msa=(centres, extra), **changes)


def dense(tokens, deletions=None):
    deletions = np.zeros(tokens.shape) if deletions is None else deletions
    return Msa((MsaBlock(tokens.astype(np.uint8), deletions.astype(np.uint16), np.arange(tokens.shape[1])),))


def trimer(scale=1):
    """Return an MSA of chains A, B and A: paired rows, then unpaired ones for each. Few letters make many ties."""
    random, a, b = np.random.default_rng(0), np.arange(11 * scale), np.arange(7 * scale)

    def block(rows, *columns):
        shape = rows * scale, np.concatenate(columns).max() + 1
        tokens = random.choice([0, 5, 19, 20, 21], shape).astype(np.uint8)
        deletions = random.choice([0, 0, 0, 1, 7, 40_000], shape).astype(np.uint16)
        return MsaBlock(tokens, deletions, np.concatenate(columns))

    return Msa((block(40, a, len(a) + b, a), block(300, a, b * 0 - 1, a), block(25, a * 0 - 1, b, a * 0 - 1)))


def features_of(msa, settings, seed=0, pass_index=0, rows=None, group=None):
    """Return the features of the centres and of the extra rows, for this rank's residues."""
    shape = Shape(len(msa.blocks[0].columns), 1, *sampled_depths(msa.depth, settings), 0, 0, settings.multimer)
    group = group or Group(CPU)
    ctx = make_context(shape, Execution("whole", 2**26, "bf16", False, group.device.type == "cuda", rows), group)
    _, ctx = ctx.carve(shape.centres, ctx.shards.count, MSA)
    sample = sample_msa(msa, settings, seed, pass_index, ctx.shards.own)
    with full_precision_products():
        features = cluster(ctx, sample.centres).features(ctx, EVERY), deletion_features(ctx, sample.extra, EVERY)
    return [part.cpu().numpy() for part in features]


def test_replacements_have_alphafolds_frequencies():
    # Half of every column is type 0 and half type 1, so a draw from the profile can be told from a uniform one.
    tokens = np.repeat(np.arange(400)[:, None] % 2, 1000, axis=1)
    sample = sample_msa(dense(tokens, tokens), config(400, 0), 0, 0, EVERY).centres
    seen = sample.tokens[sample.deletions[:, 0] == 0]
    shares = np.bincount(seen.ravel(), minlength=MASKED + 1) / seen.size
    assert shares[MASKED] == pytest.approx(0.15 * 0.7, rel=0.03)
    assert shares[1] == pytest.approx(0.15 * (0.1 / 2 + 0.1 / 20), rel=0.08)
    assert shares[2:20].sum() == pytest.approx(0.15 * 0.1 * 18 / 20, rel=0.08)
    assert shares[20] == shares[GAP] == 0


def test_query_stays_first_and_other_rows_are_drawn_evenly():
    msa, centres = dense(np.zeros((11, 4)), np.repeat(np.arange(11)[:, None], 4, 1)), np.zeros(11)
    settings = config(4, 3)
    for seed in range(300):
        sample = sample_msa(msa, settings, seed, 0, EVERY)
        rows = [part.deletions[:, 0] for part in (sample.centres, sample.extra)]
        assert rows[0][0] == 0
        assert len({*rows[0], *rows[1]}) == 7
        assert not sample.extra.tokens.any()
        centres[rows[0]] += 1
    np.testing.assert_allclose(centres[1:] / 300, 0.3, atol=0.08)


def test_draws_depend_on_seed_and_pass_but_not_on_the_shard():
    def draw(seed, pass_index, residues=EVERY, **changes):
        return sample_msa(trimer(), config(8, 8, **changes), seed, pass_index, residues).centres.tokens

    assert not np.array_equal(draw(0, 0), draw(0, 1))
    assert not np.array_equal(draw(0, 1), draw(1, 0))
    np.testing.assert_array_equal(draw(3, 2, slice(7, 19)), draw(3, 2)[:, 7:19])
    np.testing.assert_array_equal(draw(0, 0, msa_noise=False), draw(5, 1, msa_noise=False))


def fingerprint(centre_tokens, extra_tokens, centre_features, extra_features):
    """Return a hash of the rows and masks, and sums that any one feature, or any row in another cluster, changes."""
    digest = hashlib.sha256(centre_tokens.tobytes() + extra_tokens.tobytes()).hexdigest()[:16]
    random = np.random.default_rng(0)
    return digest, [float((part * random.normal(size=part.shape)).sum()) for part in (centre_features, extra_features)]


@pytest.mark.parametrize(
    ("model_type", "seed", "pass_index", "digest", "sums"),
    [
        (MULTIMER, 0, 0, "495521bc4ead0a33", [-4.93103, -26.423066]),
        (MULTIMER, 7, 3, "4472cbd67bff6872", [9.973446, 5.971091]),
        (MONOMER, 2147483648, 1, "0c8c503406386f1a", [25.82043, -3.097506]),
    ],
)
def test_a_seed_gives_what_it_gave_in_the_first_release(model_type, seed, pass_index, digest, sums):
    msa, settings = trimer(), config(19, 33, model_type)
    sample = sample_msa(msa, settings, seed, pass_index, EVERY)
    found = fingerprint(sample.centres.tokens, sample.extra.tokens, *features_of(msa, settings, seed, pass_index))
    assert found == (digest, pytest.approx(sums, abs=5e-5))


@given(st.integers(0, 10**6), st.integers(1, 9), st.booleans(), st.sampled_from([None, 1, 2]))
def test_compact_clustering_equals_the_dense_equations(seed, centres, multimer, chunk):
    random = np.random.default_rng(seed)
    blocks = [
        MsaBlock(
            random.choice([0, 1, 20, 21], (rows, 5)).astype(np.uint8),
            random.integers(4, size=(rows, 5), dtype=np.uint16),
            np.where(random.random(12) < 0.6, np.arange(12) % 5, random.integers(-1, 5, 12)),
        )
        for rows in (4, 1, 7)
    ]
    msa = Msa(tuple(blocks))
    features, _ = features_of(msa, config(centres, 3, MULTIMER if multimer else MONOMER, msa_noise=False), rows=chunk)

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
    np.testing.assert_array_equal(msa.counts, np.eye(22)[tokens].sum(0))


@dataclass
class Threads(Group):
    """This group's ranks are threads of this process."""

    buffers: dict | None = None
    barrier: Barrier | None = None

    def __post_init__(self):
        """Do nothing, since there is no process group to prepare."""

    def gather_(self, buffer):
        self.buffers[self.rank] = buffer
        self.barrier.wait()
        for rank in self.buffers.keys() - {self.rank}:
            buffer[rank] = self.buffers[rank][rank]
        self.barrier.wait()


@pytest.mark.parametrize(("model_type", "ranks"), [(MULTIMER, 2), (MONOMER, 3), (MULTIMER, 7), (MULTIMER, 11)])
def test_any_number_of_ranks_gives_one_result(model_type, ranks):
    """Of eleven ranks, the last has no residue."""
    msa, settings, shared = (
        trimer(),
        config(19, 33, model_type),
        {"buffers": {}, "barrier": Barrier(ranks, timeout=600)},
    )
    groups = [Threads(CPU, rank, ranks, **shared) for rank in range(ranks)]
    with full_precision_products(), ThreadPoolExecutor(ranks) as pool:
        shards = list(pool.map(lambda group: features_of(msa, settings, group=group), groups))
    for parts, whole in zip(zip(*shards, strict=True), features_of(msa, settings), strict=True):
        np.testing.assert_allclose(np.concatenate(parts, 1), whole, atol=1e-6)


@pytest.mark.gpu
@pytest.mark.parametrize("model_type", [MULTIMER, MONOMER])
def test_clustering_on_a_gpu_repeats_bitwise_and_agrees_with_the_cpu(model_type):
    msa, settings, group = trimer(scale=9), config(251, 300, model_type), Group(torch.device("cuda", 0))
    first, *others = (features_of(msa, settings, group=group) for _ in range(5))
    for index, expected in enumerate(features_of(msa, settings)):
        np.testing.assert_allclose(first[index], expected, atol=1e-5)
        assert all(np.array_equal(other[index], first[index]) for other in others)
