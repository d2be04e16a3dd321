"""A progress bar that costs nothing until a call has taken a while."""

import sys
import threading
import time
from contextvars import ContextVar
from typing import Any, Self

from knn_xp.core.config import setting

DELAY = 2.0
_counting = ContextVar("knn_xp_progress", default=False)


class Progress:
    """Counts finished work from any thread. It never shows with no `unit`, or within another."""

    def __init__(self, total: int, unit: str | None) -> None:
        mode = setting("progress")
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self.unit = None if _counting.get() else unit
        self.wanted = self.unit is not None and (watched if mode == "auto" else mode)
        self.due = time.monotonic() + (DELAY if mode == "auto" else 0)
        self.total, self.done = total, 0
        self.bar: Any = None
        self.lock = threading.Lock()

    def advance(self, amount: int) -> None:
        if not self.wanted:
            return
        with self.lock:
            self.done += amount
            if self.bar is not None:
                self.bar.update(amount)
            elif time.monotonic() >= self.due:
                from tqdm.auto import tqdm

                # tqdm's monitor thread would outlive the call.
                unmonitored = type("Bar", (tqdm,), {"monitor_interval": 0})
                self.bar = unmonitored(
                    total=self.total, initial=self.done, unit=f" {self.unit}", unit_scale=True
                )

    def __enter__(self) -> Self:
        self.token = _counting.set(_counting.get() or self.unit is not None)
        return self

    def __exit__(self, *error: object) -> None:
        _counting.reset(self.token)
        if self.bar is not None:
            self.bar.close()
