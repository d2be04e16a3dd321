"""Scores integer codes to drop nearly every row, and ranks the rest by their exact keys."""

from functools import partial
from itertools import pairwise
from typing import Any

from knn_xp.core.arrays import Array, Place, gather, namespace, place_of, spread_sample, to_host
from knn_xp.core.blocks import map_rows, row_numbers
from knn_xp.core.embeddings import robust_centre, unchanged
from knn_xp.core.exact import widen
from knn_xp.core.formulas import Formula
from knn_xp.core.memory import fitting
from knn_xp.core.quantise import Probe
from knn_xp.core.select import Found, nonzero
from knn_xp.core.sketch import Sketch
from knn_xp.core.teams import run, threads
from knn_xp.search.engines import Engine
from knn_xp.search.products import ProductCell


def cell_type(engine: Engine) -> Any:
    """The class that stores and scans a group of rows for an engine."""
    if engine == "cuda":
        from knn_xp.search.tensor_cores import TensorCoreCell

        return TensorCoreCell
    if engine == "cpu":
        from knn_xp.kernels.cpu import tile

        if tile.NATIVE is not None:
            from knn_xp.kernels.cpu.filter import Int16Cell

            return Int16Cell
    return ProductCell


def _by_cell(cells: Array, items: Array, count: int) -> list[tuple[int, Array]]:
    """Each cell that has items, with them. The items come sorted by their `cells`."""
    xp = namespace(cells)
    starts = to_host(xp.searchsorted(cells, place_of(cells).arange(count + 1)))
    return [(j, items[a:b]) for j, (a, b) in enumerate(pairwise(starts.tolist())) if a < b]


class Filtered:
    def __init__(
        self, X: Array, formula: Formula, sketch: Sketch, engine: Engine, device: Place
    ) -> None:
        self.formula, self.embedding, self.cells = formula, sketch.embedding, sketch.cells
        place, (n, d), transform = place_of(X), X.shape, self.embedding.transform
        kind = cell_type(engine)
        new_cell = (
            partial(kind, X, device=device) if issubclass(kind, ProductCell) else partial(kind, X)
        )
        self.most_queries = max(120, min(kind.most_queries, 2**17 // d))
        self.least_queries = max(
            24, (2**24 if engine == "cpu" else 2**23) // ((n + 500) * (d + 32))
        )
        if (cells := self.cells) is None:
            centre = robust_centre(transform(spread_sample(X, 63)))
            self.parts = [
                new_cell(row_numbers(place, n), lambda span: X[span, :], transform, centre)
            ]
            return
        self.most_queries, self.least_queries = 4096, 64
        size, workers = (
            fitting(place, 48 * d + 2048, on_host=max(128, 2**19 / (d + 32))),
            threads(place),
        )
        # Projected rows are small and costly to make, so they are kept until packed, if they fit.
        keep = sketch.width is not None and n <= fitting(place, 16 * (sketch.width + 1))

        def locate(span: slice) -> tuple[Array, ...]:
            points = transform(X[span, :])
            homes = place.xp.astype(cells.home(points), place.xp.int8)
            return (homes, points) if keep else (homes,)

        homes, *kept = map_rows(locate, n, size, workers)

        def build(j: int) -> Any:
            if (rows := place.xp.nonzero(homes == j)[0]).shape[0] == 0:
                return None

            def fetch(span: slice) -> Array:
                return gather(kept[0] if keep else X, rows[span])

            centre = cells.origin + cells.centres[j, :]
            return new_cell(rows, fetch, unchanged if keep else transform, centre)

        self.parts = run(build, range(cells.centres.shape[0]), workers)

    def search(self, queries: Array, k: int, bound: float) -> Found:
        place, points = place_of(queries), self.embedding.transform(queries)
        probe = Probe(widen(queries), points, self.embedding.allowance(points))
        found = Found.empty(place, queries.shape[0], k, bound)
        if self.cells is None:
            return self.parts[0].scan(self.formula, self.embedding, probe, found)
        # Each query scans its own cell first, for a bound that rules out most of the others.
        home = self.cells.home(points)
        own = place.arange(self.cells.centres.shape[0])[:, None] == home
        found = self._scan(own, probe, found)
        reached = self.cells.reached(
            points, home, self.embedding.reach(found.bound, probe.allowance)
        )
        return self._scan(reached.T & ~own, probe, found)

    def _scan(self, wanted: Array, probe: Probe, found: Found) -> Found:
        for j, chosen in _by_cell(*nonzero(wanted), wanted.shape[0]):
            if self.parts[j] is not None:
                some = Probe(*(gather(array, chosen) for array in probe))
                answers = self.parts[j].scan(self.formula, self.embedding, some, found.of(chosen))
                found = found.updated(chosen, answers)
        return found
