"""Weights, votes and means over neighbours, all accumulated in neighbour order."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from knn_xp.core.arrays import Array, namespace, place_of
from knn_xp.core.exact import divide, indicator, ordered_sum, widen
from knn_xp.core.inputs import as_array, check_choice
from knn_xp.core.neighbours import Neighbours
from knn_xp.core.select import MISSING, along

TIE_BREAKS = ("lowest", "distance", "shrink", "random")
Weights: TypeAlias = str | Callable[[Array], Array] | None


class NoWeightError(ValueError):
    """Some query has neighbours, but none of them counts."""


def check_weights(weights: Weights) -> None:
    if weights is not None and not callable(weights):
        check_choice(weights, "weights, unless it is a function,", ("uniform", "distance"))


def _inverse(distances: Array) -> Array:
    with np.errstate(divide="ignore", over="ignore"):
        return divide(1.0, abs(distances))


def _call(function: Callable[[Array], Array], near: Neighbours) -> Array:
    """A user's function sees its own library's arrays, where they can hold the distances."""
    distances, caller = near.distances, near.caller
    result = function(caller.put(distances) if caller and caller.holds("float64") else distances)
    result = widen(place_of(distances).put(as_array(result, "The result of weights")))
    if result.shape != distances.shape:
        raise ValueError(
            f"weights must return the shape of its distances, {tuple(distances.shape)}, "
            f"got {tuple(result.shape)}."
        )
    return result


def weigh(near: Neighbours, weights: Weights, output: int = 0) -> Array | None:
    """The (m, k) weight of each neighbour, or None if all are 1.

    Where some neighbours have infinite weight, as at distance zero, they alone count, equally.
    """
    xp = namespace(near.rows)
    scales = None if near.scales is None else near.scales[:, :, output % near.scales.shape[2]]
    if near.ragged:
        present = indicator(near.rows != MISSING)
        scales = present if scales is None else scales * present
    if weights is None or weights == "uniform":
        result = scales
    else:
        result = _call(weights, near) if callable(weights) else _inverse(near.distances)
        if scales is not None:
            result = xp.where(scales > 0, result, 0.0)
        if not xp.all(result >= 0):
            raise ValueError("weights must not return NaN or negative numbers.")
        if xp.max(result) > 1e290:
            infinite = result > 1e290
            result = xp.where(xp.any(infinite, axis=1, keepdims=True), indicator(infinite), result)
        if scales is not None:
            result = result * scales
            if not xp.max(result) <= 1e300:
                raise ValueError("weights times sample or class weights overflow float64.")
    if result is not None and not xp.all(result[:, 0] > 0):
        voiceless = ~xp.any(result > 0, axis=1)
        # Within a radius, a query that has no row with any sample weight is an outlier.
        if near.ragged:
            voiceless = voiceless & xp.any(scales, axis=1)
        if xp.any(voiceless):
            raise NoWeightError(
                "All neighbours of some query have zero weight. Check weights, "
                "sample_weight and class_weight."
            )
    return result


def mean(values: Array, weights: Array | None) -> Array:
    """The weighted mean of (m, k, outputs) values; NaN where nothing has weight."""
    xp, top = namespace(values), ordered_sum(values if weights is None else values * weights)
    if not xp.all(xp.isfinite(top)):
        raise ValueError("A weighted sum of y overflows float64. Rescale y or the weights.")
    if weights is None:
        return divide(top, float(values.shape[1]))
    total = ordered_sum(weights)
    return divide(top, xp.where(total > 0, total, math.nan))


def tally(slots: Array, weights: Array | None, width: int) -> Array:
    """The (m, width) total weight that (m, k) votes give to each slot."""
    xp, (m, k) = namespace(slots), slots.shape
    if xp is np:  # bincount adds in the order of its input.
        flat = (slots + np.arange(0, m * width, width)[:, None]).ravel()
        totals = np.bincount(flat, None if weights is None else weights.ravel(), m * width)
        return totals.reshape(m, width)
    place = place_of(slots)
    totals, choices = place.full((m, width), 0.0), place.arange(width)
    for j in range(k):
        cast = slots[:, j, None] == choices
        totals += indicator(cast) if weights is None else xp.where(cast, weights[:, j, None], 0.0)
    return totals


def probabilities(codes: Array, weights: Array | None, classes: int) -> Array:
    """The (m, classes) share of the weight that each class gets; zeros where nothing has any."""
    totals = tally(codes, weights, classes)
    if weights is None:
        return divide(totals, float(codes.shape[1]))
    total = ordered_sum(weights)
    return divide(totals, namespace(total).where(total > 0, total, 1.0)[:, None])


def compact(codes: Array, classes: int) -> tuple[Array, int, Array | None]:
    """Slots that keep the order of the (m, k) codes, their number, and the code in each slot.

    With many classes, each query numbers only those among its own votes.
    """
    xp, k = namespace(codes), codes.shape[1]
    if classes <= max(4 * k, 32):
        return codes, classes, None
    order = xp.argsort(codes, axis=1, stable=False)
    ordered = along(codes, order)
    fresh = xp.concat([ordered[:, :1] >= 0, ordered[:, 1:] != ordered[:, :-1]], axis=1)
    ranks = xp.cumulative_sum(xp.astype(fresh, xp.int64), axis=1) - 1
    slots = along(ranks, xp.argsort(order, axis=1, stable=False))
    return slots, k, along(ordered, xp.argsort(xp.astype(~fresh, xp.int8), axis=1, stable=True))


def _draw(rows: Array, seed: int) -> Array:
    """A 31-bit hash of the seed and each query's rows, in arithmetic that never overflows."""
    xp, prime = namespace(rows), 2**31 - 1
    state: Any = rows % prime + seed
    for multiplier in (1583458089, 784588716, 1226874159):
        state = (state ^ (state >> 15)) % prime * multiplier % prime
    state = xp.sum(xp.where(rows == MISSING, 0, state), axis=1) % prime
    return (state ^ (state >> 13)) * 950706376 % prime


