"""Row transforms under which a plain Minkowski distance bounds a metric from below.

An embedding lets the tree and the filter drop rows. It never defines a key.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from knn_xp.core.arrays import Array, namespace, place_of, to_host
from knn_xp.core.exact import widen
from knn_xp.core.formulas import centred

# Covers the relative rounding of any float64 sum over at most MOST_FEATURES terms.
ROUNDING = 2.0**-30
MOST_FEATURES = 2**20
# Covers the lengths that are lost when their squares vanish.
UNDERFLOW = 2.0**-440


def lengths(points: Array) -> Array:
    """The Euclidean length of each row, to rounding."""
    xp = namespace(points)
    return xp.sqrt(xp.vecdot(points, points))


def robust_centre(sample: Array) -> Array:
    """The median of each feature, as float64."""
    return widen(namespace(sample).sort(sample, axis=0, stable=False)[sample.shape[0] // 2, :])


def unchanged(rows: Array) -> Array:
    return rows


class Embedding(NamedTuple):
    """After `transform`, the p-norm between rows is at most (factor * key) ** (1 / p).

    Rounding may add `slack`, and `drift` times the length of either transformed row.
    If `tight`, the same holds from below, so k rows that are near bound the k-th key.
    """

    transform: Callable[[Array], Array] = unchanged
    p: float = 2.0
    factor: float = 1.0
    drift: float = 0.0
    slack: float = UNDERFLOW
    tight: bool = True

    def allowance(self, points: Array) -> Array:
        """For each transformed query, the part of the rounding that its neighbours share."""
        if not self.drift:
            return place_of(points).full((points.shape[0],), self.slack)
        xp = namespace(points)
        size = lengths(points) if self.p >= 2 else xp.sum(xp.abs(points), axis=1)
        return self.slack + 3 * self.drift * size

    @property
    def stretch(self) -> float:
        """`factor`'s root, widened for the part of the rounding that grows with the distance."""
        # A row is no longer than the query plus the distance between them.
        return self.factor ** (1 / self.p) * (1 + ROUNDING + 3 * self.drift)

    def reach(self, bound: Array, allowance: Array) -> Array:
        """How far from a transformed query a row whose key is at most `bound` can lie."""
        return (bound if self.p == math.inf else bound ** (1 / self.p)) * self.stretch + allowance


def cancellation(features: int) -> float:
    """The error, relative to the operands, of a root of a difference of sums of squares."""
    return math.sqrt(features + 4) * 2.0**-24


def normalise(rows: Array) -> Array:
    """Each row at length 1, or at the origin if it is zero."""
    points = widen(rows)
    size = lengths(points)
    return points * (1 / namespace(points).where(size > 0, size, 1.0))[:, None]


def _centre_and_normalise(rows: Array) -> Array:
    return normalise(centred(widen(rows).T).T)


def on_sphere(features: int, *, centre: bool = False) -> Embedding:
    """Cosine or correlation. A zero row stays at the origin, nearer than its key of 1 says."""
    transform = _centre_and_normalise if centre else normalise
    return Embedding(transform, factor=2.0, slack=cancellation(features), tight=False)


def _to_globe(rows: Array) -> Array:
    xp, angles = namespace(rows), widen(rows)
    latitude, longitude = angles[:, 0], angles[:, 1]
    ring = xp.cos(latitude)
    return xp.stack([ring * xp.cos(longitude), ring * xp.sin(longitude), xp.sin(latitude)], axis=1)


ON_GLOBE = Embedding(_to_globe, factor=4.0, slack=2.0**-36)


def _linear(origin: Array, matrix: Array, rows: Array) -> Array:
    place = place_of(rows)
    moved = widen(rows) - place.put(origin)
    return moved * place.put(matrix) if matrix.ndim == 1 else moved @ place.put(matrix)


def rescaled(weights: Array, p: float, origin: Array) -> Embedding:
    """Weighted Minkowski, for p of at least 1."""
    scales = (weights > 0).astype(np.float64) if p == math.inf else weights ** (1 / p)
    # Terms that vanish before they are weighted hide this much distance.
    lost = (
        (weights.size * max(float(weights.max()), 1) * 2.0**-1000) ** (1 / p) if p < math.inf else 0
    )
    return Embedding(partial(_linear, origin, scales), p, drift=2.0**-44, slack=lost + UNDERFLOW)


def whitened(inverse: Array, origin: Array) -> Embedding | None:
    """Mahalanobis, unless the matrix is too near singular for its factor to prove anything."""
    inverse = to_host(inverse)
    scale = np.sqrt(np.abs(np.diag(inverse)))
    scale[scale == 0] = 1
    balanced = inverse / scale / scale[:, None]
    values, vectors = np.linalg.eigh((balanced + balanced.T) / 2)
    size = np.linalg.norm(balanced)
    if values[0] < -1e-6 * size:
        raise ValueError("metric_params['VI'] must be positive semi-definite.")
    noise = (len(values) + 4) * size * 2.0**-46
    if values[0] <= noise * 1e4:
        return None
    matrix = scale[:, None] * vectors * np.sqrt(values)
    slack = UNDERFLOW * max(float(scale.max()), 1)
    return Embedding(partial(_linear, origin, matrix), drift=float(noise / values[0]), slack=slack)
