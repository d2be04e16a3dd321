"""The ordering of neighbours, and how waiting candidates join a query's best rows.

A query's answer so far is a row of a `Found`. Candidates whose key is within its bound wait,
unsorted, in a `Shortlist`, and are merged in batches. Ranking by counting and merging takes
no branch that depends on the data, which makes it several times as fast as a heap.
"""

from typing import NamedTuple

import numpy as np

from knn_xp.core.arrays import Array
from knn_xp.kernels.scalars import shared

RUN = 32


class Shortlist(NamedTuple):
    """Candidates fill the first half of each array; sorting uses the second."""

    keys: Array
    rows: Array


def room_for(k: int) -> int:
    """The length of a shortlist's arrays, so that 2k + 8 candidates and one more run fit."""
    return 2 * RUN * ((2 * k + 8) // RUN + 2)


@shared
def precedes(key: Array, row: Array, other_key: Array, other_row: Array) -> Array:
    return (key < other_key) | ((key == other_key) & (row < other_row))


def count_before(keys: Array, rows: Array, start: int, stop: int, key: float, row: int) -> int:
    """How many entries in [start, stop) precede (key, row). The CPU has a SIMD form."""
    count = 0
    for i in range(start, stop):
        count += int(precedes(keys[i], rows[i], key, row))
    return count


@shared
def _merge_runs(waiting: Shortlist, left: int, middle: int, stop: int, out: int, k: int) -> None:
    """Write the first k of the sorted runs [left, middle) and [middle, stop) at `out`."""
    keys, rows = waiting
    right = middle
    for place in range(out, out + min(stop - left, k)):
        i, j = np.uint64(left), np.uint64(min(right, stop - 1))
        first = (right == stop) | ((left < middle) & precedes(keys[i], rows[i], keys[j], rows[j]))
        taken = i if first else j
        keys[np.uint64(place)], rows[np.uint64(place)] = keys[taken], rows[taken]
        left += first
        right += 1 - first


@shared
def _sort(waiting: Shortlist, count: int, k: int) -> int:
    """Put the first k of the candidates in order, and return where they start."""
    keys, rows = waiting
    source, target = len(keys) // 2, 0
    for start in range(0, count, RUN):
        stop = min(start + RUN, count)
        for i in range(start, stop):
            key, row = keys[np.uint64(i)], rows[np.uint64(i)]
            place = np.uint64(source + start + count_before(keys, rows, start, stop, key, row))
            keys[place], rows[place] = key, row
    width = RUN
    while width < count:
        for start in range(0, count, 2 * width):
            middle, stop = min(start + width, count), min(start + 2 * width, count)
            _merge_runs(waiting, source + start, source + middle, source + stop, target + start, k)
        source, target, width = target, source, 2 * width
    return source


@shared
def absorb(waiting: Shortlist, count: int, best_keys: Array, best_rows: Array) -> float:
    """Merge `count` candidates, all within the bound, into a query's best. Returns its bound."""
    keys, rows = waiting
    k = len(best_keys)
    start = _sort(waiting, count, k)
    new = min(count, k)
    while new > 0 and not precedes(
        keys[start + new - 1], rows[start + new - 1], best_keys[k - new], best_rows[k - new]
    ):
        new -= 1
    old = k - new
    while new > 0 and old > 0:
        i, j, place = np.uint64(start + new - 1), np.uint64(old - 1), np.uint64(new + old - 1)
        stays = precedes(keys[i], rows[i], best_keys[j], best_rows[j])
        key, row, old_key, old_row = keys[i], rows[i], best_keys[j], best_rows[j]
        best_keys[place], best_rows[place] = old_key if stays else key, old_row if stays else row
        old -= stays
        new -= 1 - stays
    while new > 0:
        new -= 1
        i, j = np.uint64(start + new), np.uint64(new)
        best_keys[j], best_rows[j] = keys[i], rows[i]
    return best_keys[k - 1]
