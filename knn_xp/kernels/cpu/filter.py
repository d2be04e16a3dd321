"""The int16 filter: scores tiles, and ranks the rows that survive by their exact keys.

Survivors wait with their scores. When a query's list fills, the k-th of those scores bounds its
k-th distance and so lowers its limit, which usually empties the list without any exact key.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from knn_xp.core.arrays import Array
from knn_xp.core.embeddings import Embedding, unchanged
from knn_xp.core.formulas import Formula
from knn_xp.core.quantise import (
    INT16_LIMIT,
    Frame,
    Probe,
    farthest,
    frame_of,
    query_factor,
    row_terms,
    score_limit,
)
from knn_xp.core.select import Found, sweep
from knn_xp.core.sketch import Costs
from knn_xp.kernels.cpu import tile
from knn_xp.kernels.cpu.compiler import aligned, frozen, kernel
from knn_xp.kernels.cpu.lanes import bits, load, lowest_bit
from knn_xp.kernels.cpu.packing import Packed, pack, rounding
from knn_xp.kernels.cpu.ranking import SPARE, bring_forward, give_keys, keep, kth_score
from knn_xp.kernels.cpu.sorting import new_shortlist
from knn_xp.kernels.cpu.tile import score_tile
from knn_xp.kernels.scalars import seldom, shared
from knn_xp.kernels.scores import Limits, limit_for, rounding_of
from knn_xp.kernels.shortlist import Shortlist, absorb

assert tile.NATIVE is not None
ROWS, QUERIES = tile.NATIVE.rows, tile.NATIVE.queries


class Job(NamedTuple):
    """What it takes to test and to rank a survivor."""

    formula: Formula
    X: Array
    rows: Array
    queries: Array
    limits: Limits
    tight: bool


class Survivors(NamedTuple):
    scores: Array  # (queries, capacity) float32
    places: Array  # (queries, capacity) positions in the cell
    counts: Array


@shared
def _rank(job: Job, query: int, places: Array, found: Found, waiting: Shortlist) -> float:
    """Merge some rows into a query's answer by their exact keys, and return its bound."""
    best = Found(found.keys[query], found.rows[query])
    for i in range(len(places)):
        waiting.rows[i] = job.rows[places[i]]
    count = give_keys(job.formula, job.queries[query], job.X, waiting, len(places), best)
    return absorb(waiting, count, best.keys, best.rows)


@seldom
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
    kth = kth_score(scores, count, k) if count > k else math.inf
    if job.tight and count > k:
        frame, own = job.limits.frame, rounding_of(job.limits, query)
        allowance = job.limits.allowance[query]
        reach = (farthest(frame, own, kth) + allowance) * (1 + 2.0**-28)
        limit = min(limit, score_limit(frame, own, reach + allowance))
        count = keep(scores, places, count, limit)
        if not last and 2 * count <= 3 * k + SPARE:
            survivors.counts[query] = count
            return limit
    # The most promising rows go first, as their keys may spare the rest.
    done, cut = 0, kth
    while done < count:
        batch = bring_forward(scores[done:], places[done:], count - done, cut)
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


@kernel
def _fill_terms(frame: Frame, packed: Packed, features: int, terms: Array) -> None:
    for panel in range(len(terms)):
        lengths, squares = packed.lengths[panel * ROWS :], packed.squares[panel * ROWS :]
        count = min(ROWS, len(lengths))
        for slot in range(count):
            row = rounding(lengths[slot], squares[slot], features)
            terms[panel, slot], terms[panel, ROWS + slot] = row_terms(frame, row)
        for slot in range(count, ROWS):
            terms[panel, slot], terms[panel, ROWS + slot] = 0, math.inf


class Int16Cell:
    """Some rows of X as int16 panels around one centre."""

    costs = Costs(overhead=8, survivor=60, limit=INT16_LIMIT, visit=1e6)
    most_queries = 1024

    def __init__(
        self, X: Array, rows: Array, fetch: Callable[[slice], Array], transform: Any, centre: Array
    ) -> None:
        self.X, self.rows, self.centre = frozen(X), rows, np.array(centre)
        packed = pack(fetch, transform, len(rows), self.centre, ROWS)
        # Every row's error is the same share of its length, so the longest speaks for all.
        self.frame = frame_of(rounding(packed.lengths.max(keepdims=True), 0.0, len(centre)))
        self.panels, self.terms = packed.panels, aligned((len(packed.panels), 2 * ROWS), np.float32)
        _fill_terms(self.frame, packed, len(centre), self.terms)

    def scan(self, formula: Formula, embedding: Embedding, probe: Probe, found: Found) -> Found:
        (m, k), d = found.keys.shape, len(self.centre)
        panels, *sizes = pack(probe.points.__getitem__, unchanged, m, self.centre, QUERIES)
        limits = Limits(self.frame, rounding(*sizes, d), probe.allowance, embedding.stretch)
        job = Job(formula, self.X, self.rows, frozen(probe.queries), limits, embedding.tight)
        capacity = 2 * k + SPARE + ROWS + 16

        def scan(found: Found, span: slice) -> Found:
            terms = np.full((len(panels), 2 * QUERIES), -np.inf, np.float32)
            terms[:, :QUERIES] = 0
            survivors = Survivors(
                np.empty((m, capacity), np.float32),
                np.empty((m, capacity), np.int64),
                np.zeros(m, np.int64),
            )
            scores, waiting = aligned((QUERIES, ROWS), np.float32), new_shortlist(capacity // 2 + 1)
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
