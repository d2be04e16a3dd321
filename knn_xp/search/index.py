"""A set of rows and the searches over it: blocks, leaving out a row's self, and the root."""

import math
import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from knn_xp.core.arrays import (
    HOST,
    Array,
    Place,
    gather,
    is_sparse,
    place_of,
    spread_sample,
    workplace,
)
from knn_xp.core.config import setting
from knn_xp.core.formulas import SUMMED
from knn_xp.core.inputs import is_lazy
from knn_xp.core.key_range import check_keys
from knn_xp.core.memory import require_room
from knn_xp.core.metrics import Metric
from knn_xp.core.neighbours import Finish, Neighbours, distances_and_rows, rows_only
from knn_xp.core.select import MISSING, Found, without_self
from knn_xp.core.values import clean
from knn_xp.search.matrices import Precomputed, Tiled
from knn_xp.search.method import Method, Queries, over_blocks
from knn_xp.search.planner import PROBES, Planner
from knn_xp.search.radius import RadiusSearch
from knn_xp.search.ragged import flat_in_order, flatten, in_order
from knn_xp.search.sharded import Sharded, shard_rows
from knn_xp.search.sparse import SparseSearch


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
        self.is_sparse, self.given = is_sparse(X), metric.name == "precomputed"
        general = self.is_sparse or (metric.formula is None and not self.given)
        self.place = HOST if general else place or workplace(self.home)
        self.metric = metric.on(self.place)
        mapped = is_mapped(X)
        streamed = not (general or self.given) and (
            mapped or (self.place.library == "cupy" and place_of(X) == HOST)
        )
        with self.place.active():
            self.sharded = streamed and X.shape[0] > shard_rows(X.shape[1], self.place)
            if mapped and (self.sharded or general or self.given):
                self.X = X
            else:
                self.X = clean(X, HOST if self.sharded else self.place, copy=copy and not mapped)
            self.targets = None if targets is None else self.place.put(targets)
            self.scales = None if scales is None else self.place.put(scales)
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

    def method(self, m: int, k: int, *, new: bool = True, queries: Array = None) -> Method:
        """How to search for m queries. Those that are part of an earlier call are not `new`."""
        formula, n = self.metric.formula, self.shape[0]
        if self.given:
            return Precomputed(n if not self.is_sparse else 1 + self.X.nnz // n)
        if self.sharded:
            return Sharded(self.X, self.place, lambda X, m, k: self._planner_for(X).plan(m, k))
        if formula is None or (self.is_sparse and not isinstance(formula, SUMMED)):
            return Tiled(self.X, self.metric)
        with self._lock:
            if not self.is_sparse:
                many = queries is not None and m >= 8 * PROBES
                sample = (lambda: self.clean(spread_sample(queries, PROBES))) if many else None
                return self._planner.plan(m, k, new=new, sample=sample)
            self._sparse = self._sparse or SparseSearch(self.X, formula)
            return self._sparse

    def prepare(self, m: int, k: int) -> None:
        """Build now, with every thread, what suits m queries that will come in smaller calls."""
        self.method(m, min(k, self.shape[0]))

    def source(self, queries: Queries) -> Array:
        """Host queries stay where they are, to be converted and moved a block at a time."""
        if queries.array is None:
            return self.X
        return queries.array if place_of(queries.array) == HOST else self.place.put(queries.array)

    def clean(self, queries: Array) -> Array:
        """A block of queries as the methods take it."""
        if not is_sparse(queries):
            return clean(queries, self.place)
        if self.is_sparse or self.given:
            return clean(queries, HOST)
        return clean(queries.toarray(), self.place)

    def neighbours(
        self,
        found: Found,
        queries: Array,
        caller: Place,
        *,
        ragged: bool = False,
        own: Array = None,
    ) -> Neighbours:
        """Checked answers, with their rows' targets and weights."""
        check_keys(self.metric, found, queries, self.X)
        rows = found.rows
        if ragged and self.targets is not None:
            rows = self.place.xp.where(rows == MISSING, 0, rows)
        targets = None if self.targets is None else gather(self.targets, rows)
        scales = None if self.scales is None else gather(self.scales, rows)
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
            source, origin = self.source(queries), queries.origin
            fetched = origin == HOST != self.place
            method = self.method(source.shape[0], k + own, queries=source)

            def block(span: slice) -> Sequence[Array]:
                points = self.clean(source[span, :])
                found = method.search(points, k + own, math.inf)
                if self.given and self.place.xp.any(found.rows[:, -1] == MISSING):
                    raise ValueError(
                        f"{k + own} neighbors per samples are required, but some rows of the "
                        f"precomputed graph, of shape {source.shape}, store fewer."
                    )
                rows = self.place.arange(span.start, span.stop) if own else None
                found = without_self(found, rows) if own else found
                results = finish(self.neighbours(found, points, origin, own=rows))
                return [HOST.put(result) for result in results] if fetched else results

            width = 1 if is_sparse(source) and (self.is_sparse or self.given) else source.shape[1]
            results = over_blocks(
                method, self.place, (source.shape[0], width), k + own, block, "queries"
            )
            return results if origin == HOST else [origin.put(result) for result in results]

    def within(self, queries: Queries, radius: float, finish: Finish) -> Sequence[Array]:
        """What `finish` makes of the rows within `radius` of each query."""
        if is_lazy(queries.array):
            from knn_xp.search.cluster import ClusterIndex

            return ClusterIndex.of(self).within(queries, radius, finish)
        return RadiusSearch(self, queries, radius).run(finish, in_order)

    def within_flat(self, queries: Queries, radius: float) -> Sequence[Array]:
        """Each query's count of rows within `radius`, then their distances and rows end to end."""
        return RadiusSearch(self, queries, radius).run(flatten, flat_in_order)
