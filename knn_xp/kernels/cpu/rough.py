"""A scorer that needs no index: it sums along the rows as they lie, in their own precision.

Its sums run in any order, so they are near the keys but not equal. No term of a Minkowski sum is
negative, so the error is a share of the key whatever the data's offset, plus what underflows.
A cosine's terms are at most 1 in all, so there the same share is an amount.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from knn_xp.core.arrays import Array
from knn_xp.core.embeddings import ROUNDING, normalise, unchanged
from knn_xp.core.exact import divide, multiply, sqrt, where, widen
from knn_xp.core.formulas import Absolutes, Cosine, Formula, Squares, add, key
from knn_xp.core.select import Found
from knn_xp.kernels.cpu.bundles import (
    BUNDLE,
    Bundle,
    consecutive,
    for_each_row,
    listed,
    strip_sums,
    strips,
)
from knn_xp.kernels.cpu.compiler import frozen
from knn_xp.kernels.cpu.lanes import bits, fused, load, prefetch, store, widened
from knn_xp.kernels.cpu.ranking import give_keys, keep
from knn_xp.kernels.cpu.scan import limit_for
from knn_xp.kernels.scalars import implements, shared
from knn_xp.kernels.shortlist import Shortlist

# Between these, a float32 sum has neither overflowed nor lost much to underflow.
TINY, HUGE = 2.0**-90, 2.0**120
POSITIONS = np.arange(BUNDLE, dtype=np.float32), np.arange(BUNDLE, dtype=np.float64)


def _term(formula: Formula, total: Any, x: Any, y: Any) -> Any:
    """`total` after one more strip of features."""


implements(_term, "cpu")(
    lambda formula, *_: {
        Squares: lambda formula, total, x, y: fused(x - y, x - y, total),
        Absolutes: lambda formula, total, x, y: add(formula, total, x - y),
        Cosine: lambda formula, total, x, y: fused(x, y, total),
    }[formula.instance_class]
)


def _sums(formula: Formula, point: Array, rows: Bundle) -> Any:
    """The sum of each row's terms with a point, in the point's precision, as float64."""


@implements(_sums, "cpu")
def _sums_in_precision(formula: Any, point: Any, rows: Any) -> Any:
    wide = point.dtype.bitwidth == 64
    width, positions = 4 if wide else 8, POSITIONS[wide]
    convert = widened if wide else unchanged

    def sums(formula: Formula, point: Array, rows: Bundle) -> Any:
        # The first strip is cut short, so that whole ones reach the end.
        first, lane = (len(point) - 1) % width + 1, for_each_row(load(positions, 0, width))
        x, y = for_each_row(load(point, 0, width)), convert(strips(rows.X, rows.starts, 0, width))
        total = where(lane < first, _term(formula, multiply(lane, 0), x, y), 0)
        for step in range((len(point) - 1) // width):
            j = first + step * width
            x, y = load(point, j, width), convert(strips(rows.X, rows.starts, j, width))
            total = _term(formula, total, for_each_row(x), y)
        return widened(strip_sums(total))

    return sums


@shared
def _next_rows(X: Array, start: int) -> Bundle:
    """The processor follows eight long rows by itself, but not eight short ones."""
    size = BUNDLE * X.shape[1]
    if size * X.itemsize <= 2**14:
        for j in range(0, size, 64 // X.itemsize):
            prefetch(X, start * X.shape[1] + max(size, 1024) + j)
    return consecutive(X, start)


@shared
def drop_far(query: Array, X: Array, waiting: Shortlist, count: int, bound: float) -> int:
    """Of some waiting rows, keep those whose squared distance could be within `bound`."""
    for i in range(0, count, BUNDLE):
        store(waiting.keys, i, _sums(Squares(2.0), query, listed(X, waiting.rows, i, count)))
    return keep(waiting.keys, waiting.rows, count, bound * (1 + ROUNDING) + 2.0**-900)


class Rough(NamedTuple):
    """A score is within `share` times the key, plus `amount`, of the key."""

    formula: Formula
    queries: Array
    points: Array  # the queries as the sums take them
    X: Array
    share: float
    amount: float
    spare: Array

    def limit_for(self, bound: float) -> float:
        return bound * (1 + 2 * self.share) + 2 * self.amount if bound < HUGE else math.inf

    def bound_for(self, score: float) -> float:
        return limit_for(self, score)

    def refine(self, query: int, waiting: Shortlist, count: int, best: Found) -> int:
        return give_keys(self.formula, self.queries[query], self.X, waiting, count, best)

    def fetch(self, start: int) -> Any:
        return _next_rows(self.X, start)

    def scores(self, fetched: Any, query: int) -> Any:
        return _sums(self.formula, self.points[query], fetched)


class RoughCosine(Rough):
    """The `points` have length 1, and are followed by the origin."""

    def fetch(self, start: int) -> tuple[Bundle, Any, bool]:
        rows = _next_rows(self.X, start)
        squares = _sums(Squares(2.0), self.points[-1], rows)
        in_range = bits((squares > TINY) & (squares < HUGE)) == (1 << BUNDLE) - 1
        return rows, divide(1.0, sqrt(squares)), in_range

    def scores(self, fetched: tuple[Bundle, Any, bool], query: int) -> Any:
        rows, inverses, in_range = fetched
        if not in_range:
            return key(self.formula, self.queries[query], rows)
        return 1.0 - multiply(_sums(self.formula, self.points[query], rows), inverses)


def scorer(formula: Formula, queries: Array, X: Array) -> Rough:
    """For rows of 8 to `MOST_FEATURES` features."""
    d, exact, spare = X.shape[1], frozen(widen(queries)), np.empty(BUNDLE)
    narrow = queries.dtype == X.dtype == np.float32
    # Each lane adds d / 8 terms, and a few more roundings make a term and join the lanes.
    error = ROUNDING + narrow * (d / 8 + 16) * 2.0**-23
    if not isinstance(formula, Cosine):
        points = frozen(queries) if narrow else exact
        return Rough(formula, exact, points, frozen(X), error, TINY, spare)
    points = np.zeros((len(queries) + 1, d), np.float32 if narrow else np.float64)
    points[:-1] = normalise(exact)
    return RoughCosine(formula, exact, points, frozen(X), 0.0, error, spare)
