"""A filter for Manhattan and Chebyshev: the same formula on int16 copies, four times as wide.

Coordinates are centred, scaled, clipped and rounded. Clipping shortens gaps, and rounding moves
each by at most 1, so a coarse key exceeds the scaled true key by at most the key of all-ones
gaps. A sum that wraps around only falls, so it stays a lower bound.
"""

import numpy as np

from knn_xp.core.arrays import HOST, Array, spread_sample
from knn_xp.core.blocks import run, spans, threads
from knn_xp.core.embeddings import robust_centre
from knn_xp.core.formulas import Formula, Largest, key
from knn_xp.core.select import Found, sweep
from knn_xp.kernels.cpu.compiler import frozen, kernel
from knn_xp.kernels.cpu.lanes import COARSE_PANEL, bits, load, lowest_bit, store
from knn_xp.kernels.cpu.packing import aligned
from knn_xp.kernels.cpu.simd import new_shortlist
from knn_xp.kernels.scalars import shared
from knn_xp.kernels.shortlist import Shortlist, absorb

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


@shared
def _limit(bound: float, gain: float, slack: float) -> int:
    return int(min(bound * gain * (1 + 2.0**-20) + slack, 65535.0)) + BIAS


@kernel
def _scan(
    formula: Formula, queries: Array, codes: Array, X: Array, panels: Array, start: int, stop: int,
    gain: float, slack: float, found: Found, limits: Array, coarse: Array, waiting: Shortlist,
) -> None:  # fmt: skip
    for query in range(len(queries)):
        limits[query] = _limit(found.keys[query, -1], gain, slack)
    for panel in range(start, stop):
        for query in range(len(queries)):
            store(coarse, 0, key(formula, codes[query], panels[panel]) + BIAS)
            for half in range(0, COARSE_PANEL, 64):
                mask, count = bits(load(coarse, half, 64) <= limits[query]), 0
                while mask:
                    row = panel * COARSE_PANEL + half + np.int64(lowest_bit(mask))
                    mask &= mask - 1
                    if row < len(X):
                        waiting.keys[count], waiting.rows[count] = (
                            key(formula, queries[query], X[row]),
                            row,
                        )
                        count += waiting.keys[count] <= found.keys[query, -1]
                if count:
                    bound = absorb(waiting, count, found.keys[query], found.rows[query])
                    limits[query] = _limit(bound, gain, slack)


class Coarse:
    """A search method: see `search.methods.Method`."""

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

        def scan(found: Found, span: slice) -> Found:
            scratch = np.empty(m, np.int16), aligned((COARSE_PANEL,), np.int16), new_shortlist(32)
            _scan(
                self.formula,
                queries,
                codes,
                self.X,
                self.panels,
                span.start,
                span.stop,
                self.gain,
                self.slack,
                found,
                *scratch,
            )
            return found

        work, count = max(m, 8) * d * COARSE_PANEL, len(self.panels)
        return sweep(
            scan, Found.empty(HOST, m, k, bound), count, max(1, 2**29 // work), work * count >> 26
        )
