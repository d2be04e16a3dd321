"""Searches the rows as they are, with no index."""

import math
from functools import cache
from typing import Any

from knn_xp.core.arrays import HOST, Array, namespace, place_of
from knn_xp.core.exact import widen
from knn_xp.core.formulas import Formula, Mahalanobis
from knn_xp.core.keys import key_matrix
from knn_xp.core.memory import fitting
from knn_xp.core.select import MISSING, Found, admit, along, merge, nonzero, smallest, sweep
from knn_xp.search.engines import Engine


def absorb_keys(found: Found, keys: Array, first: int) -> Found:
    """`found` improved by an (m, n) tile of keys whose rows are numbered from `first`."""
    xp, k = namespace(keys), found.keys.shape[1]
    # Rows come in ascending order, so once a list is full a tie with its last row loses.
    room = xp.any(found.rows[:, -1] == MISSING)
    within = keys <= found.bound[:, None] if room else keys < found.bound[:, None]
    if 2 * int(xp.count_nonzero(within)) <= k * keys.shape[0]:
        query, column = nonzero(within)
        return admit(found, query, keys[query, column], column + first)
    columns = smallest(keys, min(k, keys.shape[1]))
    return merge([found, Found(along(keys, columns), columns + first)], k)


@cache
def _cpu_kernels(is_rough: bool) -> tuple[Any, Any]:
    """What makes a scorer, and what runs it. An import in each call would show in its time."""
    from knn_xp.kernels.cpu import direct, rough, scan

    return rough.scorer if is_rough else direct.Exact.of, scan.scan


class Direct:
    """If `rough`, which only the CPU kernels offer, quicker sums pick the rows that get keys."""

    def __init__(self, X: Array, formula: Formula, engine: Engine, *, rough: bool = False) -> None:
        self.X, self.formula, self.engine, self.rough = X, formula, engine, rough
        self.most_queries = 128 if engine == "core" else max(32, min(2048, 2**16 // X.shape[1]))
        work = 2**20 if engine == "core" else 2**22 if rough else 2**21
        self.least_queries = max(8, work // ((X.shape[0] + 200) * (X.shape[1] + 8)))

    def search(self, queries: Array, k: int, bound: float) -> Found:
        search = {"core": self._on_core, "cpu": self._on_cpu, "cuda": self._on_cuda}[self.engine]
        return search(queries, k, bound)

    def _on_core(self, queries: Array, k: int, bound: float) -> Found:
        place, (m, d), n = place_of(self.X), queries.shape, self.X.shape[0]
        queries = widen(queries)
        step, entries = n, m * (d if isinstance(self.formula, Mahalanobis) else 1)
        if m * n * d > 4096:
            step = fitting(place, 96 * entries + 64 * d, on_host=max(2**16 / entries, k))
        if step >= n >= k and bound == math.inf:
            keys = key_matrix(self.formula, queries, self.X)
            rows = smallest(keys, k)
            return Found(along(keys, rows), rows)

        def scan(found: Found, span: slice) -> Found:
            return absorb_keys(
                found, key_matrix(self.formula, queries, self.X[span, :]), span.start
            )

        return sweep(scan, Found.empty(place, m, k, bound), n, step)

    def _on_cpu(self, queries: Array, k: int, bound: float) -> Found:
        scorer, scan_rows = _cpu_kernels(self.rough)

        def scan(found: Found, span: slice) -> Found:
            return scan_rows(scorer(self.formula, queries, self.X), 16 + 2**14 // d, found, span)

        (m, d), n = queries.shape, self.X.shape[0]
        work = (m + 2) * (d + 4)
        return sweep(
            scan, Found.empty(HOST, m, k, bound), n, max(32, 2**27 // work), work * n >> 22
        )

    def _on_cuda(self, queries: Array, k: int, bound: float) -> Found:
        from knn_xp.kernels.cuda.launch import scan_rows

        found = Found.empty(place_of(self.X), queries.shape[0], k, bound)
        return scan_rows(self.formula, widen(queries), self.X, found)
