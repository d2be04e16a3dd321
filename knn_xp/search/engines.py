"""Decides whether a job runs on the Array API core, the CPU kernels or the CUDA kernels."""

from collections import defaultdict
from typing import Literal, TypeAlias

import numpy as np

from knn_xp.core.arrays import Place, has_cuda_kernels
from knn_xp.core.config import setting

Engine: TypeAlias = Literal["core", "cpu", "cuda"]

# About the seconds that it takes to import Numba and load a kernel from disk, to load another,
# and for the core to answer the smallest call.
FIRST_KERNEL, ANOTHER_KERNEL, CALL = 0.3, 0.02, 1e-4
_loaded: set[Engine] = set()
_seconds_on_core: defaultdict[object, float] = defaultdict(float)


def kernels_for(place: Place) -> Engine:
    """The engine that a large job would get."""
    if setting("compiled") is False:
        return "core"
    if place.xp is np:
        return "cpu"
    return "cuda" if place.library == "cupy" and has_cuda_kernels() else "core"


def engine_for(place: Place, kernels: tuple[object, ...], seconds: float) -> Engine:
    """The engine for a job that needs these kernels and would take about `seconds` on the core.

    Small jobs never pay for a compiler. But a process that has spent as long on them as loading
    the kernels takes is doing one large job, and from then on uses the kernels for all of it.
    """
    engine = kernels_for(place)
    if engine == "core" or setting("compiled") is True:
        return engine
    loaded = engine in _loaded
    _seconds_on_core[engine, kernels] += seconds + CALL * loaded
    if _seconds_on_core[engine, kernels] < ANOTHER_KERNEL:
        return "core"
    if not loaded and sum(list(_seconds_on_core.values())) < FIRST_KERNEL:
        return "core"
    _loaded.add(engine)
    return engine
