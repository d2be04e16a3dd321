"""Searches through tiles of a distance matrix that is given, or that no faster method can avoid."""

from typing import Any

import numpy as np
from scipy import sparse

from knn_xp.core import formulas
from knn_xp.core.arrays import HOST, Array, place_of
from knn_xp.core.exact import widen
from knn_xp.core.keys import key_matrix
from knn_xp.core.memory import fitting
from knn_xp.core.metrics import Metric, general_distances
from knn_xp.core.select import Found, admit, sweep
from knn_xp.search.direct import absorb_keys
from knn_xp.search.method import ALONE
from knn_xp.search.sparse import owners

# Under these, a feature that is zero in both rows leaves the key as it is.
_SKIP_ZEROS = (*formulas.MINKOWSKI, formulas.Cosine, formulas.Hamming, formulas.Jaccard)


def dense(rows: Any) -> Array:
    return rows.toarray() if sparse.issparse(rows) else rows


def _renumbered(rows: Any, used: Array) -> Any:
    columns = np.searchsorted(used, rows.indices)
    return sparse.csr_array((rows.data, columns, rows.indptr), (rows.shape[0], len(used)))


def tile_of_keys(metric: Metric, queries: Any, X: Any) -> Array:
    """The keys between a few queries and rows, dense or sparse, under any metric."""
    if sparse.issparse(queries) and sparse.issparse(X) and isinstance(metric.formula, _SKIP_ZEROS):
        used = np.union1d(np.append(queries.indices, 0), X.indices)
        queries, X = (_renumbered(rows, used) for rows in (queries, X))
    queries, X = widen(dense(queries)), widen(dense(X))
    if metric.formula is not None:
        return key_matrix(metric.formula, queries, X)
    distances = widen(general_distances(metric, queries, X))
    if np.isnan(distances).any():
        raise ValueError(f"metric {metric.name!r} gave NaN for some pair of rows.")
    return distances


class Tiled:
    """Functions, scikit-learn's other metrics, and sparse rows that have no inverted search."""

    def __init__(self, X: Any, metric: Metric) -> None:
        self.X, self.metric = X, metric
        # A Python function holds the GIL, and need not be safe to call from two threads.
        self.most_queries, self.least_queries = (32, ALONE) if callable(metric.name) else (256, 32)

    def search(self, queries: Any, k: int, bound: float) -> Found:
        (m, d), n = queries.shape, self.X.shape[0]
        pairs = 2**14 if callable(self.metric.name) else 2**19
        step = fitting(HOST, 64 * m + 32 * d, on_host=min(pairs / m, 2**22 / d))

        def scan(found: Found, span: slice) -> Found:
            return absorb_keys(
                found, tile_of_keys(self.metric, queries, self.X[span, :]), span.start
            )

        return sweep(scan, Found.empty(HOST, m, k, bound), n, step)


class Precomputed:
    """Each query is its distances to the n rows. In a sparse one, only stored entries count."""

    def __init__(self, n: int) -> None:
        self.most_queries, self.least_queries = max(16, 2**20 // n), 1 + 2**18 // n

    def search(self, queries: Any, k: int, bound: float) -> Found:
        found = Found.empty(place_of(queries), queries.shape[0], k, bound)
        if sparse.issparse(queries):
            return admit(found, owners(queries), queries.data, queries.indices.astype(np.int64))
        return absorb_keys(found, widen(queries), 0)
