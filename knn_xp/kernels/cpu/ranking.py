"""Thins out a list of candidates without sorting it, and ranks those left by their exact keys."""

import math

import numpy as np
from numba import float32, float64, int64

from knn_xp.core.arrays import Array
from knn_xp.core.exact import maximum, minimum, where
from knn_xp.core.formulas import Formula, key
from knn_xp.core.select import Found
from knn_xp.kernels.cpu.bundles import BUNDLE, listed
from knn_xp.kernels.cpu.compiler import linked
from knn_xp.kernels.cpu.lanes import bit_count, bits, lane_max, lane_min, load, store
from knn_xp.kernels.cpu.sorting import extremes
from knn_xp.kernels.scalars import shared
from knn_xp.kernels.shortlist import Shortlist

# A list is thinned once it holds this many more than 2k.
SPARE = 8


@shared
def _ends_within(scores: Array, count: int, floor: float, high: float) -> tuple[float, float]:
    """The least score above `floor`, and the greatest up to `high`."""
    least = maximum(load(scores, 0, 8), math.inf)
    greatest = minimum(least, -math.inf)
    for i in range((count + 7) // 8):
        some = load(scores, 8 * i, 8)
        least = where(some > floor, minimum(some, least), least)
        greatest = where(some > high, greatest, maximum(some, greatest))
    return lane_min(least), lane_max(greatest)


def _kth_score(scores: Array, count: int, k: int, slack: int) -> float:
    """A value with k to k + `slack` of the scores at or below it, or the k-th if ties prevent that.

    It interpolates between counts, and overwrites the sixteen places after the scores.
    """
    for i in range(count, 8):
        scores[i] = scores[0]
    low, high = extremes(scores, 0, max(count, 8))
    store(scores, count, maximum(load(scores, 0, 16), math.inf))
    floor, largest, under, over, attempt = -math.inf, np.finfo(scores.dtype).max, 0, count, 0
    while low < high and over > k + slack:
        share = (k + slack // 2 - under + 0.5) / (over - under + 1)
        share = 0.5 if attempt > 3 and attempt & 1 else min(max(share, 0.06), 0.94)
        middle = scores.dtype.type(min(low * (1 - share) + high * share, largest))
        middle, below = middle if low < middle < high else low, 0
        for i in range((count + 15) // 16):
            below += bit_count(bits(load(scores, 16 * i, 16) <= middle))
        short = below < k
        floor, attempt = middle if short else floor, attempt + 1
        low, under = (middle, below) if short else (low, under)
        high, over = (high, over) if short else (middle, below)
        if attempt % 6 == 0:  # Ties or outliers hold it up, so the ends move in to real scores.
            low, high = _ends_within(scores, count, floor, high)
    return scores.dtype.type(high)


kth_score = linked(
    _kth_score, *(real(real[::1], int64, int64, int64) for real in (float32, float64))
)


@shared
def keep(scores: Array, rows: Array, count: int, limit: float) -> int:
    """Drop the candidates beyond `limit`, and return how many are left."""
    kept = np.uint64(0)
    for i in range(count):
        score, row = scores[i], rows[i]
        scores[kept], rows[kept] = score, row
        kept += np.uint64(score <= limit)
    return int(np.int64(kept))


@shared
def bring_forward(scores: Array, rows: Array, count: int, limit: float) -> int:
    """`keep`, but the others follow. That makes it slower."""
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
    for i in range(0, fresh, BUNDLE):
        store(keys, i, key(formula, query, listed(X, rows, i, fresh)))
    return keep(keys, rows, fresh, best.keys[-1])
