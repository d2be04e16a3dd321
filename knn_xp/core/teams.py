"""Runs tasks on as many threads as the caller may use, and stops them together."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple, TypeVar

import joblib
import numpy as np
from threadpoolctl import ThreadpoolController

from knn_xp.core.arrays import HOST, Place
from knn_xp.core.crew import Crew, disband, own_crew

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
