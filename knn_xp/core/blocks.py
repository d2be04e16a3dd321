"""Runs work in blocks on short-lived threads, which keeps it safe to fork and to interrupt."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any, NamedTuple, TypeVar

import array_api_compat as compat
import joblib
import numpy as np
from threadpoolctl import ThreadpoolController

from knn_xp.core.arrays import Array, Place, namespace, place_of
from knn_xp.core.progress import Progress

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Team(NamedTuple):
    """The threads that one call has running."""

    size: int
    stop: threading.Event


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
        return team.size if shared else 1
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
    if (team := _team.get()) and team.stop.is_set():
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
    team, errors = _Team(workers, threading.Event()), []

    def work() -> None:
        _team.set(team)
        try:
            drain()
        except BaseException as error:
            errors.append(error)  # The first is the cause, and any others are cancellations.
            team.stop.set()

    # An executor loses track of a thread whose start is interrupted, and would leave it running.
    helpers = [
        threading.Thread(target=copy_context().run, args=(work,)) for _ in range(workers - 1)
    ]
    with serial_blas:
        try:
            for helper in helpers:
                helper.start()
            copy_context().run(work)
            for helper in helpers:
                helper.join()
        finally:
            team.stop.set()
            _outlast(helpers)
    if errors:
        raise errors[0]
    return results


def _outlast(helpers: list[threading.Thread]) -> None:
    """Wait for threads to end. `join` cannot, once Ctrl-C has cut short it or their start."""
    patience = time.monotonic() + 1  # For a thread that may never begin.
    for helper in helpers:
        while helper in threading.enumerate() and (helper.ident or time.monotonic() < patience):
            time.sleep(0.001)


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


def _stretched(part: Array, count: int) -> Array:
    xp, device = place_of(part)
    return xp.empty((count, *part.shape[1:]), dtype=part.dtype, device=device)
