"""A set of rows and the searches over it: blocks, leaving out a row's self, and the root."""

import math
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from knn_xp.core.arrays import (
    HOST,
    Array,
    Place,
    gather,
    namespace,
    place_of,
    spread_sample,
    workplace,
)
from knn_xp.core.blocks import even_size, run, spans, threads
from knn_xp.core.config import setting
from knn_xp.core.formulas import SUMMED
from knn_xp.core.inputs import is_lazy
from knn_xp.core.key_range import check_keys
from knn_xp.core.memory import fitting, require_room
from knn_xp.core.metrics import Metric
from knn_xp.core.neighbours import Finish, Neighbours, distances_and_rows, rows_only
from knn_xp.core.progress import Progress
from knn_xp.core.select import MISSING, Found, along
from knn_xp.core.values import clean
from knn_xp.search import radius as ragged
from knn_xp.search.matrices import Precomputed, Tiled, dense
from knn_xp.search.method import Method, over_blocks
from knn_xp.search.planner import Planner
from knn_xp.search.sharded import Sharded, shard_rows
from knn_xp.search.sparse import SparseSearch


class Queries(NamedTuple):
    """A checked matrix, or None for the indexed rows, each left out of its own answer."""

    array: Array
    origin: Place  # where the results belong


def other_columns(rows: Array, own: Array) -> Array:
    """Each query's columns but one: that of its `own` row, or the last if that is not there."""
    xp = namespace(own)
    passed = xp.cumulative_sum(xp.astype(rows == own[:, None], xp.int64), axis=1)
    return place_of(own).arange(rows.shape[1] - 1) + passed[:, :-1]


def without_self(found: Found, own: Array) -> Found:
    columns = other_columns(found.rows, own)
    return Found(along(found.keys, columns), along(found.rows, columns))


def is_mapped(X: Array) -> bool:
    """Whether X is a read-only memory map, which nobody can change through this process."""
    return isinstance(X, np.memmap) and X.mode == "r"


