"""Compiles a kernel on its first call, and keeps the machine code on disk."""

import ctypes
import hashlib
import math
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba.core.codegen import get_host_cpu_features

from knn_xp.core.arrays import Array
from knn_xp.kernels.scalars import OPTIONS

_named = numba.config.CPU_FEATURES
# What the processor that Numba compiles for can do, such as "+avx2".
FEATURES = (get_host_cpu_features() if _named is None else _named).split(",")
_lock = threading.Lock()
_twins: list[Any] = []  # They own the machine code.


@cache
def _source_digest() -> str:
    package = Path(__file__).parents[2]
    files = sorted([*package.glob("core/*.py"), *package.glob("kernels/**/*.py")])
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def frozen(array: np.ndarray) -> np.ndarray:
    """A read-only view, so that writable and read-only inputs share their compiled code."""
    view = array.view(np.ndarray)
    view.setflags(write=False)
    return view


def aligned(shape: tuple[int, ...], dtype: Any) -> Array:
    """An empty array that starts on a cache line, so that no vector load straddles two."""
    raw = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(
        shape, dtype, raw, -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % 64
    )


def kernel(function: Any) -> Callable[..., Any]:
    """Decorates a function that Python calls.

    Numba's cache watches only the defining file, and processes that add different signatures to
    one function's index at once can corrupt it. So each signature of each version of the whole
    source is cached under a name of its own.
    """
    options = {"nogil": True, "no_cfunc_wrapper": True, **OPTIONS}
    dispatcher = numba.njit(function, **options)

    def compile_twin(signature: Any) -> Any:
        twin = FunctionType(function.__code__, function.__globals__)
        identity = repr((_source_digest(), str(signature), numba.config.BOUNDSCHECK))
        digest = hashlib.sha256(identity.encode()).hexdigest()
        twin.__qualname__ = f"{function.__name__}_{digest[:16]}"
        compiled = numba.njit(twin, **options)
        with suppress(RuntimeError):  # No folder is writable, so each process compiles anew.
            compiled.enable_caching()
        with _lock:
            if signature not in dispatcher.overloads:
                compiled.compile(signature)
                dispatcher.add_overload(compiled.overloads[signature])
                _twins.append(compiled)
        return dispatcher.overloads[signature].entry_point

    dispatcher.compile = compile_twin
    return dispatcher
