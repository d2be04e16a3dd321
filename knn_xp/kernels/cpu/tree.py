"""Searches the tree for a block of queries, in spatial order."""

import math

import numpy as np

from knn_xp.core.arrays import Array
from knn_xp.core.embeddings import ROUNDING
from knn_xp.core.exact import feature, maximum
from knn_xp.core.formulas import Formula, add
from knn_xp.core.select import MISSING, Found
from knn_xp.core.teams import checkpoint
from knn_xp.core.tree import LEAF, Tree, gap_to_box
from knn_xp.kernels.cpu.compiler import frozen, kernel
from knn_xp.kernels.cpu.lanes import prefetch
from knn_xp.kernels.cpu.walk import FAN, Scratch, walk
from knn_xp.kernels.scalars import shared

AHEAD = 8


@kernel
def _order_by_home(
    tree: Tree, queries: Array, homes: Array, shift: int, starts: Array, order: Array
) -> None:
    """Find each query's leaf node, and counting-sort them by it, less its last `shift` bits."""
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
        starts[np.uint64(homes[i] - leaves >> shift)] += 1
    total = 0
    for bucket in range(len(starts)):
        starts[bucket], total = total, total + starts[bucket]
    for i in range(m):
        own = np.uint64(homes[i] - leaves >> shift)
        order[np.uint64(starts[own])] = i
        starts[own] += 1


@shared
def _farthest(formula: Formula, tree: Tree, node: int, query: Array) -> float:
    """A key that no row of a node exceeds."""
    boxes, lane, total = tree.boxes[np.uint64(node) // np.uint64(FAN)], np.uint32(node) % FAN, 0.0
    for j in range(len(query)):
        x = feature(query, j)
        total = add(formula, total, maximum(x - boxes[j, 0, lane], boxes[j, 1, lane] - x))
    return total * (1 + ROUNDING)  # A fractional power may round differently on a vector.


@shared
def _outside(formula: Formula, tree: Tree, query: Array) -> float:
    """The key to the box around all the rows."""
    boxes, total = tree.boxes[0], 0.0
    for j in range(len(query)):
        total = add(formula, total, gap_to_box(boxes[j, 0, 1], boxes[j, 1, 1], feature(query, j)))
    return total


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
    within the guess they are its answer; if not, it tries a wider one. The guess's margin adapts
    so that about one query in six does. For a query far from all the rows, what is guessed is
    the little that its bound exceeds the key to their box.
    """
    k, d = found.keys.shape[1], queries.shape[1]
    typical, margin, scanned = math.inf, 0.1 + 3 / math.sqrt(k * d), 0
    # Each node this many levels above the leaves holds k rows, since a leaf is at least half full.
    height = 0
    while LEAF // 2 << height < k:
        height += 1
    for position in range(len(order)):
        ahead = order[min(position + AHEAD, len(order) - 1)]
        prefetch(queries, ahead * d)
        prefetch(homes, ahead)
        for offset in (0, k // 2, k - 1):
            prefetch(found.keys, ahead * k + offset)
            prefetch(found.rows, ahead * k + offset)
        query = np.uint64(order[position])
        point, home, keys, rows = queries[query], homes[query], found.keys[query], found.rows[query]
        sure = (
            min(bound, _farthest(formula, tree, home >> height, point))
            if height < tree.depth
            else bound
        )
        floor, excess, growth = _outside(formula, tree, point), typical * (1 + margin), 1 + margin
        if typical == math.inf:  # The first query has only the size of its own node to go by.
            excess = (sure - floor) / 8
        while True:
            guess = floor + excess if floor + excess < sure else sure
            for place in range(k):
                keys[place], rows[place] = guess, MISSING
            scanned += walk(formula, tree, point, home, Found(keys, rows), scratch)
            if rows[k - 1] != MISSING or guess == sure:
                break
            growth, margin = growth * growth * 1.2, min(margin * 1.025, 1e3)
            excess = excess * growth if excess > 0 else math.inf
        margin = max(margin * 0.995, 0.01)
        last = keys[k - 1] - floor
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
    scratch, total = Scratch.for_search(tree, k), 0
    while len(order):
        checkpoint()
        done, scanned = _search(
            formula, tree, queries, homes, order, bound, found, scratch, 2**22 // (d + 8)
        )
        order, total = order[done:], total + scanned
    return found, total
