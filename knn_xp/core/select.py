"""The k smallest by (key, row), and the merging of partial answers."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from knn_xp.core.arrays import Array, Place, gather, namespace, place_of, scatter
from knn_xp.core.blocks import spans
from knn_xp.core.teams import checkpoint, run, threads

MISSING = 2**62


class Found(NamedTuple):
    """The best rows so far for m queries: (m, k) arrays, each query's sorted by (key, row).

    Places not yet taken hold the search's bound and the row MISSING. So the last key is always
    the largest that can still get in, and a row that lies exactly on the bound does get in.
    """

    keys: Array
    rows: Array

    @classmethod
    def empty(cls, place: Place, m: int, k: int, bound: float) -> "Found":
        return cls(place.full((m, k), bound), place.full((m, k), MISSING))

    @property
    def bound(self) -> Array:
        return self.keys[:, -1]

    def of(self, queries: Array) -> "Found":
        """The answers of some queries."""
        return Found(gather(self.keys, queries), gather(self.rows, queries))

    def updated(self, queries: Array, answers: "Found") -> "Found":
        """With new answers for some queries."""
        keys, rows = (scatter(old, queries, new) for old, new in zip(self, answers, strict=True))
        return Found(keys, rows)

    def shifted(self, offset: int) -> "Found":
        """With a shard's rows renumbered as rows of the whole."""
        rows = namespace(self.rows).where(self.rows == MISSING, self.rows, self.rows + offset)
        return Found(self.keys, rows)


def along(values: Array, columns: Array) -> Array:
    """values[i, columns[i, j]] for every i and j."""
    if isinstance(values, np.ndarray):
        return values[np.arange(values.shape[0])[:, None], columns]
    return namespace(values).take_along_axis(values, columns, axis=1)


def nonzero(mask: Array) -> tuple[Array, Array]:
    """The positions of a matrix's true entries. NumPy is ten times as fast on a flat array."""
    xp = namespace(mask)
    flat = xp.nonzero(xp.reshape(mask, (-1,)))[0]
    query = flat // mask.shape[1]
    return query, flat - query * mask.shape[1]


def _first_k(query: Array, criteria: Sequence[Array], m: int, k: int) -> Array:
    """The (m, k) positions of each query's first entries by the criteria, strongest last."""
    xp, place = namespace(query), place_of(query)
    order = xp.argsort(criteria[0], stable=True)
    for criterion in (*criteria[1:], query):
        order = gather(order, xp.argsort(gather(criterion, order), stable=True))
    starts = xp.searchsorted(gather(query, order), place.arange(m))
    return gather(order, starts[:, None] + place.arange(k))


def smallest(values: Array, k: int) -> Array:
    """The (m, k) columns of each row's k smallest values, ascending, with ties by column."""
    xp, (m, n) = namespace(values), values.shape
    groups = max(4 * k, 32)
    if n < 2 * groups or m * n < 2048:
        return xp.argsort(values, axis=1, stable=True)[:, :k]
    # k of the groups have a minimum at or below the limit, so the k smallest values are too.
    groups = max(groups, min(n // 16, 256))
    minima = xp.min(xp.reshape(values[:, : n - n % groups], (m, -1, groups)), axis=1)
    query, column = nonzero(values <= xp.sort(minima, axis=1, stable=False)[:, k - 1 : k])
    return gather(column, _first_k(query, [values[query, column]], m, k))


def admit(found: Found, query: Array, keys: Array, rows: Array) -> Found:
    """`found` with new (query, key, row) candidates, given as flat arrays, merged in."""
    xp, (m, k) = namespace(keys), found.keys.shape
    useful = xp.nonzero(keys <= gather(found.bound, query))[0]
    if useful.shape[0] == 0:
        return found
    owners = place_of(keys).arange(m * k) // k
    query, keys, rows = (
        xp.concat([xp.reshape(old, (-1,)), gather(new, useful)])
        for old, new in ((owners, query), (found.keys, keys), (found.rows, rows))
    )
    best = _first_k(query, [rows, keys], m, k)
    return Found(gather(keys, best), gather(rows, best))


def best_columns(found: Found, k: int) -> Array:
    """The columns of the k best entries of unsorted answers."""
    xp = namespace(found.keys)
    order = xp.argsort(found.keys, axis=1, stable=True)[:, : min(k + 1, found.keys.shape[1])]
    keys = along(found.keys, order)
    if not xp.any(keys[:, 1:] == keys[:, :-1]):  # Sorted runs merge quickly, but rows do not.
        return order[:, : min(k, order.shape[1])]
    order = xp.argsort(found.rows, axis=1, stable=True)
    return along(order, xp.argsort(along(found.keys, order), axis=1, stable=True)[:, :k])


def merge(parts: Sequence[Found], k: int) -> Found:
    """The k best of several answers to the same queries, from different rows."""
    xp = namespace(parts[0].keys)
    both = Found(*(xp.concat(arrays, axis=1) for arrays in zip(*parts, strict=True)))
    columns = best_columns(both, k)
    return Found(along(both.keys, columns), along(both.rows, columns))


def sweep(
    scan: Callable[[Found, slice], Found], found: Found, count: int, step: int, workers: int = 1
) -> Found:
    """Improve `found` by scanning range(count) a step at a time.

    Up to `workers` threads that a block of few queries leaves idle each take a share of it.
    """
    if count <= step and workers < 2:
        return scan(found, slice(0, count))
    place, k = place_of(found.keys), found.keys.shape[1]

    def through(share: slice, found: Found) -> Found:
        for start in range(share.start, share.stop, step):
            checkpoint()
            found = scan(found, slice(start, min(start + step, share.stop)))
        return found

    def from_bound(share: slice) -> Found:
        keys = found.bound[:, None].repeat(k, axis=1)
        return through(share, Found(keys, place.full(keys.shape, MISSING)))

    if workers < 2 or (workers := min(workers, threads(place))) < 2:
        return through(slice(0, count), found)
    return merge([found, *run(from_bound, spans(count, -(-count // workers)), workers)], k)


def other_columns(rows: Array, own: Array) -> Array:
    """Each query's columns but one: that of its `own` row, or the last if that is not there."""
    xp = namespace(own)
    passed = xp.cumulative_sum(xp.astype(rows == own[:, None], xp.int64), axis=1)
    return place_of(own).arange(rows.shape[1] - 1) + passed[:, :-1]


def without_self(found: Found, own: Array) -> Found:
    columns = other_columns(found.rows, own)
    return Found(along(found.keys, columns), along(found.rows, columns))
