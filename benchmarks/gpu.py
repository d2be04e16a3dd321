"""Checks and times knn_xp on a GPU, with no network: `python -m benchmarks.gpu [--quick]`.

It runs the test suite on CuPy, compares CuPy with NumPy bit for bit with TF32 off and on, and
prints one table of times. `--backend numpy` tries the plumbing, at a small size, with no card.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

import knn_xp
from benchmarks import data
from benchmarks.timing import HEADER, Workload, neighbours_check, race
from knn_xp.core.arrays import to_host
from tests import reference

QUICK_TESTS = "test_card or test_ties or tile_edges or any_k or safe_operations or one_answer"


def same_bits(xp: Any, scale: float) -> None:
    """Large jobs on the device equal the CPU's, on every path."""
    cases = [
        ("normal", 96, "euclidean", 100),
        ("clusters", 64, "euclidean", 10),
        ("patches", 192, "cosine", 10),
    ]
    cases += [
        ("duplicates", 32, "euclidean", 10),
        ("log-normal", 3, "euclidean", 10),
        ("normal", 20, "manhattan", 10),
    ]
    for kind, d, metric, k in cases:
        X, queries = data.draw(kind, int(300_000 * scale), d, 600, np.float32)
        answers = []
        for put in (np.asarray, xp.asarray):
            model = knn_xp.KNeighborsClassifier(k, metric=metric, weights="distance").fit(
                put(X), np.arange(len(X)) % 7
            )
            answers.append(
                [
                    *model.kneighbors(put(queries)),
                    model.predict(put(queries)),
                    model.predict_proba(put(queries)),
                ]
            )
        for expected, actual in zip(*answers, strict=True):
            np.testing.assert_array_equal(to_host(actual), expected)
    print(f"Same bits as NumPy in {len(cases)} cases, with CUPY_TF32={os.environ['CUPY_TF32']}")


