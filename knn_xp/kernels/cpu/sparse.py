"""Sums over the features that sparse queries share with each row, through an inverted index."""

from typing import Any

import numpy as np

from knn_xp.core import formulas
from knn_xp.core.arrays import Array
from knn_xp.core.formulas import Formula, overlap
from knn_xp.kernels.cpu.compiler import frozen, kernel
from knn_xp.kernels.scalars import implements


@implements(overlap)
def _overlap(formula: Any, x: Any, y: Any) -> Any:
    return formulas.product if formula.instance_class is formulas.Cosine else formulas.saving


@kernel
def _accumulate(formula: Formula, queries: Any, postings: Any, out: Array) -> None:
    query_starts, features, query_values = queries
    starts, rows, values = postings
    for query in range(len(out)):
        sums = out[query]
        for entry in range(query_starts[query], query_starts[query + 1]):
            x, j = query_values[entry], features[entry]
            for at in range(np.uint64(starts[j]), np.uint64(starts[j + 1])):
                sums[np.uint64(rows[at])] += overlap(formula, x, values[at])


def overlaps(formula: Formula, queries: Any, postings: Any) -> Array:
    """The (m, n) sums for CSR queries and the CSR transpose of the rows, in feature order."""
    out = np.zeros((queries.shape[0], postings.shape[1]))
    parts = [(frozen(a.indptr), frozen(a.indices), frozen(a.data)) for a in (queries, postings)]
    _accumulate(formula, *parts, out)
    return out
