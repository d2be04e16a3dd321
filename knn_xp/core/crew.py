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
    disband()


class _Crew:
    def __init__(self) -> None:
        self.jobs: SimpleQueue[Any] = SimpleQueue()
        self.helpers: list[threading.Thread] = []
        self.dismiss = weakref.finalize(self, self.jobs.put, None)

    def hire(self, count: int) -> None:
        while len(self.helpers) < count:
            helper = threading.Thread(None, _serve, "knn_xp", (self.jobs,), daemon=True)
            self.helpers.append(helper)
            helper.start()


def disband() -> None:
    """End the calling thread's helpers. `join` would fail on one whose start Ctrl-C cut short."""
    if (crew := vars(_own).pop("crew", None)) is None:
        return
    crew.dismiss()
    patience = time.monotonic() + 1  # For a thread that may never begin.
    for helper in crew.helpers:
        while helper in threading.enumerate() and (helper.ident or time.monotonic() < patience):
            time.sleep(0.0002)


def _take_turn(turn: Any, work: Callable[[], None]) -> None:
    if turn.acquire(blocking=False):
        work()
        turn.release()


def share(work: Callable[[], None], helpers: int) -> None:
    """Do `work`, which must not raise, here and on each helper that wakes before it is over."""
    crew = _own.crew = vars(_own).get("crew") or _Crew()
    crew.hire(helpers)
    turns = [threading.Lock() for _ in range(helpers)]
    for turn in turns:
        crew.jobs.put(partial(copy_context().run, _take_turn, turn, work))
    copy_context().run(work)
    for turn in turns:
        turn.acquire()


if os.name == "posix":
    os.register_at_fork(before=disband)
