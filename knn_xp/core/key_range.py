"""Catches keys that overflowed or vanished, so that they never become a wrong answer."""

from typing import Any

import numpy as np
from scipy import sparse

from knn_xp.core import formulas
from knn_xp.core.arrays import Array, gather, namespace, place_of
from knn_xp.core.blocks import spans
from knn_xp.core.exact import widen
from knn_xp.core.memory import fitting
from knn_xp.core.metrics import Metric
from knn_xp.core.select import MISSING, Found, nonzero
from knn_xp.core.values import clean

# Below this a key may have lost terms that vanished.
SMALLEST_KEY = 2.0**-900
_UNBOUNDED = (formulas.WholePowers, formulas.Powers, formulas.Weighted, formulas.Mahalanobis)


def check_keys(metric: Metric, found: Found, queries: Array, X: Array) -> None:
    """Raise if a key in `found` overflowed, or vanished between rows that differ."""
    xp, (may_overflow, may_vanish) = namespace(found.keys), _risks(metric, queries, X)
    if may_overflow and xp.any(~xp.isfinite(found.keys) & (found.rows != MISSING)):
        raise _out_of_range(metric, "overflow")
    if may_vanish and xp.count_nonzero(found.keys[:, 0] < SMALLEST_KEY):
        if isinstance(metric.formula, formulas.Squares) and _clear_of_zero(queries):
            return
        query, column = nonzero((found.keys < SMALLEST_KEY) & (found.rows != MISSING))
        if _differ(metric.formula, queries, query, X, found.rows[query, column]):
            raise _out_of_range(metric, "vanish")


def check_matrix(metric: Metric, keys: Array, queries: Array, X: Array) -> None:
    """`check_keys` for the keys between every query and every row."""
    xp, (may_overflow, may_vanish) = namespace(keys), _risks(metric, queries, X)
    if may_overflow and not xp.isfinite(xp.max(keys)):
        raise _out_of_range(metric, "overflow")
    if may_vanish and xp.min(keys) < SMALLEST_KEY:
        query, row = nonzero(keys < SMALLEST_KEY)
        if _differ(metric.formula, queries, query, X, row):
            raise _out_of_range(metric, "vanish")


def _risks(metric: Metric, queries: Array, X: Array) -> tuple[bool, bool]:
    """Whether keys can overflow, and whether they can vanish, given the checks on input."""
    if isinstance(metric.formula, (formulas.Squares, formulas.PresentSquares)):
        return False, not X.dtype == queries.dtype == place_of(queries).xp.float32
    return (isinstance(metric.formula, _UNBOUNDED),) * 2


def _clear_of_zero(queries: Array) -> bool:
    """Whether every value is so large that the gap to any other float has a square that shows."""
    return type(queries) is np.ndarray and float(abs(queries).min()) > 2.0**-390


def _out_of_range(metric: Metric, failure: str) -> ValueError:
    return ValueError(
        f"Under metric {metric.name!r}, differences raised to the power {metric.degree:g} "
        f"{failure} in float64. Rescale the data, or use a smaller p or metric='chebyshev'."
    )


def _differ(formula: Any, queries: Array, query: Array, X: Array, row: Array) -> bool:
    """Whether any pair differs by so little, in a feature that counts, that the term vanishes."""
    place = place_of(queries)
    xp, d = place.xp, X.shape[1]

    def block(span: slice) -> bool:
        a, b = gather(queries, query[span]), gather(X, place_of(X).put(row[span]))
        if sparse.issparse(a) or sparse.issparse(b):
            return (sparse.csr_array(a) != sparse.csr_array(b)).nnz > 0
        gaps = xp.abs(widen(a) - widen(clean(b, place)))
        if isinstance(formula, formulas.Weighted):
            gaps = gaps * place.put(np.sign(np.array(formula.weights)))
        if isinstance(formula, formulas.Mahalanobis):
            gaps = xp.where(xp.max(gaps, axis=1, keepdims=True) < 1e-50, gaps, 0.0)
        return bool(xp.any(gaps > 0))

    blocks = spans(query.shape[0], fitting(place, 64 * d, on_host=2**17 / d))
    return any(map(block, blocks))
