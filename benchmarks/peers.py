"""Other exact searches on the CPU, each with its best settings. Each is `fit(X) -> search`."""

import logging
import platform
from collections.abc import Callable
from functools import partial
from typing import Any

import faiss
import joblib
import napf
import numpy as np
import pykdtree.kdtree
import scipy.spatial
import sklearn.neighbors
import torch

THREADS = joblib.cpu_count()
Search = Callable[[np.ndarray, int], Any]


def estimator(module: Any, algorithm: str, metric: str, X: np.ndarray) -> Search:
    # Its threads help scikit-learn's trees and Manhattan, but slow down short calls.
    threaded = module is sklearn.neighbors and X.size > 50_000
    model = module.NearestNeighbors(
        algorithm=algorithm, metric=metric, n_jobs=THREADS if threaded else None
    )
    return model.fit(X).kneighbors


def flat(metric: str, X: np.ndarray) -> Search:
    def prepared(rows: np.ndarray) -> np.ndarray:
        rows = np.array(rows, np.float32, copy=metric == "cosine" or None)
        if metric == "cosine":
            faiss.normalize_L2(rows)
        return rows

    kind = {
        "euclidean": faiss.METRIC_L2,
        "manhattan": faiss.METRIC_L1,
        "cosine": faiss.METRIC_INNER_PRODUCT,
    }
    rows = prepared(X)
    return lambda queries, k: faiss.knn(prepared(queries), rows, k, kind[metric])


def tensors(metric: str, X: np.ndarray) -> Search:
    rows, p = torch.from_numpy(X), 1 if metric == "manhattan" else 2

    def search(queries: np.ndarray, k: int) -> Any:
        tiles = torch.from_numpy(queries).split(max(1, 2**23 // len(X)))
        return [torch.cdist(tile, rows, p).topk(k, largest=False) for tile in tiles]

    return search


def nanoflann(metric: str, X: np.ndarray) -> Search:
    tree = napf.KDT(
        X, metric=1 if metric == "manhattan" else 2, nthread=THREADS if len(X) > 5000 else 1
    )
    return lambda queries, k: tree.knn_search(
        queries, k, nthread=THREADS if len(queries) > 200 else 1
    )


def scipy_tree(metric: str, X: np.ndarray) -> Search:
    tree = scipy.spatial.KDTree(X, balanced_tree=False, compact_nodes=False)
    p = 1 if metric == "manhattan" else 2
    return lambda queries, k: tree.query(
        queries, k, p=p, workers=THREADS if len(queries) > 200 else 1
    )


def on_unit_rows(fit: Callable[[np.ndarray], Search], X: np.ndarray) -> Search:
    def unit(rows: np.ndarray) -> np.ndarray:
        return rows / np.sqrt(np.vecdot(rows, rows))[:, None]

    search = fit(unit(X))
    return lambda queries, k: search(unit(queries), k)


def for_job(
    n: int, d: int, m: int, metric: str = "euclidean"
) -> dict[str, Callable[[np.ndarray], Search]]:
    """The peers that could win a job of this size."""
    modules = {"scikit-learn": sklearn.neighbors}
    if platform.machine() == "x86_64":
        import sklearnex.neighbors

        logging.getLogger("sklearnex").setLevel(logging.ERROR)
        modules["intelex"] = sklearnex.neighbors
    peers: dict[str, Any] = {}
    if d > 4 or n * m < 2e8:
        peers |= {
            name: partial(estimator, module, "brute", metric) for name, module in modules.items()
        }
        peers["FAISS"] = partial(flat, metric)
        if metric != "cosine":
            peers["PyTorch"] = partial(tensors, metric)
        elif "intelex" in modules:
            peers["intelex, normalised"] = partial(
                on_unit_rows, partial(estimator, modules["intelex"], "brute", "euclidean")
            )
    if d <= 12 and metric != "cosine":
        peers |= {
            f"{name} tree": partial(estimator, module, "kd_tree", metric)
            for name, module in modules.items()
        }
        peers |= {"napf": partial(nanoflann, metric), "SciPy": partial(scipy_tree, metric)}
        if metric == "euclidean":
            peers["pykdtree"] = lambda X: pykdtree.kdtree.KDTree(X).query
    return peers
