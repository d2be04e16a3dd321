"""Finds one query's best rows within a bound, going down the tree three levels at a time.

A descent that tests one node at a time spends its time on branches that no processor can guess.
This tests eight boxes, or a leaf's rows, in one vector, and lists those that pass without a branch.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from knn_xp.core.arrays import Array
from knn_xp.core.exact import feature, where
from knn_xp.core.formulas import Formula, add, key
from knn_xp.core.select import MISSING, Found
from knn_xp.core.tree import LEAF, Tree, gap_to_box
from knn_xp.kernels.cpu.lanes import bit_count, bits, load, store
from knn_xp.kernels.cpu.ranking import SPARE, bring_forward, keep, kth_score
from knn_xp.kernels.cpu.screening import screen
from knn_xp.kernels.cpu.sorting import absorb, new_shortlist
from knn_xp.kernels.scalars import seldom, shared
from knn_xp.kernels.shortlist import Shortlist

# How many boxes one test takes, and how many keys wait before those that passed are listed.
FAN, CHUNK = 8, 256
# For each byte, the positions of the bits that are set come first.
SET_BITS = np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, kind="stable").astype(np.int32)


class Scratch(NamedTuple):
    waiting: Shortlist
    nodes: Shortlist  # the keys to some boxes, and their nodes; each half holds a level
    keys: Array  # (CHUNK,)
    passed: Array  # the positions of those that are within the bound

    @classmethod
    def for_search(cls, tree: Tree, k: int) -> "Scratch":
        size = 2 * (len(tree.rows) + 32)
        nodes = Shortlist(np.empty(size), np.empty(size, np.int64))
        return cls(
            new_shortlist(k + CHUNK // 2), nodes, np.empty(CHUNK), np.empty(CHUNK + 8, np.int32)
        )


@shared
def _note(keys: Any, width: int, bound: float, scratch: Scratch, at: int, count: int) -> int:
    """Store a vector of keys, and add the positions of those that pass to the `count` so far."""
    store(scratch.keys, at, keys)
    mask = bits(keys <= bound)
    for part in range(0, width, 8):
        byte = mask >> part & 255
        store(scratch.passed, count, load(SET_BITS, 8 * byte, 8) + (at + part))
        count += bit_count(byte)
    return count


@shared
def _box_keys(formula: Formula, boxes: Array, query: Array, k: int) -> Any:
    """The keys to a group's boxes. One that holds only surplus copies of rows is out of reach."""
    low, high = load(boxes, 0, FAN), load(boxes, FAN, FAN)
    total = add(formula, 0.0, gap_to_box(low, high, feature(query, 0)))
    for j in range(1, len(query)):
        low, high = load(boxes, 2 * j * FAN, FAN), load(boxes, (2 * j + 1) * FAN, FAN)
        total = add(formula, total, gap_to_box(low, high, feature(query, j)))
    return where(load(boxes, 2 * len(query) * FAN, FAN) < k, total, math.inf)


@shared
def _reached_leaves(
    formula: Formula, tree: Tree, query: Array, home: int, k: int, bound: float, scratch: Scratch
) -> int:
    """List the nodes of the leaves whose boxes are within the bound, and return how many."""
    keys, nodes = scratch.nodes
    half, height = len(nodes) // 2, 0
    for shift in range(1, tree.depth + 1):  # The highest plane around the query that is reached.
        node = np.uint64(home >> shift)
        gap = feature(query, tree.axes[node]) - tree.splits[node]
        height = shift if add(formula, 0.0, gap) <= bound else height
    steps = min((height + 2) // 3, tree.depth // 3)
    here, count = half * (steps & 1), 1 << max(height - 3 * steps, 0)
    for i in range(count):
        keys[here + i], nodes[here + i] = 0.0, (home >> 3 * steps & -count) + i
    for _ in range(steps):
        there, reached = half - here, 0
        for first in range(here, here + count, CHUNK // FAN):
            passed = 0
            for i in range(min(CHUNK // FAN, here + count - first)):
                boxes = tree.boxes[np.uint64(nodes[np.uint64(first + i)])]
                passed = _note(
                    _box_keys(formula, boxes, query, k), FAN, bound, scratch, i * FAN, passed
                )
            for i in range(passed):
                at, to = np.uint32(scratch.passed[i]), np.uint64(there + reached + i)
                keys[to] = scratch.keys[at]
                nodes[to] = nodes[np.uint64(first + at // FAN)] * FAN + at % FAN
            reached += passed
        here, count = there, reached
    return count


@shared
def _scan_leaves(
    formula: Formula,
    tree: Tree,
    query: Array,
    nodes: Array,
    bound: float,
    scratch: Scratch,
    count: int,
) -> int:
    """Add the rows within the bound, from at most a chunk of leaves, to the `count` that wait."""
    (keys, rows), leaves, passed = scratch.waiting, len(tree.rows), 0
    for i in range(len(nodes)):
        panel = tree.panels[np.uint64(nodes[i] - leaves)]
        passed = _note(key(formula, query, panel), LEAF, bound, scratch, i * LEAF, passed)
    for i in range(passed):
        at, to = np.uint32(scratch.passed[i]), np.uint64(count + i)
        keys[to] = scratch.keys[at]
        rows[to] = tree.rows[np.uint64(nodes[at // LEAF] - leaves), at % LEAF]
    if bound < math.inf:
        return count + passed
    return keep(rows, keys, count + passed, MISSING - 1)  # Spare places passed too.


@seldom
def _tighten(waiting: Shortlist, count: int, bound: float, best: Found) -> tuple[int, float]:
    """The count and the bound once the rows that wait, more than k, have been thinned."""
    k = len(best.keys)
    bound = min(bound, kth_score(waiting.keys, count, k, k // 16))
    count = keep(waiting.keys, waiting.rows, count, bound)
    if 2 * count > 3 * k + SPARE:
        return 0, min(bound, absorb(waiting, count, best.keys, best.rows))
    return count, bound


@shared
def walk(
    formula: Formula, tree: Tree, query: Array, home: int, best: Found, scratch: Scratch
) -> int:
    """Improve one query's `best`, from the node of its `home` leaf. Returns the leaves scanned."""
    (keys, nodes), k, bound = scratch.nodes, len(best.keys), best.keys[-1]
    stop = _reached_leaves(formula, tree, query, home, k, bound, scratch)
    done, count, wanted = 0, 0, 4 + k // 6
    while done < stop:
        # Where many leaves are in reach, the nearest go first, as their rows may spare the rest.
        end, before = stop, bound
        if stop - done > 3 * wanted:
            near = kth_score(keys[done:], stop - done, wanted, wanted // 2)
            end = done + bring_forward(keys[done:], nodes[done:], stop - done, near)
        if stop > 8 + k:  # Most of these leaves hold no neighbour.
            done += screen(formula, tree, query, nodes[done:end], bound)
        while done < end:
            some = nodes[done : min(done + CHUNK // LEAF, end)]
            count = _scan_leaves(formula, tree, query, some, bound, scratch, count)
            done += len(some)
            # Thinning pays soonest where a lower bound can spare the leaves that are left.
            if count > (2 * k + SPARE if done < end else k + k // 2 + 12 if end == stop else k):
                count, bound = _tighten(scratch.waiting, count, bound, best)
        if bound < before:
            stop = done + keep(keys[done:], nodes[done:], stop - done, bound)
        wanted *= 3
    absorb(scratch.waiting, count, best.keys, best.rows)
    return stop
