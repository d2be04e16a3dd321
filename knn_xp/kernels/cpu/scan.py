"""One loop for every search that gives each row a score, a SIMD vector of rows at a time.

A *scorer* is a named tuple with a `spare` array that holds one vector of its scores. Its methods
override the functions below, which as they stand take the scores to be keys. Rows whose score is
within a query's limit wait, unsorted, in its list.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from knn_xp.core.arrays import Array
from knn_xp.core.select import MISSING, Found
from knn_xp.kernels.cpu.compiler import kernel
from knn_xp.kernels.cpu.lanes import bits, lowest_bit, store
from knn_xp.kernels.cpu.ranking import SPARE, keep, kth_score
from knn_xp.kernels.cpu.sorting import absorb
from knn_xp.kernels.scalars import method, seldom, shared
from knn_xp.kernels.shortlist import Shortlist, room_for


@method
def fetch(scorer: Any, start: int) -> Any:
    """Get the rows from `start` on ready for `scores`."""
    return start


@method
def scores(scorer: Any, fetched: Any, query: int) -> Any:
    """A query's vector of scores for those rows."""
    raise NotImplementedError


@method
def limit_for(scorer: Any, bound: float) -> float:
    """The largest score of a row whose key is at most `bound`."""
    return bound


@method
def bound_for(scorer: Any, score: float) -> float:
    """The largest key of a row with at most this score."""
    return score


@method
def refine(scorer: Any, query: int, waiting: Shortlist, count: int, best: Found) -> int:
    """Turn the waiting scores into keys, and return how many may join a query's `best`."""
    return count


class Lists(NamedTuple):
    """A shortlist for each query of a batch."""

    keys: Array
    rows: Array
    counts: Array
    limits: Array


@shared
def _limit(scorer: Any, best: Found) -> float:
    """Rows come in ascending order, so once a list is full a tie with its last row loses."""
    bound = best.keys[-1]
    return limit_for(scorer, bound if best.rows[-1] == MISSING else np.nextafter(bound, -math.inf))


@seldom
def _settle(scorer: Any, query: int, lists: Lists, own: int, last: bool, best: Found) -> None:
    """Make room in a query's list, or on the `last` call empty it."""
    waiting, k = Shortlist(lists.keys[own], lists.rows[own]), len(best.keys)
    count, limit = lists.counts[own], lists.limits[own]
    if count > k + k // 4 + SPARE:
        limit = min(
            limit, limit_for(scorer, bound_for(scorer, kth_score(waiting.keys, count, k, k // 16)))
        )
        count = keep(waiting.keys, waiting.rows, count, limit)
    if last or 2 * count > 3 * k + SPARE:
        absorb(waiting, refine(scorer, query, waiting, count, best), best.keys, best.rows)
        count, limit = 0, min(limit, _limit(scorer, best))
    lists.counts[own], lists.limits[own] = count, limit


@kernel
def _scan(scorer: Any, first: int, stop: int, found: Found, lists: Lists) -> None:
    (m, k), width = found.keys.shape, len(scorer.spare)
    for head in range(0, m, len(lists.counts)):
        batch = min(len(lists.counts), m - head)
        for own in range(batch):
            best = Found(found.keys[head + own], found.rows[head + own])
            lists.counts[own], lists.limits[own] = 0, _limit(scorer, best)
        for start in range(first, stop, width):
            fetched, last = fetch(scorer, start), start + width >= stop
            present = ~(-2 << (min(width, stop - start) - 1))
            for own in range(batch):
                query = np.uint64(head + own)
                values = scores(scorer, fetched, query)
                mask = bits(values <= lists.limits[own]) & present
                if mask or last:
                    store(scorer.spare, 0, values)
                    count = lists.counts[own]
                    while mask:
                        slot, at = lowest_bit(mask), np.uint64(count)
                        lists.keys[own, at] = scorer.spare[slot]
                        lists.rows[own, at] = start + np.int64(slot)
                        count, mask = count + 1, mask & (mask - 1)
                    lists.counts[own] = count
                    if last or count > 2 * k + SPARE:
                        best = Found(found.keys[query], found.rows[query])
                        _settle(scorer, query, lists, own, last, best)


def scan(scorer: Any, batch: int, found: Found, span: slice) -> Found:
    """`found` improved by a span of later rows, which each `batch` of queries reads once."""
    m, k = found.keys.shape
    batch = min(m, batch, 16 + 2**13 // (k + 16))  # Their lists stay in the cache.
    shape = (batch, room_for(k))
    lists = Lists(
        np.empty(shape), np.empty(shape, np.int64), np.empty(batch, np.int64), np.empty(batch)
    )
    _scan(scorer, span.start, span.stop, found, lists)
    return found
