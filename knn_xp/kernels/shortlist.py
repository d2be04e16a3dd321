"""The ordering of neighbours, and how waiting candidates join a query's best rows.

A query's answer so far is a row of a `Found`. Candidates whose key is within its bound wait,
unsorted, in a `Shortlist`, and are merged in batches. The inner loops take few branches that depend
on the data, which makes this several times as fast as a heap.
"""

from typing import NamedTuple

import numpy as np

from knn_xp.core.arrays import Array
from knn_xp.core.select import MISSING
from knn_xp.kernels.scalars import shared

RUN = 32


class Shortlist(NamedTuple):
    """Candidates fill the first half of each array; sorting uses the second."""

    keys: Array
    rows: Array


def room_for(k: int) -> int:
    """The length of a shortlist's arrays, with room for 2k + 8 candidates and three more runs."""
    return 2 * (2 * k + 8 + 3 * RUN)


@shared
def precedes(key: Array, row: Array, other_key: Array, other_row: Array) -> Array:
    return (key < other_key) | ((key == other_key) & (row < other_row))


@shared
def count_before(keys: Array, rows: Array, start: int, stop: int, key: float, row: int) -> int:
    """How many entries in [start, stop) precede (key, row)."""
    count = 0
    for i in range(start, stop):
        count += int(precedes(keys[i], rows[i], key, row))
    return count


def place_run(waiting: Shortlist, start: int, stop: int) -> bool:
    """Copy a run to the second half in order, unless it is too long. The CPU has its own form."""
    keys, rows = waiting
    if stop - start > RUN:
        return False
    for i in range(start, stop):
        place = len(keys) // 2 + start + count_before(keys, rows, start, stop, keys[i], rows[i])
        keys[place], rows[place] = keys[i], rows[i]
    return True


@shared
def _partition(waiting: Shortlist, start: int, stop: int) -> int:
    """Split [start, stop) around the median of three entries. No two entries are equal."""
    keys, rows = waiting
    step = (stop - start) // 4
    a, b, c = start + step, start + 2 * step, start + 3 * step
    if precedes(keys[b], rows[b], keys[a], rows[a]):
        a, b = b, a
    if precedes(keys[c], rows[c], keys[b], rows[b]):
        b = a if precedes(keys[c], rows[c], keys[a], rows[a]) else c
    pivot_key, pivot_row, front = keys[b], rows[b], np.uint64(start)
    for i in range(np.uint64(start), np.uint64(stop)):
        key, row = keys[i], rows[i]
        keys[i], rows[i] = keys[front], rows[front]
        keys[front], rows[front] = key, row
        front += np.uint64(precedes(key, row, pivot_key, pivot_row))
    return int(np.int64(front))


@shared
def _sort(waiting: Shortlist, count: int, k: int) -> int:
    """Put the first k of the candidates in order in the second half, and return where it starts.

    It is a quicksort from the left that stops at runs which can be placed at once. A part that
    waits its turn notes where it ends in the place that its first result will take.
    """
    rows = waiting.rows
    half, start, stop = len(rows) // 2, 0, count
    while start < min(count, k):
        while not place_run(waiting, start, stop):
            middle = _partition(waiting, start, stop)
            rows[half + middle], stop = stop, middle
        start, stop = stop, rows[half + stop] if stop < count else count
    return half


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
    old = 0 if best_rows[0] == MISSING else k - new  # Empty places are alike, so none need move.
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
