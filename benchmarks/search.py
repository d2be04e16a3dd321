"""Nearest-neighbour searches of fixed sizes: `fit` plus query, with default settings."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import knn_xp
from benchmarks import data, peers
from benchmarks.timing import Workload, neighbours_check


def size(count: int) -> str:
    return (
        f"{count // 10**6}M"
        if count % 10**6 == 0
        else f"{count // 1000}k"
        if count % 1000 == 0
        else str(count)
    )


def search(
    target: float,
    n: int,
    d: int,
    m: int,
    k: int = 10,
    dtype: str = "float32",
    kind: str = "normal",
    metric: str = "euclidean",
) -> Workload:
    X, queries = data.draw(kind, n, d, m, np.dtype(dtype).type)
    details = [
        f"k={k}" * (k != 10),
        dtype * (dtype != "float32"),
        kind * (kind != "normal"),
        metric * (metric != "euclidean"),
    ]
    return Workload(
        ", ".join([f"{size(n)} x {d}", f"{size(m)} queries", *filter(None, details)]),
        target,
        lambda: knn_xp.NearestNeighbors(metric=metric).fit(X).kneighbors(queries, k),
        {
            name: partial(lambda fit: fit(X)(queries, k), fit)
            for name, fit in peers.for_job(n, d, m, metric).items()
        },
        neighbours_check(X, queries, k, metric=metric),
    )


def headline() -> Iterator[Any]:
    yield partial(search, 2, 100_000, 2, 1_000_000, 5, "float64")
    yield partial(search, 3, 1_000_000, 3, 1_000_000)
    yield partial(search, 2, 100_000, 8, 20_000)
    yield partial(search, 2.5, 100_000, 32, 10_000)
    for k in (10, 100):
        for dtype in ("float32", "float64"):
            yield partial(search, 2, 100_000, 128, 5000, k, dtype)
    for metric in ("euclidean", "cosine"):
        yield partial(search, 2, 50_000, 768, 2000, metric=metric)
    yield partial(search, 5, 100_000, 192, 5000, kind="patches")
    yield partial(search, 2, 50_000, 32, 2000, metric="manhattan")


def hard() -> Iterator[Any]:
    for kind in data.HARD:
        yield partial(search, 1, 100_000, 64, 3000, kind=kind)
        yield partial(search, 1, 50_000, 3, 20_000, kind=kind)
