"""The CPU's SIMD forms of the two innermost loops that it shares with CUDA."""

from typing import Any

import numpy as np

from knn_xp.core.formulas import key
from knn_xp.core.select import MISSING
from knn_xp.kernels import shortlist, traversal
from knn_xp.kernels.cpu.lanes import PANEL, bit_count, bits, load, lowest_bit, store
from knn_xp.kernels.scalars import implements
from knn_xp.kernels.shortlist import Shortlist, precedes, room_for

STEP = 16


def new_shortlist(k: int) -> Shortlist:
    return Shortlist(np.empty(room_for(k)), np.empty(room_for(k), np.int64))


def _count_before(keys: Any, rows: Any, start: int, stop: int, key: float, row: int) -> int:
    mask = bits(precedes(load(keys, start, STEP), load(rows, start, STEP), key, row))
    if stop - start > STEP:
        rest = start + STEP
        mask |= bits(precedes(load(keys, rest, STEP), load(rows, rest, STEP), key, row)) << STEP
    return bit_count(mask & ((1 << (stop - start)) - 1))


def _scan_leaf(
    formula: Any, tree: Any, leaf: int, query: Any, bound: float, waiting: Any, count: int
) -> int:
    rows, spare = tree.rows[np.uint64(leaf)], len(waiting.keys) // 2
    keys = key(formula, query, tree.panels[np.uint64(leaf)])
    store(waiting.keys, spare, keys)
    mask = bits((keys <= bound) & (load(rows, 0, PANEL) != MISSING))
    while mask:
        slot, at = lowest_bit(mask), np.uint64(count)
        waiting.keys[at], waiting.rows[at] = waiting.keys[np.uint64(spare) + slot], rows[slot]
        count += 1
        mask &= mask - 1
    return count


implements(shortlist.count_before, "cpu")(lambda *args: _count_before)
implements(traversal.scan_leaf, "cpu")(lambda *args: _scan_leaf)
