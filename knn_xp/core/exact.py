"""The operations that round alike on every backend.

IEEE 754 fixes the result of + - * / and sqrt, but array libraries do not always call them.
Exact code uses only +, -, abs, comparisons and these functions: never `sum`, `**` or a `jit`.
The kernels give each function a meaning for scalars and SIMD vectors too, so a formula written
with them runs unchanged on arrays, on the CPU and on CUDA.
"""

import array_api_compat as compat
import numpy as np

from knn_xp.core.arrays import Array, namespace, place_of


def widen(array: Array) -> Array:
    """The same values as float64."""
    if isinstance(array, np.ndarray):
        return array.astype(np.float64, copy=False)
    xp = namespace(array)
    wide = xp.astype(array, xp.float64, copy=False)
    if array.dtype != xp.float32 or not (compat.is_cupy_array(array) or compat.is_jax_array(array)):
        return wide
    # These two flush subnormal float32 to zero, so such values are rebuilt from their bits.
    bits = array.view(xp.int32)
    magnitude = bits & 0x7FFFFFFF
    tiny = xp.astype(xp.where(bits < 0, -magnitude, magnitude), xp.float64) * 2.0**-149
    return xp.where(magnitude < 0x00800000, tiny, wide)


def feature(points: Array, index: int) -> Array:
    """One coordinate of float64 points whose first axis is the features."""
    return points[index, ...]


def multiply(a: Array, b: Array) -> Array:
    """A product that is rounded before anything is added to it."""
    return a * b


def divide(a: Array, b: Array) -> Array:
    """A true quotient. PyTorch and JAX multiply by a reciprocal unless both sides are full."""
    array = b if isinstance(a, int | float) else a
    if isinstance(array, np.ndarray | np.generic | int | float):
        return a / b
    xp, device = place_of(array)
    a, b = xp.broadcast_arrays(*(xp.asarray(x, dtype=xp.float64, device=device) for x in (a, b)))
    return a / b


def sqrt(a: Array) -> Array:
    """A correctly rounded root. PyTorch's own is not, on the CPU."""
    if type(a) is np.ndarray:
        return np.sqrt(a)
    place = place_of(a)
    if place.library == "torch" and place.shares_host_memory:
        return place.xp.asarray(np.sqrt(a.numpy()))
    return place.xp.sqrt(a)


def power(a: Array, exponent: float) -> Array:
    """A fractional power: the one operation here that agrees only to rounding."""
    return a**exponent


def maximum(a: Array, b: Array) -> Array:
    """The larger of an array and an array or number."""
    return namespace(a).maximum(a, b)


def minimum(a: Array, b: Array) -> Array:
    """The smaller of an array and an array or number."""
    return namespace(a).minimum(a, b)


def where(condition: Array, a: Array, b: Array) -> Array:
    """A choice between an array and an array or number."""
    return namespace(condition).where(condition, a, b)


def indicator(condition: Array) -> Array:
    """1.0 where `condition` holds, and 0.0 elsewhere."""
    xp = namespace(condition)
    return xp.astype(condition, xp.float64)


def ordered_sum(values: Array) -> Array:
    """The sum over axis 1, from first to last."""
    if isinstance(values, np.ndarray) and values.shape[0] < 16 * values.shape[1]:
        return np.add.accumulate(values, axis=1)[:, -1]
    total = values[:, 0, ...]
    for position in range(1, values.shape[1]):
        total = total + values[:, position, ...]
    return total
