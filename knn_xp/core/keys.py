"""Exact keys between arrays of rows."""

import numpy as np

from knn_xp.core.arrays import Array, gather, namespace, place_of
from knn_xp.core.blocks import map_rows
from knn_xp.core.exact import widen
from knn_xp.core.formulas import SUMMED, Cosine, Formula, cosine_from
from knn_xp.core.memory import fitting
from knn_xp.core.teams import checkpoint


def by_feature(rows: Array) -> Array:
    """Rows (..., d) as float64 (d, ...), laid out so that each feature is contiguous."""
    if isinstance(rows, np.ndarray):
        return np.ascontiguousarray(rows.transpose(-1, *range(rows.ndim - 1)), np.float64)
    xp = namespace(rows)
    turned = xp.moveaxis(rows, -1, 0)
    return widen(xp.reshape(xp.reshape(turned, (-1,)), turned.shape))


def _running_total(terms: Array) -> Array:
    return np.add.accumulate(terms, axis=-1)[..., -1]


def _keys(formula: Formula, a: Array, b: Array, pairs: int) -> Array:
    """The keys between rows (..., d) that broadcast.

    For few pairs, a call for each feature would cost more than its arithmetic. NumPy can add up
    each pair's terms, in the same order, in one call.
    """
    if pairs > 400 or type(a) is not np.ndarray or not isinstance(formula, SUMMED):
        return formula.key(by_feature(a), by_feature(b))
    if not isinstance(formula, Cosine):
        return _running_total(formula.add(0.0, np.subtract(a, b, dtype=np.float64)))
    sums = (np.multiply(x, y, dtype=np.float64) for x, y in ((a, b), (a, a), (b, b)))
    return cosine_from(*map(_running_total, sums))


def key_matrix(formula: Formula, queries: Array, X: Array) -> Array:
    """The (m, n) keys between every query (m, d) and every row of X (n, d)."""
    checkpoint()
    return _keys(formula, queries[:, None, :], X[None, :, :], queries.shape[0] * X.shape[0])


def pair_keys(formula: Formula, queries: Array, query: Array, X: Array, row: Array) -> Array:
    """The key between queries[query[i]] and X[row[i]] for each i, a block of pairs at a time."""

    def block(span: slice) -> tuple[Array]:
        a, b = gather(queries, query[span]), gather(X, row[span])
        return (_keys(formula, a, b, a.shape[0]),)

    size = fitting(place_of(X), 80 * X.shape[1] + 64, on_host=max(2048, 2**17 // X.shape[1]))
    return map_rows(block, query.shape[0], size, workers=1)[0]
