"""Looks at a sample for structure that a filter can use: principal axes, and cells to skip."""

import math
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from knn_xp.core.arrays import Array, gather, namespace, spread_sample
from knn_xp.core.embeddings import Embedding, cancellation, lengths, robust_centre
from knn_xp.core.exact import maximum, widen

SAMPLE, PROBES = 1024, 64
MOST_CELLS, ROWS_PER_CELL = 64, 1024
WIDTHS = (7, 15, 23, 31, 47, 63, 95, 127, 191)
# The cost, as in `Costs`, of one element of a pass in float64.
PROJECTING = 200


class Costs(NamedTuple):
    """An engine's costs, where multiplying one feature of one pair costs 1."""

    overhead: int  # of a score, beyond its features
    survivor: int  # of each feature of a row that has to be ranked
    limit: int  # the length of its codes
    visit: float  # of taking one query through the cells


class Cells(NamedTuple):
    """The Voronoi cells of some centres, which are measured from `origin`."""

    origin: Array
    centres: Array
    separations: Array

    def _squares(self, points: Array) -> tuple[Array, Array]:
        """The points from the origin, and their squared distances to the centres less to it."""
        moved, xp = widen(points) - self.origin, namespace(points)
        squares = moved @ (-2 * self.centres.T)
        squares += xp.vecdot(self.centres, self.centres)
        return moved, squares

    def home(self, points: Array) -> Array:
        return namespace(points).argmin(self._squares(points)[1], axis=1)

    def reached(self, points: Array, home: Array, reach: Array) -> Array:
        """Whether each cell (m, cells) may hold a row within `reach` of each point.

        The squared distance to centre j less that to the point's home is at most 0 for the rows
        of cell j, and changes by at most twice the centres' separation per unit of distance.
        """
        xp, (moved, squares) = namespace(points), self._squares(points)
        lead = squares - xp.take_along_axis(squares, home[:, None], axis=1)
        sizes = lengths(self.centres)
        size = (lengths(moved) + reach + gather(sizes, home))[:, None] + sizes
        rounding = (cancellation(points.shape[1]) * size) ** 2
        return ~(lead > 2.001 * gather(self.separations, home) * reach[:, None] + rounding)


class Sketch(NamedTuple):
    """What a filter scores in place of the rows, and how it groups them."""

    embedding: Embedding
    cells: Cells | None = None
    width: int | None = None  # how many principal axes it keeps, if it projects


def _project(inner: Embedding, origin: Array, axes: Array, rows: Array) -> Array:
    xp, moved = namespace(rows), inner.transform(rows)
    moved = xp.astype(moved, xp.float64) if xp is np else widen(moved) + 0.0
    moved -= origin
    along = moved @ axes
    rest = xp.sqrt(maximum(xp.vecdot(moved, moved) - xp.vecdot(along, along), 0.0))
    return xp.concat([along, rest[:, None]], axis=1)


def projected_on(inner: Embedding, origin: Array, axes: Array) -> Embedding:
    """Coordinates on orthonormal axes, and the length of what is left.

    Two remainders are at least the difference of their lengths apart, so no distance grows.
    """
    transform = partial(_project, inner, origin, axes)
    return inner._replace(transform=transform, drift=4 * cancellation(axes.shape[0]), tight=False)


def _distances(points: Array, count: int) -> Array:
    """Rough distances from the first `count` points to the others."""
    xp, squares = namespace(points), lengths(points) ** 2
    products = points[:count, :] @ points[count:, :].T
    return xp.sqrt(maximum(squares[:count, None] + squares[count:] - 2 * products, 0.0))


def principal_axes(moved: Array, count: int) -> Array:
    """Orthonormal axes (d, count), the most important first, by one step of power iteration."""
    xp = namespace(moved)
    moved = moved / maximum(xp.max(xp.abs(moved)), 1e-300)
    basis = xp.linalg.qr(moved.T @ (moved @ moved[-count:, :].T))[0]
    along = moved @ basis
    return basis @ xp.flip(xp.linalg.eigh(along.T @ along)[1], axis=1)


