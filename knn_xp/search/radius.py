"""All the rows within a radius, as a search for the k nearest whose k grows until it has room."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from knn_xp.core.arrays import Array, gather, namespace, place_of, to_host
from knn_xp.core.blocks import spans
from knn_xp.core.memory import fitting
from knn_xp.core.neighbours import Neighbours
from knn_xp.core.select import MISSING, Found


def _trimmed(found: Found) -> Found:
    """Without the columns that no query needs."""
    xp = namespace(found.rows)
    width = max(1, int(xp.count_nonzero(xp.min(found.rows, axis=0) != MISSING)))
    return Found(found.keys[:, :width], found.rows[:, :width])


def complete_groups(
    search: Callable[[Array, int], Found], queries: Array, ids: Array, width: int, n: int
) -> Iterator[tuple[Array, Found]]:
    """Yield (ids, answers) until every query's answer has ended short of its width, or at n."""
    xp, width = namespace(ids), min(width, n)
    for span in spans(ids.shape[0], fitting(place_of(ids), 256 * width, on_host=2**21 / width)):
        found = search(queries[span, :], width)
        full = found.rows[:, -1] != MISSING
        if width == n or not xp.any(full):
            yield ids[span], _trimmed(found)
            continue
        done, again = xp.nonzero(~full)[0], xp.nonzero(full)[0]
        if done.shape[0]:
            yield gather(ids[span], done), _trimmed(found.of(done))
        rest = gather(queries[span, :], again)
        yield from complete_groups(search, rest, gather(ids[span], again), 4 * width, n)


def counts_of(rows: Array) -> Array:
    """How many neighbours each query has."""
    xp = namespace(rows)
    return xp.astype(xp.count_nonzero(rows != MISSING, axis=1), xp.int64)


def joined(parts: Sequence[Sequence[Array]]) -> list[Array]:
    """Each of several results' arrays, end to end."""
    return [a[0] if len(a) == 1 else namespace(a[0]).concat(a) for a in zip(*parts, strict=True)]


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
    pieces = list(map(slice, [0, *stops], stops))
    return [np.fromiter(map(flat.__getitem__, pieces), object, len(pieces)) for flat in entries]
