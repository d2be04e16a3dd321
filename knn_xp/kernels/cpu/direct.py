"""Scorers whose scores are the keys themselves: computed for a panel of rows, or given."""

import math
from typing import Any, NamedTuple

import numpy as np

from knn_xp.core.arrays import HOST, Array
from knn_xp.core.exact import feature, multiply, where, widen
from knn_xp.core.formulas import Formula, key
from knn_xp.core.select import Found
from knn_xp.kernels.cpu.bundles import BUNDLE, consecutive
from knn_xp.kernels.cpu.compiler import aligned, frozen, kernel
from knn_xp.kernels.cpu.lanes import PANEL, load, prefetch, store, widened
from knn_xp.kernels.cpu.scan import fetch, scan, scores


class Exact(NamedTuple):
    formula: Formula
    queries: Array
    X: Array
    panel: Array
    spare: Array

    @classmethod
    def of(cls, formula: Formula, queries: Array, X: Array) -> "Exact":
        scratch = (aligned if len(queries) > 4 else np.empty)((X.shape[1] + 1, PANEL), np.float64)
        return cls(formula, frozen(widen(queries)), frozen(X), scratch[1:], scratch[0])

    def fetch(self, start: int) -> int:
        for slot in range(0, PANEL, BUNDLE):
            rows = consecutive(self.X, start + slot)
            for j in range(len(self.panel)):
                prefetch(self.X, (start + slot + PANEL) * len(self.panel) + j * BUNDLE)
                store(self.panel, j * PANEL + slot, feature(rows, j))
        return start

    def scores(self, start: int, query: int) -> Any:
        return key(self.formula, self.queries[query], self.panel)


class Given(NamedTuple):
    """Each query is a line of floats, which count times `sign`. NaN counts as minus infinity."""

    lines: Array
    sign: float
    spare: Array

    def scores(self, start: int, query: int) -> Any:
        line = self.lines[query]
        if start + PANEL <= len(line):
            values = widened(load(line, start, PANEL))
        else:
            for slot in range(len(line) - start):
                self.spare[slot] = line[start + slot]
            values = load(self.spare, 0, PANEL)
        return where(values == values, multiply(values, self.sign), -math.inf)


def smallest(lines: Array, k: int, sign: float) -> Array | None:
    """The columns of each line's k smallest floats after scaling by `sign`; None if one is NaN."""
    (m, n), scorer = lines.shape, Given(frozen(np.ascontiguousarray(lines)), sign, np.zeros(PANEL))
    keys, columns = scan(scorer, 1, Found.empty(HOST, m, k, math.inf), slice(0, n))
    return None if keys[:, 0].min() == -math.inf and np.isnan(lines).any() else columns


@kernel
def _fill(scorer: Exact, out: Array) -> None:
    m, n = out.shape
    for start in range(0, n, PANEL):
        fetch(scorer, start)
        for query in range(m):
            keys = scores(scorer, start, query)
            if start + PANEL <= n:
                store(out[query], start, keys)
            else:
                store(scorer.spare, 0, keys)
                for slot in range(n - start):
                    out[query, start + slot] = scorer.spare[slot]


def key_matrix(formula: Formula, queries: Array, X: Array) -> Array:
    """The (m, n) keys between the queries and the rows of X."""
    out = np.empty((len(queries), len(X)))
    _fill(Exact.of(formula, queries, X), out)
    return out
