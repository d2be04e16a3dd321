"""Dask arrays as rows or queries. Each chunk of rows is an ordinary `Index` where it lives.

Dask schedules everything. Queries travel to the shards, and only candidates travel back.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NoReturn
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed, delayed
from distributed import futures_of

from knn_xp.core import labels
from knn_xp.core.arrays import HOST, Array, Place, gather, place_of, to_host
from knn_xp.core.config import get_config
from knn_xp.core.inputs import is_lazy
from knn_xp.core.metrics import Metric
from knn_xp.core.neighbours import Finish
from knn_xp.core.select import Found
from knn_xp.core.teams import n_jobs_in_force
from knn_xp.search import tasks
from knn_xp.search.index import Index
from knn_xp.search.method import Queries

# Queries that are not a Dask array already are sent in chunks of this many.
QUERY_CHUNK = 2**17
MERGED_AT_ONCE = 8


def _blocks(array: Array, sizes: tuple[int, ...]) -> list[Any]:
    """An array's rows in chunks of these sizes, as values for tasks."""
    if array is None:
        return [None] * len(sizes)
    if not is_lazy(array):
        return [
            delayed(array[a:b], name=f"rows-{uuid4().hex}", traverse=False)
            for a, b in pairwise(np.cumsum([0, *sizes]))
        ]
    return array.rechunk((sizes, *array.shape[1:])).to_delayed().ravel().tolist()


def _sizes(array: Array) -> tuple[int, ...]:
    chunks = (
        array.chunks[0]
        if is_lazy(array)
        else da.core.normalize_chunks(QUERY_CHUNK, array.shape[:1])[0]
    )
    return tuple(size for size in chunks if size)


def _holders(shards: list[Delayed]) -> list[list[str]]:
    """The workers that hold each shard, if it has been persisted on a cluster."""
    futures = futures_of(shards)
    held = futures[0].client.who_has(futures) if futures else {}
    return [list(held.get(shard.key, ())) for shard in shards]


