"""Looks at a sample for structure that a filter can use: principal axes, and cells to skip."""

from functools import partial
from typing import NamedTuple

from knn_xp.core.arrays import Array, gather, namespace, spread_sample
from knn_xp.core.embeddings import Embedding, cancellation, lengths, robust_centre
from knn_xp.core.exact import maximum, widen

SAMPLE, PROBES = 1024, 64
MOST_CELLS, ROWS_PER_CELL = 64, 1024
WIDTHS = (7, 15, 23, 31, 47, 63, 95, 127, 191)
# Ranking a survivor costs as much as scoring this many rows.
SURVIVOR_COST = 200


class Cells(NamedTuple):
    """The Voronoi cells of some centres, which are measured from `origin`."""

    origin: Array
    centres: Array
    separations: Array

    def _squares(self, points: Array) -> tuple[Array, Array]:
        """Each point's length, and its squared distance to each centre less that length's."""
        moved, xp = widen(points) - self.origin, namespace(points)
        return lengths(moved), xp.vecdot(self.centres, self.centres) - 2 * (moved @ self.centres.T)

    def home(self, points: Array) -> Array:
        return namespace(points).argmin(self._squares(points)[1], axis=1)

    def reached(self, points: Array, home: Array, reach: Array) -> Array:
        """Whether each cell (m, cells) may hold a row within `reach` of each point.

        The squared distance to centre j less that to the point's home is at most 0 for the rows
        of cell j, and changes by at most twice the centres' separation per unit of distance.
        """
        xp, (length, squares) = namespace(points), self._squares(points)
        lead = squares - xp.take_along_axis(squares, home[:, None], axis=1)
        sizes = lengths(self.centres)
        size = (length + reach + gather(sizes, home))[:, None] + sizes
        rounding = (cancellation(points.shape[1]) * size) ** 2
        return ~(lead > 2.001 * gather(self.separations, home) * reach[:, None] + rounding)


class Sketch(NamedTuple):
    """What a filter scores in place of the rows, and how it groups them."""

    embedding: Embedding
    cells: Cells | None = None


def _project(inner: Embedding, origin: Array, axes: Array, rows: Array) -> Array:
    xp, moved = namespace(rows), widen(inner.transform(rows)) - origin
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


def survey(X: Array, embedding: Embedding, k: int, overhead: int) -> Sketch:
    """The sketch that should search X fastest, if a score costs `overhead` plus its features."""
    xp, (n, d) = namespace(X), X.shape
    rows = spread_sample(X, SAMPLE)
    points = widen(embedding.transform(rows))
    origin = robust_centre(points[:127, :])
    moved = points - origin
    distances = _distances(moved, PROBES)
    ordered, rank = xp.sort(distances, axis=1, stable=False), k * distances.shape[1] // n
    reach = ordered[:, rank]
    if _share(ordered[:, rank : rank + 1] > 0.6 * ordered[:, ordered.shape[1] // 2, None]) > 0.8:
        return Sketch(embedding)  # Near rows are hardly nearer than any others: this is noise.

    best, least = embedding, (d + overhead) * 0.7
    if widths := [width for width in WIDTHS if width + overhead < least]:
        axes, within = principal_axes(moved, widths[-1] + 1), _share(distances <= reach[:, None])
        for width in widths:
            candidate = projected_on(embedding, origin, axes[:, :width])
            projected = _project(Embedding(), origin, axes[:, :width], points)
            limit = reach + candidate.allowance(projected[:PROBES, :])
            survivors = k * _share(_distances(projected, PROBES) <= limit[:, None]) / within
            if (cost := width + overhead + 8 * survivors / n * d * SURVIVOR_COST) < least:
                best, least = candidate, cost

    points = widen(best.transform(rows))
    cells = voronoi_cells(points[PROBES:, :], min(MOST_CELLS, n // ROWS_PER_CELL))
    homes = cells.home(points)
    reached = cells.reached(points[:PROBES, :], homes[:PROBES], reach)
    scanned = _share(xp.take(reached, homes, axis=1))
    return Sketch(best, cells if scanned < 0.6 else None)
