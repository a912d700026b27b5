"""Superpose points by least squares, and find their TM-score.

Both the best motion and its error are linear in 17 sums over the pairs of points, their *moments*. So a chain or a
whole assembly is fitted again, with other weights or other partners, without another look at its atoms.
"""

from typing import NamedTuple

import numpy as np

from foldchunk.runtime.chunks import ceil_div

COUNT = 0
_FIXED, _MOVING, _PRODUCTS, _SQUARES, MOMENTS = slice(1, 4), slice(4, 7), slice(7, 16), 16, 17

_SHORTEST_WINDOW, _WINDOWS_OF_A_LENGTH = 4, 40
_SAMPLED_POINTS, _FIRST_ROUNDS, _FINALISTS, _LAST_ROUNDS = 2000, 8, 8, 40


class Motion(NamedTuple):
    rotation: np.ndarray  # [..., 3, 3]
    shift: np.ndarray  # [..., 3]

    @classmethod
    def fitting(cls, moments: np.ndarray) -> "Motion":
        """Return the motion that takes the moving points of [..., 17] moments closest to the fixed ones (Kabsch)."""
        means = moments / moments[..., COUNT, None]
        fixed, moving = means[..., _FIXED], means[..., _MOVING]
        products = means[..., _PRODUCTS].reshape(*means.shape[:-1], 3, 3)
        left, _, right = np.linalg.svd(products - fixed[..., :, None] * moving[..., None, :])
        left[..., 2] *= np.sign(np.linalg.det(left @ right))[..., None]  # never a mirror image
        rotation = left @ right
        return cls(rotation, fixed - np.einsum("...ij,...j->...i", rotation, moving))

    def moved(self, points: np.ndarray) -> np.ndarray:
        return points @ self.rotation.T + self.shift

    def squared_error(self, moments: np.ndarray) -> np.ndarray:
        """Return [S, N]: the sum of squared distances that each of S motions leaves in each of [N, 17] moments."""
        rotation, shift = self
        factors = np.ones((*shift.shape[:-1], MOMENTS))
        factors[..., COUNT] = np.square(shift).sum(-1)
        factors[..., _FIXED] = -2 * shift
        factors[..., _MOVING] = 2 * np.einsum("...ij,...i->...j", rotation, shift)
        factors[..., _PRODUCTS] = -2 * rotation.reshape(*shift.shape[:-1], 9)
        return np.maximum(factors @ moments.T, 0)


def moments_of(fixed: np.ndarray, moving: np.ndarray) -> np.ndarray:
    """Return the [..., 17] moments of two sets of [..., n, 3] points. The leading dimensions broadcast."""
    products = fixed.swapaxes(-1, -2) @ moving
    moments = np.empty((*products.shape[:-2], MOMENTS))
    moments[..., COUNT] = fixed.shape[-2]
    moments[..., _FIXED], moments[..., _MOVING] = fixed.sum(-2), moving.sum(-2)
    moments[..., _PRODUCTS] = products.reshape(*products.shape[:-2], 9)
    moments[..., _SQUARES] = np.square(fixed).sum((-1, -2)) + np.square(moving).sum((-1, -2))
    return moments


def facing(points: np.ndarray) -> Motion:
    """Return the motion that centres the points, and turns their flattest side to the reader."""
    centre = points.mean(0)
    axes = np.linalg.eigh((points - centre).T @ (points - centre))[1][:, ::-1]
    axes[:, 2] *= np.sign(np.linalg.det(axes))  # never a mirror image
    return Motion(axes.T, -centre @ axes)


def superposition(fixed: np.ndarray, moving: np.ndarray) -> Motion:
    return Motion.fitting(moments_of(fixed, moving))


def rmsd(fixed: np.ndarray, moved: np.ndarray) -> float:
    return float(np.sqrt(np.square(fixed - moved).sum(-1).mean()))


def tm_scale(length: float) -> float:
    """Return Zhang and Skolnick's d0, in Å."""
    return max(0.5, 1.24 * float(np.cbrt(length - 15)) - 1.8)


def closeness(squared_distances: np.ndarray, scale: float) -> np.ndarray:
    """Return the TM-score's term for each distance. A fit that is weighted by its square can only raise its sum."""
    return 1 / (1 + squared_distances / scale**2)


def tm_score(fixed: np.ndarray, moving: np.ndarray, length: int | None = None) -> float:
    """Return the TM-score of paired points, out of `length` or else their number. Many windows start the search."""
    length = length or len(fixed)
    moments, scale = moments_of(fixed[:, None], moving[:, None]), tm_scale(length)
    sample = moments[:: ceil_div(len(moments), _SAMPLED_POINTS)]
    scores, motions = _refine(Motion.fitting(_windows(sample)), sample, scale, _FIRST_ROUNDS)
    best = np.argsort(-scores)[:_FINALISTS]
    scores, _ = _refine(Motion(motions.rotation[best], motions.shift[best]), moments, scale, _LAST_ROUNDS)
    return float(scores.max()) * len(fixed) / length


def _windows(moments: np.ndarray) -> np.ndarray:
    sums, count = np.cumsum([np.zeros(MOMENTS), *moments], axis=0), len(moments)
    windows, length = [sums[-1:]], count
    while (length := length // 2) >= _SHORTEST_WINDOW:
        starts = np.linspace(0, count - length, min(_WINDOWS_OF_A_LENGTH, 4 * count // length)).astype(int)
        windows.append(sums[starts + length] - sums[starts])
    return np.concatenate(windows)


def _refine(motions: Motion, moments: np.ndarray, scale: float, rounds: int) -> tuple[np.ndarray, Motion]:
    for _ in range(rounds):
        motions = Motion.fitting(np.square(closeness(motions.squared_error(moments), scale)) @ moments)
    return closeness(motions.squared_error(moments), scale).mean(-1), motions
