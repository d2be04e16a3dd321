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

from knn_xp.kernels.scalars import OPTIONS

_lock = threading.Lock()


@cache
def _source_digest() -> str:
    package = Path(__file__).parents[2]
    files = sorted([*package.glob("core/*.py"), *package.glob("kernels/**/*.py")])
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _describe(value: Any) -> Any:
    """What decides an argument's compiled type."""
    if isinstance(value, np.ndarray):
        return value.dtype.char, value.ndim, value.flags.c_contiguous, value.flags.writeable
    if isinstance(value, tuple):
        return type(value).__name__, *map(_describe, value)
    return "float" if isinstance(value, float) else type(value).__name__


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
