"""The int16 filter: scores tiles, and ranks the rows that survive by their exact keys.

Survivors wait with their scores. When a query's list fills, the k-th of those scores bounds its
k-th distance and so lowers its limit, which usually empties the list without any exact key.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from knn_xp.core.arrays import Array
from knn_xp.core.embeddings import Embedding
from knn_xp.core.formulas import Formula, Squares, key
from knn_xp.core.quantise import (
    INT16_LIMIT,
    Probe,
    farthest,
    frame_of,
    query_factor,
    row_terms,
    score_limit,
)
from knn_xp.core.select import MISSING, Found, sweep
from knn_xp.core.sketch import Costs
from knn_xp.kernels.cpu import tile
from knn_xp.kernels.cpu.compiler import frozen, kernel
from knn_xp.kernels.cpu.lanes import bit_count, bits, load, lowest_bit, prefetch
from knn_xp.kernels.cpu.packing import aligned, could_reach, pack, rough_square
from knn_xp.kernels.cpu.simd import new_shortlist
from knn_xp.kernels.cpu.tile import score_tile
from knn_xp.kernels.scalars import shared
from knn_xp.kernels.scores import Limits, limit_for, rounding_of
from knn_xp.kernels.shortlist import Shortlist, absorb

assert tile.NATIVE is not None
ROWS, QUERIES, GROUP = tile.NATIVE.rows, tile.NATIVE.queries, tile.NATIVE.group
# A list is thinned once it holds this many more than 2k.
SPARE = 12


class Job(NamedTuple):
    """What it takes to test and to rank a survivor."""

    formula: Formula
    X: Array
    rows: Array
    queries: Array
    limits: Limits
    tight: bool
    euclidean: bool


class Survivors(NamedTuple):
    scores: Array  # (queries, capacity) float32
    places: Array  # (queries, capacity) positions in the cell
    counts: Array


@shared
def _kth_score(scores: Array, count: int, k: int) -> float:
    """A value with k, or a few more, of the scores at or below it, found by bisection."""
    low = high = scores[0]
    for i in range(count):
        low, high = scores[i] if scores[i] < low else low, scores[i] if scores[i] > high else high
    for _ in range(24):
        middle, below = np.float32(0.5) * (low + high), 0
        for i in range(0, count, 32):
            mask = bits(load(scores, i, 32) <= middle)
            below += bit_count(mask & ((1 << min(count - i, 32)) - 1))
        low, high = (middle, high) if below < k else (low, middle)
        if k <= below <= k + k // 16:
            break
    return high


@shared
def _keep(scores: Array, places: Array, count: int, limit: float) -> int:
    """Move the survivors within `limit` to the front, and return how many they are."""
    kept = np.uint64(0)
    for i in range(count):
        score, place = scores[i], places[i]
        scores[i], places[i] = scores[kept], places[kept]
        scores[kept], places[kept] = score, place
        kept += np.uint64(score <= limit)
    return int(np.int64(kept))


@shared
def _rank(job: Job, query: int, places: Array, found: Found, waiting: Shortlist) -> float:
    """Merge some rows into a query's answer by their exact keys, and return its bound."""
    point, d = job.queries[query], job.X.shape[1]
    bound, count = found.keys[query, -1], 0
    # While a list has room, nearly every survivor belongs in it.
    check = job.euclidean and found.rows[query, -1] != MISSING
    for i in range(len(places)):
        ahead = job.rows[places[min(i + 2, len(places) - 1)]] * d
        for j in range(0, min(d, 256), 16):
            prefetch(job.X, ahead + j)
        row = job.rows[places[i]]
        if check and not could_reach(rough_square(point, job.X[row]), bound):
            continue
        waiting.keys[count], waiting.rows[count] = key(job.formula, point, job.X[row]), row
        count += waiting.keys[count] <= bound
    return absorb(waiting, count, found.keys[query], found.rows[query])


