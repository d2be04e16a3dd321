"""The one definition of each metric's key: the value that ranks neighbours, before any root.

A formula takes two sets of points whose first axis is the features, and goes through the
features from left to right in float64. The same source runs on Array API arrays, which
broadcast, and in the kernels, on single rows and on SIMD panels of rows. Formulas are named
tuples so that the compiler specialises on their type.
"""

import math
from typing import Any, NamedTuple, TypeAlias

from knn_xp.core.arrays import Array, namespace
from knn_xp.core.exact import (
    divide,
    feature,
    indicator,
    maximum,
    minimum,
    multiply,
    power,
    sqrt,
    where,
)

Formula: TypeAlias = Any


def key(formula: Formula, a: Array, b: Array) -> Array:
    """The key between points `a` and `b`."""
    return formula.key(a, b)


def add(formula: Formula, total: Array, gap: Array) -> Array:
    """A Minkowski key after one more feature. It never falls as `total` or `abs(gap)` grows."""
    return formula.add(total, gap)


def fold(formula: Formula, a: Array, b: Array) -> Array:
    total = add(formula, 0.0, feature(a, 0) - feature(b, 0))
    for j in range(1, a.shape[0]):
        total = add(formula, total, feature(a, j) - feature(b, j))
    return total


class Squares(NamedTuple):
    p: float = 2.0

    def add(self, total: Array, gap: Array) -> Array:
        return multiply(gap, gap) + total

    def key(self, a: Array, b: Array) -> Array:
        return fold(self, a, b)


class Absolutes(NamedTuple):
    p: float = 1.0

    def add(self, total: Array, gap: Array) -> Array:
        return abs(gap) + total

    def key(self, a: Array, b: Array) -> Array:
        return fold(self, a, b)


class Largest(NamedTuple):
    p: float = math.inf

    def add(self, total: Array, gap: Array) -> Array:
        return maximum(abs(gap), total)

    def key(self, a: Array, b: Array) -> Array:
        return fold(self, a, b)


class WholePowers(NamedTuple):
    p: int

    def add(self, total: Array, gap: Array) -> Array:
        term = size = abs(gap)
        for _ in range(1, self.p):
            term = multiply(term, size)
        return term + total

    def key(self, a: Array, b: Array) -> Array:
        return fold(self, a, b)


class Powers(NamedTuple):
    p: float

    def add(self, total: Array, gap: Array) -> Array:
        return power(abs(gap), self.p) + total

    def key(self, a: Array, b: Array) -> Array:
        return fold(self, a, b)


MINKOWSKI = (Squares, Absolutes, Largest, WholePowers, Powers)


def cosine_from(dot: Array, aa: Array, bb: Array) -> Array:
    """The cosine distance from its three sums. A zero row has dot 0, and so distance 1."""
    norms = sqrt(multiply(aa, bb))
    return minimum(maximum(1.0 - divide(dot, where(norms > 0.0, norms, 1.0)), 0.0), 2.0)


class Cosine(NamedTuple):
    p: float = 1.0

    def key(self, a: Array, b: Array) -> Array:
        x, y = feature(a, 0), feature(b, 0)
        dot, aa, bb = multiply(x, y), multiply(x, x), multiply(y, y)
        for j in range(1, a.shape[0]):
            x, y = feature(a, j), feature(b, j)
            dot, aa, bb = dot + multiply(x, y), aa + multiply(x, x), bb + multiply(y, y)
        return cosine_from(dot, aa, bb)


def product(formula: Formula, x: Array, y: Array) -> Array:
    return multiply(x, y)


def saving(formula: Formula, x: Array, y: Array) -> Array:
    """What a feature that two sparse rows share takes off the sum of their keys to the origin."""
    return add(formula, add(formula, 0.0, x), y) - add(formula, 0.0, x - y)


def overlap(formula: Formula, x: Array, y: Array) -> Array:
    """The term that a search of sparse rows sums over the features that both have."""
    return (product if isinstance(formula, Cosine) else saving)(formula, x, y)


