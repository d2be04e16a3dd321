"""Integer codes for points, and the proof that a score from them drops no neighbour.

A point v, measured from its cell's centre, is stored as `scale` times a vector of integers whose
length is just under a limit. Each row has its own scale, so its error is a fixed small share of
its length, and neither outliers nor heavy tails coarsen the other rows. Products of the integers
are exact, in any order, on any hardware whose accumulator holds the limit's square.

With ~u and ~v for a rounded query and row, the *score* |~v|^2 - 2 ~u.~v is their squared distance
less |~u|^2. It is evaluated in float32, in units that keep it in range.
"""

import math
from typing import NamedTuple

from knn_xp.core.arrays import Array, namespace
from knn_xp.core.embeddings import ROUNDING, lengths
from knn_xp.core.exact import maximum, minimum, sqrt

INT16_LIMIT = 32767
# float16 and TF32 operands hold every integer up to here, and float32 every sum of products.
FLOAT_LIMIT = 2048
CANARY = FLOAT_LIMIT - 1
# Shorter points count as the centre itself; the embeddings' slack covers that.
SHORTEST = 2.0**-450
# Twice the eight roundings to float32 between a score's exact terms and its test.
FLOAT32_ROUNDING = 2.0**-20
FLOAT32_UNDERFLOW = 2.0**-80
FLOAT32_LARGEST = 2.0**127


class Rounding(NamedTuple):
    """What rounding did to points v: ~v = scale * codes, |v|, |v - ~v| and |~v|^2."""

    scale: Array
    length: Array
    error: Array
    square: Array


class Frame(NamedTuple):
    """A cell's longest row, its largest error as a share of a row's length, and its unit."""

    radius: float
    share: float
    unit: float


def code_length(limit: int, features: int) -> float:
    """The length to scale a point to, so that it is within `limit` after rounding."""
    return limit - 1 - math.sqrt(features) / 2


def quantise(points: Array, limit: int) -> tuple[Array, Rounding]:
    """The integer codes (n, d), held as float64, of centred float64 points."""
    xp, target = namespace(points), code_length(limit, points.shape[1])
    length = lengths(points)
    length = xp.where(length > SHORTEST, length, 0.0)
    scaled = points * (target / xp.where(length > 0, length, math.inf))[:, None]
    codes, scale = xp.round(scaled), length / target
    scaled -= codes
    return codes, Rounding(
        scale, length, lengths(scaled) * scale, xp.vecdot(codes, codes) * scale * scale
    )


def frame_of(rows: Rounding) -> Frame:
    xp = namespace(rows.length)
    radius = float(xp.max(rows.length)) * (1 + ROUNDING)
    share = float(xp.max(rows.error / maximum(rows.length, SHORTEST))) + ROUNDING
    return Frame(radius, share, 2.0**30 / max(radius, 2.0**-400))


def row_terms(frame: Frame, rows: Rounding) -> tuple[Array, Array]:
    """Each row's (factor, offset): score = product * factor * query_factor + offset."""
    return rows.scale * frame.unit, rows.square * frame.unit * frame.unit


def query_factor(frame: Frame, query: Rounding) -> Array:
    """The cap keeps scores finite. A query that meets it is so far that its limit passes all."""
    return -minimum(2.0 * query.scale * frame.unit, 2.0**70)


def score_limit(frame: Frame, query: Rounding, reach: Array) -> Array:
    """The largest score of a row that lies within `reach` of the query.

    Such a row v is no longer than `span`, so it is within `near` of the query once rounded.
    By the triangle inequality |~u - ~v| <= near + |u - ~u|, which gives the first limit.
    A distant query has a large error, but that moves a score by only 2 (u - ~u).~v, which gives
    the second.
    """
    span = minimum(query.length + reach, frame.radius)
    near = reach + frame.share * span
    span = span * (1.0 + frame.share)
    apart = near + query.error
    limit = minimum(
        apart * apart - query.square,
        near * near - query.length * query.length + 2.0 * query.error * span,
    )
    size = query.length + query.error
    limit += FLOAT32_ROUNDING * span * (span + 2.0 * size)
    limit += 4.0 * ROUNDING * (apart + size) * (apart + size)
    limit = limit * frame.unit * frame.unit + FLOAT32_UNDERFLOW * (1.0 + size * frame.unit)
    return maximum(minimum(limit, FLOAT32_LARGEST), -FLOAT32_LARGEST)


def farthest(frame: Frame, query: Rounding, score: Array) -> Array:
    """How far from the query a row with at most this score can lie: `score_limit` in reverse.

    The score's terms add up to at most 5 |~u|^2 + 4 |~u - ~v|^2, which bounds its rounding,
    and the row is no longer than the query plus the distance that is sought.
    """
    underflow = FLOAT32_UNDERFLOW * (1.0 + 2.0 * query.length * frame.unit)
    widening = 1.0 + 8.0 * FLOAT32_ROUNDING
    square = ((score + underflow) / frame.unit / frame.unit + query.square * widening) * widening
    rounded = sqrt(maximum(square, 0.0))
    return (rounded + query.error + frame.share * query.length) / (1.0 - frame.share)


class Probe(NamedTuple):
    """Queries as a filter takes them: in float64, embedded, and the embedding's allowance."""

    queries: Array
    points: Array
    allowance: Array
