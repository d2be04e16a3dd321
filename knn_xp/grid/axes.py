"""A grid's coordinates, made by NumPy because `arange` and `linspace` differ between backends."""

import math
from typing import Any

import numpy as np

from knn_xp.core.arrays import Array
from knn_xp.core.inputs import check_count


def _numbers(values: Any, name: str, count: int, form: str) -> list[float]:
    try:
        numbers = [float(value) for value in values]
    except (TypeError, ValueError):
        numbers = []
    if len(numbers) != count or not all(map(math.isfinite, numbers)):
        raise ValueError(f"{name} must be {form}, got {values!r}.")
    return numbers


def _ranges(limits: Any) -> list[list[float]]:
    ends = _numbers(limits, "limits", 4, "four finite numbers, (x_min, x_max, y_min, y_max)")
    if not (ends[0] < ends[1] and ends[2] < ends[3]):
        raise ValueError(f"limits must have x_min < x_max and y_min < y_max, got {limits!r}.")
    return [ends[:2], ends[2:]]


def _steps(step: Any) -> list[float]:
    steps = _numbers(step if np.ndim(step) else (step, step), "step", 2, "a number or two, (x, y)")
    if min(steps) <= 0:
        raise ValueError(f"step must be positive, got {step!r}.")
    return steps


def grid_shape(limits: Any, step: Any, shape: Any) -> tuple[int, int]:
    """The (rows, columns) that the arguments mean, found without making any array."""
    ranges = _ranges(limits)
    if step is not None:
        if shape is not None:
            raise ValueError(
                f"Give step or shape, not both: got step={step!r} and shape={shape!r}."
            )
        columns, rows = (
            math.ceil(min((b - a) / size, 1e30))
            for (a, b), size in zip(ranges, _steps(step), strict=True)
        )
        return rows, columns
    shape = (1000, 1000) if shape is None else shape
    if np.shape(shape) != (2,):
        raise ValueError(f"shape must be (rows, columns), got {shape!r}.")
    return check_count(shape[0], "shape[0]"), check_count(shape[1], "shape[1]")


def axis_values(limits: Any, step: Any, shape: tuple[int, int], *, narrow: bool) -> list[Array]:
    """The float64 xs and ys. If `narrow`, they will be returned as float32, and so fit it."""
    if step is None:
        axes = [
            np.linspace(a, b, count)
            for (a, b), count in zip(_ranges(limits), shape[::-1], strict=True)
        ]
    else:
        axes = [
            np.arange(a, b, size)
            for (a, b), size in zip(_ranges(limits), _steps(step), strict=True)
        ]
    return [axis.astype(np.float32).astype(np.float64) if narrow else axis for axis in axes]
