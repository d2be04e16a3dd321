"""Leaves out surplus copies of repeated rows, whose ties no bound could ever drop.

Ties go to the lowest row, so only the first k copies of a row can be among the k nearest.
"""

import numpy as np

from knn_xp.core.arrays import Array, gather, namespace, place_of, spread_sample
from knn_xp.core.blocks import map_rows, spans
from knn_xp.core.memory import fitting
from knn_xp.core.select import MISSING, Found
from knn_xp.core.teams import run, threads
from knn_xp.search.method import Method
from knn_xp.search.ragged import joined

SAMPLE, SHARE = 512, 2**15


def _fingerprints(rows: Array) -> Array:
    """Equal for equal rows, nearly always. A miss or a collision only keeps a surplus row."""
    xp, device = place_of(rows)
    mix = xp.asarray(np.sin(np.arange(1, rows.shape[1] + 1)), dtype=xp.float64, device=device)
    return xp.vecdot(xp.astype(rows, xp.float64), mix)


def repeats_heavily(X: Array, copies: int) -> bool:
    """Whether a sample suggests that many rows each have far more than this many copies."""
    xp, n = namespace(X), X.shape[0]
    prints = xp.sort(_fingerprints(spread_sample(X, min(SAMPLE, 64 + n // 16))), stable=False)
    lag = 2 + 2 * copies * prints.shape[0] // n
    return (
        lag < prints.shape[0]
        and int(xp.count_nonzero(prints[lag:] == prints[:-lag])) > prints.shape[0] // 32
    )


def _first_copies(X: Array, copies: int) -> Array:
    """The ascending numbers of the rows that have fewer than `copies` equal rows before them."""
    xp, place, (n, d) = namespace(X), place_of(X), X.shape
    size, workers = fitting(place, 32 * d, on_host=2**17 / d), threads(place)
    (prints,) = map_rows(lambda span: (_fingerprints(X[span, :]),), n, size, workers)
    order = xp.argsort(prints, stable=True)

    def differs(span: slice) -> tuple[Array]:
        rows = gather(X, order[span.start : span.stop + 1])
        return (xp.any(rows[1:, :] != rows[:-1, :], axis=1),)

    (changes,) = map_rows(differs, n - 1, size, workers)
    changes = changes | (order[1:] < order[:-1])
    runs = xp.cumulative_sum(xp.astype(changes, xp.int64), include_initial=True)
    return xp.sort(xp.concat([order[:copies], order[copies:][runs[copies:] != runs[:-copies]]]))


def thinned(X: Array, copies: int) -> list[Array]:
    """The ascending numbers of the rows that are kept, and those rows.

    Each thread thins a share of the rows by itself, and so keeps its own first copies.
    """
    n = X.shape[0]
    workers = max(1, min(threads(place_of(X)), n // max(SHARE, 64 * copies)))

    def thin(span: slice) -> tuple[Array, Array]:
        rows = _first_copies(X[span, :], copies) + span.start
        return rows, gather(X, rows)

    return joined(run(thin, spans(n, -(-n // workers)), workers))


class Distinct:
    """`inner` searches the `rows` that were kept."""

    def __init__(self, rows: Array, inner: Method) -> None:
        self.rows, self.inner = rows, inner
        self.most_queries, self.least_queries = inner.most_queries, inner.least_queries

    def search(self, queries: Array, k: int, bound: float) -> Found:
        keys, rows = self.inner.search(queries, k, bound)
        xp, missing = namespace(rows), rows == MISSING
        return Found(keys, xp.where(missing, rows, gather(self.rows, xp.where(missing, 0, rows))))
