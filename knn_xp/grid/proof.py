"""Fills whole blocks of a grid whose class is provable from the neighbours of their centre.

Let a block have radius r, and let d(1) <= d(2) <= ... be the distances from its centre. Within
the block every distance moves by at most r. So a row nearer than d(k+1) - 2r is a neighbour of
every point, and a row beyond d(k) + 2r of none. If one class wins however the rows in between
fall, the block is that class. Otherwise it is split, so work follows the decision boundary.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from knn_xp.core import formulas, votes
from knn_xp.core.arrays import Array, gather, namespace, place_of, scatter
from knn_xp.core.blocks import map_rows
from knn_xp.core.embeddings import ROUNDING
from knn_xp.core.exact import indicator
from knn_xp.core.memory import fitting
from knn_xp.core.metrics import minkowski
from knn_xp.core.neighbours import Neighbours
from knn_xp.core.select import along
from knn_xp.estimators.searches import KNeighborsMixin
from knn_xp.grid.plane import Plane
from knn_xp.search.method import Queries

SIDES = (64, 16, 4, 1)
UNPROVED = -1


def _norm(plane: Plane) -> Any:
    formula = plane.index.metric.formula
    return getattr(formula, "plain", formula)


class Prover:
    def __init__(self, plane: Plane, evaluate: Callable[[Array], Array], dtype: str) -> None:
        model, self.index, self.place = plane.estimator, plane.index, plane.place
        self.plane, self.evaluate, self.dtype = plane, evaluate, getattr(plane.place.xp, dtype)
        self.k, self.classes, self.root = (
            model._k,
            model.classes_.shape[0],
            minkowski(_norm(plane).p).root,
        )
        self.width = min(self.k + 2 + self.k // 8, self.index.shape[0])
        self.by_distance, self.lowest = model._weights == "distance", model.tie_break == "lowest"
        xp, scales = self.place.xp, self.index.scales
        self.scales = None if scales is None else (float(xp.min(scales)), float(xp.max(scales)))

    @staticmethod
    def suits(plane: Plane) -> bool:
        """Whether the model's vote and its metric, which must be a norm, allow a proof."""
        model, norm = plane.estimator, _norm(plane)
        return (
            plane.aligned
            and isinstance(model, KNeighborsMixin)
            and model._k < plane.index.shape[0]
            and not callable(model._weights)
            and isinstance(norm, formulas.MINKOWSKI)
            and norm.p >= 1
        )

    def _verdicts(self, radius: float, near: Neighbours) -> tuple[Array]:
        """The code that wins everywhere within `radius` of each query, or UNPROVED."""
        xp, k, distances = namespace(near.keys), self.k, self.root(near.keys)
        margin = 2 * radius + 8 * ROUNDING * (radius + distances[:, k : k + 1]) + 1e-120
        sure = distances < distances[:, k : k + 1] - margin
        possible = distances <= distances[:, k - 1 : k] + margin
        slots, width, names = votes.compact(near.targets[:, :, 0], self.classes)
        certain, doubtful = (
            votes.tally(slots, indicator(m), width) for m in (sure, possible & ~sure)
        )
        # Rows that were not retrieved may be of any class.
        unseen = possible[:, -1:] & (self.width < self.index.shape[0])
        seats = k - xp.sum(certain, axis=1, keepdims=True)
        best = xp.minimum(xp.where(unseen, seats, doubtful), seats)
        rivals = xp.sum(doubtful, axis=1, keepdims=True) - doubtful
        worst = xp.where(unseen | (rivals > seats), 0.0, seats - rivals)
        if self.scales is None:
            low, high, stranger = certain + worst, certain + best, xp.where(unseen, seats, 0.0)
        else:
            least, most = self.scales
            certain = votes.tally(slots, xp.where(sure, near.scales[:, :, 0], 0.0), width)
            low, high = (
                (certain + worst * least) * (1 - ROUNDING),
                (certain + best * most) * (1 + ROUNDING),
            )
            stranger = xp.where(unseen, seats * most * (1 + ROUNDING), 0.0)
        winner = xp.argmax(low, axis=1, keepdims=True)
        lead, choices = along(low, winner), self.place.arange(width)
        beaten = (high == 0) & (lead > 0) if self.by_distance else high < lead
        if self.lowest and self.scales is None and not self.by_distance:
            beaten = beaten | ((high == lead) & (choices > winner))
        proved = xp.all(beaten | (choices == winner), axis=1) & (lead > 0)[:, 0]
        if names is not None:  # A class that has no slot may hold the rows that were not retrieved.
            proved, winner = (
                proved & (stranger == 0 if self.by_distance else stranger < lead)[:, 0],
                along(names, winner),
            )
        return (xp.where(proved, winner[:, 0], UNPROVED),)

    def _centres(self, rows: slice, side: int) -> tuple[Array, Array, float]:
        """The x and the y of each block's centre, and a radius that covers every block."""
        centres, gap = [], np.zeros((self.plane.inputs, 1))
        for feature, axis in zip(
            self.plane.features, (self.plane.axes[0], self.plane.axes[1][rows]), strict=True
        ):
            starts = np.arange(0, len(axis), side)
            low, high = np.minimum.reduceat(axis, starts), np.maximum.reduceat(axis, starts)
            centres.append((low + high) / 2)
            gap[feature] = np.maximum(centres[-1] - low, high - centres[-1]).max()
        with np.errstate(over="ignore", under="ignore"):
            radius = float(self.root(self.index.metric.formula.key(gap, 0 * gap) + 2.0**-900)[0])
        return self.place.put(centres[0]), self.place.put(centres[1]), radius

    def _solve(self, xs: Array, ys: Array, cells: Array, answer: Callable[[Array], Array]) -> Array:
        """`answer` at some flat positions of the grid with these axes."""

        def block(span: slice) -> tuple[Array]:
            row = cells[span] // xs.shape[0]
            return (
                answer(
                    self.plane.points(gather(xs, cells[span] - row * xs.shape[0]), gather(ys, row))
                ),
            )

        size = fitting(self.place, 128 * self.plane.width + 64 * self.classes, on_host=2**14)
        return map_rows(block, cells.shape[0], size, workers=1)[0]

    def _prove(self, radius: float, points: Array) -> Array:
        return self.index.nearest(
            Queries(points, self.place), self.width, partial(self._verdicts, radius)
        )[0]

    def prepare(self, cells: int) -> None:
        self.index.prepare(cells // 16, self.width)

    def _finished(self, known: Array, rows: slice, cells: Array) -> Array:
        """`known` with the cells that no proof covered, each searched for itself."""
        if cells.shape[0] == 0:
            return known
        return _painted(
            known, cells, self._solve(self.plane.xs, self.plane.ys[rows], cells, self.evaluate)
        )

    def band(self, rows: slice) -> Array:
        """The codes of some rows of the grid."""
        xp, place = self.place.xp, self.place
        xs, ys, radius = self._centres(rows, SIDES[0])
        known = xp.zeros((ys.shape[0], xs.shape[0]), dtype=self.dtype, device=place.device)
        cells = place.arange(ys.shape[0] * xs.shape[0])
        for side, smaller in pairwise(SIDES):
            factor, columns = side // smaller, xs.shape[0]
            if cells.shape[0]:
                verdicts = self._solve(xs, ys, cells, partial(self._prove, radius))
                known = _painted(
                    known, cells, xp.astype(xp.where(verdicts < 0, 0, verdicts), self.dtype)
                )
                cells = cells[verdicts == UNPROVED]
            xs, ys, radius = self._centres(rows, smaller)
            known = xp.repeat(xp.repeat(known, factor, axis=1)[:, : xs.shape[0]], factor, axis=0)[
                : ys.shape[0], :
            ]
            cells = _children(cells, columns, factor, known.shape)
        return self._finished(known, rows, cells)


def _painted(image: Array, cells: Array, values: Array) -> Array:
    xp = namespace(image)
    return xp.reshape(scatter(xp.reshape(image, (-1,)), cells, values), image.shape)


def _children(cells: Array, columns: int, factor: int, shape: Any) -> Array:
    """The flat positions, in a grid `factor` times as fine, that some cells split into."""
    steps = place_of(cells).arange(factor)
    row = (cells // columns * factor)[:, None, None] + steps[:, None]
    column = (cells % columns * factor)[:, None, None] + steps
    return (row * shape[1] + column)[(row < shape[0]) & (column < shape[1])]