def voronoi_cells(points: Array, count: int) -> Cells:
    """Half the centres follow the density; the rest go where none is near, to miss no cluster."""
    xp, origin = namespace(points), robust_centre(points)
    moved = points - origin
    squares, centres = xp.vecdot(moved, moved), moved[-(count // 2) :, :]
    nearest = squares + xp.min(xp.vecdot(centres, centres) - 2 * (moved @ centres.T), axis=1)
    for _ in range(count - count // 2):
        new = gather(moved, xp.reshape(xp.argmax(nearest), (1,)))
        centres = xp.concat([centres, new])
        nearest = xp.minimum(nearest, squares + xp.vecdot(new, new) - 2 * (moved @ new[0, :]))
    separations = xp.stack([lengths(centres - centres[j, :]) for j in range(count)])
    return Cells(origin, centres, separations)


def _share(mask: Array) -> float:
    return int(namespace(mask).count_nonzero(mask)) / (mask.shape[0] * mask.shape[1])


def _shrinkage(ordered: Array, rank: int, share: float) -> float:
    """The distance that holds a share of the rows, over that of a sample's `rank`, by its trend."""
    count = ordered.shape[1]
    wider = min(8 * (rank + 1), count)
    ratios = ordered[:, rank] / maximum(ordered[:, wider - 1], 1e-300)
    steps = math.log((rank + 1) / count / share) / math.log(max(wider / (rank + 1), 2))
    return float(namespace(ordered).mean(ratios)) ** steps


def survey(X: Array, embedding: Embedding, k: int, queries: int, costs: Costs) -> Sketch:
    """The sketch that should answer this many queries soonest, its own building included.

    Some rows of a sample stand in for queries. The rows that a sketch lets through for them, per
    row that is truly near, estimate its survivors. Where it cannot tell the rows of a cluster
    apart, they all survive, however small k is.
    """
    xp, (n, d) = namespace(X), X.shape
    rows = spread_sample(X, SAMPLE)
    points = widen(embedding.transform(rows))
    origin = robust_centre(points[:127, :])
    moved = points - origin
    distances = _distances(moved, PROBES)
    ordered, rank = xp.sort(distances, axis=1, stable=False), k * distances.shape[1] // n
    reach = ordered[:, rank]
    if _share(reach[:, None] > 0.6 * ordered[:, ordered.shape[1] // 2, None]) > 0.8:
        return Sketch(embedding)  # Near rows are hardly nearer than any others: this is noise.

    near, true_reach = _share(distances <= reach[:, None]), reach * _shrinkage(ordered, rank, k / n)

    def ranking(lower: Array, blur: Array) -> float:
        in_step = k * _share(lower <= (reach + blur)[:, None]) / near
        whatever_k = n * _share(lower < (true_reach + blur)[:, None])
        return max(in_step, whatever_k) * (d + 16) * costs.survivor

    cells, scanned, best = None, 1.0, Sketch(embedding)
    blur = 2 * math.sqrt(d) / costs.limit * lengths(moved[:PROBES, :])
    least = 0.8 * (n * (d + costs.overhead) + ranking(distances, blur))
    options, count = [(d, embedding, distances)], min(MOST_CELLS, n // ROWS_PER_CELL)
    if widths := [
        width for width in WIDTHS if 2 * width < d and width + costs.overhead < least / n
    ]:
        axes = principal_axes(moved, widths[-1] + 1)
        for width in widths:
            lower = _distances(_project(Embedding(), origin, axes[:, :width], points), PROBES)
            options.append((width, projected_on(embedding, origin, axes[:, :width]), lower))
    if costs.visit + n * PROJECTING / queries < least:
        cells = voronoi_cells(points[PROBES:, :], count)
        homes = cells.home(points)
        scanned = _share(
            xp.take(cells.reached(points[:PROBES, :], homes[:PROBES], reach), homes, axis=1)
        )
    for (width, candidate, lower), share in product(options, {1.0, scanned}):
        # Without upper bounds, rows are ranked against limits that turn out to be loose.
        survivors = ranking(lower, blur if share == 1 else 0 * blur) * (1 if width == d else 3)
        building = (width < d) * d * (PROJECTING + 2 * width) + (share < 1) * (
            width + 2 * count
        ) * PROJECTING
        cost = n * share * (width + costs.overhead) + survivors + (share < 1) * costs.visit
        if (cost := cost + n * building / queries) < least:
            best, least = (
                Sketch(candidate, cells if share < 1 else None, width if width < d else None),
                cost,
            )
    if best.cells is not None and best.width is not None:
        return best._replace(cells=voronoi_cells(best.embedding.transform(rows[PROBES:, :]), count))
    return best
