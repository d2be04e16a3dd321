"""A filter for Manhattan and Chebyshev: the same formula on int16 copies, four times as wide.

Coordinates are centred, scaled, clipped and rounded. Clipping shortens gaps, and rounding moves
each by at most 1, so a coarse key exceeds the scaled true key by at most the key of all-ones
gaps. A sum that wraps around only falls, so it stays a lower bound.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from knn_xp.core.arrays import HOST, Array, spread_sample
from knn_xp.core.blocks import spans
from knn_xp.core.embeddings import robust_centre
from knn_xp.core.formulas import Formula, Largest, key
from knn_xp.core.select import Found, sweep
from knn_xp.core.teams import run, threads
from knn_xp.kernels.cpu.compiler import aligned, frozen, kernel
from knn_xp.kernels.cpu.direct import Exact
from knn_xp.kernels.cpu.lanes import COARSE_PANEL
from knn_xp.kernels.cpu.ranking import give_keys
from knn_xp.kernels.cpu.scan import scan
from knn_xp.kernels.shortlist import Shortlist

CLIP = 16383
# Keys are unsigned; adding this lets a signed comparison order them.
BIAS = -(2**15)


@kernel
def _round(points: Array, centre: Array, gain: float, first: int, panels: Array) -> None:
    width = panels.shape[2]
    for i in range(len(points)):
        panel, slot = panels[(first + i) // width], np.uint64((first + i) % width)
        for j in range(len(centre)):
            scaled = (np.float64(points[i, j]) - centre[j]) * gain
            panel[j, slot] = np.int32(np.rint(min(max(scaled, -CLIP), CLIP)))


class Scorer(NamedTuple):
    formula: Formula
    queries: Array
    codes: Array
    X: Array
    panels: Array
    gain: float
    slack: float
    spare: Array

    def fetch(self, start: int) -> Any:
        return np.uint64(start // COARSE_PANEL)

    def scores(self, panel: int, query: int) -> Any:
        return key(self.formula, self.codes[query], self.panels[panel]) + BIAS

    def limit_for(self, bound: float) -> float:
        return np.floor(min(bound * self.gain * (1 + 2.0**-20) + self.slack, 65535.0)) + BIAS

    def bound_for(self, score: float) -> float:
        return math.inf

    def refine(self, query: int, waiting: Shortlist, count: int, best: Found) -> int:
        return give_keys(self.formula, self.queries[query], self.X, waiting, count, best)


class Coarse:
    """A search method: see `search.method.Method`."""

    most_queries, least_queries = 1024, 16

    def __init__(self, X: Array, formula: Formula) -> None:
        (n, d), self.X, self.formula = X.shape, frozen(X), formula
        sample = spread_sample(X, 255)
        self.centre = robust_centre(sample)
        largest = isinstance(formula, Largest)
        typical = np.median(np.linalg.norm(sample - self.centre, formula.p, axis=1))
        self.gain = float((4000 if largest else min(20000, 4000 * d)) / max(typical, 1e-140))
        self.slack = 1.0 + (1 if largest else d)
        self.panels = aligned((-(-n // COARSE_PANEL), d, COARSE_PANEL), np.int16)
        blocks = spans(n, COARSE_PANEL * (1 + 2**11 // d))
        run(
            lambda span: _round(self.X[span], self.centre, self.gain, span.start, self.panels),
            blocks,
            threads(HOST),
        )

    def search(self, queries: Array, k: int, bound: float) -> Found:
        (m, d), queries = queries.shape, frozen(np.ascontiguousarray(queries, np.float64))
        codes = np.empty((m, d), np.int16)
        _round(queries, self.centre, self.gain, 0, codes.reshape(m, d, 1))
        # Clipped codes, or sums that wrap, leave a distant query's coarse keys far below its limit.
        reach = CLIP if isinstance(self.formula, Largest) else 2**16
        sizes = np.linalg.norm(queries - self.centre, self.formula.p, axis=1)
        distant = 8 * np.count_nonzero(sizes * self.gain > reach) > m
        job = self.formula, queries, codes, self.X, self.panels, self.gain, self.slack

        def improve(found: Found, span: slice) -> Found:
            rows = slice(span.start * COARSE_PANEL, min(span.stop * COARSE_PANEL, len(self.X)))
            if distant:
                return scan(Exact.of(self.formula, queries, self.X), m, found, rows)
            return scan(Scorer(*job, np.empty(COARSE_PANEL, np.int16)), m, found, rows)

        work, count = max(m, 8) * d * COARSE_PANEL, len(self.panels)
        return sweep(
            improve,
            Found.empty(HOST, m, k, bound),
            count,
            max(1, 2**29 // work),
            work * count >> 24,
        )