@shared
def _thin(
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
    count, k = survivors.counts[query], found.keys.shape[1]
    kth = _kth_score(scores, count, k) if count > k else math.inf
    if job.tight and count > k:
        rounding = rounding_of(job.limits, query)
        reach = (farthest(job.limits.frame, rounding, kth) + job.limits.allowance[query]) * (
            1 + 2.0**-28
        )
        limit = min(
            limit, score_limit(job.limits.frame, rounding, reach + job.limits.allowance[query])
        )
        count = _keep(scores, places, count, limit)
        if not last and 2 * count <= 3 * k + SPARE:
            survivors.counts[query] = count
            return limit
    # The most promising rows go first, as their keys may spare the rest.
    done, cut = 0, kth
    while done < count:
        batch = _keep(scores[done:], places[done:], count - done, cut)
        bound = _rank(job, query, places[done : done + batch], found, waiting)
        limit = min(limit, limit_for(job.limits, query, bound))
        done, count, cut = done + batch, count if cut < limit else done, limit
    survivors.counts[query] = 0
    return limit


@kernel
def _scan(
    job: Job,
    query_panels: Array,
    query_terms: Array,
    row_panels: Array,
    terms: Array,
    start: int,
    stop: int,
    found: Found,
    survivors: Survivors,
    scores: Array,
    waiting: Shortlist,
) -> None:
    m, full = len(job.queries), 2 * found.keys.shape[1] + SPARE
    for i in range(m):
        own = query_terms[i // QUERIES]
        own[i % QUERIES] = query_factor(job.limits.frame, rounding_of(job.limits, i))
        own[QUERIES + i % QUERIES] = limit_for(job.limits, i, found.keys[i, -1])
    for panel in range(start, stop):
        last = panel == stop - 1
        for group in range(len(query_panels)):
            own = query_terms[group]
            hits = score_tile(query_panels[group], own, row_panels[panel], terms[panel], scores)
            if last:
                hits = (1 << min(QUERIES, m - group * QUERIES)) - 1
            while hits:
                slot = np.int64(lowest_bit(hits))
                hits &= hits - 1
                query, limit = np.uint64(group * QUERIES + slot), own[np.uint64(QUERIES + slot)]
                mask = bits(load(scores, slot * ROWS, ROWS) <= limit)
                count = survivors.counts[query]
                while mask:
                    lane, at = lowest_bit(mask), np.uint64(count)
                    mask &= mask - 1
                    survivors.scores[query, at] = scores[np.uint64(slot), lane]
                    survivors.places[query, at] = panel * ROWS + np.int64(lane)
                    count += 1
                survivors.counts[query] = count
                if last or count > full:
                    own[QUERIES + slot] = _thin(
                        job, np.int64(query), survivors, np.float64(limit), last, found, waiting
                    )


class Int16Cell:
    """Some rows of X as int16 panels around one centre."""

    costs = Costs(overhead=8, survivor=60, limit=INT16_LIMIT, visit=1e6)
    most_queries = 1024

    def __init__(
        self, X: Array, rows: Array, points: Callable[[slice], Array], centre: Array
    ) -> None:
        self.X, self.rows, self.centre = frozen(X), rows, np.array(centre)
        self.panels, rounding = pack(points, len(rows), self.centre, ROWS, GROUP)
        self.frame = frame_of(rounding)
        spare = len(self.panels) * ROWS - len(rows)
        self.terms = aligned((len(self.panels), 2 * ROWS), np.float32)
        factor, offset = row_terms(self.frame, rounding)
        self.terms[:, :ROWS] = np.append(factor, np.zeros(spare, np.float32)).reshape(-1, ROWS)
        self.terms[:, ROWS:] = np.append(offset, np.full(spare, np.inf, np.float32)).reshape(
            -1, ROWS
        )

    def scan(self, formula: Formula, embedding: Embedding, probe: Probe, found: Found) -> Found:
        (m, k), d = found.keys.shape, len(self.centre)
        panels, rounding = pack(lambda span: probe.points[span], m, self.centre, QUERIES, GROUP)
        limits = Limits(self.frame, rounding, probe.allowance, embedding.stretch)
        euclidean = isinstance(formula, Squares)
        job = Job(
            formula, self.X, self.rows, frozen(probe.queries), limits, embedding.tight, euclidean
        )
        capacity = 32 * ((2 * k + SPARE + ROWS) // 32 + 1)

        def scan(found: Found, span: slice) -> Found:
            terms = np.full((len(panels), 2 * QUERIES), -np.inf, np.float32)
            terms[:, :QUERIES] = 0
            survivors = Survivors(
                np.empty((m, capacity), np.float32),
                np.empty((m, capacity), np.int64),
                np.zeros(m, np.int64),
            )
            scores, waiting = aligned((QUERIES, ROWS), np.float32), new_shortlist(capacity // 2)
            _scan(
                job,
                panels,
                terms,
                self.panels,
                self.terms,
                span.start,
                span.stop,
                found,
                survivors,
                scores,
                waiting,
            )
            return found

        work = max(m, 16) * ROWS * (d + self.costs.overhead)
        return sweep(
            scan, found, len(self.panels), max(1, 2**33 // work), work * len(self.panels) >> 27
        )
