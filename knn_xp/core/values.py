"""Checks that coordinates suit their metric, and puts rows in the form that searches read."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from knn_xp.core.arrays import Array, Place, is_sparse, namespace, place_of, to_host
from knn_xp.core.blocks import even_size, spans
from knn_xp.core.memory import fitting
from knn_xp.core.teams import run, threads

# Up to here no sum of squares overflows, with room to spare for the filter's bounds.
LARGEST = 1e140
# Latitudes and longitudes in radians, with room for their rounding to float32.
ANGLES = (math.pi / 2 + 1e-6, 2 * math.pi + 1e-6)
SMALL = 2**13
_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))


def storage_dtype(X: Array) -> Any:
    """float32 if it holds every value of X's dtype, and otherwise float64."""
    if isinstance(X, np.ndarray):
        narrow = X.dtype.itemsize <= (4 if X.dtype.kind == "f" else 2)
        return np.float32 if narrow else np.float64
    xp = namespace(X)
    small = (xp.float32, xp.bool, xp.int8, xp.uint8, xp.int16)
    return xp.float32 if X.dtype in small else xp.float64


def _is_clean(X: Array) -> bool:
    return type(X) is np.ndarray and X.dtype in _FLOATS and X.flags.c_contiguous and X.flags.aligned


def _in_blocks(task: Callable[[slice], None], X: Array) -> None:
    """Do one pass of little arithmetic over the rows of X."""
    n, d = X.shape
    if n * d <= SMALL:
        task(slice(0, n))
        return
    place = place_of(X)
    workers = min(threads(place), 1 + n * d // 2**20)
    most = fitting(place, 16 * d, on_host=2**20 / d)
    run(task, spans(n, even_size(n, most, workers)), workers)


def clean(X: Array, place: Place, *, copy: bool = False) -> Array:
    """X in `place` as C-ordered float32 or float64 rows, or as a canonical float64 CSR matrix."""
    if not copy and place.xp is np and _is_clean(X):
        return X
    if sparse.issparse(X):
        X = sparse.csr_array(X, dtype=np.float64, copy=copy or not X.has_canonical_format)
        X.sum_duplicates()
        return X
    if isinstance(X, np.ndarray):
        source, X = X, np.asarray(X)
        if (copy and place.xp is np) or not _is_clean(X):
            X = np.empty(X.shape, storage_dtype(X))
            _in_blocks(lambda span: np.copyto(X[span], source[span]), X)
        return place.put(X)
    X, xp = place.put(X), place.xp
    if xp is np:
        return clean(X, place, copy=copy)
    X = xp.astype(X, storage_dtype(X), copy=copy)
    return xp.reshape(xp.reshape(X, (-1,)), X.shape)


def check_values(X: Array, name: str, metric: Any, columns: Sequence[Any] | None = None) -> None:
    """Raise if X holds a value that the metric with this name cannot take."""
    if is_sparse(X):
        _check_sparse(X, name, metric)
    else:
        _in_blocks(partial(_check_span, X, name, metric, columns), X)


def clean_and_check(
    X: Array, name: str, metric: Any, columns: Sequence[Any] | None, *, copy: bool
) -> Array:
    """`clean` and `check_values` for a NumPy array, which they read from memory only once."""
    rows = X if _is_clean(X) and not copy else np.empty(X.shape, storage_dtype(X))

    def block(span: slice) -> None:
        if rows is not X:
            rows[span] = X[span]
        _check_span(rows, name, metric, columns, span)

    _in_blocks(block, rows)
    return rows


def _check_span(
    X: Array, name: str, metric: Any, columns: Sequence[Any] | None, span: slice
) -> None:
    rows = X[span, :]
    xp = namespace(rows)
    if normed := metric in ("cosine", "correlation") and rows.dtype == xp.float64:
        with np.errstate(all="ignore"):
            squares = xp.vecdot(rows, rows)
        if 1e-80 < float(xp.min(squares)) <= float(xp.max(squares)) < 1e130:
            return
    if not _in_range(rows, metric):
        _find_fault(to_host(rows), span.start, name, X.shape, metric, columns)
    if normed:
        _check_norms(xp.max(xp.abs(rows), axis=1), name)


def _sum_of_squares(rows: Array) -> Array:
    """By BLAS if the rows lie together, in pieces too short to wake its threads."""
    if rows.size <= SMALL:
        return np.vdot(rows, rows)
    with np.errstate(all="ignore"):
        if not rows.flags.forc:
            return np.einsum("ij,ij->", rows, rows)
        flat, odd = rows.ravel("K"), rows.size % SMALL
        pieces = flat[odd:].reshape(-1, SMALL)
        return np.vecdot(pieces, pieces).sum() + np.vdot(flat[:odd], flat[:odd])


def _check_sparse(X: Any, name: str, metric: Any) -> None:
    if metric == "haversine":
        check_values(X.toarray(), name, metric)
    elif X.nnz and not _in_range(X.data[None, :], metric):
        entries = X.tocoo()
        for row, column, value in zip(entries.row, entries.col, entries.data.tolist(), strict=True):
            _reject(value, name, X.shape, f"row {row}, column {column}", metric, column)
    if metric in ("cosine", "correlation"):
        _check_norms(abs(X.astype(np.float64)).max(axis=1).toarray(), name)


def _in_range(rows: Array, metric: Any) -> bool:
    xp = namespace(rows)
    floating = rows.dtype.kind == "f" if xp is np else xp.isdtype(rows.dtype, "real floating")
    if not floating:
        if metric not in ("precomputed", "haversine"):
            return True
        rows = xp.astype(rows, xp.float32)
    if metric == "nan_euclidean":
        rows = xp.where(xp.isnan(rows), 0.0, rows)
    if metric == "haversine":
        return all(float(xp.max(xp.abs(rows[:, j]))) <= ANGLES[j] for j in (0, 1))
    plain = xp is np and metric != "precomputed" and rows.dtype in _FLOATS
    if plain and _sum_of_squares(rows) < 1e38:  # The usual case, and false for NaN.
        return True
    low, high = (rows.min(), rows.max()) if xp is np else (xp.min(rows), xp.max(rows))
    return float(low) >= (0 if metric == "precomputed" else -LARGEST) and float(high) <= LARGEST


def _find_fault(
    rows: Array, start: int, name: str, shape: Any, metric: Any, columns: Sequence[Any] | None
) -> None:
    row = next(i for i in range(len(rows)) if not _in_range(rows[i : i + 1], metric))
    for column, value in enumerate(rows[row].tolist()):
        label = column if columns is None else repr(columns[column])
        _reject(value, name, shape, f"row {start + row}, column {label}", metric, column)


def _reject(value: float, name: str, shape: Any, where: str, metric: Any, column: int) -> None:
    at = f"at {where} (its shape is {tuple(shape)})"
    if math.isnan(value) and metric != "nan_euclidean":
        raise ValueError(
            f"{name} contains NaN, a missing value, {at}. Fill it in, or use "
            "metric='nan_euclidean'."
        )
    if math.isinf(value):
        raise ValueError(f"{name} contains infinity {at}.")
    if abs(value) > LARGEST:
        raise ValueError(f"{name} holds {value:.3g} {at}, so distances could overflow. Rescale it.")
    if metric == "precomputed" and value < 0:
        raise ValueError(f"Negative values in data passed as distances: {name} has {value} {at}.")
    if metric == "haversine" and abs(value) > ANGLES[column]:
        raise ValueError(
            f"haversine takes (latitude, longitude) in radians, but {name} holds {value} {at}. "
            "Convert degrees with numpy.radians."
        )


def _check_norms(peaks: Array, name: str) -> None:
    if namespace(peaks).any((peaks > 1e70) | ((peaks > 0) & (peaks < 1e-55))):
        raise ValueError(
            f"{name} has a row so long or so short that the product of two squared lengths would "
            "overflow or vanish. Rescale it to between 1e-55 and 1e70."
        )