def dense_peers(xp: Any, X: Any, queries: Any, k: int) -> dict[str, Callable[[], Any]]:
    peers: dict[str, Callable[[], Any]] = {}
    if find_spec("torch") and (xp is np or import_module("torch").cuda.is_available()):
        import torch

        rows, asked = torch.from_dlpack(X), torch.from_dlpack(queries)
        tiles = asked.split(max(1, 2**30 // len(X)))
        torch.set_float32_matmul_precision("high")

        def product() -> Any:
            squares = (rows * rows).sum(1)
            return [
                torch.addmm(squares, tile, rows.T, alpha=-2).topk(k, largest=False)
                for tile in tiles
            ]

        peers["PyTorch `cdist`"] = lambda: [
            torch.cdist(tile, rows).topk(k, largest=False) for tile in tiles
        ]
        peers["PyTorch TF32 `matmul`"] = product
        if find_spec("faiss") and hasattr(faiss := import_module("faiss"), "StandardGpuResources"):
            import_module("faiss.contrib.torch_utils")
            peers["FAISS"] = partial(faiss.knn_gpu, faiss.StandardGpuResources(), asked, rows, k)
    if xp is not np and find_spec("cuvs"):
        brute = import_module("cuvs.neighbors.brute_force")
        peers["cuVS"] = lambda: brute.search(brute.build(X), queries, k)

    def partitioned() -> Any:
        squares, step = (X * X).sum(1), max(1, 2**27 // len(X))
        return [
            xp.argpartition(squares - 2 * queries[i : i + step] @ X.T, k)[:, :k].copy()
            for i in range(0, len(queries), step)
        ]

    return peers or {"`matmul` and `argpartition`": partitioned}


def tree_of(xp: Any, X: Any) -> Any:
    return import_module("scipy.spatial" if xp is np else "cupyx.scipy.spatial").KDTree(X)


def workloads(xp: Any, scale: float) -> Iterator[Workload]:
    wait = (lambda: None) if xp is np else xp.cuda.Device().synchronize
    sizes = [(10**6, 128, 10**4, 10, 2), (10**6, 128, 10**4, 100, 2), (10**6, 768, 10**4, 10, 2)]
    for n, d, m, k, target in [*sizes, (10**7, 3, 10**7, 10, 2), (65_536, 256, 8192, 16, None)]:
        n, m = int(n * scale), int(m * scale)
        host = data.draw("normal", n, d, m, np.float32)
        X, queries = map(xp.asarray, host)
        name, check = f"{n:,} x {d}, {m:,} queries, k={k}", neighbours_check(*host, k, to_host)

        def ours(X: Any = X, queries: Any = queries, k: int = k) -> Any:
            return knn_xp.NearestNeighbors().fit(X).kneighbors(queries, k)

        peers = (
            dense_peers(xp, X, queries, k)
            if d > 3
            else {"`KDTree`": lambda X=X, q=queries, k=k: tree_of(xp, X).query(q, k)}
        )
        yield Workload(name, target, ours, peers, check, wait)
        if d == 3:
            yield Workload(name, 20, ours, {"knn_xp on the CPU": partial(ours, *host)}, check, wait)

    (X, y), side = (
        knn_xp.datasets.gaussian_classes(int(10**5 * scale), random_state=0, xp=xp),
        int(16_384 * scale),
    )

    def voted() -> Any:
        tree, axis = tree_of(xp, X), xp.linspace(-3, 4, side)
        bands = (
            xp.stack(xp.meshgrid(axis, rows), axis=-1).reshape(-1, 2)
            for rows in xp.array_split(axis, 16)
        )
        return [y[tree.query(points, 5)[1]].sum(axis=1) > 2 for points in bands]

    def check_grid(grid: Any) -> None:
        points = np.stack([to_host(grid.xs), to_host(grid.ys)], axis=1)[:: 1 + side // 100]
        expected = to_host(y)[reference.kneighbors(to_host(X), points, 5)[1]].sum(axis=1) > 2
        np.testing.assert_array_equal(to_host(grid.values.diagonal()[:: 1 + side // 100]), expected)

    def grid() -> Any:
        return knn_xp.prediction_grid(
            knn_xp.KNeighborsClassifier().fit(X, y), (-3, 4, -3, 4), shape=(side, side)
        )

    yield Workload(
        f"Grid: {len(X):,} points, {side:,} x {side:,}",
        10,
        grid,
        {"`KDTree` and a vote": voted},
        check_grid,
        wait,
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--quick", action="store_true", help="fewer tests, and sizes a quarter as large"
    )
    parser.add_argument("--backend", choices=["cupy", "numpy"], default="cupy")
    parser.add_argument("--no-tests", action="store_true")
    parser.add_argument("--no-timing", action="store_true")
    parser.add_argument("--same-bits", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    xp, failed = import_module(options.backend), []
    scale = 0.01 if xp is np else 0.25 if options.quick else 1
    knn_xp.set_config(progress=False, compiled=True)
    if options.same_bits:
        same_bits(xp, scale)
        return 0
    if xp is not np and not xp.is_available():
        sys.exit("CuPy finds no GPU on this machine.")

    # A failed step does not stop the others, so that one run shows all that is wrong.
    if not options.no_tests:
        tests = [
            "tests",
            *["tests/cuda/test_card.py"] * (xp is not np),
            f"--backend={options.backend}",
        ]
        tests += ["-k", f"({QUICK_TESTS}) and not core"] * options.quick
        if subprocess.run([sys.executable, "-m", "pytest", "-q", "--tb=short", *tests]).returncode:
            failed.append("the tests")
    for tf32 in "01":  # CuPy reads this setting once, so each needs a process.
        command = [sys.executable, "-m", "benchmarks.gpu", "--same-bits", *sys.argv[1:]]
        if subprocess.run(command, env=os.environ | {"CUPY_TF32": tf32}).returncode:
            failed.append(f"the comparison with CUPY_TF32={tf32}")
    if not options.no_timing:
        print(HEADER)
        for workload in workloads(xp, scale):
            print(race(workload, 2 if options.quick else 5), flush=True)
    if failed:
        print("Failed:", ", ".join(failed))
    return len(failed)


if __name__ == "__main__":
    sys.exit(main())
