"""The filter on the Array API: a matrix product of integer codes for each tile of rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

from knn_xp.core.arrays import Array, Place, gather, place_of
from knn_xp.core.blocks import map_rows, spans
from knn_xp.core.embeddings import Embedding
from knn_xp.core.exact import widen
from knn_xp.core.formulas import Formula
from knn_xp.core.keys import pair_keys
from knn_xp.core.memory import fitting
from knn_xp.core.quantise import (
    CANARY,
    FLOAT_LIMIT,
    Probe,
    Rounding,
    frame_of,
    quantise,
    query_factor,
    row_terms,
    score_limit,
)
from knn_xp.core.select import Found, admit, nonzero, smallest
from knn_xp.core.sketch import Costs
from knn_xp.core.teams import checkpoint, run, threads


class Tile(NamedTuple):
    rows: Array  # (n,) which rows of X these are
    codes: Array  # their codes, then canaries
    factor: Array  # (n,) see `row_terms`
    offset: Array


def with_canaries(codes: Array) -> Array:
    """Codes followed by rows whose products are known and need every bit that real ones do.

    A backend that lowers precision unasked would drop neighbours, and leave no trace among the
    survivors; the canaries' product shows it. Sizes become multiples of 8, as tensor cores like.
    """
    (xp, device), (n, d) = place_of(codes), codes.shape
    if d % 8:
        codes = xp.concat([codes, xp.zeros((n, -d % 8), dtype=codes.dtype, device=device)], axis=1)
    canary = xp.eye(1, codes.shape[1], dtype=codes.dtype, device=device) * CANARY
    return xp.concat([codes, xp.broadcast_to(canary, (8 - n % 8, codes.shape[1]))])


def _narrow(values: Array) -> Array:
    xp = place_of(values).xp
    return xp.astype(values, xp.float32)


class ProductCell:
    """Some rows of X as tiles of codes around one centre.

    The codes and their products live in `device`, which is X's place unless that lacks float64.
    """

    costs = Costs(overhead=64, survivor=400, limit=FLOAT_LIMIT, visit=4e6)
    most_queries = 256
    code_dtype = "float32"

    def __init__(
        self,
        X: Array,
        rows: Array,
        fetch: Callable[[slice], Array],
        transform: Any,
        centre: Array,
        device: Place,
    ) -> None:
        place, d = place_of(X), centre.shape[0]
        self.X, self.centre, self.device, self.place = X, centre, device, place

        def tile(span: slice) -> tuple[Array, ...]:
            def block(part: slice) -> tuple[Array, ...]:
                codes, rounding = self.quantise(
                    transform(fetch(slice(span.start + part.start, span.start + part.stop)))
                )
                return codes, *rounding

            size = fitting(place, 64 * d, on_host=2**16 / d)
            codes, *rounding = map_rows(block, span.stop - span.start, size, threads(place))
            return device.put(with_canaries(codes)), Rounding(*rounding)

        size = fitting(place, 4096 + 8 * d, on_host=2**14) if device == place else 2**14
        parts = spans(rows.shape[0], max(size, 8))
        codes, roundings = zip(*run(tile, parts, threads(place)), strict=True)
        self.frame = frame_of(Rounding(*map(place.xp.concat, zip(*roundings, strict=True))))
        self.tiles = [
            Tile(rows[span], tile_codes, *map(_narrow, row_terms(self.frame, rounding)))
            for span, tile_codes, rounding in zip(parts, codes, roundings, strict=True)
        ]

    def quantise(self, points: Array) -> tuple[Array, Rounding]:
        codes, rounding = quantise(widen(points) - self.centre, FLOAT_LIMIT)
        xp = self.place.xp
        return xp.astype(codes, getattr(xp, self.code_dtype)), rounding

    def scan(self, formula: Formula, embedding: Embedding, probe: Probe, found: Found) -> Found:
        """Scan every tile, for as many queries at a time as their scores have room."""

        def block(span: slice) -> Found:
            part = Probe(*(array[span, ...] for array in probe))
            return self.scan_tiles(
                formula, embedding, part, Found(*(array[span, :] for array in found))
            )

        size = fitting(
            self.place, self.score_bytes * self.tiles[0].rows.shape[0], on_host=self.most_queries
        )
        return Found(*map_rows(block, found.keys.shape[0], size, workers=1))

    # A product, its score and its test, and in the worst case a survivor in each.
    score_bytes = 128

    def scan_tiles(
        self, formula: Formula, embedding: Embedding, probe: Probe, found: Found
    ) -> Found:
        xp, (m, k) = self.place.xp, found.keys.shape
        codes, rounding = self.quantise(probe.points)
        codes = self.device.put(with_canaries(codes))

        def passing(scores: Array) -> Array:
            reach = embedding.reach(found.bound, probe.allowance)
            return scores <= _narrow(score_limit(self.frame, rounding, reach))[:, None]

        def rank(tile: Tile, query: Array, column: Array) -> Found:
            if query.shape[0] == 0:
                return found
            rows = gather(tile.rows, column)
            return admit(found, query, pair_keys(formula, probe.queries, query, self.X, rows), rows)

        factor = _narrow(query_factor(self.frame, rounding))[:, None]
        for tile in self.tiles:
            checkpoint()
            scores = self.product(codes, tile.codes)[:m, : tile.rows.shape[0]] * tile.factor
            scores *= factor
            scores += tile.offset
            passed = passing(scores)
            if int(xp.count_nonzero(passed)) <= 4 * k * m:
                found = rank(tile, *nonzero(passed))
                continue
            # The exact keys of the k most promising rows set a limit that few of the rest pass.
            promising = smallest(scores, k)
            found = rank(tile, self.place.arange(m * k) // k, xp.reshape(promising, (-1,)))
            query, column = nonzero(passing(scores))
            last = gather(promising[:, -1], query)
            score, last_score = scores[query, column], scores[query, last]
            rest = xp.nonzero((score > last_score) | ((score == last_score) & (column > last)))[0]
            found = rank(tile, gather(query, rest), gather(column, rest))
        return found

    def product(self, queries: Array, rows: Array) -> Array:
        """The exact products of two sets of codes, in float64 if float32 was not really used."""
        xp, products = self.place.xp, queries @ rows.T
        if products.dtype == queries.dtype:
            products = self.place.put(products)
            if float(products[-1, -1]) == CANARY**2:
                return products
        return xp.astype(widen(self.place.put(queries)) @ widen(self.place.put(rows)).T, xp.float32)
