"""Variances and covariances that have the same bits on every backend and for every chunking."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.sparse import issparse

from knn_xp.core.arrays import Array, namespace, place_of, to_host, workplace
from knn_xp.core.blocks import spans
from knn_xp.core.exact import widen
from knn_xp.core.inputs import is_lazy
from knn_xp.core.teams import run, threads

# Rows are summed in fixed groups of this many, and the groups from first to last.
GROUP = 2048


def _halving_sum(values: Array) -> Array:
    xp = namespace(values)
    while (n := values.shape[0]) > 1:
        pairs = values[: n // 2, :] + values[n // 2 : n // 2 * 2, :]
        values = xp.concat([pairs, values[n - 1 :, :]]) if n % 2 else pairs
    return values[0, :]


def _sums(origin: Array, products: str, rows: Array) -> Array:
    """One group's sums of the deviations from `origin`, their squares or all their products."""
    rows = rows.toarray() if issparse(rows) else rows
    place = workplace(place_of(rows))
    gaps = widen(place.put(rows)) - place.put(origin)
    if products == "all":
        sums = [_halving_sum(gaps * gaps[:, j : j + 1]) for j in range(gaps.shape[1])]
        return to_host(place.xp.stack(sums))
    return to_host(_halving_sum(gaps * gaps if products == "squares" else gaps))


def _over_groups(function: Callable[[Array], Array], X: Array) -> Array:
    if is_lazy(X):
        import dask

        groups = X.rechunk((GROUP, -1)).to_delayed().ravel()
        return dask.delayed(sum)([dask.delayed(function)(group) for group in groups]).compute()
    groups, workers, total = spans(X.shape[0], GROUP), threads(place_of(X)), 0
    for batch in spans(len(groups), 4 * workers):
        total = sum(run(lambda span: function(X[span, :]), groups[batch], workers), total)
    return total


def spread(X: Array, *, covariance: bool) -> Array:
    """The sample variances (d,) or covariance matrix (d, d) of the rows of X, on the host."""
    n, d = X.shape
    if n < 2:
        raise ValueError(f"Estimating a metric's parameters needs 2 rows; X has shape {X.shape}.")
    mean = _over_groups(partial(_sums, np.zeros(d), "none"), X) / n
    return _over_groups(partial(_sums, mean, "all" if covariance else "squares"), X) / (n - 1)
