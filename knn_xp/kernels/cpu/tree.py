"""Runs the shared tree traversal over a block of queries, in spatial order."""

import math

import numpy as np

from knn_xp.core.arrays import Array
from knn_xp.core.blocks import checkpoint
from knn_xp.core.formulas import Formula
from knn_xp.core.select import MISSING, Found
from knn_xp.core.tree import Tree
from knn_xp.kernels.cpu.compiler import frozen, kernel
from knn_xp.kernels.cpu.lanes import prefetch
from knn_xp.kernels.cpu.simd import new_shortlist
from knn_xp.kernels.traversal import DEEPEST, Scratch, search_tree

AHEAD = 8


@kernel
def _order_by_home(
    tree: Tree, queries: Array, homes: Array, shift: int, starts: Array, order: Array
) -> None:
    """Find each query's leaf, and counting-sort the queries by it, less its last `shift` bits."""
    m, leaves = len(queries), len(tree.rows)
    for first in range(0, m, 256):
        some = range(np.uint64(first), np.uint64(min(first + 256, m)))
        for _ in range(tree.depth):  # Many descents at once hide each other's latency.
            for i in some:
                node = np.uint64(homes[i])
                homes[i] = 2 * homes[i] + (
                    queries[i, np.uint64(tree.axes[node])] >= tree.splits[node]
                )
    for i in range(m):
        homes[i] -= leaves
        starts[np.uint64(homes[i] >> shift)] += 1
    total = 0
    for bucket in range(len(starts)):
        starts[bucket], total = total, total + starts[bucket]
    for i in range(m):
        own = np.uint64(homes[i] >> shift)
        order[np.uint64(starts[own])] = i
        starts[own] += 1


@kernel
def _search(
    formula: Formula,
    tree: Tree,
    queries: Array,
    homes: Array,
    order: Array,
    bound: float,
    found: Found,
    scratch: Scratch,
    allowed: int,
) -> tuple[int, int]:
    """Answer queries until `allowed` leaves are scanned. Returns how many of each were.

    Each query first tries a guess at its bound, taken from the queries before it. If k rows lie
    within the guess they are its answer; if not, it searches again. The guess's margin adapts so
    that about one query in twenty does.
    """
    k, d = found.keys.shape[1], queries.shape[1]
    typical, margin, scanned = math.inf, 1.5, 0
    for position in range(len(order)):
        ahead = order[min(position + AHEAD, len(order) - 1)]
        prefetch(queries, ahead * d)
        prefetch(homes, ahead)
        for offset in (0, k // 2, k - 1):
            prefetch(found.keys, ahead * k + offset)
            prefetch(found.rows, ahead * k + offset)
        query = np.uint64(order[position])
        keys, rows = found.keys[query], found.rows[query]
        guess = min(typical * margin, bound)
        while True:
            place = np.uint64(k)
            while place:
                place -= np.uint64(1)
                keys[place], rows[place] = guess, MISSING
            scanned += search_tree(
                formula, tree, queries[query], homes[query], Found(keys, rows), scratch
            )
            if rows[k - 1] != MISSING or guess == bound:
                break
            guess, margin = bound, min(margin * 1.02, 1e3)
        margin = max(margin * 0.999, 1.0)
        last = keys[k - 1]
        typical = 0.75 * typical + 0.25 * last if 0.01 * typical < last < 4 * typical else last
        if scanned >= allowed:
            return position + 1, scanned
    return len(order), scanned


def search(formula: Formula, tree: Tree, queries: Array, k: int, bound: float) -> tuple[Found, int]:
    """The answers for float64 queries, and how many leaves they took."""
    (m, d), queries = queries.shape, frozen(queries)
    homes, order, shift = (
        np.ones(m, np.int64),
        np.empty(m, np.int64),
        max(0, tree.depth - m.bit_length()),
    )
    _order_by_home(tree, queries, homes, shift, np.zeros(len(tree.rows) >> shift, np.int64), order)
    found = Found(np.empty((m, k)), np.empty((m, k), np.int64))
    scratch, total = Scratch(new_shortlist(k), np.empty(DEEPEST, np.int64)), 0
    while len(order):
        checkpoint()
        done, scanned = _search(
            formula, tree, queries, homes, order, bound, found, scratch, 2**22 // (d + 8)
        )
        order, total = order[done:], total + scanned
    return found, total
