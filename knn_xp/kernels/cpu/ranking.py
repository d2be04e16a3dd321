"""Thins out a list of candidates without sorting it, and ranks those left by their exact keys."""

import numpy as np

from knn_xp.core.arrays import Array
from knn_xp.core.formulas import Formula, key
from knn_xp.core.select import Found
from knn_xp.kernels.cpu.bundles import BUNDLE, listed
from knn_xp.kernels.cpu.lanes import bit_count, bits, load, store
from knn_xp.kernels.scalars import shared
from knn_xp.kernels.shortlist import Shortlist, extremes

# A list is thinned once it holds this many more than 2k.
SPARE = 8


@shared
def kth_score(scores: Array, count: int, k: int) -> float:
    """A value with k, or a few more, of the scores at or below it, found by bisection."""
    low, high = extremes(scores, 0, count)
    for _ in range(24):
        middle, below = np.float32(0.5) * (low + high), 0
        for i in range(0, count, 32):
            mask = bits(load(scores, i, 32) <= middle)
            below += bit_count(mask & ((1 << min(count - i, 32)) - 1))
        low, high = (middle, high) if below < k else (low, middle)
        if k <= below <= k + k // 16:
            break
    return high


@shared
def keep(scores: Array, rows: Array, count: int, limit: float) -> int:
    """Move the candidates within `limit` to the front, and return how many they are."""
    kept = np.uint64(0)
    for i in range(count):
        score, row = scores[i], rows[i]
        scores[i], rows[i] = scores[kept], rows[kept]
        scores[kept], rows[kept] = score, row
        kept += np.uint64(score <= limit)
    return int(np.int64(kept))


@shared
def _equal(a: Array, b: Array) -> bool:
    same = True
    for j in range(len(a)):
        same &= a[j] == b[j]
    return same


@shared
def give_keys(
    formula: Formula, query: Array, X: Array, waiting: Shortlist, count: int, best: Found
) -> int:
    """Give the waiting rows their keys, and return how many of them may join a query's `best`."""
    keys, rows = waiting
    last, fresh = best.rows[-1], 0
    for i in range(count):  # A later copy of the last of the best would tie with it, and lose.
        row = rows[i]
        rows[np.uint64(fresh)] = row
        fresh += not (row > last and X[row, 0] == X[last, 0] and _equal(X[row], X[last]))
    for i in range(fresh, fresh + BUNDLE):
        rows[i] = rows[0]
    for i in range(0, fresh, BUNDLE):
        store(keys, i, key(formula, query, listed(X, rows, i)))
    return keep(keys, rows, fresh, best.keys[-1])
