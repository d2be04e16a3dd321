"""The k-d tree search for one query on one thread, depth first, with a stack that stays small."""

import math
from typing import NamedTuple

import numpy as np

from knn_xp.core.arrays import Array
from knn_xp.core.exact import feature
from knn_xp.core.formulas import Formula, add, key
from knn_xp.core.select import MISSING, Found
from knn_xp.core.tree import Tree, gap_to_box
from knn_xp.kernels.scalars import shared
from knn_xp.kernels.shortlist import Shortlist, absorb

DEEPEST = 48


class Scratch(NamedTuple):
    waiting: Shortlist
    stack: Array  # (DEEPEST,) nodes still to visit


@shared
def _scan_leaf(
    formula: Formula,
    tree: Tree,
    leaf: int,
    query: Array,
    bound: float,
    waiting: Shortlist,
    count: int,
) -> int:
    """Add a leaf's rows within `bound` to the `count` that wait."""
    for slot in range(tree.rows.shape[1]):
        row, value = tree.rows[leaf, slot], key(formula, query, tree.panels[leaf, :, slot])
        if value <= bound and row != MISSING:
            waiting.keys[count], waiting.rows[count] = value, row
            count += 1
    return count


@shared
def _box_key(formula: Formula, tree: Tree, node: int, query: Array) -> float:
    low, high = tree.boxes[np.uint64(node), 0], tree.boxes[np.uint64(node), 1]
    total = 0.0
    for j in range(len(query)):
        total = add(
            formula, total, gap_to_box(feature(low, j), feature(high, j), feature(query, j))
        )
    return total


@shared
def _gap(tree: Tree, node: int, query: Array) -> float:
    """How far the query lies to the right of a node's plane."""
    return feature(query, tree.axes[np.uint64(node)]) - tree.splits[np.uint64(node)]


@shared
def search_tree(
    formula: Formula, tree: Tree, query: Array, home: int, best: Found, scratch: Scratch
) -> None:
    """Improve one query's `best`, outwards from its `home` leaf."""
    waiting, stack = scratch
    leaves, k = len(tree.rows), len(best.keys)
    bound, node, depth, count = best.keys[k - 1], leaves + home, 0, 0
    # A bound that was given is probably tight, so its candidates are merged once, at the end.
    batch = k if bound == math.inf else 2 * k + 8
    # The way home is known, so these tests need not wait for each other as a descent's do.
    for shift in range(tree.depth - 1, -1, -1):
        stack[np.uint64(depth)] = (node >> shift) ^ 1
        depth += add(formula, 0.0, _gap(tree, node >> (shift + 1), query)) <= bound
    while True:
        if node:
            while node < leaves:
                gap = _gap(tree, node, query)
                node = 2 * node + (gap >= 0)
                stack[np.uint64(depth)] = node ^ 1
                depth += add(formula, 0.0, gap) <= bound
            count = _scan_leaf(formula, tree, node - leaves, query, bound, waiting, count)
        if depth == 0 or count >= batch:
            bound, count, batch = absorb(waiting, count, best.keys, best.rows), 0, k
        if depth == 0:
            return
        depth -= 1
        node = stack[np.uint64(depth)]
        if _box_key(formula, tree, node, query) > bound:
            node = 0
