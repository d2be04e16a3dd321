"""Decides whether a job runs on the Array API core, the CPU kernels or the CUDA kernels."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Literal, TypeAlias

import numpy as np

from knn_xp.core.arrays import Place, has_cuda_kernels
from knn_xp.core.config import setting

Engine: TypeAlias = Literal["core", "cpu", "cuda"]

# About what it takes to import Numba and load a kernel from disk.
WORTH_COMPILING = 0.3
_seconds_on_core: defaultdict[Hashable, float] = defaultdict(float)


def kernels_for(place: Place) -> Engine:
    """The engine that a large job would get."""
    if setting("compiled") is False:
        return "core"
    if place.xp is np:
        return "cpu"
    return "cuda" if place.library == "cupy" and has_cuda_kernels() else "core"


def engine_for(place: Place, kernels: Hashable, seconds: float) -> Engine:
    """The engine for a job that needs these kernels and would take about `seconds` on the core.

    Small jobs never pay for a compiler. But a process that has spent as long on them as loading
    the kernels takes is doing one large job, and from then on uses the kernels for all of it.
    """
    engine = kernels_for(place)
    if engine == "core" or setting("compiled") is True:
        return engine
    _seconds_on_core[engine, kernels] += seconds
    return engine if _seconds_on_core[engine, kernels] >= WORTH_COMPILING else "core"
