"""Times knn_xp beside its peers: in one process, interleaved, after a warm-up."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from statistics import geometric_mean, median
from typing import Any

import numpy as np

from tests import reference

ROUNDS = 5
# Seconds of calls before timing. Repeated small jobs move to the kernels within about this long.
WARM_UP = 0.4


@dataclass
class Workload:
    """`check` gets our result and raises if it is wrong. `wait` lets a device finish."""

    name: str
    target: float | None
    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]]
    check: Callable[[Any], None]
    wait: Callable[[], None] = field(default=lambda: None)


@dataclass
class Result:
    name: str
    target: float | None
    ours: float
    peer: str
    theirs: float

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours

    def __str__(self) -> str:
        missed = " (missed)" if self.target and self.ratio < self.target else ""
        target = f"{self.target:g}x{missed}" if self.target else ""
        peer = f"{self.peer} {seconds(self.theirs)}"
        return f"| {self.name} | {seconds(self.ours)} | {peer} | {self.ratio:.2f}x | {target} |"


HEADER = "| Workload | knn_xp | Fastest peer | Ratio | Target |\n|---|---|---|---|---|"


def seconds(value: float) -> str:
    return f"{value:.3g} s" if value >= 1 else f"{value * 1e3:.3g} ms"


def measure(call: Callable[[], Any], wait: Callable[[], None] = lambda: None) -> float:
    """The time of one call, averaged over 30 ms if it is shorter than that."""
    time.sleep(0.1)  # Thread pools spin for a while after their last job.
    wait()
    calls, start = 0, time.perf_counter()
    while calls == 0 or time.perf_counter() - start < 0.03:
        call()
        wait()
        calls += 1
    return (time.perf_counter() - start) / calls


def race(workload: Workload, rounds: int = ROUNDS) -> Result:
    """The median of each contestant's rounds. Peers far behind after two calls take no more."""
    workload.check(workload.ours())
    spent = 0.0
    while spent < WARM_UP:  # At least four calls, however long one takes to compile.
        start = time.perf_counter()
        workload.ours()
        spent += min(time.perf_counter() - start, WARM_UP / 4)
    first = {name: measure(call, workload.wait) for name, call in workload.peers.items()}
    near = [name for name in first if first[name] < 2 * min(first.values()) + 0.3]
    second = {name: measure(workload.peers[name], workload.wait) for name in near}
    calls = {
        name: workload.peers[name] for name in near if second[name] < 1.5 * min(second.values())
    }
    calls["ours"] = workload.ours
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds if min(second.values()) < 3 else 1):
        for name, call in calls.items():
            times[name].append(measure(call, workload.wait))
    medians = {name: median(each) for name, each in times.items()}
    ours, peer = medians.pop("ours"), min(medians, key=medians.get)
    return Result(workload.name, workload.target, ours, peer, medians[peer])


def summary(results: Iterable[Result]) -> str:
    ordered = sorted(results, key=lambda result: result.ratio)
    mean = geometric_mean(result.ratio for result in ordered)
    return "\n".join([HEADER, *map(str, ordered), "", f"Geometric mean: {mean:.2f}x"])


def neighbours_check(
    X: np.ndarray, queries: np.ndarray, k: int, fetch: Any = np.asarray, **metric: Any
) -> Callable[[Any], None]:
    """Compares a sample of (distances, rows) with the float64 reference, by equality."""

    def check(result: Any) -> None:
        count = int(np.clip(2**25 // X.size, 2, 20))
        for query in np.unique(np.linspace(0, len(queries) - 1, count).astype(int)).tolist():
            parts = np.array_split(X, 1 + X.size // 2**17)
            keys = np.concatenate(
                [reference.keys(queries[query, None], part, **metric)[0] for part in parts]
            )
            rows = np.argsort(keys, kind="stable")[:k]
            distances, found = (fetch(array[query]) for array in result)
            np.testing.assert_array_equal(found, rows)
            np.testing.assert_array_equal(
                distances, reference.root(keys[rows], **metric).astype(distances.dtype)
            )

    return check
