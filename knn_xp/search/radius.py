"""All the rows within a radius, as a search for the k nearest whose k grows until it has room."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from knn_xp.core.arrays import HOST, Array, gather, spread_sample
from knn_xp.core.blocks import even_size, spans
from knn_xp.core.memory import fitting, require_room
from knn_xp.core.neighbours import Finish
from knn_xp.core.progress import Progress
from knn_xp.core.select import MISSING, Found, without_self
from knn_xp.core.teams import run
from knn_xp.search.method import Queries, workers_for
from knn_xp.search.ragged import as_objects, counts_of, flatten, joined

if TYPE_CHECKING:
    from knn_xp.search.index import Index

FIRST_WIDTH, SAMPLE = 128, 32


class RadiusSearch:
    def __init__(self, index: "Index", queries: Queries, radius: float) -> None:
        self.index, self.queries, self.radius = index, queries, radius
        self.place, self.xp, self.bound = index.place, index.place.xp, index.metric.bound(radius)

    def _groups(self, points: Array, ids: Array, width: int) -> Iterator[tuple[Array, Found]]:
        """Yield (ids, answers) until each query's answer has ended short of its width."""
        width = min(width, n := self.index.shape[0])
        for span in spans(ids.shape[0], fitting(self.place, 256 * width, on_host=2**21 / width)):
            some, their = points[span, :], ids[span]
            found = self.index.method(their.shape[0], width, new=False).search(
                some, width, self.bound
            )
            # Lists differ a lot in length, so in a large block the short ones shed their padding.
            large = width >= 128 and their.shape[0] * width >= 2**16
            if not large and (width == n or self.xp.all(found.rows[:, -1] == MISSING)):
                yield their, found
                continue
            left = self.place.arange(their.shape[0])
            for cut in (width // 16, width // 4, width) if large else (width,):
                ended = (gather(found.rows[:, cut - 1], left) == MISSING) | (cut == n)
                done, left = left[ended], left[~ended]
                if done.shape[0]:
                    short = Found(found.keys[:, :cut], found.rows[:, :cut])
                    yield gather(their, done), short.of(done)
            if left.shape[0]:
                yield from self._groups(gather(some, left), gather(their, left), 4 * width)

    def _settled(self, found: Found, positions: Array) -> Found:
        """Without the columns that no query needs, a query's own row, or rows beyond the radius."""
        xp, metric = self.xp, self.index.metric
        width = max(1, int(xp.count_nonzero(xp.min(found.rows, axis=0) != MISSING)))
        found = Found(found.keys[:, :width], found.rows[:, :width])
        if self.queries.array is None:
            spare = Found.empty(self.place, positions.shape[0], 1, self.bound)
            found = Found(*(xp.concat(pair, axis=1) for pair in zip(found, spare, strict=True)))
            found = without_self(found, positions)
        # Only a key this close to the bound can have a root beyond the radius.
        safe = metric.bound(self.radius * (1 - 1e-9)) - 1e-299
        if not xp.any((found.keys > safe) & (found.rows != MISSING)):
            return found
        return Found(
            found.keys, xp.where(metric.root(found.keys) <= self.radius, found.rows, MISSING)
        )

    def _width(self, source: Array, listed: bool) -> int:
        """A k that has room for most queries, from a sample. `listed` neighbours must also fit."""
        if (m := source.shape[0]) < 8 * SAMPLE:
            return max(FIRST_WIDTH, 2**14 // m)
        sample = self.index.clean(spread_sample(source, SAMPLE))
        groups = self._groups(sample, self.place.arange(SAMPLE), FIRST_WIDTH)
        counts = np.sort(np.concat([HOST.put(counts_of(found.rows)) for _, found in groups]))
        if listed:
            shape = (m, int(counts[SAMPLE // 2]))
            require_room("The neighbours within this radius", shape, 32, self.queries.origin)
        return int(counts[-4] * 1.5) + 16

    def run(self, finish: Finish, arrange: Callable[..., list[Array]]) -> list[Array]:
        """`finish` takes groups of queries, and `arrange` puts a block's groups back in order."""
        index, place, origin = self.index, self.place, self.queries.origin

        def block(span: slice) -> list[Array]:
            points, groups = index.clean(source[span, :]), []
            for ids, found in self._groups(points, place.arange(points.shape[0]), width):
                found = self._settled(found, ids + span.start)
                near = index.neighbours(found, gather(points, ids), origin, ragged=True)
                groups.append((ids, finish(near)))
            progress.advance(points.shape[0])
            return arrange(groups)

        with place.active(), np.errstate(over="ignore", under="ignore", invalid="ignore"):
            source = index.source(self.queries)
            m, d = source.shape
            method = index.method(m, min(16, index.shape[0]))
            width = self._width(source, listed=finish in (flatten, as_objects))
            workers = workers_for(method, place, m, width)
            each = 2 * (256 * width + (0 if index.is_sparse else 48 * d) + 2048)
            most = fitting(place, each, on_host=min(method.most_queries, max(64, 2**20 / width)))
            with Progress(m, "queries") as progress:
                blocks = run(block, spans(m, even_size(m, most, workers)), workers)
            return [origin.put(result) for result in joined(blocks)]
