"""The public functions. Results stay in the namespace and on the device of the input."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_random_state

from knn_xp.core import labels as label_codes
from knn_xp.core import votes
from knn_xp.core.arrays import HOST, Array, place_of, workplace
from knn_xp.core.blocks import map_rows
from knn_xp.core.exact import widen
from knn_xp.core.inputs import as_array, check_choice, check_count, is_lazy, is_table
from knn_xp.core.memory import fitting, require_room
from knn_xp.core.neighbours import Neighbours, distances_and_rows
from knn_xp.core.select import along
from knn_xp.core.teams import threads
from knn_xp.search.pairwise import distance_matrix
from knn_xp.search.selection import top_columns
from knn_xp.search.training import (
    Rows,
    check_neighbours,
    index_for,
    metric_for,
    prepare,
    queries_for,
)


def _in_memory(array: Array, name: str, function: str) -> Array:
    if is_lazy(array):
        raise TypeError(
            f"{function} cannot be sharded, but {name} is a Dask array; compute it first."
        )
    return array


def _check_columns(X: Any, other: Any, name: str) -> None:
    if not is_table(X):
        return
    ours = list(X.columns)
    labels = getattr(other, "index", None)
    labelled = not is_table(other) and isinstance(labels, Iterable) and set(labels) == set(ours)
    theirs = list(other.columns if is_table(other) else other.index if labelled else ours)
    if theirs != ours:
        raise ValueError(
            f"X and {name} must have the same columns in the same order, got {ours} and {theirs}."
        )


def _is_point(data: Any) -> bool:
    return np.ndim(data) == 1 if not hasattr(data, "shape") else len(data.shape) == 1


def pairwise_distances(
    X: Any,
    Y: Any = None,
    *,
    metric: Any = "euclidean",
    p: float = 2,
    metric_params: dict[str, Any] | None = None,
) -> Array:
    """The (m, n) distances between the rows of X (m, d) and of Y (n, d), by default X.

    >>> float(pairwise_distances([1, 1], [4, 4]))
    4.242640687119285

    A single point (d,) on either side drops that axis of the result. The result is float32 if
    both inputs are, and otherwise float64. Euclidean and cosine entries have a relative error
    below 1e-10 before that rounding, and equal rows give exactly 0.
    """
    _check_columns(X, Y, "Y")
    left = Rows.of(X, "X", point=True)
    right = left if Y is None else Rows.of(Y, "Y", point=True)
    a, b = (_in_memory(rows.array, rows.name, "pairwise_distances") for rows in (left, right))
    if a.shape[1] != b.shape[1]:
        raise ValueError(
            f"X and Y need the same features, got shapes {tuple(a.shape)} and {tuple(b.shape)}."
        )
    if metric == "precomputed":
        raise ValueError("metric='precomputed' has no distances to compute.")
    home, other = place_of(a), place_of(b)
    if home != other and not isinstance(Y, list | tuple):
        if not isinstance(X, list | tuple):
            raise ValueError(
                f"X and Y must use the same namespace and device, got {home} and {other}."
            )
        home = other
    resolved = metric_for(right, metric, p, metric_params)
    if left is not right:
        left.checked(metric)
    on_host = resolved.formula is None or sparse.issparse(a) or sparse.issparse(b)
    place = HOST if on_host else workplace(home)
    narrow = all(array.dtype == place_of(array).xp.float32 for array in (a, b))
    require_room("The distance matrix", (a.shape[0], b.shape[0]), 4 if narrow else 8, place)
    with place.active():
        matrix = distance_matrix(place.put(a), place.put(b), resolved.on(place), place, narrow)
        first, second = (
            0 if _is_point(data) else slice(None) for data in (X, X if Y is None else Y)
        )
        return home.put(matrix)[first, second]


def kneighbors(
    X: Any,
    queries: Any = None,
    n_neighbors: int = 5,
    *,
    metric: Any = "euclidean",
    p: float = 2,
    metric_params: dict[str, Any] | None = None,
) -> tuple[Array, Array]:
    """The (m, k) float64 distances and indices of each query's nearest rows of X (n, d).

    >>> kneighbors([[0], [3], [10]], [9], 2)
    (array([1., 6.]), array([2, 1]))

    Neighbours come nearest first, with ties by index. A single query (d,) gives (k,) arrays.
    Without queries, X is searched against itself, and no row is its own neighbour.
    """
    _check_columns(X, queries, "queries")
    rows = Rows.of(X, "X")
    k = check_neighbours(n_neighbors, rows.array.shape[0], queries is None)
    index = index_for(**prepare(rows, metric, p, metric_params, copy=False))
    asked = queries_for(index, queries, "queries", "kneighbors", point=True)
    distances, indices = index.nearest(asked, k, distances_and_rows)
    return (
        (distances[0, :], indices[0, :])
        if queries is not None and _is_point(queries)
        else (distances, indices)
    )


def top_k(values: Any, k: int, *, mode: str, axis: int = -1) -> tuple[Array, Array]:
    """The k "smallest" or "largest" values along an axis, in order, and their indices.

    >>> top_k([3, 1, 4, 1, 5], 3, mode="smallest")
    (array([1, 1, 3]), array([1, 3, 0]))

    Equal values come in the order of their indices. NaN has no order, and is an error.
    """
    check_choice(mode, "mode", ("smallest", "largest"))
    if sparse.issparse(values):
        raise TypeError("values must be dense; convert it with values.toarray().")
    array = _in_memory(as_array(values, "values"), "values", "top_k")
    shape, home = tuple(array.shape), place_of(array)
    if not -len(shape) <= check_count(axis, "axis", -64) < len(shape):
        raise ValueError(f"axis={axis} is out of range for values of shape {shape}.")
    if (k := check_count(k, "k")) > shape[axis]:
        raise ValueError(f"k={k} exceeds axis {axis} of values, whose shape is {shape}.")
    place = workplace(home) if home.holds("float64") or home.shares_host_memory else home
    with place.active():
        xp = place.xp
        moved = xp.moveaxis(place.put(array), axis, -1)
        lines = xp.reshape(moved, (math.prod(moved.shape[:-1]), shape[axis]))
        columns = top_columns(lines, k, mode == "largest")
        best, indices = (
            home.put(xp.moveaxis(xp.reshape(result, (*moved.shape[:-1], k)), -1, axis))
            for result in (along(lines, columns), columns)
        )
    if home != HOST and best.dtype != values.dtype:  # Half precision was ranked as float32.
        best = home.xp.astype(best, values.dtype)
    return best, indices


def seed_from(random_state: Any) -> int:
    """The number that fixes how "random" breaks ties."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31 - 1))
    try:
        return int(check_random_state(random_state).randint(2**31 - 1))
    except ValueError as error:
        raise ValueError(f"random_state is not a seed or a generator: {error}") from error


