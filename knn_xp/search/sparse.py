"""Searches SciPy sparse rows. Zeros add nothing to a sum, so keys equal those of dense rows."""

from typing import Any

import numpy as np
from scipy import sparse

from knn_xp.core import formulas
from knn_xp.core.arrays import HOST, Array
from knn_xp.core.blocks import map_rows
from knn_xp.core.embeddings import ROUNDING
from knn_xp.core.formulas import Formula
from knn_xp.core.memory import fitting
from knn_xp.core.select import Found, admit, nonzero, smallest
from knn_xp.search.engines import engine_for


def owners(matrix: Any) -> Array:
    """The row of each stored entry of a CSR matrix."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def _sizes(formula: Formula, matrix: Any) -> Array:
    """Each row's key to the origin, or for cosine its squared length, summed in order."""
    plain = formulas.Squares() if isinstance(formula, formulas.Cosine) else formula
    return np.bincount(owners(matrix), plain.add(0.0, matrix.data), matrix.shape[0]).astype(float)


def _overlaps(formula: Formula, queries: Any, postings: Any) -> Array:
    """The (m, n) sums of `formulas.overlap`, in feature order."""
    out = np.empty((queries.shape[0], postings.shape[1]))
    for query in range(len(out)):
        entries = slice(*queries.indptr[query : query + 2])
        starts = postings.indptr[queries.indices[entries]]
        counts = postings.indptr[queries.indices[entries] + 1] - starts
        at = np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
        terms = formulas.overlap(
            formula, np.repeat(queries.data[entries], counts), postings.data[at]
        )
        out[query] = np.bincount(postings.indices[at], terms, out.shape[1])
    return out


class SparseSearch:
    def __init__(self, X: Any, formula: Formula) -> None:
        self.X, self.formula, self.postings = X, formula, X.T.tocsr()
        self.sizes = _sizes(formula, X)
        self.cosine = isinstance(formula, formulas.Cosine)
        self.inverse = -1 / np.sqrt(np.where(self.sizes > 0, self.sizes, np.inf))
        self.most_queries, self.least_queries = max(8, 2**22 // X.shape[0]), 1 + 2**18 // X.shape[0]

    def search(self, queries: Any, k: int, bound: float) -> Found:
        queries, n = sparse.csr_array(queries, dtype=np.float64), self.X.shape[0]
        size = fitting(HOST, 128 * n, on_host=max(4, 2**20 / n))
        return Found(
            *map_rows(lambda span: self._search(queries[span], k, bound), queries.shape[0], size, 1)
        )

    def _shared(self, queries: Any) -> Array:
        seconds = queries.shape[0] * (2e-8 * self.X.shape[0] + 3e-5)
        if engine_for(HOST, ("sparse", type(self.formula)), seconds) == "core":
            return _overlaps(self.formula, queries, self.postings)
        from knn_xp.kernels.cpu.sparse import overlaps

        return overlaps(self.formula, queries, self.postings)

    def _pair_keys(self, queries: Any, query: Array, row: Array) -> Array:
        """Exact Minkowski keys, from the sparse differences of the pairs."""

        def block(span: slice) -> tuple[Array]:
            return (_sizes(self.formula, queries[query[span]] - self.X[row[span]]),)

        entries = queries.nnz / queries.shape[0] + self.X.nnz / self.X.shape[0] + 1
        return map_rows(block, len(row), fitting(HOST, 64 * entries, on_host=2**20 / entries), 1)[0]

    def _search(self, queries: Any, k: int, bound: float) -> Found:
        """Rank the rows whose score, a lower bound that is cheap to get, could beat the k best."""
        m, sizes = queries.shape[0], _sizes(self.formula, queries)
        shared = self._shared(queries)
        # The rounding of a key's estimate, as a share of the two rows' keys to the origin.
        kept = max(0.0, 1 - ROUNDING * 2.0 ** min(self.formula.p, 64))
        if self.cosine:
            scores = shared * self.inverse
        elif np.isfinite((sizes.max() + self.sizes.max()) * np.float64(2) ** self.formula.p):
            scores = np.subtract(self.sizes * kept, shared, out=shared)
        else:
            raise ValueError(f"Values raised to the power {self.formula.p} overflow; rescale them.")

        def keys(query: Array, row: Array) -> Array:
            if self.cosine:
                return formulas.cosine_from(shared[query, row], sizes[query], self.sizes[row])
            return self._pair_keys(queries, query, row)

        limit = np.full(m, bound)
        if k < scores.shape[1]:
            promising = keys(np.arange(m * k) // k, smallest(scores, k).ravel())
            limit = np.minimum(limit, promising.reshape(m, k).max(axis=1))
        if self.cosine:
            limit = (np.minimum(limit, 2) - 1 + ROUNDING) * np.sqrt(sizes)
        else:
            limit += 2.0**-900 - sizes * kept
        query, row = nonzero(scores <= limit[:, None])
        return admit(Found.empty(HOST, m, k, bound), query, keys(query, row), row)

    def key_matrix(self, queries: Any, tolerance: float) -> Array:
        """The (m, n) keys: exact, except that squares may have a relative error of `tolerance`."""
        sizes = _sizes(self.formula, queries)[:, None]
        shared = self._shared(queries)
        if self.cosine:
            return formulas.cosine_from(shared, sizes, self.sizes)
        both = sizes + self.sizes
        keys, doubtful = both - shared, np.ones(both.shape, bool)
        if isinstance(self.formula, formulas.Squares):
            terms = np.diff(queries.indptr).max() + np.diff(self.X.indptr).max() + 8
            doubtful = keys <= both * (terms * 2.0**-50 / tolerance) + 2.0**-900
        query, row = nonzero(doubtful)
        keys[query, row] = self._pair_keys(queries, query, row)
        return keys
