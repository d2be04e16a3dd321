"""Turns what users bring into arrays, and says what is wrong with the rest."""

from collections.abc import Collection
from numbers import Integral
from typing import Any

import array_api_compat as compat
import numpy as np
from scipy import sparse

from knn_xp.core.arrays import Array, is_sparse, namespace


def is_table(data: Any) -> bool:
    return not isinstance(data, np.ndarray) and hasattr(data, "columns")


def is_lazy(data: Any) -> bool:
    """Whether `data` is a Dask array or data frame."""
    return type(data) is not np.ndarray and hasattr(type(data), "__dask_graph__")


def _lazy(data: Any) -> Array:
    if not compat.is_dask_array(data):
        return data.to_dask_array(lengths=True)
    return data.copy().compute_chunk_sizes() if np.isnan(data.shape).any() else data


def is_foreign(data: Any) -> bool:
    """Whether `data` is an array of a library other than NumPy."""
    if isinstance(data, np.ndarray | np.generic | list | tuple):
        return False
    return compat.is_array_api_obj(data) or is_lazy(data)


def as_array(data: Any, name: str) -> Array:
    """`data` as an array of real numbers in its own namespace, copied only if it must be."""
    if type(data) is np.ndarray and data.dtype.kind in "fiub":
        return data
    if is_sparse(data):
        _require_real(data.dtype.kind != "c", name)
        return data
    if is_lazy(data):
        return _lazy(data)
    if is_table(data):
        return _from_table(data, name)
    if is_foreign(data):
        return _from_library(data, name)
    if np.ma.is_masked(data):
        return np.ma.filled(data.astype(np.float64), np.nan)
    if isinstance(data, np.memmap) and data.dtype.kind in "fiub":
        return data
    if type(data).__module__.startswith("cupyx"):
        raise TypeError(f"{name} is a sparse matrix on the GPU; pass {name}.get(), or a dense one.")
    return _numbers(data, name)


def _from_table(table: Any, name: str) -> Array:
    if all(map(_is_plain_number, set(table.dtypes))):
        return _numbers(table.to_numpy(), name)
    return np.stack([_numbers(table[c], f"Column {c!r} of {name}") for c in table.columns], axis=1)


def _is_plain_number(dtype: Any) -> bool:
    if isinstance(dtype, np.dtype):
        return dtype.kind in "fiu"
    return hasattr(dtype, "is_float") and (dtype.is_float() or dtype.is_integer())


def _require_real(real: bool, name: str) -> None:
    if not real:
        raise ValueError(f"Complex data not supported: {name} must hold real numbers.")


def _from_library(array: Array, name: str) -> Array:
    xp = namespace(array)
    array = array.detach() if compat.is_torch_array(array) else array
    if array.dtype in (xp.float32, xp.float64) or xp.isdtype(array.dtype, ("integral", "bool")):
        return array
    _require_real(not xp.isdtype(array.dtype, "complex floating"), name)
    return xp.astype(array, xp.float32)


def is_missing(value: Any) -> bool:
    """Whether a cell is None, NaN or one of pandas' markers."""
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def _numbers(data: Any, name: str) -> Array:
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{name} must have rows of equal length: {error}") from error
    _require_real(array.dtype.kind != "c", name)
    if array.dtype.kind in "fiub":
        return array
    if array.dtype.kind in "mM":
        raise ValueError(f"{name} holds dates or times ({array.dtype}); convert them to numbers.")
    cells = array.ravel().tolist()
    if text := [cell for cell in cells if isinstance(cell, str | bytes)][:1]:
        raise ValueError(f"{name} holds text, such as {text[0]!r}; encode it as numbers.")
    try:
        numbers = [np.nan if is_missing(cell) else float(cell) for cell in cells]
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold numbers: {error}") from error
    return np.array(numbers).reshape(array.shape)


def as_matrix(data: Any, name: str, *, point: bool = False) -> Array:
    """`data` as an (n, d) array or CSR matrix with n, d >= 1. A `point` may also be one row."""
    if data is None:
        raise TypeError(f"{name} must be an array of shape (rows, features), got None.")
    X = as_array(data, name)
    if point and X.ndim == 1:
        X = X.reshape((1, -1)) if sparse.issparse(X) else X[None, :]
    if X.ndim != 2:
        raise ValueError(
            f"Expected 2D array for {name}, got shape {tuple(X.shape)}. Reshape your data with "
            "reshape(-1, 1) if it has a single feature, or reshape(1, -1) if it is a single row."
        )
    if 0 in X.shape:
        empty = "sample(s)" if X.shape[0] == 0 else "feature(s)"
        raise ValueError(
            f"{name} has 0 {empty} (shape={tuple(X.shape)}) while a minimum of 1 is required."
        )
    return X.tocsr() if is_sparse(X) else X


def check_count(value: Any, name: str, least: int = 1) -> int:
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, Integral)):
        raise TypeError(f"{name} must be an integer, got {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, got {value}.")
    return int(value)


def check_choice(value: Any, name: str, choices: Collection[str]) -> None:
    if not (isinstance(value, str) and value in choices):
        raise ValueError(f"{name} must be one of {list(choices)}, got {value!r}.")


def column_position(feature: Any, names: Any, count: int) -> int:
    """The position of a column that is given by number or by name."""
    if isinstance(feature, Integral) and -count <= int(feature) < count:
        return int(feature) % count
    if names is not None and feature in list(names):
        return list(names).index(feature)
    known = "" if names is None else f", {list(names)}"
    raise ValueError(f"{feature!r} is not one of the {count} features{known}.")
