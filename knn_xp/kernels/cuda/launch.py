"""Sizes grids and scratch arrays for the kernels. Nothing here waits for the device."""

from knn_xp.core.arrays import Array, namespace, place_of
from knn_xp.core.blocks import spans
from knn_xp.core.formulas import Formula
from knn_xp.core.memory import fitting
from knn_xp.core.select import MISSING, Found, merge
from knn_xp.core.tree import Tree, home_leaves
from knn_xp.kernels.cuda import kernels, runtime
from knn_xp.kernels.cuda.traversal import DEEPEST
from knn_xp.kernels.shortlist import Shortlist, room_for

THREADS = kernels.MOST_THREADS
# Enough blocks to fill the largest cards.
FULL_GRID = 1024


def search_tree(
    formula: Formula, tree: Tree, queries: Array, k: int, bound: float
) -> tuple[Found, int]:
    """The answers for float64 queries. Neighbouring threads take neighbouring queries."""
    place, m, room = place_of(queries), queries.shape[0], room_for(k)
    threads = min(m, FULL_GRID * THREADS, fitting(place, 2 * (16 * room + 8 * DEEPEST)))
    homes = home_leaves(tree, queries)
    job = kernels.TreeJob(
        formula,
        tree,
        queries,
        homes,
        place.xp.argsort(homes, stable=False),
        Found.empty(place, m, k, bound),
        Shortlist(place.full((room, threads), 0.0), place.full((room, threads), 0)),
        place.full((DEEPEST, threads), 0),
    )
    runtime.launch(kernels.tree_kernel, -(-threads // THREADS), THREADS, job)
    return job.found, 0


def begin(formula: Formula, queries: Array, found: Found, n: int) -> kernels.Ranking:
    """Give each query enough blocks, each with a list of its own, for a scan of n rows."""
    xp, place, (m, k) = namespace(queries), place_of(queries), found.keys.shape
    parts = max(1, min(FULL_GRID // m, n // (8 * max(k, THREADS))))
    keys, rows = place.full((m, parts, k), 0.0), place.full((m, parts, k), MISSING)
    keys[...] = found.bound[:, None, None]
    keys[:, 0, :], rows[:, 0, :] = found
    lists = Found(xp.reshape(keys, (-1, k)), xp.reshape(rows, (-1, k)))
    return kernels.Ranking(formula, queries, lists, Found(*map(xp.empty_like, lists)))


def end(ranking: kernels.Ranking) -> Found:
    """Each query's answer, from those of its blocks."""
    (lists, k), m = ranking.found.keys.shape, ranking.queries.shape[0]
    if lists == m:
        return ranking.found
    return merge([Found(*(array.reshape(m, -1) for array in ranking.found))], k)


def _transposed(X: Array) -> Array:
    return X.T.copy(order="C")


def scan_rows(formula: Formula, queries: Array, X: Array, found: Found) -> Found:
    """`found` improved by the exact key of every row."""
    n, d = X.shape
    size = min(
        n, fitting(place_of(X), 16 * d), max(8 * FULL_GRID * THREADS // len(queries), 2**23 // d)
    )
    ranking = begin(formula, queries, found, size)
    for span in spans(n, size):
        job = kernels.ScanJob(ranking, _transposed(X[span]), span.start)
        runtime.launch(kernels.scan_kernel, len(ranking.found.keys), THREADS, job)
    return end(ranking)


def filter_tile(job: kernels.FilterJob) -> None:
    """Rank the rows of one tile that survive their scores."""
    runtime.launch(kernels.filter_kernel, len(job.ranking.found.keys), THREADS, job)


def key_matrix(formula: Formula, queries: Array, X: Array) -> Array:
    """The (m, n) keys between float64 queries and the rows of X."""
    out = place_of(X).full((len(queries), len(X)), 0.0)
    job = kernels.MatrixJob(formula, queries, _transposed(X), out)
    runtime.launch(kernels.matrix_kernel, -(-out.size // THREADS), THREADS, job)
    return out
