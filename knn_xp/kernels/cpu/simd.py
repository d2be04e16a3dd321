"""The CPU's SIMD forms of the two innermost loops that it shares with CUDA."""

from typing import Any

import numpy as np

from knn_xp.core.exact import indicator, where
from knn_xp.core.formulas import key
from knn_xp.core.select import MISSING
from knn_xp.kernels import shortlist, traversal
from knn_xp.kernels.cpu.compiler import FEATURES
from knn_xp.kernels.cpu.lanes import PANEL, bit_count, bits, compress, load, lowest_bit, store
from knn_xp.kernels.scalars import implements, shared
from knn_xp.kernels.shortlist import Shortlist, precedes, room_for

STEP = 16


def new_shortlist(k: int) -> Shortlist:
    return Shortlist(np.empty(room_for(k)), np.empty(room_for(k), np.int64))


def _place_run(waiting: Any, start: int, stop: int) -> None:
    keys, rows = waiting
    half, ranks_at = len(keys) // 2, len(keys) - STEP
    first = start
    while first < stop:
        some, their = load(keys, first, STEP), load(rows, first, STEP)
        ranks = indicator(precedes(keys[np.uint64(start)], rows[np.uint64(start)], some, their))
        for i in range(np.uint64(start + 1), np.uint64(stop)):
            ranks = where(precedes(keys[i], rows[i], some, their), ranks + 1.0, ranks)
        store(keys, ranks_at, ranks)
        for lane in range(min(STEP, stop - first)):
            at = np.uint64(first + lane)
            place = np.uint64(half + start + np.int64(keys[np.uint64(ranks_at + lane)]))
            keys[place], rows[place] = keys[at], rows[at]
        first += STEP


def _append_by_compressing(waiting: Any, count: int, rows: Any, bound: float) -> int:
    for part in (0, 8, 16, 24):
        keys, their = load(waiting.keys, len(waiting.keys) // 2 + part, 8), load(rows, part, 8)
        mask = (keys <= bound) & (their != MISSING)
        store(waiting.keys, count, compress(keys, mask))
        store(waiting.rows, count, compress(their, mask))
        count += bit_count(bits(mask))
    return count


def _append_one_by_one(waiting: Any, count: int, rows: Any, bound: float) -> int:
    half = len(waiting.keys) // 2
    mask = bits((load(waiting.keys, half, PANEL) <= bound) & (load(rows, 0, PANEL) != MISSING))
    while mask:
        slot, at = lowest_bit(mask), np.uint64(count)
        waiting.keys[at], waiting.rows[at] = waiting.keys[np.uint64(half) + slot], rows[slot]
        count += 1
        mask &= mask - 1
    return count


# Appends those of a panel's keys, put at the start of the second half, that are within the bound.
_append = shared(_append_by_compressing if "+avx512f" in FEATURES else _append_one_by_one)


def _scan_leaf(
    formula: Any, tree: Any, leaf: int, query: Any, bound: float, waiting: Any, count: int
) -> int:
    store(waiting.keys, len(waiting.keys) // 2, key(formula, query, tree.panels[np.uint64(leaf)]))
    return _append(waiting, count, tree.rows[np.uint64(leaf)], bound)


implements(shortlist.place_run, "cpu")(lambda *args: _place_run)
implements(traversal.scan_leaf, "cpu")(lambda *args: _scan_leaf)