class Index:
    """Rows X, already checked, with the `targets` and `scales` that go with them.

    `home` is where queries come from and `place` where to compute, if not where X is.
    """

    def __init__(
        self,
        X: Array,
        metric: Metric,
        algorithm: str = "auto",
        *,
        copy: bool = False,
        home: Place | None = None,
        place: Place | None = None,
        targets: Array = None,
        scales: Array = None,
    ) -> None:
        self.home, self.shape, self.algorithm = home or place_of(X), tuple(X.shape), algorithm
        self.is_sparse, self.given = sparse.issparse(X), metric.name == "precomputed"
        general = self.is_sparse or (metric.formula is None and not self.given)
        self.place = HOST if general else place or workplace(self.home)
        self.metric = metric.on(self.place)
        streamed = not (general or self.given) and (
            is_mapped(X) or (place_of(X) == HOST and self.place.library == "cupy")
        )
        with self.place.active():
            self.sharded = streamed and X.shape[0] > shard_rows(X.shape[1], self.place)
            copy = copy and not is_mapped(X)
            if is_mapped(X) and (self.sharded or general or self.given):
                self.X = X
            else:
                self.X = clean(X, HOST if self.sharded else self.place, copy=copy)
            self.targets, self.scales = (
                None if array is None else self.place.put(array) for array in (targets, scales)
            )
        # A device without float64 still takes the filter's products.
        viewed = self.home.shares_host_memory and setting("compiled") is not False
        self.products = self.home if self.place == HOST and not viewed else self.place
        self._lock, self._planner = threading.Lock(), self._planner_for(self.X)
        self._sparse: Method | None = None

    def data(self) -> dict[str, Any]:
        """The constructor's arguments, other than the metric, with every array on the host."""
        arrays = {"X": self.X, "targets": self.targets, "scales": self.scales}
        hosted = {
            name: None if array is None else HOST.put(array) for name, array in arrays.items()
        }
        return hosted | {"algorithm": self.algorithm}

    def moved(self, home: Place, place: Place | None) -> "Index":
        """The same rows, with none of their precision lost, for queries from `home`."""
        return Index(
            self.X,
            self.metric,
            self.algorithm,
            home=home,
            place=place,
            targets=self.targets,
            scales=self.scales,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Only the data travels to another process."""
        return partial(Index, targets=self.targets, scales=self.scales), (
            self.X,
            self.metric,
            self.algorithm,
        )

    def __sizeof__(self) -> int:
        """Tells a scheduler that queries should come to the rows, not the rows to the queries."""
        return 12 * (self.X.nnz if self.is_sparse else math.prod(self.shape))

    def _planner_for(self, X: Array) -> Planner:
        return Planner(X, self.metric, self.algorithm, self.products)

    def _method(self, m: int, k: int, *, new: bool = True) -> Method:
        formula, n = self.metric.formula, self.shape[0]
        if self.given:
            return Precomputed(n if not self.is_sparse else 1 + self.X.nnz // n)
        if self.sharded:
            return Sharded(self.X, self.place, lambda X, m, k: self._planner_for(X).plan(m, k))
        if formula is None or (self.is_sparse and not isinstance(formula, SUMMED)):
            return Tiled(self.X, self.metric)
        with self._lock:
            if not self.is_sparse:
                return self._planner.plan(m, k, new=new)
            self._sparse = self._sparse or SparseSearch(self.X, formula)
            return self._sparse

    def prepare(self, m: int, k: int) -> None:
        """Build now, with every thread, what suits m queries that will come in smaller calls."""
        self._method(m, min(k, self.shape[0]))

    def _source(self, queries: Queries) -> Array:
        """Host queries stay where they are, to be converted and moved a block at a time."""
        if queries.array is None:
            return self.X
        return queries.array if place_of(queries.array) == HOST else self.place.put(queries.array)

    def _clean(self, queries: Array) -> Array:
        if sparse.issparse(queries) and (self.is_sparse or self.given):
            return clean(queries, HOST)
        return clean(dense(queries), self.place)

    def _neighbours(
        self,
        found: Found,
        queries: Array,
        caller: Place,
        *,
        ragged: bool = False,
        own: Array = None,
    ) -> Neighbours:
        check_keys(self.metric, found, queries, self.X)
        rows = self.place.xp.where(found.rows == MISSING, 0, found.rows) if ragged else found.rows
        targets, scales = (
            None if a is None else gather(a, rows) for a in (self.targets, self.scales)
        )
        return Neighbours(*found, self.metric.root, targets, scales, caller, ragged, own)

    def nearest(self, queries: Queries, k: int, finish: Finish) -> Sequence[Array]:
        """What `finish` makes of each query's k nearest rows."""
        if is_lazy(queries.array):
            from knn_xp.search.cluster import ClusterIndex

            return ClusterIndex.of(self).nearest(queries, k, finish)
        own = queries.array is None
        if finish in (distances_and_rows, rows_only):
            shape = ((self.X if own else queries.array).shape[0], k)
            require_room("The neighbours", shape, 8 if finish is rows_only else 16, queries.origin)
        with self.place.active(), np.errstate(over="ignore", under="ignore", invalid="ignore"):
            source, origin = self._source(queries), queries.origin
            method = self._method(source.shape[0], k + own)

            def block(span: slice) -> Sequence[Array]:
                points = self._clean(source[span, :])
                found = method.search(points, k + own, math.inf)
                if self.given and self.place.xp.any(found.rows[:, -1] == MISSING):
                    raise ValueError(
                        f"{k + own} neighbors per samples are required, but some rows of the "
                        f"precomputed graph, of shape {source.shape}, store fewer."
                    )
                rows = self.place.arange(span.start, span.stop) if own else None
                found = without_self(found, rows) if own else found
                results = finish(self._neighbours(found, points, origin, own=rows))
                return [HOST.put(result) for result in results] if origin == HOST else results

            width = (
                1 if sparse.issparse(source) and (self.is_sparse or self.given) else source.shape[1]
            )
            results = over_blocks(
                method, self.place, (source.shape[0], width), k + own, block, "queries"
            )
            return [origin.put(result) for result in results]

    def within(self, queries: Queries, radius: float, finish: Finish) -> Sequence[Array]:
        """What `finish` makes of the rows within `radius` of each query."""
        if is_lazy(queries.array):
            from knn_xp.search.cluster import ClusterIndex

            return ClusterIndex.of(self).within(queries, radius, finish)
        return self._within(queries, radius, finish, ragged.in_order)

    def within_flat(self, queries: Queries, radius: float) -> Sequence[Array]:
        """Each query's count of rows within `radius`, then their distances and rows end to end."""
        return self._within(queries, radius, ragged.flatten, ragged.flat_in_order)

    def _within(
        self, queries: Queries, radius: float, finish: Finish, arrange: Callable[..., list[Array]]
    ) -> list[Array]:
        place, xp, n, bound = self.place, self.place.xp, self.shape[0], self.metric.bound(radius)

        def search(points: Array, width: int) -> Found:
            return self._method(points.shape[0], width, new=False).search(points, width, bound)

        def block(span: slice) -> list[Array]:
            points, groups = self._clean(source[span, :]), []
            for ids, found in ragged.complete_groups(
                search, points, place.arange(points.shape[0]), width, n
            ):
                if queries.array is None:
                    padding = Found.empty(place, ids.shape[0], 1, bound)
                    found = Found(
                        *(xp.concat(pair, axis=1) for pair in zip(found, padding, strict=True))
                    )
                    found = without_self(found, ids + span.start)
                # Keys this close to the bound may have a root beyond the radius.
                if xp.any(
                    (found.keys > self.metric.bound(radius * (1 - 1e-9)) - 1e-299)
                    & (found.rows != MISSING)
                ):
                    found = Found(
                        found.keys,
                        xp.where(self.metric.root(found.keys) <= radius, found.rows, MISSING),
                    )
                groups.append(
                    (ids, finish(self._neighbours(found, gather(points, ids), origin, ragged=True)))
                )
            progress.advance(points.shape[0])
            return arrange(groups)

        with place.active(), np.errstate(over="ignore", under="ignore", invalid="ignore"):
            source, origin = self._source(queries), queries.origin
            m, d = source.shape
            method, width = self._method(m, min(16, n)), 128
            if m >= 256:
                sample = self._clean(spread_sample(source, 32))
                groups = ragged.complete_groups(search, sample, place.arange(32), 128, n)
                counts = np.concat([HOST.put(ragged.counts_of(found.rows)) for _, found in groups])
                width = int(np.sort(counts)[-2] * 1.5) + 16
                if finish in (ragged.flatten, ragged.as_objects):
                    require_room(
                        "The neighbours within this radius", (m, int(np.median(counts))), 32, origin
                    )
            workers = max(1, min(threads(place), m // method.least_queries))
            each = workers * (256 * width + (0 if self.is_sparse else 48 * d) + 2048)
            most = fitting(place, each, on_host=min(method.most_queries, max(64, 2**20 / width)))
            with Progress(m, "queries") as progress:
                blocks = run(block, spans(m, even_size(m, most, workers)), workers)
            return [origin.put(result) for result in ragged.joined(blocks)]
