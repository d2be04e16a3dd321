"""How much memory a block may use, and whether a result fits at all."""

import math

from knn_xp.core.arrays import Place
from knn_xp.core.config import setting
from knn_xp.core.teams import threads

MIB = 2**20


def free_bytes(place: Place) -> int:
    """The memory that new arrays can take. Libraries that cannot tell report failure themselves."""
    if place.library == "cupy":
        import cupy

        with place.active():
            return place.device.mem_info[0] + cupy.get_default_memory_pool().free_bytes()
    if place.library == "torch" and place.cuda_index is not None:
        return place.xp.cuda.mem_get_info(place.device)[1]
    import psutil

    return psutil.virtual_memory().available


def budget(place: Place, *, whole: bool = False) -> int:
    """The bytes of scratch space that each thread of the current call, or the whole, may use."""
    allowed = int(setting("working_memory") * MIB)
    if place.library == "cupy":
        return min(allowed, free_bytes(place) // 2)
    return allowed if whole else allowed // threads(place, shared=True)


def fitting(place: Place, bytes_each: float, on_host: float = math.inf) -> int:
    """How many items fit one thread's budget; on the host at most `on_host`, for its caches."""
    count = budget(place) / max(bytes_each, 1)
    return max(1, int(min(count, on_host) if place.shares_host_memory else count))


def require_room(what: str, shape: tuple[int, ...], itemsize: int, place: Place) -> None:
    """Refuse a result that cannot fit, before any work is done for it."""
    size = math.prod(shape) * itemsize
    if size > 64 * MIB and size > (free := free_bytes(place)):
        raise MemoryError(
            f"{what}, of shape {shape}, would take {size / 2**30:,.1f} GiB, "
            f"and only {free / 2**30:,.1f} GiB of memory is free."
        )
