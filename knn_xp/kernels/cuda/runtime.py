"""Everything that needs a real card: launching on CuPy's stream, and the cuBLAS product."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import cuda

from knn_xp.core.arrays import Array

# numba-cuda warns about a smaller grid. Kernels return at once from blocks that have no work.
FEWEST_BLOCKS = 128
_compiled = cache(cuda.jit)


def _viewed(value: Any) -> Any:
    """Numba's view of each CuPy array in an argument. Both use one stream, so none waits."""
    if isinstance(value, tuple):
        return type(value)(*map(_viewed, value))
    is_array = hasattr(value, "__cuda_array_interface__")
    return cuda.as_cuda_array(value, sync=False) if is_array else value


def launch(kernel: Callable[[Any], None], blocks: int, threads: int, arguments: Any) -> None:
    """Queue a kernel, which takes one named tuple, on CuPy's current device and stream."""
    import cupy

    # Numba adopts the context that is active, and CuPy has made its current device's so.
    stream = cuda.external_stream(cupy.cuda.get_current_stream().ptr)
    _compiled(kernel)[max(blocks, FEWEST_BLOCKS), threads, stream](_viewed(arguments))


def product(queries: Array, rows: Array) -> Array:
    """float16 (m, d) times the transpose of (n, d), on tensor cores, summed and kept in float32."""
    import cupy
    from cupy_backends.cuda.api.runtime import CUDA_R_16F, CUDA_R_32F
    from cupy_backends.cuda.libs import cublas

    queries, rows = cupy.ascontiguousarray(queries), cupy.ascontiguousarray(rows)
    (m, d), n = queries.shape, rows.shape[0]
    out, one, zero = cupy.empty((m, n), np.float32), np.ones(1, np.float32), np.zeros(1, np.float32)
    # cuBLAS reads columns first, so to it the operands are (d, n) and (d, m), and `out` is (n, m).
    cublas.gemmEx(
        cupy.cuda.device.get_cublas_handle(), cublas.CUBLAS_OP_T, cublas.CUBLAS_OP_N, n, m, d,
        one.ctypes.data, rows.data.ptr, CUDA_R_16F, d, queries.data.ptr, CUDA_R_16F, d,
        zero.ctypes.data, out.data.ptr, CUDA_R_32F, n,
        cublas.CUBLAS_COMPUTE_32F, cublas.CUBLAS_GEMM_DEFAULT,
    )  # fmt: skip
    return out
