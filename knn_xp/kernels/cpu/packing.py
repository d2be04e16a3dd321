"""Quantises points as `core.quantise` does, straight into the int16 panels that tiles read.

It takes a bundle of points at a time. Their error is not measured, but taken at its largest:
half a unit in every feature, which is still a tiny share of an int16 code's length.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from knn_xp.core.arrays import HOST, Array
from knn_xp.core.blocks import even_size, spans
from knn_xp.core.embeddings import normalise
from knn_xp.core.exact import divide, multiply, sqrt, where
from knn_xp.core.memory import fitting
from knn_xp.core.quantise import INT16_LIMIT, SHORTEST, Rounding, code_length
from knn_xp.core.teams import run, threads
from knn_xp.kernels.cpu.bundles import (
    BUNDLE,
    Bundle,
    consecutive,
    for_each_feature,
    for_each_row,
    strip_sums,
    strips,
)
from knn_xp.kernels.cpu.compiler import aligned, frozen, kernel
from knn_xp.kernels.cpu.lanes import bits, fused, load, low_bits, prefetch, store, widened
from knn_xp.kernels.cpu.tile import NATIVE
from knn_xp.kernels.scalars import shared

assert NATIVE is not None
GROUP = NATIVE.group
# Adding this rounds a float64 to an integer, and leaves that in its lowest bits.
ROUNDER = 1.5 * 2.0**52
ONES, POSITIONS = np.ones(BUNDLE), np.arange(float(GROUP))


class Packed(NamedTuple):
    panels: Array  # int16 (panels, steps, width * GROUP)
    lengths: Array  # of each point, from the centre
    squares: Array  # of each point once rounded
    zero_rows: Array  # (1,) whether any point could not be brought to length 1


@shared
def _gaps(rows: Bundle, shrink: Any, centre: Array, weight: float, step: int) -> Any:
    """One group of features, times `shrink`, less the centre times `weight`."""
    j, d = step * GROUP, len(centre)
    if j + GROUP <= d:
        x, origin = widened(strips(rows.X, rows.starts, j, GROUP)), load(centre, j, GROUP)
        return fused(x, shrink, for_each_row(multiply(origin, -weight)))
    x = for_each_feature(widened(strips(rows.X, rows.starts, j, 1)), GROUP)
    return where(
        for_each_row(load(POSITIONS, 0, GROUP)) < 1, fused(x, shrink, centre[j] * -weight), 0
    )


@shared
def _lengths(rows: Bundle, shrink: Any, centre: Array, weight: float, steps: int) -> Any:
    total = multiply(shrink, 0)
    for step in range(steps):
        gaps = _gaps(rows, shrink, centre, weight, step)
        total = fused(gaps, gaps, total)
    return sqrt(strip_sums(total))


@kernel
def _pack(
    points: Array, unit: bool, centre: Array, target: float, width: int, first: int, out: Packed
) -> None:
    """With `unit`, the points are first brought to length 1."""
    (n, d), (_, steps, stride) = points.shape, out.panels.shape
    for head in range(0, n, width):
        panel = (first + head) // width * steps * stride
        for slot in range(0, min(width, n - head), BUNDLE):
            start = head + slot
            rows, shrink = (
                consecutive(points, start),
                for_each_feature(load(ONES, 0, BUNDLE), GROUP),
            )
            if unit:
                length = _lengths(rows, shrink, centre, 0.0, steps)
                if bits(length == 0):
                    out.zero_rows[0] = True
                shrink = for_each_feature(divide(1.0, where(length > 0, length, 1.0)), GROUP)
            length = _lengths(rows, shrink, centre, 1.0, steps)
            length = where(length > SHORTEST, length, 0.0)
            gain = for_each_feature(divide(target, where(length > 0, length, math.inf)), GROUP)
            total = multiply(gain, 0)
            for step in range(steps):
                for half in (0, BUNDLE):
                    prefetch(points, (start + 2 * BUNDLE) * d + step * GROUP * BUNDLE + half)
                codes = fused(_gaps(rows, shrink, centre, 1.0, step), gain, ROUNDER)
                store(out.panels, panel + step * stride + slot * GROUP, low_bits(codes))
                total = fused(codes - ROUNDER, codes - ROUNDER, total)
            scale = multiply(length, 1 / target)
            store(out.lengths, first + start, length)
            store(out.squares, first + start, multiply(multiply(strip_sums(total), scale), scale))


def pack(
    rows: Callable[[slice], Array], transform: Any, count: int, centre: Array, width: int
) -> Packed:
    """Panels of `width` points, from `count` rows that are fetched and transformed in spans."""
    d, unit = len(centre), transform is normalise
    # A bundle spills out of a narrower panel, into places that come later or into a spare panel.
    shape = -(-count // width) + 1, -(-d // GROUP), width * GROUP
    lengths, squares = np.empty(count + BUNDLE), np.empty(count + BUNDLE)
    out = Packed(aligned(shape, np.int16), lengths, squares, np.zeros(1, bool))

    def block(span: slice) -> None:
        points = frozen(np.ascontiguousarray(rows(span) if unit else transform(rows(span))))
        _pack(points, unit, centre, code_length(INT16_LIMIT, d), width, span.start, out)

    if width < BUNDLE or count * d <= 2**14:
        block(slice(0, count))
    else:
        workers = min(threads(HOST), 1 + count * d // 2**17)
        most = fitting(HOST, 48 * d * width, on_host=2**18 / (d * width))
        run(block, spans(count, width * even_size(shape[0] - 1, most, workers)), workers)
    return Packed(out.panels[:-1], lengths[:count], squares[:count], out.zero_rows)


@shared
def rounding(length: Array, square: Array, features: int) -> Rounding:
    """What packing did to points."""
    scale = length / code_length(INT16_LIMIT, features)
    return Rounding(scale, length, scale * (math.sqrt(features) / 2), square)
