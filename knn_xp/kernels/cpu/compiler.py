"""Compiles a kernel on its first call, and keeps the machine code on disk."""

import hashlib
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba.core.codegen import get_host_cpu_features

from knn_xp.kernels.scalars import OPTIONS

_named = numba.config.CPU_FEATURES
# What the processor that Numba compiles for can do, such as "+avx2".
FEATURES = (get_host_cpu_features() if _named is None else _named).split(",")
_lock = threading.Lock()


@cache
def _source_digest() -> str:
    package = Path(__file__).parents[2]
    files = sorted([*package.glob("core/*.py"), *package.glob("kernels/**/*.py")])
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _describe(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """What decides the arguments' compiled types. The flags are those for order and writing."""
    return type(values).__name__, *[
        (value.dtype.num, value.ndim, value.flags.num & 0x401)
        if type(value) is np.ndarray
        else _describe(value)
        if isinstance(value, tuple)
        else type(value).__name__
        for value in values
    ]


def frozen(array: np.ndarray) -> np.ndarray:
    """A read-only view, so that writable and read-only inputs share their compiled code."""
    view = array.view(np.ndarray)
    view.flags.writeable = False
    return view


def kernel(function: Any) -> Callable[..., Any]:
    """Decorates a function that Python calls.

    Numba's cache watches only the defining file, and processes that add different signatures to
    one function's index at once can corrupt it. So each signature of each version of the whole
    source is cached under a name of its own.
    """
    variants: dict[Any, Any] = {}

    def variant(signature: Any) -> Any:
        twin = FunctionType(function.__code__, function.__globals__)
        identity = repr((_source_digest(), signature, numba.config.BOUNDSCHECK))
        twin.__qualname__ = (
            f"{function.__name__}_{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
        )
        compiled = numba.njit(twin, nogil=True, no_cfunc_wrapper=True, **OPTIONS)
        with suppress(RuntimeError):  # No folder is writable, so each process compiles anew.
            compiled.enable_caching()
        return compiled

    @wraps(function)
    def call(*args: Any) -> Any:
        signature = _describe(args)
        if signature not in variants:
            with _lock:
                variants.setdefault(signature, variant(signature))
        return variants[signature](*args)

    return call