def majority_vote(
    labels: Any,
    *,
    distances: Any = None,
    weights: votes.Weights = "uniform",
    tie_break: str = "lowest",
    random_state: Any = None,
) -> Array:
    """The label that wins one list of votes (k,), or each list of a batch (m, k).

    >>> str(majority_vote(["PG", "PG", "G", "G", "R"], tie_break="shrink"))
    'PG'

    Votes are ordered by `distances` if given, and otherwise taken as nearest first. `weights` is
    "uniform", "distance" or a function of the distances. `tie_break` is "lowest", "distance",
    "shrink" or "random", as in `KNeighborsClassifier`.
    """
    votes.check_weights(weights)
    check_choice(tie_break, "tie_break", votes.TIE_BREAKS)
    ballots = _in_memory(label_codes.as_labels(labels, "labels"), "labels", "majority_vote")
    shape, home = tuple(ballots.shape), place_of(ballots)
    if len(shape) not in (1, 2) or 0 in shape:
        raise ValueError(f"labels must be a non-empty (k,) or (m, k) array, got shape {shape}.")
    if distances is None and (weights not in (None, "uniform") or tie_break == "distance"):
        raise ValueError(f"weights={weights!r} with tie_break={tie_break!r} needs distances.")
    place, k = workplace(home), shape[-1]
    rule = votes.TieRule(tie_break, seed_from(random_state) if tie_break == "random" else 0)
    with place.active():
        xp, ballots = place.xp, place.xp.reshape(place.put(ballots), (-1, k))
        if distances is not None:
            distances = widen(place.put(as_array(distances, "distances")))
            if tuple(distances.shape) != shape:
                raise ValueError(
                    f"distances has shape {tuple(distances.shape)}, but labels has shape {shape}."
                )
            if not xp.all(distances >= 0):
                raise ValueError("distances cannot be negative or NaN.")
            distances = xp.reshape(distances, (-1, k))

        def block(span: slice) -> tuple[Array]:
            classes, codes = label_codes.encode(ballots[span, :])
            rows = xp.reshape(place.arange(span.start * k, span.stop * k), (-1, k))
            keys = None if distances is None else distances[span, :]
            if keys is not None and xp.any(keys[:, 1:] < keys[:, :-1]):
                order = xp.argsort(keys, axis=1, stable=True)
                keys, codes = along(keys, order), along(codes, order)
            near = Neighbours(keys, rows, lambda keys: keys, codes[:, :, None], caller=home)
            (winner,) = votes.elect(weights, [classes.shape[0]], rule, near)
            return (label_codes.decode(classes, winner[:, 0]),)

        size = fitting(place, 512 * k, on_host=2**17 / k)
        winners = home.put(map_rows(block, ballots.shape[0], size, threads(place))[0])
    return winners[0] if len(shape) == 1 else winners
