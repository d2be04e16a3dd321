"""Quantises points as `core.quantise` does, straight into the int16 panels that tiles read."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import njit

from knn_xp.core.arrays import HOST, Array
from knn_xp.core.blocks import run, spans, threads
from knn_xp.core.embeddings import ROUNDING
from knn_xp.core.memory import fitting
from knn_xp.core.quantise import INT16_LIMIT, SHORTEST, Rounding, code_length
from knn_xp.kernels.cpu.compiler import frozen, kernel
from knn_xp.kernels.scalars import OPTIONS, shared

# These sums feed only bounds that allow for any order of addition. They call no shared function.
reordered = njit(**{**OPTIONS, "fastmath": {"reassoc", "contract"}})


class Packed(NamedTuple):
    panels: Array  # int16 (panels, steps, width * group)
    rounding: Rounding


def aligned(shape: tuple[int, ...], dtype: type) -> Array:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


@reordered
def rough_square(a: Array, b: Array) -> float:
    """The squared distance between two rows, to rounding."""
    total = 0.0
    for j in range(len(a)):
        gap = np.float64(a[j]) - np.float64(b[j])
        total += gap * gap
    return total


@shared
def could_reach(rough: float, bound: float) -> bool:
    """Whether a key that is `rough` when summed in some other order could be within `bound`."""
    return rough <= bound * (1 + ROUNDING) + 2.0**-900


@reordered
def _round(point: Array, centre: Array, gain: float, codes: Array) -> tuple[float, float]:
    error, square = 0.0, 0.0
    for j in range(len(point)):
        scaled = (np.float64(point[j]) - centre[j]) * gain
        code = np.rint(scaled)
        codes[j] = np.int32(code)
        error += (scaled - code) * (scaled - code)
        square += code * code
    return error, square


@kernel
def _pack(
    points: Array,
    centre: Array,
    target: float,
    codes: Array,
    words: Array,
    panels: Array,
    out: Array,
    first: int,
) -> None:
    """`words` and `panels` are viewed so that one element holds a group of features."""
    width = panels.shape[2]
    for i in range(len(points)):
        length = math.sqrt(rough_square(points[i], centre))
        length = length if length > SHORTEST else 0.0
        error, square = _round(points[i], centre, target / length if length else 0.0, codes)
        scale, row = length / target, first + i
        out[0, row], out[1, row] = scale, length
        out[2, row], out[3, row] = math.sqrt(error) * scale, square * scale * scale
        panel, slot = panels[row // width], np.uint64(row % width)
        for step in range(len(words)):
            panel[step, slot] = words[step]


def pack(
    points: Callable[[slice], Array], count: int, centre: Array, width: int, group: int
) -> Packed:
    """Panels of `width` rows from `count` points, which are fetched a span at a time."""
    d, word = len(centre), np.int32 if group == 2 else np.int16
    steps, target = -(-d // group), code_length(INT16_LIMIT, d)
    panels, out = (
        aligned((-(-count // width), steps, width * group), np.int16),
        np.empty((4, count)),
    )

    def block(span: slice) -> None:
        codes, source = (
            np.zeros(steps * group, np.int16),
            frozen(np.ascontiguousarray(points(span))),
        )
        _pack(source, centre, target, codes, codes.view(word), panels.view(word), out, span.start)

    size = width * fitting(HOST, 48 * d * width, on_host=2**17 / (d * width))
    run(block, spans(count, size), threads(HOST) if count * d > 2**19 else 1)
    return Packed(panels, Rounding(*out))
