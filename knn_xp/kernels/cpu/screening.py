"""Rules out whole leaves of a float32 tree by sums in float32, at a quarter of the cost of keys."""

import math
from typing import Any

import numpy as np

from knn_xp.core.arrays import Array
from knn_xp.core.exact import multiply
from knn_xp.core.formulas import Formula, Squares
from knn_xp.core.tree import LEAF, Tree
from knn_xp.kernels.cpu.lanes import bits, fused, load
from knn_xp.kernels.cpu.rough import HUGE, TINY
from knn_xp.kernels.scalars import implements


def screen(formula: Formula, tree: Tree, query: Array, nodes: Array, bound: float) -> int:
    """Drop leaves that hold no row within the bound, and return how many. The rest go last."""
    return 0


def _screen_squares(formula: Formula, tree: Tree, query: Array, nodes: Array, bound: float) -> int:
    """Rounding the query adds at most `moved` to a distance. `rough` explains the other margins."""
    moved, kept = 0.0, 0
    for j in range(len(query)):
        moved += abs(query[j] - np.float32(query[j]))
    reach = math.sqrt(bound) + moved
    limit = reach * reach * (1 + (len(query) + 8) * 2.0**-23) + TINY
    if limit > HUGE:
        return 0
    for i in range(len(nodes)):
        node = nodes[i]
        panel = tree.panels[np.uint64(node - len(tree.rows))]
        gap = load(panel, 0, LEAF) - query[0]
        total = multiply(gap, gap)
        for j in range(1, len(query)):
            gap = load(panel, j * LEAF, LEAF) - query[j]
            total = fused(gap, gap, total)
        nodes[np.uint64(kept)] = node
        kept += bits(total <= limit) != 0
    for i in range(1, kept + 1):
        nodes[len(nodes) - i] = nodes[kept - i]
    return len(nodes) - kept


@implements(screen, "cpu")
def _screen_for(formula: Any, tree: Any, *_: Any) -> Any:
    narrow = tree[tree.fields.index("panels")].dtype.bitwidth == 32
    return _screen_squares if narrow and formula.instance_class is Squares else screen
