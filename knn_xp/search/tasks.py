"""What Dask's workers run: index a shard, search it, merge the candidates, and vote."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from knn_xp.core.arrays import Array, gather, namespace, place_of
from knn_xp.core.config import config_context
from knn_xp.core.inputs import as_array
from knn_xp.core.metrics import Metric
from knn_xp.core.neighbours import Finish, Neighbours
from knn_xp.core.select import MISSING, Found, other_columns
from knn_xp.core.teams import serial_blas, using
from knn_xp.core.values import check_values
from knn_xp.search.index import Index
from knn_xp.search.method import Queries
from knn_xp.search.ragged import counts_of


class Question(NamedTuple):
    """The k nearest, or if k is None those within `radius`, under the caller's settings."""

    k: int | None
    radius: float
    settings: dict[str, Any]
    n_jobs: int | None


@contextmanager
def _as_task(settings: dict[str, Any], n_jobs: int | None = None) -> Iterator[None]:
    """Dask gives each task one core, so a task uses one unless the user has asked for more."""
    with config_context(**settings | {"progress": False}), using(n_jobs or 1), serial_blas:
        yield


def index_shard(
    metric: Metric,
    algorithm: str,
    settings: dict[str, Any],
    X: Array,
    targets: Array,
    scales: Array,
) -> Index:
    with _as_task(settings):
        X = as_array(X, "X")
        check_values(X, "A chunk of X", metric.name)
        return Index(X, metric, algorithm, targets=targets, scales=scales)


def _columns(near: Neighbours) -> list[Array]:
    return [near.keys, near.rows, *(a for a in (near.targets, near.scales) if a is not None)]


def _padded(width: int, near: Neighbours) -> list[Array]:
    """Ragged neighbours at one width. A spare place has the row MISSING and a finite key."""
    xp, slots = namespace(near.rows), place_of(near.rows).arange(width)
    inside = slots < near.rows.shape[1]
    keys, rows, *rest = (xp.take(a, xp.where(inside, slots, 0), axis=1) for a in _columns(near))
    return [keys, xp.where(inside, rows, MISSING), *rest]


def candidates(question: Question, index: Index, offset: int, queries: Array) -> list[Array]:
    """One shard's keys, rows numbered in the whole, and those rows' targets and weights."""
    with _as_task(question.settings, question.n_jobs):
        queries = as_array(queries, "The queries")
        check_values(queries, "A chunk of the queries", index.metric.name)
        asked = Queries(queries, place_of(queries))
        if question.k is not None:
            keys, rows, *rest = index.nearest(asked, min(question.k, index.shape[0]), _columns)
        else:
            (counts,) = index.within(asked, question.radius, lambda near: [counts_of(near.rows)])
            keys, rows, *rest = index.within(
                asked, question.radius, partial(_padded, int(counts.max()) + 1)
            )
    return [*Found(keys, rows).shifted(offset), *rest]


def _pick(arrays: Sequence[Array], columns: Array) -> list[Array]:
    lines = place_of(columns).arange(columns.shape[0])[:, None] * arrays[0].shape[1]
    return [gather(array.reshape(-1, *array.shape[2:]), lines + columns) for array in arrays]


def merge(k: int | None, *parts: list[Array]) -> list[Array]:
    """The parts come in the order of their rows, so a stable sort breaks ties by row."""
    xp = namespace(parts[0][0])
    keys, rows, *_ = arrays = [xp.concat(each, axis=1) for each in zip(*parts, strict=True)]
    if k is None:
        keys, k = xp.where(rows == MISSING, xp.nan, keys), int(counts_of(rows).max()) + 2
    return _pick(arrays, xp.argsort(keys, axis=1, stable=True)[:, :k])


def conclude(
    finish: Finish, metric: Metric, ragged: bool, start: int | None, arrays: list[Array]
) -> Sequence[Array]:
    """`start` is the first query's own row, if rows are left out of their own answers."""
    xp, place = namespace(arrays[0]), place_of(arrays[0])
    with place.active(), np.errstate(over="ignore", under="ignore", invalid="ignore"):
        if start is not None:
            arrays = _pick(
                arrays, other_columns(arrays[1], place.arange(start, start + len(arrays[1])))
            )
        keys, rows, targets, scales = [*arrays, None, None][:4]
        if ragged:
            keys = xp.where(rows == MISSING, 1.0, keys)
        return finish(Neighbours(keys, rows, metric.root, targets, scales, ragged=ragged))
