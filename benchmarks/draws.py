"""Jobs that nobody tuned for: sizes, data, interface and phase all come from a seed."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
import torch

import knn_xp
from benchmarks import data, peers
from benchmarks.timing import Workload, neighbours_check

CONTAINERS = {
    "NumPy": np.asarray,
    "pandas": pd.DataFrame,
    "PyTorch": torch.from_numpy,
    "JAX": jnp.asarray,
}


def sizes(rng: np.random.Generator) -> tuple[int, int, int, int]:
    """Rows, features, queries and k, each log-uniform, for a job of a few seconds at most."""
    while True:
        n, d, m, k = (
            round(np.exp(rng.uniform(np.log(a), np.log(b))))
            for a, b in ((100, 4e6), (1, 2000), (1, 1e6), (1, 1000))
        )
        scan = n * m * (d + 30)
        if k <= n and (n + m) * d < 6e7 and m * k < 1e7 and scan < (3e13 if d <= 4 else 6e10):
            return n, d, m, k


def draw(seed: int, number: int) -> Workload:
    rng = np.random.default_rng([seed, number])
    n, d, m, k = sizes(rng)
    kind, container = (
        rng.choice(["normal", *data.KINDS]),
        rng.choice(["NumPy", "NumPy", *CONTAINERS]),
    )
    if kind in ("duplicates", "far queries", "patches"):  # These can make a peer's tree quadratic.
        m = max(1, min(m, int(2e9 / n)))
    dtype = np.float32 if container == "JAX" else rng.choice([np.float32, np.float64])
    metric = rng.choice(["euclidean"] * 4 + ["cosine" if d > 4 else "euclidean", "manhattan"])
    phase = rng.choice(["function", "fit and query", "fit and query", "query alone"])
    X, queries = data.draw(kind, n, d, m, dtype, seed + number)
    rows, asked = map(CONTAINERS[container], (X, queries))
    fits, model = peers.for_job(n, d, m, metric), knn_xp.NearestNeighbors(metric=metric)

    def plain(array: Any) -> np.ndarray:
        """Peers are given the same container, and pay to get what they need from it."""
        return np.require(np.asarray(array), requirements="CW")

    if phase == "query alone":
        ours = partial(model.fit(rows).kneighbors, asked, k)
        theirs = {
            name: partial(lambda search: search(plain(asked), k), fit(X))
            for name, fit in fits.items()
        }
    else:
        function = partial(knn_xp.kneighbors, rows, asked, k, metric=metric)
        ours = function if phase == "function" else lambda: model.fit(rows).kneighbors(asked, k)
        theirs = {
            name: partial(lambda fit: fit(plain(rows))(plain(asked), k), fit)
            for name, fit in fits.items()
        }
    details = ", ".join([kind, dtype.__name__, metric, container, phase])
    name = f"#{number}: {n} x {d}, {m} queries, k={k}, {details}"
    return Workload(name, 1, ours, theirs, neighbours_check(X, queries, k, metric=metric))


def fit_alone(n: int, d: int) -> Workload:
    """Ours copies and checks the rows, and leaves the index to the first query that needs one."""
    X, queries = data.draw("normal", n, d, 2, np.float32)
    check = neighbours_check(X, queries, 5)
    return Workload(
        f"`fit` alone, {n} x {d}",
        None,
        lambda: knn_xp.NearestNeighbors().fit(X),
        {
            name: partial(fit, X)
            for name, fit in peers.for_job(n, d, 10**6).items()
            if name not in ("FAISS", "PyTorch")
        },
        lambda model: check(model.kneighbors(queries)),
    )


def draws(seed: int, count: int) -> Iterator[Any]:
    return (partial(draw, seed, number) for number in range(count))


def fits() -> Iterator[Any]:
    return (partial(fit_alone, n, d) for n, d in ((1000, 10), (1_000_000, 3), (100_000, 128)))
