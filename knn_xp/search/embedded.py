"""Searches a metric's embedding with any fast method, and ranks what that finds by true keys."""

import math

from knn_xp.core.arrays import Array, gather, namespace, place_of
from knn_xp.core.blocks import map_rows
from knn_xp.core.embeddings import Embedding
from knn_xp.core.formulas import Formula
from knn_xp.core.keys import pair_keys
from knn_xp.core.memory import fitting
from knn_xp.core.metrics import minkowski
from knn_xp.core.select import MISSING, Found, merge
from knn_xp.core.teams import threads
from knn_xp.search.method import Method, over_blocks


def _transformed(embedding: Embedding, rows: Array, name: str) -> Array:
    xp, points = namespace(rows), embedding.transform(rows)
    if not float(xp.max(xp.abs(points))) < 1e140:
        raise ValueError(
            f"The metric's parameters scale {name} so far that distances would overflow."
        )
    return xp.reshape(xp.reshape(points, (-1,)), points.shape)


def embed(X: Array, embedding: Embedding) -> Array:
    """All the rows of X, transformed."""
    place, (n, d) = place_of(X), X.shape
    size, workers = fitting(place, 64 * d, on_host=2**17 / d), threads(place)
    return map_rows(lambda span: (_transformed(embedding, X[span, :], "X"),), n, size, workers)[0]


class Embedded:
    """`inner` searches the transformed rows by the embedding's Minkowski distance."""

    def __init__(self, X: Array, formula: Formula, embedding: Embedding, inner: Method) -> None:
        self.X, self.formula, self.embedding, self.inner = X, formula, embedding, inner
        self.most_queries, self.least_queries = min(inner.most_queries, 2**15), inner.least_queries

    def search(self, queries: Array, k: int, bound: float) -> Found:
        return self._search(queries, k, bound, k + 1)

    def _search(self, queries: Array, k: int, bound: float, width: int) -> Found:
        """Rank `width` rows for each query, and more where a row beyond those could still win."""
        xp, place, (m, d) = namespace(queries), place_of(queries), queries.shape
        points = _transformed(self.embedding, queries, "the queries")
        plain = minkowski(self.embedding.p)
        allowance = self.embedding.allowance(points)
        reach = float(xp.max(self.embedding.reach(bound, allowance)))
        near = self.inner.search(points, width, plain.bound(reach))
        present = near.rows != MISSING
        rows = xp.reshape(xp.where(present, near.rows, 0), (-1,))
        keys = pair_keys(self.formula, queries, place.arange(m * width) // width, self.X, rows)
        keys = xp.reshape(keys, (m, width))
        kept = present & (keys <= bound)
        found = merge([Found(xp.where(kept, keys, bound), xp.where(kept, near.rows, MISSING))], k)
        beyond = plain.root(near.bound)
        sure = (beyond > self.embedding.reach(found.bound, allowance)) & (beyond < math.inf)
        unsure = xp.nonzero(present[:, -1] & ~sure)[0]
        if unsure.shape[0] == 0 or width >= self.X.shape[0]:
            return found
        width = min(4 * width, self.X.shape[0])

        def again(span: slice) -> Found:
            return self._search(gather(queries, unsure[span]), k, bound, width)

        return found.updated(
            unsure, Found(*over_blocks(self, place, (unsure.shape[0], d), width, again))
        )