class TieRule(NamedTuple):
    name: str = "lowest"
    seed: int = 0

    def merit(self, near: Neighbours, slots: Array, weights: Array | None, tied: Array) -> Array:
        """A non-negative score for each slot; the first tied slot with the highest wins."""
        xp, (k, width) = namespace(slots), (slots.shape[1], tied.shape[1])
        if self.name == "distance":
            inverse = _inverse(near.distances)
            return tally(slots, xp.where(near.rows == MISSING, 0.0, inverse), width)
        if self.name == "random":
            count = xp.cumulative_sum(xp.astype(tied, xp.int64), axis=1)
            return indicator(count > (_draw(near.rows, self.seed) % count[:, -1])[:, None])
        # Dropping votes from the far end unseats the leaders one by one, so the last one left
        # is that whose farthest vote is nearest.
        place = place_of(slots)
        merit, choices = place.full(tied.shape, 0.0), place.arange(width)
        for j in range(k):
            cast = slots[:, j, None] == choices
            counted = cast if weights is None else cast & (weights[:, j, None] > 0)
            merit = xp.where(counted, float(k - j), merit)
        return merit


def winners(
    near: Neighbours, codes: Array, weights: Array | None, classes: int, rule: TieRule
) -> Array:
    """The code that wins each query's vote."""
    xp = namespace(codes)
    slots, width, names = compact(codes, classes)
    totals = tally(slots, weights, width)
    if rule.name != "lowest":
        tied = totals == xp.max(totals, axis=1, keepdims=True)
        totals = xp.where(tied, rule.merit(near, slots, weights, tied), -1.0)
    best = totals.argmax(axis=1) if xp is np else xp.argmax(totals, axis=1)
    return best if names is None else along(names, best[:, None])[:, 0]


def elect(weights: Weights, classes: list[int], rule: TieRule, near: Neighbours) -> tuple[Array]:
    """The (m, outputs) winning codes; -1 for an outlier."""
    xp, columns = namespace(near.rows), []
    for output, count in enumerate(classes):
        each = weigh(near, weights, output)
        codes = winners(near, near.targets[:, :, output], each, count, rule)
        columns.append(xp.where(xp.any(each, axis=1), codes, -1) if near.ragged else codes)
    return (columns[0][:, None] if len(columns) == 1 else xp.stack(columns, axis=1),)


def shares(weights: Weights, classes: list[int], near: Neighbours) -> list[Array]:
    """Each output's class probabilities."""
    return [
        probabilities(near.targets[:, :, i], weigh(near, weights, i), n)
        for i, n in enumerate(classes)
    ]


def average(weights: Weights, near: Neighbours) -> tuple[Array]:
    """The (m, outputs) weighted means of the neighbours' values."""
    each = weigh(near, weights)
    return (mean(near.targets, None if each is None else each[:, :, None]),)
