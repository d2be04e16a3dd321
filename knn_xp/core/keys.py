"""Exact keys between arrays of rows."""

import numpy as np

from knn_xp.core.arrays import Array, gather, namespace, place_of
from knn_xp.core.blocks import checkpoint, map_rows
from knn_xp.core.exact import widen
from knn_xp.core.formulas import Formula
from knn_xp.core.memory import fitting


def by_feature(rows: Array) -> Array:
    """Rows (..., d) as float64 (d, ...), laid out so that each feature is contiguous."""
    if isinstance(rows, np.ndarray):
        return np.ascontiguousarray(rows.transpose(-1, *range(rows.ndim - 1)), np.float64)
    xp = namespace(rows)
    turned = xp.moveaxis(rows, -1, 0)
    return widen(xp.reshape(xp.reshape(turned, (-1,)), turned.shape))


def key_matrix(formula: Formula, queries: Array, X: Array) -> Array:
    """The (m, n) keys between every query (m, d) and every row of X (n, d)."""
    checkpoint()
    return formula.key(by_feature(queries)[:, :, None], by_feature(X)[:, None, :])


def pair_keys(formula: Formula, queries: Array, query: Array, X: Array, row: Array) -> Array:
    """The key between queries[query[i]] and X[row[i]] for each i, a block of pairs at a time."""

    def block(span: slice) -> tuple[Array]:
        a, b = gather(queries, query[span]), gather(X, row[span])
        return (formula.key(by_feature(a), by_feature(b)),)

    size = fitting(place_of(X), 200 * X.shape[1], on_host=max(2048, 2**17 // X.shape[1]))
    return map_rows(block, query.shape[0], size, workers=1)[0]
