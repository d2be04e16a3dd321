"""Start-up, memory, Ctrl-C, growth, the kernels' limits, memory maps and Dask.

Run with `python -m benchmarks.resources [name ...]`, on Linux. Figures that need a fresh process
get one, which runs the function of this module that is named after `--child`.
"""

import os
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
from statistics import median
from typing import Any

import numpy as np
import psutil

MIB = 2**20


def child(name: str, *arguments: str, **environment: str) -> list[float]:
    command = [sys.executable, "-m", "benchmarks.resources", "--child", name, *arguments]
    output = subprocess.run(
        command, env=os.environ | environment, check=True, stdout=subprocess.PIPE
    )
    return [float(word) for word in output.stdout.split()]


def report(measure: str, result: str, beside: str = "") -> None:
    print(f"| {measure} | {result} | {beside} |", flush=True)


def timed(call: Any, *arguments: Any) -> float:
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start


def normal(n: int, d: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal((n, d), np.float32)


def _import() -> list[float]:
    __import__("sklearn.neighbors")
    return [timed(__import__, "knn_xp")]


def _first_search(d: str) -> list[float]:
    import knn_xp

    X = normal(100_000, int(d))
    first, second = (timed(knn_xp.kneighbors, X, X[:20_000]) for _ in range(2))
    return [first - second]


def start_up() -> None:
    report(
        "`import knn_xp` after `sklearn.neighbors`",
        f"{median(child('_import')[0] for _ in range(3)):.3f} s",
        "0.15 s",
    )
    for name, d in (("tree", "3"), ("filter", "32"), ("tree and the filter", "12")):
        with tempfile.TemporaryDirectory() as cache:
            cold, warm = (child("_first_search", d, NUMBA_CACHE_DIR=cache)[0] for _ in range(2))
        report(f"Compiling the {name}, once", f"{cold:.1f} s", "10 s")
        report("Loading that in a later process", f"{warm:.2f} s", "1 s")


def _memory(job: str) -> list[float]:
    """The peak beyond the result and what was held before, and what a fit and a search keep."""
    import knn_xp

    knn_xp.set_config(working_memory=64, compiled=job != "core")
    n, d, m = {"filter": (200_000, 128, 20_000), "core": (100_000, 128, 3000)}.get(job, (100, 2, 0))
    n, d, m = (10**6, 3, 3 * 10**6) if job == "tree" else (n, d, m)
    X, queries, process = normal(n, d), normal(m, d, 1), psutil.Process()

    def work(model: Any, share: float) -> np.ndarray:
        if job == "grid":
            return knn_xp.prediction_grid(model, shape=(int(20_000 * share),) * 2).values
        return model.predict(queries[: int(m * share)])

    work(
        knn_xp.KNeighborsClassifier(10).fit(X[:20_000], X[:20_000, 0] > 0), 0.1
    )  # Loads the kernels.
    empty = process.memory_info().rss
    model = knn_xp.KNeighborsClassifier(10).fit(X, X[:, 0] > 0)
    work(model, 0.1)
    fitted = process.memory_info().rss
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")  # Resets the peak.
    result = work(model, 1)
    with open("/proc/self/status") as file:
        peak = 1024 * next(int(line.split()[1]) for line in file if line.startswith("VmHWM"))
    return [(peak - fitted - result.nbytes) / MIB, (fitted - empty) / X.size]


def memory() -> None:
    jobs = {
        "filter": "200k x 128",
        "core": "100k x 128, `compiled=False`",
        "tree": "1M x 3",
        "grid": "a 20,000 x 20,000 grid",
    }
    for job, name in jobs.items():
        # Freed blocks go back to the system at once, so that what is counted is what is in use.
        scratch, kept = child("_memory", job, MALLOC_MMAP_THRESHOLD_="65536")
        report(f"Scratch for {name}, `working_memory=64`", f"{scratch:.0f} MiB", "64 MiB")
        if job != "grid":
            report("That fitted float32 model, per element", f"{kept:.1f} bytes")


def interruption() -> None:
    import knn_xp

    wide, narrow = normal(500_000, 128), normal(3 * 10**6, 4)
    model = knn_xp.KNeighborsClassifier(weights="distance").fit(
        narrow[: 10**5, :2], narrow[: 10**5, 2] > 0
    )
    calls = [
        lambda share: knn_xp.kneighbors(wide[: int(500_000 * share)]),
        lambda share: knn_xp.kneighbors(wide[: int(500_000 * share)], metric="minkowski", p=3),
        lambda share: knn_xp.kneighbors(narrow[: int(3e6 * share)], n_neighbors=30),
        lambda share: knn_xp.prediction_grid(model, shape=(int(20_000 * share),) * 2),
    ]
    delays = []
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs start deaf to it.
    for call in calls:
        call(0.02)
        threading.Timer(1.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        start = time.perf_counter()
        try:
            call(1)
        except KeyboardInterrupt:
            delays.append(time.perf_counter() - start - 1.5)
    report(f"Ctrl-C, the slowest of {len(delays)} kinds of call", f"{max(delays):.2f} s", "1 s")


def growth() -> None:
    import knn_xp

    for d, n, m in ((3, 10**5, 10**5), (64, 50_000, 2000)):
        times = []
        for rows, count, k in ((n, m, 10), (10 * n, m, 10), (n, 10 * m, 10), (n, m, 100)):
            X, queries = normal(rows, d), normal(count, d, 1)
            times.append(min(timed(knn_xp.kneighbors, X, queries, k) for _ in range(3)))
        factors = ", ".join(f"{time / times[0]:.1f}x" for time in times[1:])
        report(f"Time at ten times the rows, queries, k; {d} features", f"{factors}")


def limits() -> None:
    """The filter beside this machine's float32 product and its memory."""
    import knn_xp

    knn_xp.set_config(compiled=True)
    X, square = normal(200_000, 512), normal(3000, 3000)
    model = knn_xp.NearestNeighbors(n_neighbors=10).fit(X)
    many = min(timed(model.kneighbors, X[:2000]) for _ in range(3))
    one = min(timed(model.kneighbors, X[:1]) for _ in range(20))
    blas = min(timed(np.matmul, square, square) for _ in range(3))
    stream = min(timed(np.matmul, X, X[0]) for _ in range(10))
    report(
        "The filter's products, 512 features",
        f"{2000 * X.size / many / 1e9:.0f} G/s",
        f"BLAS float32: {27 / blas:.0f} G/s",
    )
    report(
        "One query's read of the index",
        f"{2 * X.size / one / 1e9:.0f} GB/s",
        f"BLAS: {X.nbytes / stream / 1e9:.0f} GB/s",
    )


def _mapped(file: str, cap: str) -> list[float]:
    import knn_xp

    X, queries = np.load(file, mmap_mode="r"), normal(2000, 128, 1)
    if int(cap):
        resource.setrlimit(resource.RLIMIT_DATA, (int(cap), int(cap)))
        knn_xp.set_config(working_memory=256)
    else:
        X = np.array(X)
    knn_xp.kneighbors(X[:200_000], queries)
    start = time.perf_counter()
    _, rows = knn_xp.NearestNeighbors(copy=False).fit(X).kneighbors(queries, 10)
    return [time.perf_counter() - start, rows.sum()]


def memory_map() -> None:
    cap = 1024 * MIB
    with tempfile.TemporaryDirectory() as folder:
        X = np.lib.format.open_memmap(
            file := f"{folder}/X.npy", "w+", np.float32, (cap // 128, 128)
        )
        for seed, part in enumerate(np.split(X, 32)):
            part[:] = normal(*part.shape, seed + 2)
        X.flush()
        whole, mapped = (child("_mapped", file, str(limit)) for limit in (0, cap))
    assert whole[1] == mapped[1]
    report(
        "A 4 GiB memory map under a 1 GiB cap: speed beside in-memory",
        f"{whole[0] / mapped[0]:.2f}x",
        "0.5x",
    )


def cluster() -> None:
    import dask.array as da
    from distributed import Client

    import knn_xp

    def search(rows: Any, queries: Any) -> Any:
        return (
            knn_xp.NearestNeighbors(n_jobs=2 if rows is X else None)
            .fit(rows)
            .kneighbors(queries, 10)[1]
        )

    X, queries = normal(10**6, 128), normal(36_000, 128, 1)
    search(X, queries[:1000])
    start = time.perf_counter()
    expected, local = search(X, queries), time.perf_counter() - start
    with Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as client:
        halves = [
            client.scatter(half, workers=worker)
            for half, worker in zip(np.split(X, 2), client.nthreads(), strict=True)
        ]
        rows = da.concatenate(
            [da.from_delayed(half, (len(X) // 2, 128), X.dtype) for half in halves]
        )
        search(rows, queries[:1000]).compute()
        start = time.perf_counter()
        found, spread = (
            search(rows, da.from_array(queries, (6000, -1))).compute(),
            time.perf_counter() - start,
        )
    assert (found == expected).all()
    report(
        f"Two Dask workers' time beside two threads' {local:.0f} s",
        f"{spread / local:.2f}x",
        "1.3x",
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(*globals()[sys.argv[2]](*sys.argv[3:]))
    else:
        print("| Measure | Result | Target or limit |\n|---|---|---|")
        for name in sys.argv[1:] or [
            "start_up",
            "memory",
            "interruption",
            "growth",
            "limits",
            "memory_map",
            "cluster",
        ]:
            globals()[name]()