class ClusterIndex:
    """Offers what `Index` does, with lazy results."""

    is_sparse = False

    def __init__(
        self,
        X: Array,
        metric: Metric,
        shards: list[Delayed],
        sizes: Sequence[int],
        extras: list[Array],
    ) -> None:
        if metric.name == "precomputed":
            _unsharded("metric='precomputed'")
        self.X, self.metric, self.shards, self.shape = X, metric, shards, tuple(X.shape)
        self.offsets = np.cumsum([0, *sizes[:-1]]).tolist()
        self.home = self.place = place_of(X._meta) if is_lazy(X) else HOST
        self.samples = [np.zeros((1, 1, a.shape[1]), a.dtype) for a in extras if a is not None]

    @classmethod
    def over(
        cls,
        X: Array,
        metric: Metric,
        algorithm: str,
        *,
        copy: bool = False,
        place: Place | None = None,
        targets: Array = None,
        scales: Array = None,
    ) -> "ClusterIndex":
        """Index each chunk of a Dask array. Nothing can overwrite one, so nothing is copied."""
        if place not in (None, HOST):
            _unsharded(
                "device='cuda'", "Give the array CuPy chunks, with X.map_blocks(cupy.asarray)."
            )
        build = delayed(
            partial(tasks.index_shard, metric, algorithm, get_config()), name=f"index-{uuid4().hex}"
        )
        blocks = zip(*(_blocks(array, _sizes(X)) for array in (X, targets, scales)), strict=True)
        return cls(X, metric, [build(*arrays) for arrays in blocks], _sizes(X), [targets, scales])

    @classmethod
    def of(cls, index: Index) -> "ClusterIndex":
        """A local index as one node of the graph, which each worker that needs it fetches once."""
        shard = delayed(index, name=f"index-{uuid4().hex}", traverse=False)
        extras = [None if a is None else to_host(a[:1, :]) for a in (index.targets, index.scales)]
        return cls(index.X, index.metric, [shard], [index.shape[0]], extras)

    def persist(self) -> None:
        """Index the shards now and keep them on their workers. Bad rows raise here."""
        self.shards = list(dask.persist(*self.shards))
        dask.compute(*(delayed(getattr)(shard, "shape") for shard in self.shards))

    def nearest(self, queries: Queries, k: int, finish: Finish) -> list[Array]:
        return self._ask(queries, k, 0.0, finish)

    def within(self, queries: Queries, radius: float, finish: Finish) -> list[Array]:
        return self._ask(queries, None, radius, finish)

    def _ask(self, queries: Queries, k: int | None, radius: float, finish: Finish) -> list[Array]:
        own = queries.array is None
        source = self.X if own else queries.array
        width, sizes = None if k is None else k + own, _sizes(source)
        question = tasks.Question(width, radius, get_config(), n_jobs_in_force.get())
        ask = delayed(partial(tasks.candidates, question), name=f"candidates-{uuid4().hex}")
        chunks, holders = [], _holders(self.shards)
        for block, start in zip(
            _blocks(source, sizes), np.cumsum([0, *sizes]).tolist(), strict=False
        ):
            parts = []
            for shard, offset, workers in zip(self.shards, self.offsets, holders, strict=True):
                # The restriction is loose, so that a shard whose worker dies is rebuilt elsewhere.
                with dask.annotate(
                    **{"workers": workers, "allow_other_workers": True} if workers else {}
                ):
                    parts.append(ask(shard, offset, block))
            while len(parts) > 1:
                groups = [
                    parts[i : i + MERGED_AT_ONCE] for i in range(0, len(parts), MERGED_AT_ONCE)
                ]
                parts = [delayed(tasks.merge)(width, *group) for group in groups]
            last = partial(tasks.conclude, finish, self.metric, k is None, start if own else None)
            chunks.append(delayed(last, name=f"finish-{uuid4().hex}")(parts[0]))
        # A query with no neighbours shows the results' types, and can raise no error.
        place = place_of(source._meta if is_lazy(source) else source)
        extras = [place.put(sample.repeat(k or 1, axis=1)) for sample in self.samples]
        examples = tasks.conclude(
            finish, self.metric, True, None, [*Found.empty(place, 1, k or 1, 1.0), *extras]
        )
        return [
            da.concatenate(
                [
                    da.from_delayed(chunk[i], (size, *example.shape[1:]), meta=example[:0])
                    for chunk, size in zip(chunks, sizes, strict=True)
                ]
            )
            for i, example in enumerate(examples)
        ]

    def within_flat(self, queries: Queries, radius: float) -> NoReturn:
        _unsharded("A flat list of neighbours")

    def data(self) -> NoReturn:
        _unsharded("Saving a model", "Save its parameters, and fit again where the data lives.")

    def moved(self, home: Place, place: Place | None) -> NoReturn:
        _unsharded("Moving a model", "Move the array's chunks, and fit again.")


def _unsharded(what: str, advice: str = "Compute the array first.") -> NoReturn:
    raise TypeError(f"{what} cannot be sharded over a Dask array. {advice}")


def _distinct(block: Array) -> Array:
    return to_host(labels.encode(labels.as_labels(block, "y"))[0])


def _codes(classes: Array, block: Array) -> Array:
    found, codes = labels.encode(labels.as_labels(block, "y"))
    return gather(place_of(codes).put(np.searchsorted(classes, to_host(found))), codes)


def encode(y: Array) -> tuple[Array, Array]:
    """`labels.encode` for a Dask array. Only each chunk's distinct labels are fetched."""
    y = y.rechunk((_sizes(y),))
    classes = np.unique(np.concatenate(dask.compute(*map(delayed(_distinct), y.to_delayed()))))
    meta = place_of(y._meta).full((0,), 0)
    return classes, y.map_blocks(partial(_codes, classes), meta=meta)
