"""Searches a k-d tree: with a kernel for each query, or with arrays of (query, node) pairs."""

import math
from collections.abc import Callable

from knn_xp.core import tree as flat
from knn_xp.core.arrays import Array, gather, namespace, place_of
from knn_xp.core.blocks import spans
from knn_xp.core.exact import widen
from knn_xp.core.formulas import Formula
from knn_xp.core.keys import by_feature
from knn_xp.core.memory import fitting
from knn_xp.core.select import MISSING, Found, admit, nonzero
from knn_xp.core.teams import checkpoint
from knn_xp.search.engines import Engine


class TreeSearch:
    def __init__(self, X: Array, formula: Formula, engine: Engine) -> None:
        self.formula, self.engine = formula, engine
        self.most_queries, self.least_queries = (
            (1024, 256) if engine == "core" else (2**17, max(16, 512 >> X.shape[1] * 2 // 3))
        )
        build: Callable[[Array], flat.Tree] = flat.build
        if engine == "cpu":
            from knn_xp.kernels.cpu.tree_build import build
        self.tree = build(X)

    def search(self, queries: Array, k: int, bound: float) -> Found:
        return self.search_and_count(queries, k, bound)[0]

    def search_and_count(self, queries: Array, k: int, bound: float) -> tuple[Found, int]:
        """The answers, and how many leaves were scanned for them."""
        search = _search_on_core
        if self.engine == "cpu":
            from knn_xp.kernels.cpu.tree import search
        elif self.engine == "cuda":
            from knn_xp.kernels.cuda.launch import search_tree as search
        return search(self.formula, self.tree, widen(queries), k, bound)


def _leaf_keys(formula: Formula, tree: flat.Tree, queries: Array, leaves: Array) -> Array:
    """The (pairs, width) keys between each query and the places of its leaf."""
    panels = namespace(queries).moveaxis(gather(tree.panels, leaves), 1, 0)
    return formula.key(by_feature(queries)[:, :, None], panels)


def _first_bound(formula: Formula, tree: flat.Tree, queries: Array, k: int) -> Array:
    """The k-th key among the leaves around each query's own."""
    xp, place, m = namespace(queries), place_of(queries), queries.shape[0]
    leaves, width = tree.rows.shape
    span = min(leaves, 1 << (2 * k // width).bit_length())
    around = (flat.home_leaves(tree, queries) // span * span)[:, None] + place.arange(span)
    keys = [_leaf_keys(formula, tree, queries, around[:, j]) for j in range(span)]
    if span * width < k:
        return place.full((m,), math.inf)
    return xp.sort(xp.concat(keys, axis=1), axis=1, stable=False)[:, k - 1]


def _search_on_core(
    formula: Formula, tree: flat.Tree, queries: Array, k: int, bound: float
) -> tuple[Found, int]:
    xp, place, (m, d) = namespace(queries), place_of(queries), queries.shape
    leaves, width = tree.rows.shape
    found, scanned = Found.empty(place, m, k, bound), 0
    limit = xp.minimum(_first_bound(formula, tree, queries, k), found.bound)
    most = fitting(place, 128 * d * width, on_host=max(2048, 2**18 / (d * width)))
    pending = [(1, place.arange(m), place.full((m,), 1))]
    while pending:
        checkpoint()
        level, query, node = pending.pop()
        if query.shape[0] > most:
            pending += [(level, query[span], node[span]) for span in spans(query.shape[0], most)]
        elif level < leaves:
            query, node = xp.concat([query, query]), xp.concat([2 * node, 2 * node + 1])
            points, boxes = gather(queries, query), gather(tree.boxes, node)
            gaps = by_feature(flat.gap_to_box(boxes[:, 0, :], boxes[:, 1, :], points))
            near = xp.nonzero(formula.key(gaps, place.full((d, 1), 0.0)) <= gather(limit, query))[0]
            pending.append((2 * level, gather(query, near), gather(node, near)))
        elif query.shape[0]:
            keys = _leaf_keys(formula, tree, gather(queries, query), node - leaves)
            rows = gather(tree.rows, node - leaves)
            pair, slot = nonzero((keys <= gather(limit, query)[:, None]) & (rows != MISSING))
            found = admit(found, gather(query, pair), keys[pair, slot], rows[pair, slot])
            limit, scanned = xp.minimum(limit, found.bound), scanned + query.shape[0]
    return found, scanned
