"""Splits one large node of a tree on several threads, for the levels with too few nodes to share.

Each thread sorts the values of a share of the rows. A few of those sorted values then give the
median, and so the place of every row.
"""

from bisect import bisect_left

import numpy as np

from knn_xp.core.arrays import Array
from knn_xp.core.teams import run

# The fewest rows that are worth a thread, and the distance between the values that mark a run.
SHARE, STEP = 2**15, 512


def _ranks(runs: list[Array], value: float, side: str) -> Array:
    return np.array([values.searchsorted(value, side) for values in runs])


def _kth_value(runs: list[Array], k: int) -> float:
    """The k-th least value of some sorted runs."""
    marks = np.sort(np.concat([values[::-STEP] for values in runs]))
    mark = marks[bisect_left(marks, k, key=lambda value: _ranks(runs, value, "right").sum())]
    below = _ranks(runs, mark, "left")
    if below.sum() < k:
        return mark
    # It lies between this mark and the one before, where no run has a whole step of values.
    near = [values[:stop][-STEP:] for values, stop in zip(runs, below, strict=True)]
    return np.sort(np.concat(near))[k - 1 - below.sum()]


def halve_on_threads(X: Array, rows: Array, half: int, shares: int) -> tuple[int, float]:
    """Order `rows` as `tree_build` would, and return the feature and the value that split them."""
    axis = int(np.argmax(np.ptp(X[rows[:: 1 + len(rows) // 48]], axis=0)))

    def read(share: Array) -> tuple[Array, Array, Array]:
        values = X[:, axis][share]
        return share.copy(), values, np.sort(values)

    parts = run(read, np.array_split(rows, shares), shares)
    runs = [ordered for *_, ordered in parts]
    split = _kth_value(runs, half)
    below = _ranks(runs, split, "left")
    # Of the rows that tie, the first go to the front.
    ties = np.minimum(np.cumsum(_ranks(runs, split, "right") - below), half - below.sum())
    ties = np.diff(ties, prepend=0)
    sizes = np.concat([below + ties, list(map(len, runs)) - below - ties])
    places = np.split(rows, np.cumsum(sizes[:-1]))

    def deal(i: int) -> None:
        share, values, _ = parts[i]
        front = values < split
        front[np.flatnonzero(values == split)[: ties[i]]] = True
        places[i][:], places[shares + i][:] = share.compress(front), share.compress(~front)

    run(deal, range(shares), shares)
    return axis, split
