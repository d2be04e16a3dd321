"""The int16 filter: scores every tile of queries and rows, and lists the rows that survive."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from knn_xp.core.arrays import HOST, Array
from knn_xp.core.blocks import spans
from knn_xp.core.embeddings import Embedding, normalise, unchanged
from knn_xp.core.exact import minimum
from knn_xp.core.formulas import Formula, Squares
from knn_xp.core.quantise import INT16_LIMIT, Frame, Probe, frame_of, query_factor, row_terms
from knn_xp.core.select import Found, sweep
from knn_xp.core.sketch import Costs
from knn_xp.core.teams import run, threads
from knn_xp.kernels.cpu import tile
from knn_xp.kernels.cpu.compiler import aligned, frozen, kernel
from knn_xp.kernels.cpu.lanes import bits, load, lowest_bit, store
from knn_xp.kernels.cpu.packing import Packed, pack, rounding
from knn_xp.kernels.cpu.ranking import SPARE, kth_score
from knn_xp.kernels.cpu.sorting import new_shortlist
from knn_xp.kernels.cpu.survivors import Job, Survivors, limit_from, note, thin
from knn_xp.kernels.cpu.tile import score_tile
from knn_xp.kernels.scalars import shared
from knn_xp.kernels.scores import Limits, limit_for, rounding_of
from knn_xp.kernels.shortlist import Shortlist

assert tile.NATIVE is not None
ROWS, QUERIES = tile.NATIVE.rows, tile.NATIVE.queries


class Panels(NamedTuple):
    """See `score_tile`."""

    codes: Array
    terms: Array


class Scratch(NamedTuple):
    opening: Array  # (panels + 1, QUERIES, ROWS) scores; the last is for all later panels
    minima: Array
    waiting: Shortlist


@shared
def _kth_minimum(scores: Array, slot: int, k: int, minima: Array) -> float:
    """A score that k rows do not exceed: the k-th of the minima of about 3k groups of rows."""
    sets = min(len(minima) // ROWS - 2, len(scores))
    for own in range(sets):
        least = load(scores[own], slot * ROWS, ROWS)
        for panel in range(own + sets, len(scores), sets):
            least = minimum(load(scores[np.uint64(panel)], slot * ROWS, ROWS), least)
        store(minima, own * ROWS, least)
    return kth_score(minima, sets * ROWS, k, k // 16)


@kernel
def _scan(
    job: Job,
    queries: Panels,
    rows: Panels,
    start: int,
    stop: int,
    found: Found,
    survivors: Survivors,
    scratch: Scratch,
) -> None:
    """Scan the panels from `start` to `stop`.

    A limit falls fastest over the first rows, and nearly every panel there would have survivors.
    So the scores of an opening are all kept, and set the limit before any of them is tested.
    """
    (m, k), (opening, minima, waiting) = found.keys.shape, scratch
    full, opened, scores = 2 * k + SPARE, start + len(opening) - 1, opening[-1]
    for group in range(len(queries.codes)):
        codes, own = queries.codes[group], queries.terms[group]
        size = min(QUERIES, m - group * QUERIES)
        for slot in range(QUERIES):
            own[slot], own[QUERIES + slot] = 0, -math.inf
        for slot in range(size):
            query = group * QUERIES + slot
            own[slot] = query_factor(job.limits.frame, rounding_of(job.limits, query))
            own[QUERIES + slot] = limit_for(job.limits, query, found.keys[query, -1])
        first_limit, own[QUERIES] = own[QUERIES], math.inf  # This makes every tile a hit.
        for panel in range(start, opened):
            score_tile(codes, own, rows.codes[panel], rows.terms[panel], opening[panel - start])
        own[QUERIES] = first_limit
        for slot in range(size if opened > start else 0):
            query = group * QUERIES + slot
            kth = _kth_minimum(opening[:-1], slot, k, minima)
            limit = np.float32(min(own[QUERIES + slot], limit_from(job, query, kth)))
            for panel in range(start, opened):
                kept = opening[np.uint64(panel - start), np.uint64(slot)]
                mask = bits(load(kept, 0, ROWS) <= limit)
                if mask and note(kept, mask, panel * ROWS, survivors, np.uint64(query)) > full:
                    limit = np.float32(
                        thin(job, query, survivors, np.float64(limit), False, found, waiting)
                    )
            own[QUERIES + slot] = limit
    for panel in range(opened, stop):
        for group in range(len(queries.codes)):
            own = queries.terms[group]
            hits = score_tile(
                queries.codes[group], own, rows.codes[panel], rows.terms[panel], scores
            )
            while hits:
                slot = int(np.int64(lowest_bit(hits)))
                hits &= hits - 1
                query, limit = group * QUERIES + slot, own[np.uint64(QUERIES + slot)]
                mask = bits(load(scores, slot * ROWS, ROWS) <= limit)
                kept = scores[np.uint64(slot)]
                if note(kept, mask, panel * ROWS, survivors, np.uint64(query)) > full:
                    own[QUERIES + slot] = thin(
                        job, query, survivors, np.float64(limit), False, found, waiting
                    )
    for query in range(m):
        limit = queries.terms[query // QUERIES, QUERIES + query % QUERIES]
        thin(job, query, survivors, np.float64(limit), True, found, waiting)


@kernel
def _fill_terms(
    frame: Frame, packed: Packed, features: int, terms: Array, start: int, stop: int
) -> None:
    for panel in range(start, stop):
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
        self.panels = Panels(packed.panels, aligned((len(packed.panels), 2 * ROWS), np.float32))
        fill = partial(_fill_terms, self.frame, packed, len(centre), self.panels.terms)
        blocks = spans(len(packed.panels), 2**16 // ROWS)
        run(lambda span: fill(span.start, span.stop), blocks, threads(HOST))
        # Only a zero row keeps the sphere from being tight.
        self.tight = transform is normalise and not packed.zero_rows[0]

    def scan(self, formula: Formula, embedding: Embedding, probe: Probe, found: Found) -> Found:
        (m, k), d = found.keys.shape, len(self.centre)
        codes, lengths, squares, _ = pack(
            probe.points.__getitem__, unchanged, m, self.centre, QUERIES
        )
        limits = Limits(
            self.frame, rounding(lengths, squares, d), probe.allowance, embedding.stretch
        )
        tight = embedding.tight or self.tight
        screened = isinstance(formula, Squares) and self.X.shape[1] >= 24
        job = Job(formula, self.X, self.rows, frozen(probe.queries), limits, tight, screened)
        capacity = 2 * k + SPARE + ROWS + 16

        def scan(found: Found, span: slice) -> Found:
            opening = min(span.stop - span.start, min(1024 + 32 * k, 2**13, 2**19 // d) // ROWS)
            if not (tight and opening * ROWS > 2 * k and found.keys[0, -1] == math.inf):
                opening = 0
            scratch = Scratch(
                aligned((opening + 1, QUERIES, ROWS), np.float32),
                np.empty((3 * k // ROWS + 3) * ROWS, np.float32),
                new_shortlist(capacity // 2 + 1),
            )
            survivors = Survivors(
                np.empty((m, capacity), np.float32),
                np.empty((m, capacity), np.int64),
                np.zeros(m, np.int64),
            )
            queries = Panels(codes, np.empty((len(codes), 2 * QUERIES), np.float32))
            _scan(job, queries, self.panels, span.start, span.stop, found, survivors, scratch)
            return found

        work, count = max(m, 12) * ROWS * (d + self.costs.overhead), len(self.panels.codes)
        return sweep(scan, found, count, max(1, 2**33 // work), work * count >> 24)
