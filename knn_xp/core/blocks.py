"""Runs work in blocks, on as many threads as the caller may use."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

import array_api_compat as compat
import joblib
import numpy as np
from threadpoolctl import ThreadpoolController

from knn_xp.core.arrays import HOST, Array, Place, namespace, place_of
from knn_xp.core.crew import Crew, disband, own_crew
from knn_xp.core.progress import Progress

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Team(NamedTuple):
    """The threads that work on one batch of tasks."""

    crew: Crew
    total: int  # how many the whole call may use
    each: int  # how many of those one task may use
    stops: tuple[threading.Event, ...]  # its own, and those of the teams that it is part of

    @classmethod
    def of(cls, workers: int) -> "_Team":
        crew, total, each, stops = _team.get() or (own_crew(), threads(HOST), threads(HOST), ())
        return cls(crew, total, max(1, each // workers), (threading.Event(), *stops))


_team: ContextVar[_Team | None] = ContextVar("knn_xp_team", default=None)
n_jobs_in_force: ContextVar[int | None] = ContextVar("knn_xp_n_jobs", default=None)
_cores = cache(joblib.cpu_count)
_AS_IT_IS = nullcontext()


@cache
def _blas() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def threads(place: Place, *, shared: bool = False) -> int:
    """How many threads the caller may start or, if `shared`, how many share the call's memory."""
    if team := _team.get():
        return team.total if shared else team.each if place.xp is np else 1
    if place.xp is not np:
        return 1
    if (n_jobs := n_jobs_in_force.get()) is not None:
        return n_jobs if n_jobs > 0 else max(1, _cores() + 1 + n_jobs)
    # joblib and Dask tell their workers how many cores are theirs through this variable.
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(_cores(), int(limit))) if limit.isdigit() else _cores()


def using(n_jobs: int | None) -> AbstractContextManager[None]:
    """Apply an estimator's `n_jobs` to the calls within."""
    return _AS_IT_IS if n_jobs is None else _in_force(n_jobs)


@contextmanager
def _in_force(n_jobs: int) -> Iterator[None]:
    token = n_jobs_in_force.set(n_jobs)
    try:
        yield
    finally:
        n_jobs_in_force.reset(token)


def checkpoint() -> None:
    """Give up if another thread of this call has failed or was interrupted."""
    if (team := _team.get()) and any(map(threading.Event.is_set, team.stops)):
        raise CancelledError


class _SerialBlas:
    """Holds BLAS to one thread while any of our teams runs, so that cores are not shared twice."""

    def __init__(self) -> None:
        self.lock, self.holders = threading.Lock(), 0

    def __enter__(self) -> None:
        with self.lock:
            if not self.holders:
                self.usual = [library.num_threads for library in _blas()]
                for library in _blas():
                    library.set_num_threads(1)
            self.holders += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.holders -= 1
            if not self.holders:
                for library, count in zip(_blas(), self.usual, strict=True):
                    library.set_num_threads(count)


serial_blas = _SerialBlas()


def run(task: Callable[[Item], Result], items: Sequence[Item], workers: int) -> list[Result]:
    """`task` of every item, on the calling thread and up to `workers - 1` others."""
    workers = min(workers, len(items))
    results: list[Any] = [None] * len(items)
    queue = iter(range(len(items)))

    def drain() -> None:
        for position in queue:
            checkpoint()
            results[position] = task(items[position])

    if workers <= 1:
        drain()
        return results
    team, errors = _Team.of(workers), []

    def work() -> None:
        _team.set(team)
        try:
            drain()
        except BaseException as error:
            errors.append(error)  # The first is the cause, and any others are cancellations.
            team.stops[0].set()

    with serial_blas:
        try:
            team.crew.share(work, workers - 1)
            if errors:
                raise errors[0]
        except BaseException:
            team.stops[0].set()
            if _team.get() is None:
                disband()
            raise
    return results


def spans(count: int, size: int) -> list[slice]:
    """Consecutive slices of `size` that cover range(count)."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def even_size(count: int, most: int, workers: int) -> int:
    """A block size of at most `most` that gives each worker an equal share."""
    blocks = -(-count // most)
    return -(-count // (-(-blocks // workers) * workers))


def map_rows(
    function: Callable[[slice], Sequence[Array]],
    count: int,
    size: int,
    workers: int,
    unit: str | None = None,
) -> tuple[Array, ...]:
    """Stack the arrays that `function` gives for each span of rows. A `unit` shows progress."""
    if size >= count:
        return tuple(function(slice(0, count)))
    outputs: list[Array] = []
    lock = threading.Lock()

    def store(span: slice) -> Sequence[Array]:
        parts = function(span)
        progress.advance(span.stop - span.start)
        if compat.is_jax_array(parts[0]):
            return parts
        with lock:
            if not outputs:
                outputs.extend(_stretched(part, count) for part in parts)
        for output, part in zip(outputs, parts, strict=True):
            output[span, ...] = part
        return ()

    with Progress(count, unit) as progress:
        immutable = run(store, spans(count, size), workers)
    return tuple(outputs or (namespace(p[0]).concat(p) for p in zip(*immutable, strict=True)))


def row_numbers(place: Place, n: int) -> Array:
    """`arange`, which is slow enough on fresh memory to hold up many threads."""
    if n < 2**19 or (workers := threads(place)) < 4:
        return place.arange(n)
    return map_rows(lambda span: (place.arange(span.start, span.stop),), n, 2**16, workers)[0]


def end_to_end(parts: Sequence[Array]) -> Array:
    """`concat`, which on the host copies large parts on threads."""
    if len(parts) == 1:
        return parts[0]
    starts = [0, *accumulate(part.shape[0] for part in parts)]
    if (xp := namespace(parts[0])) is not np or starts[-1] < 2**17 or parts[0].dtype == object:
        return xp.concat(parts)
    whole = _stretched(parts[0], starts[-1])
    places = np.split(whole, starts[1:-1])
    run(lambda i: np.copyto(places[i], parts[i]), range(len(parts)), threads(HOST))
    return whole


def _stretched(part: Array, count: int) -> Array:
    xp, device = place_of(part)
    return xp.empty((count, *part.shape[1:]), dtype=part.dtype, device=device)
