"""How far a job could spread over 64 threads, judged on any machine.

Run with `python -m benchmarks.many_cores`. Each job is planned for 64 threads, but its tasks run
one at a time and are timed. Its critical path is the time outside tasks, plus the time that each
batch of them would take if a free thread took the next. That finds serial steps and uneven
shares; it cannot see threads contend for memory or for Python's lock.
"""

import heapq
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from time import perf_counter
from typing import Any
from unittest import mock

import numpy as np

import knn_xp
from benchmarks import data
from benchmarks.search import size
from benchmarks.timing import seconds
from knn_xp.core import teams

THREADS = 64
JOBS = [
    ("normal", 10**7, 3, 10**7, "euclidean"),
    ("normal", 10**7, 3, 10**5, "euclidean"),
    ("normal", 10**6, 128, 5000, "euclidean"),
    ("normal", 10**6, 128, 200, "euclidean"),
    ("patches", 300_000, 192, 50_000, "euclidean"),
    ("clusters", 2 * 10**6, 32, 50_000, "euclidean"),
    ("duplicates", 4 * 10**6, 32, 5000, "euclidean"),
    ("normal", 10**6, 32, 5000, "manhattan"),
    ("normal", 4 * 10**6, 3, 10**6, "cosine"),
]


@contextmanager
def one_at_a_time(overlaps: list[float]) -> Iterator[None]:
    """Within it, each batch of tasks notes how many seconds its threads would have saved."""
    real = teams.run

    def run(task: Callable[[Any], Any], items: Any, workers: int) -> list[Any]:
        if (workers := min(workers, len(items))) < 2:
            return real(task, items, 1)
        team, results, finishes = copy_context(), [], [0.0] * workers
        team.run(teams._team.set, teams._Team.of(workers))
        for item in items:
            start, before = perf_counter(), len(overlaps)
            results.append(team.run(task, item))
            taken = perf_counter() - start - sum(overlaps[before:])
            heapq.heapreplace(finishes, finishes[0] + taken)
        overlaps.append(sum(finishes) - max(finishes))
        return results

    with ExitStack() as patches, teams.serial_blas:
        for name, module in list(sys.modules.items()):
            if name.startswith("knn_xp") and vars(module).get("run") is real:
                patches.enter_context(mock.patch.object(module, "run", run))
        yield


def critical_path(kind: str, n: int, d: int, m: int, metric: str) -> str:
    X, queries = data.draw(kind, n, d, m, np.float32)
    model, overlaps = knn_xp.NearestNeighbors(n_neighbors=10, metric=metric, n_jobs=THREADS), []
    model.fit(X).kneighbors(queries)
    start = perf_counter()
    with one_at_a_time(overlaps):
        model.fit(X).kneighbors(queries)
        work = perf_counter() - start
    path = work - sum(overlaps)
    name = f"{size(n)} x {d}, {size(m)} queries, {kind}, {metric}"
    return f"| {name} | {seconds(work)} | {seconds(path)} | {work / path:.0f}x |"


if __name__ == "__main__":
    print("| Workload | All the work | Critical path | Ratio |\n|---|---|---|---|")
    for job in JOBS:
        print(critical_path(*job), flush=True)
