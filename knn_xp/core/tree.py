"""A balanced k-d tree in flat arrays, and how array operations build it.

Rounding is monotonic, so a formula applied to the gaps to a box or a plane gives no more than
the key of any row beyond it. Bounds therefore need no margin, only `<=` to keep ties.
"""

import math
from typing import NamedTuple

from knn_xp.core.arrays import Array, gather, namespace, place_of
from knn_xp.core.exact import maximum, minimum, widen
from knn_xp.core.select import MISSING, along

LEAF = 32


class Tree(NamedTuple):
    """Node 1 is the root, node i has children 2i and 2i + 1, and the last L nodes are leaves."""

    axes: Array  # (L,) the feature that each inner node splits
    splits: Array  # (L,) rows on the left are at most this, rows on the right at least
    boxes: Array  # (2L, 2, d) each node's lowest and highest coordinates, but see `tree_build`
    panels: Array  # (L, d, width) each leaf's points; spare places hold infinity
    rows: Array  # (L, width) their row numbers; spare places hold MISSING
    depth: int  # L is 2 to this power


def depth_for(n: int) -> int:
    return ((n - 1) // LEAF).bit_length()


def gap_to_box(low: Array, high: Array, x: Array) -> Array:
    """The gap from a coordinate to the nearest that a box holds."""
    return minimum(maximum(low, x), high) - x


def _nest_boxes(leaves: Array) -> Array:
    """Every node's box, from the (L, 2, d) boxes of the leaves."""
    xp, levels = namespace(leaves), [leaves]
    while levels[0].shape[0] > 1:
        left, right = levels[0][::2, ...], levels[0][1::2, ...]
        low, high = xp.minimum(left, right)[:, 0, :], xp.maximum(left, right)[:, 1, :]
        levels.insert(0, xp.stack([low, high], axis=1))
    return xp.concat([levels[0], *levels])


def build(X: Array) -> Tree:
    """Sort all the nodes of a level at once. Repeats of some rows make their sizes equal."""
    xp, place, (n, d) = namespace(X), place_of(X), X.shape
    depth = depth_for(n)
    slots = place.arange(-(-n // 2**depth) * 2**depth)
    source = xp.where(slots < n, slots, (slots - n) * (n // max(slots.shape[0] - n, 1)))
    columns = xp.reshape(widen(gather(X, source)).T, (-1,))
    starts = place.arange(d) * slots.shape[0]
    axes, splits = [place.full((1,), 0)], [place.full((1,), 0.0)]
    for level in range(depth):
        slots = xp.reshape(slots, (2**level, -1))
        sample = gather(columns, slots[:, :: -(-slots.shape[1] // 32), None] + starts)
        axes.append(xp.argmax(xp.max(sample, axis=1) - xp.min(sample, axis=1), axis=1))
        values = gather(columns, slots + gather(starts, axes[-1])[:, None])
        order = xp.argsort(values, axis=1, stable=False)
        splits.append(along(values, order[:, order.shape[1] // 2, None])[:, 0])
        slots = along(slots, order)
    slots = xp.reshape(slots, (2**depth, -1))
    panels = gather(columns, slots[:, None, :] + starts[:, None])
    boxes = _nest_boxes(xp.stack([xp.min(panels, axis=2), xp.max(panels, axis=2)], axis=1))
    panels = xp.where(slots[:, None, :] < n, panels, math.inf)
    return Tree(
        xp.concat(axes),
        xp.concat(splits),
        boxes,
        panels,
        xp.where(slots < n, slots, MISSING),
        depth,
    )


def home_leaves(tree: Tree, queries: Array) -> Array:
    """The leaf whose cell holds each float64 query."""
    xp, leaves = namespace(queries), tree.rows.shape[0]
    node = place_of(queries).full((queries.shape[0],), 1)
    for _ in range(tree.depth):
        value = along(queries, gather(tree.axes, node)[:, None])[:, 0]
        node = 2 * node + xp.astype(value >= gather(tree.splits, node), xp.int64)
    return node - leaves
