"""Builds the k-d tree of `core.tree` by selection instead of sorting, a subtree to a thread.

Its boxes are laid out for vectors, as (groups, d + 1, 2, FAN): node i is in lane i % FAN of group
i // FAN, so the group with a node's own number holds the nodes three levels below it. The last
feature is how many copies of each of a node's rows are known to have lower numbers.
"""

import math
from functools import partial

import numpy as np

from knn_xp.core.arrays import HOST, Array
from knn_xp.core.blocks import row_numbers
from knn_xp.core.select import MISSING
from knn_xp.core.teams import run, threads
from knn_xp.core.tree import LEAF, Tree, depth_for
from knn_xp.kernels.cpu.compiler import aligned, frozen, kernel
from knn_xp.kernels.cpu.halving import SHARE, halve_on_threads
from knn_xp.kernels.cpu.ranking import kth_score
from knn_xp.kernels.cpu.walk import FAN
from knn_xp.kernels.scalars import shared


@shared
def _halve(rows: Array, values: Array, spare: Array, half: int) -> float:
    """Move the `half` of the rows with the least values to the front, and return a value between.

    Each side keeps its order, so later levels read the matrix from start to end.
    """
    split, surplus = kth_score(values, len(rows), half, 0), -half
    for i in range(len(rows)):
        surplus += values[i] <= split
    at = len(rows)
    while surplus > 0:  # The last of the rows that tie go to the back.
        at -= 1
        if values[at] == split:
            values[at], surplus = math.inf, surplus - 1
    left = np.uint64(0)
    for i in range(np.uint64(len(rows))):
        rows[left] = spare[i - left] = rows[i]
        left += np.uint64(values[i] <= split)
    others = rows[half:]
    for i in range(len(others)):
        others[i] = spare[i]
    return split


@shared
def _extent(
    X: Array, order: Array, start: int, stop: int, step: int, j: int
) -> tuple[float, float]:
    low = high = X[np.uint64(order[start]), j]
    for i in range(start, stop, step):
        value = X[np.uint64(order[np.uint64(i)]), np.uint64(j)]
        low, high = value if value < low else low, value if value > high else high
    return low, high


@shared
def _start(n: int, level: int, position: int) -> int:
    """Where the rows of a level's node at this position begin."""
    return (n >> level) * position + ((n & ((1 << level) - 1)) * position >> level)


@kernel
def _grow(
    X: Array,
    tree: Tree,
    order: Array,
    values: Array,
    spare: Array,
    top: int,
    root: int,
    bottom: int,
) -> None:
    """Split the subtree at position `root` of level `top` down to level `bottom`."""
    n, d = X.shape
    for level in range(top, bottom):
        for position in range(root << (level - top), (root + 1) << (level - top)):
            start, stop = _start(n, level, position), _start(n, level, position + 1)
            axis, widest = 0, 0.0
            for j in range(d):
                low, high = _extent(X, order, start, stop, 1 + (stop - start) // 48, j)
                if high - low > widest:
                    axis, widest = j, high - low
            rows = order[start:stop]
            for i in range(len(rows)):
                values[i] = X[np.uint64(rows[i]), np.uint64(axis)]
            node, half = (1 << level) + position, _start(n, level + 1, 2 * position + 1) - start
            tree.axes[node], tree.splits[node] = axis, _halve(rows, values, spare, half)
    if bottom == tree.depth:
        for leaf in range(root << (bottom - top), (root + 1) << (bottom - top)):
            start, stop = _start(n, bottom, leaf), _start(n, bottom, leaf + 1)
            for slot in range(LEAF):
                tree.rows[leaf, slot] = order[start + slot] if start + slot < stop else MISSING
            group, lane = divmod(len(tree.rows) + leaf, FAN)
            for j in range(d):
                box = tree.boxes[group, j]
                box[0, lane], box[1, lane] = _extent(X, order, start, stop, 1, j)
                for slot in range(LEAF):
                    row = tree.rows[leaf, slot]
                    tree.panels[leaf, j, slot] = math.inf if row == MISSING else X[row, j]


@kernel
def _nest_boxes(boxes: Array, first: int, count: int, least: int) -> None:
    """Give boxes to all above a level of a subtree: `count` nodes of `least` rows or more.

    Equal rows lie in the order of their numbers, so each node of one point adds to a count.
    """
    d, last, copies = boxes.shape[1] - 1, first, 0
    for node in range(first, first + count):
        own, lane, point, same = boxes[node // FAN], node % FAN, True, True
        for j in range(d):
            point &= own[j, 0, lane] == own[j, 1, lane]
            same &= own[j, 0, lane] == boxes[last // FAN, j, 0, last % FAN]
        own[d, 0, lane] = own[d, 1, lane] = copies if point and same else 0
        if point:
            last, copies = node, (copies if same else 0) + least
    while count > 1:
        first, count = first // 2, count // 2
        for node in range(first, first + count):
            own, below, left = boxes[node // FAN], boxes[2 * node // FAN], 2 * node % FAN
            for j in range(len(own)):
                own[j, 0, node % FAN] = min(below[j, 0, left], below[j, 0, left + 1])
                own[j, 1, node % FAN] = max(below[j, 1, left], below[j, 1, left + 1])


def build(X: Array) -> Tree:
    (n, d), X = X.shape, frozen(X)
    depth, workers = depth_for(n), min(threads(HOST), 1 + n // 4096)
    leaves = 2**depth
    tree = Tree(
        np.zeros(leaves, np.int64),
        np.zeros(leaves),
        aligned((-(-2 * leaves // FAN), d + 1, 2, FAN), np.float64),
        aligned((leaves, d, LEAF), X.dtype),
        np.empty((leaves, LEAF), np.int64),
        depth,
    )
    order = row_numbers(HOST, n)

    def grow(top: int, bottom: int, root: int) -> None:
        size = (n >> top) + 20  # `kth_score` writes past the end.
        values, spare = np.empty(size, X.dtype), np.empty(size // 2, np.int64)
        _grow(X, tree, order, values, spare, top, root, bottom)

    def split(level: int, position: int) -> None:
        start, stop = _start(n, level, position), _start(n, level, position + 1)
        node, half = 2**level + position, _start(n, level + 1, 2 * position + 1) - start
        if (shares := min(threads(HOST), (stop - start) // SHARE)) < 4:
            grow(level, level + 1, position)
        else:
            rows = order[start:stop]
            tree.axes[node], tree.splits[node] = halve_on_threads(X, rows, half, shares)

    def finish(root: int) -> None:
        grow(top, depth, root)
        _nest_boxes(tree.boxes, leaves + (root << depth - top), leaves >> top, LEAF // 2)

    # Levels go one at a time until there are enough subtrees, each small enough for the cache.
    top = min(max((workers - 1).bit_length(), depth - 11), max(depth - 1, 0))
    for level in range(top):
        run(partial(split, level), range(2**level), workers)
    run(finish, range(2**top), workers)
    _nest_boxes(tree.boxes, 2**top, 2**top, n >> top)
    return tree
