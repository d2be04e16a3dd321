"""Puts together results whose queries have different numbers of neighbours."""

from collections.abc import Sequence

import numpy as np

from knn_xp.core.arrays import Array, gather, namespace, place_of, to_host
from knn_xp.core.blocks import end_to_end
from knn_xp.core.neighbours import Neighbours
from knn_xp.core.select import MISSING


def counts_of(rows: Array) -> Array:
    """How many neighbours each query has."""
    xp = namespace(rows)
    return xp.astype(xp.count_nonzero(rows != MISSING, axis=1), xp.int64)


def joined(parts: Sequence[Sequence[Array]]) -> list[Array]:
    """Each of several results' arrays, end to end."""
    return [end_to_end(arrays) for arrays in zip(*parts, strict=True)]


def in_order(groups: Sequence[tuple[Array, Sequence[Array]]]) -> list[Array]:
    """The groups' results, which have a row for each query, in the order of the queries."""
    ids, *results = joined([(ids, *arrays) for ids, arrays in groups])
    if len(groups) == 1:
        return results
    order = namespace(ids).argsort(ids, stable=True)
    return [gather(result, place_of(result).put(order)) for result in results]


def flatten(near: Neighbours) -> tuple[Array, Array, Array]:
    """Each query's count, then all the distances and rows end to end."""
    present = near.rows != MISSING
    return counts_of(near.rows), near.root(near.keys[present]), near.rows[present]


def flat_in_order(groups: Sequence[tuple[Array, Sequence[Array]]]) -> list[Array]:
    """`in_order` for the results of `flatten`."""
    ids, counts, *entries = joined([(ids, *arrays) for ids, arrays in groups])
    if len(groups) == 1:
        return [counts, *entries]
    xp = namespace(ids)
    order = xp.argsort(ids, stable=True)
    starts, counts = gather(xp.cumulative_sum(counts) - counts, order), gather(counts, order)
    shifts = xp.repeat(starts - (xp.cumulative_sum(counts) - counts), counts)
    source = shifts + place_of(ids).arange(shifts.shape[0])
    return [counts, *(gather(entry, source) for entry in entries)]


def as_objects(near: Neighbours) -> list[Array]:
    """scikit-learn's form on the host: object arrays of each query's distances and rows."""
    counts, *entries = map(to_host, flatten(near))
    stops = np.cumsum(counts).tolist()
    # The slices are never all alive, since that many would set off the garbage collector.
    pieces = (map(flat.__getitem__, map(slice, [0, *stops], stops)) for flat in entries)
    return [np.fromiter(arrays, object, len(stops)) for arrays in pieces]
