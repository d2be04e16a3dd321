"""Proves blocks of a grid by halving them, and hands each half only the rows still in doubt.

A row's key to any point of a block lies between its keys to the block's nearest point and to its
farthest corner. With `seats` places left among the neighbours, a row is out if `seats` others are
always nearer, and in if at most `seats` rows could be as near. Rows that are in cast their vote
and leave the list. The smallest blocks count the votes of all their cells at once. No tie between
distances is ever broken here: those cells are left to the ordinary search.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from knn_xp.core.arrays import Array
from knn_xp.core.embeddings import ROUNDING
from knn_xp.core.exact import feature, indicator, maximum, minimum, multiply, where
from knn_xp.core.formulas import Formula, add
from knn_xp.core.teams import checkpoint
from knn_xp.kernels.cpu.compiler import aligned, kernel
from knn_xp.kernels.cpu.lanes import PANEL, store
from knn_xp.kernels.scalars import shared

ACROSS, DOWN, DEEPEST = 8, PANEL // 8, 128
# Covers the different order in which a search adds the held features, and keys that vanish.
WIDER, TINY = 1 + 4 * ROUNDING, 2.0**-890


class Problem(NamedTuple):
    formula: Formula
    points: Array  # (n, 3) each row's x, its y, and its key over the features that are held
    codes: Array
    xs: Array  # ascending
    ys: Array
    lowest: bool  # whether a tied vote goes to the lowest class


class Scratch(NamedTuple):
    order: Array  # (n,) a block's rows in doubt come first
    near: Array  # (n,) their least keys to the block
    far: Array  # (n,) and their greatest
    least: Array  # (2, k + 1) the smallest of each
    votes: Array  # (DEEPEST, classes) cast by the rows that are in
    doubtful: Array  # (classes,)
    stack: Array  # (DEEPEST, 7) left, right, top, bottom, rows in doubt, seats, depth
    panels: Array  # (k + 2 + classes, PANEL) x, y, the k least keys, and each class's votes


@shared
def _note(least: Array, last: int, value: float) -> None:
    """Keep least[: last + 1] as the smallest values so far, ascending."""
    while last > 0 and value < least[np.uint64(last - 1)]:
        least[np.uint64(last)] = least[np.uint64(last - 1)]
        last -= 1
    least[np.uint64(last)] = value


@shared
def _sift(problem: Problem, scratch: Scratch, block: Array, votes: Array) -> tuple[int, int]:
    """Settle the rows that are in or out for a whole block. Returns the doubtful, and the seats."""
    formula, order, count, seats = problem.formula, scratch.order, block[4], block[5]
    left, right = problem.xs[block[0]], problem.xs[block[1] - 1]
    top, bottom = problem.ys[block[2]], problem.ys[block[3] - 1]
    nearest, farthest = scratch.least[0], scratch.least[1]
    for i in range(seats + 1):
        nearest[i] = farthest[i] = math.inf
    for i in range(count):
        point = problem.points[np.uint64(order[i])]
        x, y, held = point[0], point[1], point[2]
        near = add(formula, held, maximum(maximum(left - x, x - right), 0.0))
        near = add(formula, near, maximum(maximum(top - y, y - bottom), 0.0))
        far = add(
            formula, add(formula, held, maximum(x - left, right - x)), maximum(y - top, bottom - y)
        )
        scratch.near[i], scratch.far[i] = near, far * WIDER + TINY
        if near < nearest[np.uint64(seats)]:
            _note(nearest, seats, near)
        if scratch.far[i] < farthest[np.uint64(seats - 1)]:
            _note(farthest, seats - 1, scratch.far[i])
    outer, inner, kept = farthest[seats - 1], nearest[seats], np.uint64(0)
    for i in range(count):
        row, sure = order[i], scratch.far[i] < inner
        if sure:
            votes[problem.codes[row]] += 1
            seats -= 1
        order[i], order[kept] = order[kept], row
        kept += np.uint64((scratch.near[i] <= outer) & ~sure)
    return int(np.int64(kept)), seats


@shared
def _winner(problem: Problem, scratch: Scratch, count: int, seats: int, votes: Array) -> int:
    """The class that wins however the seats are filled, or -1."""
    doubtful, winner, lead = scratch.doubtful, 0, -1
    for code in range(len(votes)):
        doubtful[code] = 0
    for i in range(count):
        doubtful[np.uint64(problem.codes[np.uint64(scratch.order[i])])] += 1
    for code in range(len(votes)):
        worst = votes[code] + max(0, seats - (count - doubtful[code]))
        if worst > lead:
            winner, lead = code, worst
    for code in range(len(votes)):
        best = votes[code] + min(seats, doubtful[code])
        if code != winner and best >= lead + (problem.lowest and code > winner):
            return -1
    return winner


@shared
def _keys(problem: Problem, row: int, xs: Array, ys: Array) -> Array:
    point = problem.points[np.uint64(row)]
    return add(problem.formula, add(problem.formula, point[2], xs - point[0]), ys - point[1])


@shared
def _count_cells(
    problem: Problem, scratch: Scratch, block: Array, count: int, seats: int, votes: Array
) -> None:
    """Leave the winner of each cell of a small block, or -1, in the first panel."""
    panels, tallies = scratch.panels, len(scratch.panels) - len(votes)
    for lane in range(PANEL):
        panels[0, lane] = problem.xs[np.uint64(min(block[0] + lane % ACROSS, block[1] - 1))]
        panels[1, lane] = problem.ys[np.uint64(min(block[2] + lane // ACROSS, block[3] - 1))]
    xs, ys = feature(panels, 0), feature(panels, 1)
    zeros = indicator(xs < xs)
    for seat in range(seats):
        store(panels, (2 + seat) * PANEL, zeros + math.inf)
    for i in range(count):
        keys = _keys(problem, scratch.order[i], xs, ys)
        for seat in range(seats):
            held = feature(panels, 2 + seat)
            store(panels, (2 + seat) * PANEL, minimum(held, keys))
            keys = maximum(held, keys)
    bound, cast = multiply(feature(panels, 1 + seats), WIDER) + TINY, zeros
    for code in range(len(votes)):
        store(panels, (tallies + code) * PANEL, zeros + votes[code])
    for i in range(count):
        within = indicator(_keys(problem, scratch.order[i], xs, ys) <= bound)
        tally = tallies + problem.codes[np.uint64(scratch.order[i])]
        store(panels, tally * PANEL, feature(panels, tally) + within)
        cast = cast + within
    winner, most, second = zeros, zeros - 1.0, zeros - 1.0
    for code in range(len(votes)):
        total = feature(panels, tallies + code)
        second, winner = maximum(second, minimum(most, total)), where(total > most, code, winner)
        most = maximum(most, total)
    # Rows that tie for the last seat have all voted, so the lead must outlast the surplus.
    surplus = cast - seats
    proved = (most - second > surplus) | (surplus + (not problem.lowest) == 0.0)
    store(panels, 0, where(proved, winner, -1.0))


@kernel
def _paint(
    problem: Problem, scratch: Scratch, waiting: int, image: Array, unproved: Array, found: int
) -> tuple[int, int]:
    """Work through the stack for a while. Returns its height, and how many cells are unproved."""
    stack, effort = scratch.stack, 0
    while waiting and effort < 2**24:
        waiting -= 1
        block = stack[waiting]
        left, right, top, bottom, depth = block[0], block[1], block[2], block[3], block[6]
        votes = scratch.votes[depth + 1]
        for code in range(len(votes)):
            votes[code] = scratch.votes[depth, code]
        count, seats = _sift(problem, scratch, block, votes)
        winner = _winner(problem, scratch, count, seats, votes)
        effort += block[4] + count * seats + len(votes)
        if winner >= 0:
            for j in range(top, bottom):
                for i in range(np.uint64(left), np.uint64(right)):
                    image[np.uint64(j), i] = winner
        elif seats and (right - left > ACROSS or bottom - top > DOWN):
            wide = (
                problem.xs[right - 1] - problem.xs[left] > problem.ys[bottom - 1] - problem.ys[top]
            )
            side, unit = (
                (0, ACROSS)
                if bottom - top <= DOWN or (wide and right - left > ACROSS)
                else (2, DOWN)
            )
            middle = block[side] + (block[side + 1] - block[side] + unit) // (2 * unit) * unit
            block[4], block[5], block[6] = count, seats, depth + 1
            for i in range(7):
                stack[waiting + 1, i] = block[i]
            block[side], stack[waiting + 1, side + 1] = middle, middle
            waiting += 2
        else:
            if seats:
                _count_cells(problem, scratch, block, count, seats, votes)
            for j in range(top, bottom):
                for i in range(left, right):
                    won = (
                        scratch.panels[0, np.uint64((j - top) * ACROSS + i - left)]
                        if seats
                        else -1.0
                    )
                    image[np.uint64(j), np.uint64(i)] = np.int64(max(won, 0.0))
                    unproved[np.uint64(found)] = j * image.shape[1] + i
                    found += won < 0
    return waiting, found


def paint(problem: Problem, k: int, classes: int, dtype: Any) -> tuple[Array, Array]:
    """The (ys, xs) codes of a grid, and the flat positions of the cells that are still unknown."""
    n, shape = len(problem.points), (len(problem.ys), len(problem.xs))
    scratch = Scratch(
        np.arange(n), np.empty(n), np.empty(n), np.empty((2, k + 1)),
        np.zeros((DEEPEST, classes), np.int64), np.empty(classes, np.int64),
        np.empty((DEEPEST, 7), np.int64), aligned((k + 2 + classes, PANEL), np.float64),
    )  # fmt: skip
    scratch.stack[0] = 0, shape[1], 0, shape[0], n, k, 0
    image, unproved, waiting, found = (
        np.empty(shape, dtype),
        np.empty(shape[0] * shape[1] + 1, np.int64),
        1,
        0,
    )
    while waiting:
        checkpoint()
        waiting, found = _paint(problem, scratch, waiting, image, unproved, found)
    return image, unproved[:found].copy()
