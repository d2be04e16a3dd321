"""Ranks the rows that survive the int16 filter by their exact keys.

Survivors wait with their scores. When a query's list fills, the k-th of those scores bounds its
k-th distance and so lowers its limit, which usually empties the list without any exact key.
"""

import math
from typing import NamedTuple

import numpy as np

from knn_xp.core.arrays import Array
from knn_xp.core.formulas import Formula
from knn_xp.core.quantise import farthest, score_limit
from knn_xp.core.select import MISSING, Found
from knn_xp.kernels.cpu.lanes import lowest_bit
from knn_xp.kernels.cpu.ranking import SPARE, bring_forward, give_keys, keep, kth_score
from knn_xp.kernels.cpu.rough import drop_far
from knn_xp.kernels.cpu.sorting import absorb
from knn_xp.kernels.scalars import seldom, shared
from knn_xp.kernels.scores import Limits, limit_for, rounding_of
from knn_xp.kernels.shortlist import Shortlist


class Job(NamedTuple):
    """What it takes to test and to rank a survivor."""

    formula: Formula
    X: Array
    rows: Array
    queries: Array
    limits: Limits
    tight: bool
    screened: bool  # whether a rough sum, which is quicker than a key, may drop a survivor


class Survivors(NamedTuple):
    scores: Array  # (queries, capacity) float32
    places: Array  # (queries, capacity) positions in the cell
    counts: Array


@shared
def limit_from(job: Job, query: int, score: float) -> float:
    """In a tight embedding, a query's limit once k rows have at most this score."""
    frame, own = job.limits.frame, rounding_of(job.limits, query)
    allowance = job.limits.allowance[query]
    reach = (farthest(frame, own, score) + allowance) * (1 + 2.0**-28)
    return score_limit(frame, own, reach + allowance)


@seldom
def thin(
    job: Job,
    query: int,
    survivors: Survivors,
    limit: float,
    last: bool,
    found: Found,
    waiting: Shortlist,
) -> float:
    """Make room in a query's list, or on the `last` call empty it. Returns the new limit."""
    scores, places = survivors.scores[query], survivors.places[query]
    count, k, kth = survivors.counts[query], found.keys.shape[1], math.inf
    if not last or (count - k) * (job.X.shape[1] + 24) > 600:  # A few more are quicker to rank.
        kth = kth_score(scores, count, k, k // 16)
        if job.tight:
            limit, kth = min(limit, limit_from(job, query, kth)), math.inf
            count = keep(scores, places, count, limit)
            if not last and 2 * count <= 3 * k + SPARE:
                survivors.counts[query] = count
                return limit
    # The most promising rows go first, as their keys may spare the rest.
    point, best, done, cut = job.queries[query], Found(found.keys[query], found.rows[query]), 0, kth
    while done < count:
        batch = count - done
        if cut < math.inf:
            batch = bring_forward(scores[done:], places[done:], batch, cut)
        for i in range(batch):
            waiting.rows[i] = job.rows[places[done + i]]
        left = batch
        if job.screened and best.rows[-1] != MISSING:  # Until then, nearly every survivor belongs.
            left = drop_far(point, job.X, waiting, left, best.keys[-1])
        left = give_keys(job.formula, point, job.X, waiting, left, best)
        bound = absorb(waiting, left, best.keys, best.rows)
        limit = min(limit, limit_for(job.limits, query, bound))
        done, count, cut = done + batch, count if cut < limit else done, limit
    survivors.counts[query] = 0
    return limit


@shared
def note(scores: Array, mask: int, first: int, survivors: Survivors, query: int) -> int:
    """Add the places that a mask names, from `first`, to a query's list. Returns its length."""
    count = survivors.counts[query]
    while mask:
        lane, at = lowest_bit(mask), np.uint64(count)
        survivors.scores[query, at] = scores[lane]
        survivors.places[query, at] = first + np.int64(lane)
        count, mask = count + 1, mask & (mask - 1)
    survivors.counts[query] = count
    return count
