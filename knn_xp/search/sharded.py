"""Searches rows that do not fit in memory, or on the card, by indexing one shard at a time."""

from collections.abc import Callable

from knn_xp.core.arrays import Array, Place
from knn_xp.core.blocks import spans
from knn_xp.core.memory import budget, free_bytes
from knn_xp.core.progress import Progress
from knn_xp.core.select import Found, merge
from knn_xp.core.values import clean
from knn_xp.search.method import ALONE, Method, over_blocks


def shard_rows(features: int, place: Place) -> int:
    """How many rows fit, converted and indexed, in half the working memory or of a card's."""
    room = free_bytes(place) if place.library == "cupy" else budget(place, whole=True)
    return max(1, room // 2 // (12 * features + 128))


class Sharded:
    """`plan(rows, m, k)` gives the method for m queries on a shard's clean rows."""

    # Indexing a shard is repaid by many queries at once, and each shard uses every thread.
    most_queries, least_queries = 2**22, ALONE

    def __init__(self, X: Array, place: Place, plan: Callable[[Array, int, int], Method]) -> None:
        self.X, self.place, self.plan = X, place, plan

    def search(self, queries: Array, k: int, bound: float) -> Found:
        n, d = self.X.shape
        found = Found.empty(self.place, queries.shape[0], k, bound)
        with Progress(n, "rows") as progress:
            for span in spans(n, shard_rows(d, self.place)):
                found = merge([found, self._search(span, queries, k, found)], k)
                progress.advance(span.stop - span.start)
        return found

    def _search(self, span: slice, queries: Array, k: int, found: Found) -> Found:
        k = min(k, span.stop - span.start)
        method = self.plan(clean(self.X[span, :], self.place), queries.shape[0], k)

        def block(part: slice) -> Found:
            bound = float(self.place.xp.max(found.bound[part]))
            return method.search(queries[part, :], k, bound)

        return Found(*over_blocks(method, self.place, queries.shape, k, block)).shifted(span.start)
