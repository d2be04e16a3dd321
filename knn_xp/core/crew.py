"""Helper threads that sleep between calls, since waking one is far quicker than starting one.

Each calling thread has a crew of its own, which ends when that thread ends, forks or fails.
"""

import os
import threading
import time
import weakref
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any

_own = threading.local()


def _serve(jobs: SimpleQueue[Any]) -> None:
    while job := jobs.get():
        job()
        del job  # It holds the caller's arrays.
    jobs.put(None)


def _take_turn(turn: Any, work: Callable[[], None]) -> None:
    if turn.acquire(blocking=False):
        work()
        turn.release()


class Crew:
    def __init__(self) -> None:
        self.jobs: SimpleQueue[Any] = SimpleQueue()
        self.helpers: list[threading.Thread] = []
        self.lock, self.wanted = threading.Lock(), 0
        weakref.finalize(self, self.jobs.put, None).atexit = False

    def share(self, work: Callable[[], None], count: int) -> None:
        """Do `work` here and on `count` helpers, or those of them that wake before it is over.

        It must not raise. It may share work of its own with the same crew.
        """
        with self.lock:
            self.wanted += count
            while len(self.helpers) < self.wanted:
                helper = threading.Thread(None, _serve, "knn_xp", (self.jobs,), daemon=True)
                self.helpers.append(helper)
                helper.start()
        turns = [threading.Lock() for _ in range(count)]
        for turn in turns:
            self.jobs.put(partial(copy_context().run, _take_turn, turn, work))
        copy_context().run(work)
        for turn in turns:
            turn.acquire()
        with self.lock:
            self.wanted -= count


def own_crew() -> Crew:
    if not hasattr(_own, "crew"):
        _own.crew = Crew()
    return _own.crew


def disband() -> None:
    """End the calling thread's helpers. `join` would fail on one whose start Ctrl-C cut short."""
    if (crew := vars(_own).pop("crew", None)) is None:
        return
    crew.jobs.put(None)
    patience = time.monotonic() + 1  # For a thread that may never begin.
    for helper in crew.helpers:
        while helper in threading.enumerate() and (helper.ident or time.monotonic() < patience):
            time.sleep(0.0002)


if os.name == "posix":
    os.register_at_fork(before=disband)
