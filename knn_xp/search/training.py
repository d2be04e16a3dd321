"""Checks a user's rows and queries, and makes the index that suits them."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from knn_xp.core import formulas
from knn_xp.core.arrays import HOST, Array, Place, is_sparse, place_of, to_host, workplace
from knn_xp.core.inputs import as_matrix, check_count, is_lazy, is_table
from knn_xp.core.metrics import Metric, resolve
from knn_xp.core.values import check_values, clean_and_check
from knn_xp.search.index import Index
from knn_xp.search.method import Queries

UNEMBEDDED = (formulas.Hamming, formulas.Jaccard, formulas.PresentSquares)


class Rows(NamedTuple):
    """A user's matrix, with the name and the column labels that messages about it use."""

    array: Array
    name: str
    columns: Sequence[Any] | None = None

    @classmethod
    def of(cls, data: Any, name: str, *, point: bool = False) -> "Rows":
        return cls(
            as_matrix(data, name, point=point), name, data.columns if is_table(data) else None
        )

    def checked(self, metric: Any) -> Array:
        """The array, if its values suit the metric of this name. Dask's are checked when read."""
        if type(self.array) is np.ndarray:
            check_values(self.array, self.name, metric, self.columns)
        elif not is_lazy(self.array):
            place = place_of(self.array)
            with place.active():
                viewed = place.shares_host_memory or place.holds("float64")
                array = workplace(place).put(self.array) if viewed else self.array
                check_values(array, self.name, metric, self.columns)
        return self.array


def _check_shape(X: Rows, metric: Any) -> None:
    if metric == "haversine" and X.array.shape[1] != 2:
        raise ValueError(
            f"haversine needs (latitude, longitude) rows, but {X.name} has shape {X.array.shape}."
        )


def metric_for(X: Rows, metric: Any, p: Any, metric_params: Any) -> Metric:
    """Check X, and resolve a user's metric on it."""
    _check_shape(X, metric)
    return resolve(metric, p, metric_params, X.checked(metric))


def prepare(
    X: Rows, metric: Any, p: Any, metric_params: Any, *, copy: bool, place: Place | None = None
) -> dict[str, Any]:
    """Check X, and give the arguments of `index_for` that follow from a user's.

    Rows that stay in the host's memory are copied or converted in the same pass.
    """
    array, on_host = X.array, False
    if not (is_lazy(array) or is_sparse(array) or isinstance(array, np.memmap)):
        home = place_of(array)
        on_host = home.shares_host_memory and (place or workplace(home)) == HOST
    if not on_host or (array := to_host(array)).itemsize > 8:
        resolved = metric_for(X, metric, p, metric_params)
        return {"X": X.array, "metric": resolved, "copy": copy, "place": place}
    _check_shape(X, metric)
    array = clean_and_check(array, X.name, metric, X.columns, copy=copy)
    return {
        "X": array,
        "metric": resolve(metric, p, metric_params, array),
        "home": home,
        "place": HOST,
    }


def index_for(X: Array, metric: Metric, algorithm: str = "auto", **options: Any) -> Any:
    """An `Index` of checked rows, or its counterpart for a Dask array."""
    if metric.name == "precomputed" and X.shape[0] != X.shape[1]:
        raise ValueError(f"A precomputed matrix must be square, but X has shape {tuple(X.shape)}.")
    if algorithm == "kd_tree" and (
        metric.formula is None or isinstance(metric.formula, UNEMBEDDED)
    ):
        raise ValueError(
            f"algorithm='kd_tree' cannot search by metric {metric.name!r}; use 'auto'."
        )
    if is_lazy(X):
        from knn_xp.search.cluster import ClusterIndex

        return ClusterIndex.over(X, metric, algorithm, **options)
    return Index(X, metric, algorithm, **options)


def queries_for(index: Any, data: Any, name: str, caller: str, *, point: bool = False) -> Queries:
    """A user's queries, checked against an index. None means its own rows."""
    home = index.home
    if data is None:
        return Queries(None, home)
    rows = Rows.of(data, name, point=point)
    array = rows.array
    if array.shape[1] != index.shape[1]:
        raise ValueError(
            f"{name} has {array.shape[1]} features, but {caller.partition('.')[0]} is "
            f"expecting {index.shape[1]} features as input: the shapes are {tuple(array.shape)} "
            f"and, for the rows searched, {index.shape}."
        )
    rows.checked(index.metric.name)
    if is_lazy(array) or isinstance(data, (list, tuple)):
        return Queries(array, home)
    origin = place_of(array)
    if origin == home or (
        home == HOST and (origin.shares_host_memory or workplace(origin) == index.place)
    ):
        return Queries(array, origin)
    raise ValueError(
        f"Inputs passed to {caller}() must use the same namespace and device as the rows searched: "
        f"got {origin}, and those are {home}. Move the queries, or use model.to(xp, device)."
    )


def check_neighbours(k: Any, n: int, own: bool) -> int:
    k = check_count(k, "n_neighbors")
    if k > n - own:
        reason = ", as each row is left out of its own answer" if own else ""
        raise ValueError(
            f"Expected n_neighbors {'<' if own else '<='} n_samples_fit{reason}, but "
            f"n_neighbors = {k} and there are only {n} rows (n_samples = {n})."
        )
    return k


def check_radius(radius: Any) -> float:
    if isinstance(radius, bool) or not isinstance(radius, (float, Real)):
        raise TypeError(f"radius must be a number, got {radius!r}.")
    if not float(radius) >= 0:
        raise ValueError(f"radius must be at least 0, got {radius}.")
    return float(radius)