# Formulas that are sums of one term for each feature, and to which zeros add nothing.
SUMMED = (Squares, Absolutes, WholePowers, Powers, Cosine)


class Hamming(NamedTuple):
    features: float

    def key(self, a: Array, b: Array) -> Array:
        differing = indicator(feature(a, 0) != feature(b, 0))
        for j in range(1, a.shape[0]):
            differing = differing + indicator(feature(a, j) != feature(b, j))
        return divide(differing, self.features)


class Jaccard(NamedTuple):
    p: float = 1.0

    def key(self, a: Array, b: Array) -> Array:
        x, y = feature(a, 0) != 0.0, feature(b, 0) != 0.0
        differing, either = indicator(x ^ y), indicator(x | y)
        for j in range(1, a.shape[0]):
            x, y = feature(a, j) != 0.0, feature(b, j) != 0.0
            differing, either = differing + indicator(x ^ y), either + indicator(x | y)
        return divide(differing, maximum(either, 1.0))


class PresentSquares(NamedTuple):
    """Squares over the features that both rows have, scaled up to all; infinite if none."""

    features: float

    def key(self, a: Array, b: Array) -> Array:
        gap = feature(a, 0) - feature(b, 0)
        total, present = where(gap == gap, multiply(gap, gap), 0.0), indicator(gap == gap)
        for j in range(1, a.shape[0]):
            gap = feature(a, j) - feature(b, j)
            total = total + where(gap == gap, multiply(gap, gap), 0.0)
            present = present + indicator(gap == gap)
        scaled = multiply(divide(total, maximum(present, 1.0)), self.features)
        return where(present > 0.0, scaled, math.inf)


COMPILED = (*MINKOWSKI, Cosine, Hamming, Jaccard, PresentSquares)

# The rest run on arrays only: a search in their embedding leaves them few rows to rank.


class Weighted(NamedTuple):
    plain: Formula
    weights: tuple[float, ...]

    def key(self, a: Array, b: Array) -> Array:
        total = 0.0
        for j, weight in enumerate(self.weights):
            term = self.plain.add(0.0, feature(a, j) - feature(b, j))
            if isinstance(self.plain, Largest):
                total = maximum(multiply(term, float(weight > 0)), total)
            else:
                total = multiply(term, weight) + total
        return total


class Mahalanobis(NamedTuple):
    """The sum over i of gap[i] * (the sum over j of inverse[i, j] * gap[j]), and at least 0."""

    inverse: Array

    def key(self, a: Array, b: Array) -> Array:
        gaps = a - b
        columns = namespace(gaps).reshape(
            self.inverse.T, self.inverse.shape + (1,) * (gaps.ndim - 1)
        )
        mixed = total = 0.0
        for j in range(gaps.shape[0]):
            mixed = multiply(feature(columns, j), feature(gaps, j)) + mixed
        for i in range(gaps.shape[0]):
            total = multiply(feature(mixed, i), feature(gaps, i)) + total
        return maximum(total, 0.0)


def centred(points: Array) -> Array:
    """Each point less the mean of its own coordinates."""
    total = feature(points, 0)
    for j in range(1, points.shape[0]):
        total = total + feature(points, j)
    return points - divide(total, float(points.shape[0]))


class Correlation(NamedTuple):
    def key(self, a: Array, b: Array) -> Array:
        return Cosine().key(centred(a), centred(b))


class Haversine(NamedTuple):
    """The squared sine of half the angle between two (latitude, longitude) points."""

    def key(self, a: Array, b: Array) -> Array:
        xp = namespace(a)
        north, east = (xp.sin((feature(a, j) - feature(b, j)) * 0.5) for j in (0, 1))
        total = north * north + xp.cos(feature(a, 0)) * xp.cos(feature(b, 0)) * east * east
        return minimum(maximum(total, 0.0), 1.0)
