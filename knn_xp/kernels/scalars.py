"""Teaches the compiler the core's formulas and bounds, so that kernels call the same source."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from knn_xp.core import embeddings, exact, formulas, quantise, tree

# Without an explicit `fastmath`, a function would inherit its first caller's.
# No kernel allocates, so reference counting is off.
OPTIONS = {"fastmath": False, "error_model": "numpy", "_nrt": False}


def implements(function: Callable[..., Any], target: str = "generic") -> Any:
    """Decorates a function that picks, from argument types, the source that `function` means."""
    return overload(
        function, jit_options={**OPTIONS, "forceinline": True}, strict=False, target=target
    )


def shared(function: Callable[..., Any]) -> Any:
    """Makes a plain function callable from kernels, on any target."""
    implements(function)(lambda *args: function)
    return function


def seldom(function: Callable[..., Any]) -> Any:
    """`shared`, but not inlined: it would crowd the registers of a loop that rarely calls it."""
    overload(function, jit_options=OPTIONS, strict=False, target="generic")(lambda *args: function)
    return function


def method(function: Callable[..., Any]) -> Any:
    """In kernels, a named tuple that is the first argument may override `function` by a method."""
    implements(function)(
        lambda own, *args: getattr(own.instance_class, function.__name__, function)
    )
    return function


def _on_scalars(
    function: Callable[..., Any], source: Callable[..., Any], target: str = "generic"
) -> None:
    def choose(*args: Any) -> Any:
        return source if not any(hasattr(arg, "lanes") for arg in args) else None

    implements(function, target)(choose)


_on_scalars(exact.multiply, lambda a, b: a * b, "cpu")
_on_scalars(exact.divide, lambda a, b: a / b)
_on_scalars(exact.sqrt, lambda a: math.sqrt(a))
_on_scalars(exact.power, lambda a, exponent: a**exponent)
_on_scalars(exact.maximum, lambda a, b: a if a > b else b)
_on_scalars(exact.minimum, lambda a, b: a if a < b else b)
_on_scalars(exact.where, lambda condition, a, b: a if condition else b)
_on_scalars(exact.indicator, lambda condition: 1.0 if condition else 0.0)


@implements(exact.feature)
def _coordinate(points: Any, index: Any) -> Any:
    if getattr(points, "ndim", None) != 1:
        return None
    if isinstance(points.dtype, types.Integer):
        return lambda points, index: points[np.uint64(index)]
    return lambda points, index: np.float64(points[np.uint64(index)])


method(formulas.key)
method(formulas.add)

for _function in (
    embeddings.unchanged,
    formulas.fold,
    formulas.cosine_from,
    quantise.code_length,
    quantise.row_terms,
    quantise.query_factor,
    quantise.score_limit,
    quantise.farthest,
    tree.gap_to_box,
):
    shared(_function)
