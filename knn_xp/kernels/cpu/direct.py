"""Exact keys between every query and every row, a SIMD panel of rows at a time."""

import numpy as np

from knn_xp.core.arrays import HOST, Array
from knn_xp.core.exact import multiply
from knn_xp.core.formulas import Absolutes, Formula, Squares, key
from knn_xp.core.select import MISSING, Found
from knn_xp.kernels.cpu.compiler import frozen, kernel
from knn_xp.kernels.cpu.lanes import PANEL, bits, load, lowest_bit, store, widened
from knn_xp.kernels.cpu.packing import aligned, could_reach, reordered, rough_square
from knn_xp.kernels.cpu.simd import new_shortlist
from knn_xp.kernels.scalars import shared
from knn_xp.kernels.shortlist import Shortlist, absorb, room_for


@shared
def _transpose(X: Array, start: int, panel: Array) -> int:
    """Copy the rows from `start` into a panel, and return how many there were."""
    size = min(PANEL, len(X) - start)
    for slot in range(size):
        row = X[np.uint64(start + slot)]
        for j in range(len(row)):
            panel[j, slot] = row[j]
    return size


@kernel
def _scan(
    formula: Formula,
    queries: Array,
    X: Array,
    first: int,
    found: Found,
    panel: Array,
    lists: Shortlist,
    counts: Array,
) -> None:
    k, spare = found.keys.shape[1], lists.keys.shape[1] // 2
    for start in range(0, len(X), PANEL):
        present = (1 << _transpose(X, start, panel)) - 1
        last = start + PANEL >= len(X)
        for query in range(len(queries)):
            keys = key(formula, queries[query], panel)
            mask = bits(keys <= found.keys[query, np.uint64(k - 1)]) & present
            if mask or last:
                waiting, count = Shortlist(lists.keys[query], lists.rows[query]), counts[query]
                store(waiting.keys, spare, keys)
                while mask:
                    slot = np.int64(lowest_bit(mask))
                    mask &= mask - 1
                    waiting.keys[count], waiting.rows[count] = (
                        waiting.keys[spare + slot],
                        first + start + slot,
                    )
                    count += 1
                if last or count >= 2 * k + 8:
                    absorb(waiting, count, found.keys[query], found.rows[query])
                    count = 0
                counts[query] = count


@reordered
def _rough_sum(a: Array, b: Array) -> float:
    """The Manhattan distance between two rows, to rounding."""
    total = 0.0
    for j in range(len(a)):
        total += abs(np.float64(a[j]) - np.float64(b[j]))
    return total


@kernel
def _scan_in_place(
    formula: Formula,
    queries: Array,
    X: Array,
    first: int,
    found: Found,
    lists: Shortlist,
    counts: Array,
) -> None:
    """For too few queries to repay a transposition: a sum in any order drops nearly every row."""
    k = found.keys.shape[1]
    for row in range(len(X)):
        for query in range(len(queries)):
            point, bound, count = queries[query], found.keys[query, np.uint64(k - 1)], counts[query]
            rough = rough_square(point, X[row]) if formula.p == 2 else _rough_sum(point, X[row])
            waiting = Shortlist(lists.keys[query], lists.rows[query])
            if could_reach(rough, bound):
                waiting.keys[count], waiting.rows[count] = key(formula, point, X[row]), first + row
                count += waiting.keys[count] <= bound
            if count >= k + 4 or row == len(X) - 1:
                absorb(waiting, count, found.keys[query], found.rows[query])
                count = 0
            counts[query] = count


def scan(formula: Formula, queries: Array, X: Array, first: int, found: Found) -> Found:
    """`found` improved by the rows of X, which are numbered from `first`."""
    m, k = found.keys.shape
    d, shape, queries, X = X.shape[1], (m, room_for(k)), frozen(queries), frozen(X)
    lists, counts = Shortlist(np.empty(shape), np.empty(shape, np.int64)), np.zeros(m, np.int64)
    if isinstance(formula, Squares | Absolutes) and m * (d + 40) < 11 * d and 16 * k < len(X):
        _scan_in_place(formula, queries, X, first, found, lists, counts)
    else:
        _scan(formula, queries, X, first, found, aligned((d, PANEL), np.float64), lists, counts)
    return found


@kernel
def _fill(
    formula: Formula, queries: Array, X: Array, panel: Array, tail: Array, out: Array
) -> None:
    for start in range(0, len(X), PANEL):
        size = _transpose(X, start, panel)
        for query in range(len(queries)):
            keys = key(formula, queries[query], panel)
            if size == PANEL:
                store(out[query], start, keys)
            else:
                store(tail, 0, keys)
                for slot in range(size):
                    out[query, start + slot] = tail[slot]


def key_matrix(formula: Formula, queries: Array, X: Array) -> Array:
    """The (m, n) keys between float64 queries and the rows of X."""
    out, panel = np.empty((len(queries), len(X))), aligned((X.shape[1], PANEL), np.float64)
    _fill(formula, frozen(queries), frozen(X), panel, np.empty(PANEL), out)
    return out


@kernel
def _smallest(values: Array, sign: float, found: Found, waiting: Shortlist) -> bool:
    n, k = values.shape[1], found.keys.shape[1]
    for line in range(len(values)):
        row, bound, count = values[line], found.keys[line, -1], 0
        for start in range(0, n, PANEL):
            mask = (1 << min(PANEL, n - start)) - 1
            if start + PANEL <= n:
                mask ^= bits(multiply(widened(load(row, start, PANEL)), sign) > bound)
            while mask:
                column = np.uint64(start) + lowest_bit(mask)
                mask &= mask - 1
                value = sign * row[column]
                if value != value:
                    return False
                waiting.keys[count], waiting.rows[count] = value, column
                count += value <= bound
            if count >= 2 * k + 8 or start + PANEL >= n:
                bound, count = absorb(waiting, count, found.keys[line], found.rows[line]), 0
    return True


def smallest(values: Array, k: int, sign: float, guess: bool = True) -> Array | None:
    """The columns of each row's k smallest floats after scaling by `sign`; None if one is NaN.

    For a large k, each row first tries a bound that is guessed from a sample of it.
    """
    found, rank = Found.empty(HOST, len(values), k, np.inf), int(k / 16 + 0.6 * k**0.5)
    if guess and k >= 64 and 32 * rank < values.shape[1]:
        found.keys[:] = np.partition(sign * values[:, ::16], rank, axis=1)[:, rank, None]
    if not _smallest(frozen(np.ascontiguousarray(values)), sign, found, new_shortlist(k)):
        return None
    if (short := np.flatnonzero(found.rows[:, -1] == MISSING)).size:
        found.rows[short] = smallest(values[short], k, sign, guess=False)
    return found.rows
