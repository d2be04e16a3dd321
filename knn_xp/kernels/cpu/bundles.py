"""Reads eight rows of a matrix into SIMD vectors at once, wherever in it they lie."""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from knn_xp.core import exact
from knn_xp.core.arrays import Array
from knn_xp.core.exact import minimum, multiply, where
from knn_xp.kernels.cpu.lanes import I32, Lanes, address, load, shuffled, widened
from knn_xp.kernels.scalars import implements, shared

BUNDLE = 8
COUNTING = np.arange(BUNDLE)


class Bundle(NamedTuple):
    """A formula takes it as a set of points, and gives its eight keys in the time of two."""

    X: Array
    starts: Any  # a vector of each row's flat offset


@shared
def listed(X: Array, rows: Array, position: int, count: int) -> Bundle:
    """The rows that a list of `count` names from `position` on. Row 0 stands in past its end."""
    named = where(load(COUNTING, 0, BUNDLE) < count - position, load(rows, position, BUNDLE), 0)
    return Bundle(X, multiply(named, X.shape[1]))


@shared
def consecutive(X: Array, start: int) -> Bundle:
    """The rows from `start` on. The last row stands in for any beyond it."""
    return Bundle(X, multiply(minimum(load(COUNTING, 0, BUNDLE) + start, len(X) - 1), X.shape[1]))


@intrinsic(prefer_literal=True)
def strips(typing: Any, X: Any, starts: Any, column: Any, width: Any) -> Any:
    """`width` features from `column` on, of one row after another. `width` is a constant."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = []
        for lane in range(starts.lanes):
            offset = builder.add(builder.extract_element(args[1], I32(lane)), args[2])
            parts.append(
                builder.load(address(context, builder, X, args[0], offset, count), align=1)
            )
        while len(parts) > 1:
            both = range(2 * parts[0].type.count)
            parts = [
                shuffled(builder, a, b, both) for a, b in zip(parts[::2], parts[1::2], strict=True)
            ]
        return parts[0]

    count = width.literal_value
    return Lanes(X.dtype, starts.lanes * count)(X, starts, types.int64, width), lower


@intrinsic
def for_each_row(typing: Any, strip: Any) -> Any:
    """One strip, repeated to stand beside those of a bundle."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return shuffled(builder, args[0], args[0], [*range(strip.lanes)] * BUNDLE)

    return Lanes(strip.dtype, strip.lanes * BUNDLE)(strip), lower


@intrinsic(prefer_literal=True)
def for_each_feature(typing: Any, values: Any, width: Any) -> Any:
    """One value for each row, repeated along its strip. `width` is a constant."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return shuffled(builder, args[0], args[0], [i // count for i in range(BUNDLE * count)])

    count = width.literal_value
    return Lanes(values.dtype, BUNDLE * count)(values, width), lower


@intrinsic
def strip_sums(typing: Any, vector: Any) -> Any:
    """The sum of each row's strip, added in pairs."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums = args[0]
        while (lanes := sums.type.count) > BUNDLE:
            sums = builder.fadd(
                *(shuffled(builder, sums, sums, range(i, lanes, 2)) for i in (0, 1))
            )
        return sums

    return Lanes(vector.dtype, BUNDLE)(vector), lower


@implements(exact.feature, "cpu")
def _bundle_feature(points: Any, index: Any) -> Any:
    if getattr(points, "instance_class", None) is not Bundle:
        return None
    return lambda points, index: widened(strips(points.X, points.starts, index, 1))
