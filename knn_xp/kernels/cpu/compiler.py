"""Compiles a kernel on its first call, and keeps the machine code on disk."""

import ctypes
import gc
import hashlib
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
from llvmlite.binding import add_symbol
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from knn_xp.core.arrays import Array
from knn_xp.kernels.scalars import OPTIONS

_named = numba.config.CPU_FEATURES
# What the processor that Numba compiles for can do, such as "+avx2".
FEATURES = (get_host_cpu_features() if _named is None else _named).split(",")
KERNEL = {"nogil": True, "no_cfunc_wrapper": True, **OPTIONS}
_lock = threading.Lock()
_unlinked: list[tuple[Any, Any]] = []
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


def _compiled(function: Any, signature: Any) -> Any:
    """One signature of a function, from the disk if it is there.

    Numba's cache watches only the defining file, and processes that add different signatures to
    one function's index at once can corrupt it. So each signature of each version of the whole
    source is cached under a name of its own.
    """
    twin = FunctionType(function.__code__, function.__globals__)
    twin.__qualname__ = _name(function, signature)
    _twins.append(compiled := numba.njit(twin, **KERNEL))
    with suppress(RuntimeError):  # No folder is writable, so each process compiles anew.
        compiled.enable_caching()
    compiled.compile(signature)
    return compiled.overloads[signature]


def _name(function: Any, signature: Any) -> str:
    identity = repr((_source_digest(), str(signature), numba.config.BOUNDSCHECK))
    return f"{function.__name__}_{hashlib.sha256(identity.encode()).hexdigest()[:16]}"


@contextmanager
def _uncollected() -> Iterator[None]:
    """The compiler makes so many objects that looking for garbage would add a tenth to its time."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def kernel(function: Any) -> Callable[..., Any]:
    """Decorates a function that Python calls."""
    dispatcher = numba.njit(function, **KERNEL)

    def compile_or_load(signature: Any) -> Any:
        with _lock, _uncollected():
            while _unlinked:
                routine, arguments = _unlinked[0]
                code = _compiled(routine, arguments)
                address = code.library.get_pointer_to_function(code.fndesc.mangled_name)
                add_symbol(_name(routine, arguments), address)
                del _unlinked[0]
            if signature not in dispatcher.overloads:
                dispatcher.add_overload(_compiled(function, signature))
        return dispatcher.overloads[signature].entry_point

    dispatcher.compile = compile_or_load
    return dispatcher


def linked(function: Any, *signatures: Any) -> Any:
    """A function of four arguments that kernels call by name, as in a shared library.

    Numba would otherwise optimise it again within each caller, and within each of their callers.
    The type of the first argument picks the signature.
    """
    _unlinked.extend((function, signature.args) for signature in signatures)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        convention, kinds = context.call_conv, (signature.return_type, signature.args)
        callee = cgutils.get_or_insert_function(
            builder.module, convention.get_function_type(*kinds), _name(function, signature.args)
        )
        status, result = convention.call_function(builder, callee, *kinds, args)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return result

    def call(typing: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
        return next(((own, lower) for own in signatures if own.args[0] == first), None)

    return intrinsic(call)
