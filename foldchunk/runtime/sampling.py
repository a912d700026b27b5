"""Make the random draws of one pass: which rows of the MSA it sees, and their noise (Algorithm 1, section 1.2.7).

They are made on the host, so that a seed means the same on every device. The arithmetic is in model/clustering.py.
"""

from dataclasses import dataclass, replace

import numpy as np
from ml_collections import FrozenConfigDict

from foldchunk.protein.features import Msa, MsaBlock
from foldchunk.protein.residues import MASKED, UNKNOWN

FEW_ROWS = 30  # AlphaFold's accuracy falls steeply below this depth (Jumper et al. 2021, figure 5a).


@dataclass(frozen=True)
class MsaRows:
    tokens: np.ndarray  # [S, n] uint8
    deletions: np.ndarray  # [S, n] uint16


@dataclass(frozen=True)
class Members:
    """Members are the rows of one block of the MSA that join a cluster."""

    source: MsaBlock
    rows: np.ndarray

    def at(self, residues: slice) -> MsaRows:
        """Return these rows at `residues`, which lie within one of the source's runs."""
        first = self.source.columns[residues.start]
        columns = slice(first, first + residues.stop - residues.start)
        return MsaRows(self.source.tokens[self.rows, columns], self.source.deletions[self.rows, columns])


@dataclass(frozen=True)
class Centres(MsaRows):
    members: tuple[Members, ...]  # every other row of the MSA, whether or not it is in the extra MSA


@dataclass(frozen=True)
class MsaSample:
    centres: Centres
    extra: MsaRows


def sampled_depths(depth: int, config: FrozenConfigDict) -> tuple[int, int]:
    """Return the numbers of centres and extra rows. AlphaFold pads both with masked rows, which change nothing."""
    centres = min(depth, config.centres)
    return centres, min(depth - centres, config.extra_rows)


def rows_in_a_pass(counted: np.ndarray, centres: int, msa_noise: bool) -> float:
    """Return how many of the rows that are `counted` [depth] become centres, on average. The query always does."""
    if not msa_noise or centres >= len(counted):
        return float(counted[:centres].sum())
    return float(counted[0] + (centres - 1) * counted[1:].mean())


def sample_msa(msa: Msa, config: FrozenConfigDict, seed: int, pass_index: int, residues: slice) -> MsaSample:
    """Draw one pass's rows, for `residues` only. The draws depend on the seed and the pass, and on nothing else."""
    random = np.random.default_rng([seed, pass_index])
    order = np.arange(msa.depth)
    if config.msa_noise:
        random.shuffle(order[1:])
    centres, extra = sampled_depths(msa.depth, config)
    tokens, deletions = msa.take(order[:centres])
    if config.msa_noise:
        corrupt_(tokens, msa.counts, config.noise, random)

    own = Msa(tuple(replace(block, columns=block.columns[residues]) for block in msa.blocks))
    return MsaSample(
        Centres(tokens[:, residues].copy(), deletions[:, residues].copy(), _members(own, order[centres:])),
        MsaRows(*own.take(order[centres : centres + extra])),
    )


def blank_sample(centres: int, extra_rows: int, residues: int) -> MsaSample:
    """Return zeros in the shape of a sample for a rank with that many residues, for dry runs."""

    def rows(depth: int) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros((depth, residues), np.uint8), np.zeros((depth, residues), np.uint16)

    members = Members(MsaBlock(*rows(extra_rows), np.arange(residues)), np.arange(extra_rows))
    return MsaSample(Centres(*rows(centres), (members,)), MsaRows(*rows(extra_rows)))


def corrupt_(tokens: np.ndarray, counts: np.ndarray, noise: FrozenConfigDict, random: np.random.Generator) -> None:
    """Replace a fraction of the tokens: at random, from the column's profile, by themselves or by the mask.

    A seed's result rests on the order and the sizes of these draws.
    """
    depth, fraction, draws = counts[0].sum(), noise.fraction, []
    chosen = np.empty(tokens.shape, bool)
    for row in chosen:
        count = np.count_nonzero(np.less(random.random(len(row)), fraction, out=row))
        draws.append((random.random(count), random.integers(UNKNOWN, size=count), random.integers(depth, size=count)))
    chance, uniform, donor = map(np.concatenate, zip(*draws, strict=True))
    kind = np.cumsum([noise.uniform, noise.profile, noise.same]).searchsorted(chance)
    rows, residues = np.nonzero(chosen)
    replacements = np.choose(kind, [uniform, 0, tokens[rows, residues], MASKED])
    from_profile = kind == 1
    replacements[from_profile] = (counts.cumsum(1)[residues[from_profile]] <= donor[from_profile, None]).sum(1)
    tokens[rows, residues] = replacements


def _members(msa: Msa, rows: np.ndarray) -> tuple[Members, ...]:
    starts = np.cumsum([0, *(len(block.tokens) for block in msa.blocks)])
    rows = np.sort(rows)
    by_block = np.split(rows, rows.searchsorted(starts[1:-1]))
    return tuple(
        Members(block, inside - start) for block, inside, start in zip(msa.blocks, by_block, starts[:-1], strict=True)
    )
