"""Every other feature beside the usual alternative, on large and on small inputs."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.stats
import sklearn.metrics
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neighbors
from sklearn.datasets import load_digits, load_iris
from sklearn.model_selection import GridSearchCV

import knn_xp
from benchmarks import data, peers
from benchmarks.search import size
from benchmarks.timing import Workload, neighbours_check
from tests import reference


def swapped(
    name: str, target: float, program: Callable[..., Any], compare: Any = assert_allclose
) -> Workload:
    """One program, with either import. scikit-learn runs with its default threads and with all."""
    theirs = partial(program, neighbors)
    contestants = {"scikit-learn": theirs, "scikit-learn, n_jobs=-1": partial(theirs, n_jobs=-1)}
    return Workload(
        name, target, partial(program, knn_xp), contestants, lambda ours: compare(ours, theirs())
    )


def one_query() -> Workload:
    X, query = data.draw("normal", 100_000, 128, 1, np.float32)
    fitted = {name: partial(fit(X), query, 10) for name, fit in peers.for_job(*X.shape, 1).items()}
    ours = partial(knn_xp.NearestNeighbors().fit(X).kneighbors, query, 10)
    return Workload(
        "One query on a fitted 100k x 128 model", 2, ours, fitted, neighbours_check(X, query, 10)
    )


def one_flower() -> Workload:
    X, y = load_iris(return_X_y=True)
    flower = np.array([[5.0, 3.3, 1.5, 0.25]])
    models = {a: neighbors.KNeighborsClassifier(algorithm=a).fit(X, y) for a in ("auto", "brute")}
    return Workload(
        "One `predict` on fitted Iris",
        5,
        partial(knn_xp.KNeighborsClassifier().fit(X, y).predict, flower),
        {
            f"scikit-learn ({name})": partial(model.predict, flower)
            for name, model in models.items()
        },
        partial(assert_array_equal, desired=y[:1]),
    )


def grid(target: float, n: int, side: int) -> Workload:
    X, y = knn_xp.datasets.gaussian_classes(n, random_state=0)
    limits = (-3, 4, -3, 4)

    def voted(fit: Any) -> np.ndarray:
        search, axis = fit(X), np.linspace(-3, 4, side)
        bands = (
            np.stack(np.meshgrid(axis, rows), axis=-1).reshape(-1, 2)
            for rows in np.array_split(axis, 16)
        )
        votes = y.astype(np.uint8)
        return np.concatenate(
            [votes[search(points, 5)[1]] @ np.ones(5, np.uint8) > 2 for points in bands]
        )

    def check(result: Any) -> None:
        j, i = np.random.default_rng(0).integers(0, side, (2, 10**7 // n))
        rows = reference.kneighbors(X, np.stack([result.xs[i], result.ys[j]], axis=1), 5)[1]
        assert_array_equal(result.values[j, i], y[rows].sum(axis=1) > 2)

    trees = {
        name: fit
        for name, fit in peers.for_job(n, 2, side**2).items()
        if name != "scikit-learn tree"
    }
    return Workload(
        f"Grid: {size(n)} points, {side} x {side}, k=5",
        target,
        lambda: knn_xp.prediction_grid(
            knn_xp.KNeighborsClassifier().fit(X, y), limits, shape=(side, side)
        ),
        {f"{name} and a vote": partial(voted, fit) for name, fit in trees.items()},
        check,
    )


def choosing_k() -> Workload:
    (X, y), ks = load_digits(return_X_y=True), {"n_neighbors": range(1, 51)}
    exact = GridSearchCV(knn_xp.KNeighborsClassifier(), ks, cv=5).fit(X, y).cv_results_
    return Workload(
        "Choosing k in 1..50 on digits, 5 folds",
        30,
        lambda: knn_xp.KNeighborsClassifierCV(cv=5, weights="uniform").fit(X, y),
        {
            "`GridSearchCV`": lambda: GridSearchCV(neighbors.KNeighborsClassifier(), ks, cv=5).fit(
                X, y
            )
        },
        lambda model: assert_array_equal(
            model.cv_results_["mean_test_score"], exact["mean_test_score"]
        ),
    )


def matrix(target: float, n: int, d: int, metric: str = "euclidean") -> Workload:
    X, Y = data.draw("normal", n, d, n, np.float32)
    return Workload(
        f"`pairwise_distances`, {size(n)} x {size(n)} x {d}, {metric}",
        target,
        partial(knn_xp.pairwise_distances, X, Y, metric=metric),
        {"scikit-learn": partial(sklearn.metrics.pairwise_distances, X, Y, metric=metric)},
        lambda ours: assert_allclose(
            ours[:5], reference.root(reference.keys(X[:5], Y, metric), metric), rtol=1e-7
        ),
    )


def top_k(target: float, m: int, n: int, k: int) -> Workload:
    values = np.random.default_rng(0).random((m, n), np.float32)

    def partitioned() -> Any:
        columns = np.argpartition(values, k - 1, axis=1)[:, :k]
        columns = np.take_along_axis(
            columns, np.take_along_axis(values, columns, 1).argsort(axis=1), 1
        )
        return np.take_along_axis(values, columns, 1), columns

    return Workload(
        f"`top_k`, {size(m)} x {size(n)}, k={k}",
        target,
        partial(knn_xp.top_k, values, k, mode="smallest"),
        {
            "`argpartition`": partitioned,
            "PyTorch": lambda: torch.from_numpy(values).topk(k, largest=False),
        },
        lambda ours: assert_array_equal(ours[1][:9], np.argsort(values[:9], kind="stable")[:, :k]),
    )


def votes(target: float, m: int) -> Workload:
    labels = np.random.default_rng(0).integers(0, 10, (m, 15))
    mode = partial(scipy.stats.mode, labels, axis=1)
    return Workload(
        f"`majority_vote`, {size(m)} x 15",
        target,
        partial(knn_xp.majority_vote, labels),
        {"`scipy.stats.mode`": mode},
        lambda ours: assert_array_equal(ours, mode().mode),
    )


def core_alone(d: int) -> Workload:
    X, queries = data.draw("normal", 100_000, d, 3000, np.float32)

    def ours() -> Any:
        with knn_xp.config_context(compiled=False):
            return knn_xp.NearestNeighbors().fit(X).kneighbors(queries, 10)

    theirs = {"scikit-learn": lambda: neighbors.NearestNeighbors().fit(X).kneighbors(queries, 10)}
    return Workload(
        f"`compiled=False`, 100k x {d}, 3k queries",
        1,
        ours,
        theirs,
        neighbours_check(X, queries, 10),
    )


def calls() -> Iterator[Any]:
    yield from (
        one_query,
        one_flower,
        partial(grid, 100, 100, 4000),
        partial(grid, 3, 100_000, 2000),
        choosing_k,
    )
    yield from (
        partial(matrix, 1.3, 8000, 128),
        partial(matrix, 2, 4000, 32, "manhattan"),
        partial(matrix, 1, 100, 8),
    )
    yield from (partial(top_k, 2, 2000, 20_000, 10), partial(top_k, 2, 2000, 20_000, 500))
    yield from (partial(votes, 2, 200_000), partial(votes, 1, 100))
    yield from (partial(core_alone, d) for d in (32, 128, 768))


def same_graph(ours: Any, theirs: Any) -> None:
    assert ours.nnz == theirs.nnz
    assert abs(ours - theirs).max() < 1e-6


def radius(target: float, n: int, d: int, what: str) -> Workload:
    X, queries = data.draw(
        "uniform" if d < 10 else "normal", n, d, n // 2 if d < 10 else n // 10, np.float64
    )
    y, r = (
        (X[:, 0] > X[:, 1]).astype(int),
        np.median(knn_xp.kneighbors(X, queries[:50], 30)[0][:, -1]),
    )

    def lists(module: Any, **jobs: int) -> Any:
        return module.NearestNeighbors(radius=r, **jobs).fit(X).radius_neighbors(queries)

    def labels(module: Any, **jobs: int) -> Any:
        return (
            module.RadiusNeighborsClassifier(r, outlier_label=0, **jobs).fit(X, y).predict(queries)
        )

    def graph(module: Any, **jobs: int) -> Any:
        return module.RadiusNeighborsTransformer(radius=r, **jobs).fit(X).transform(queries)

    def same_lists(ours: Any, theirs: Any) -> None:
        assert all(set(a) == set(b) for a, b in zip(ours[1], theirs[1], strict=True))

    program, compare = {
        "search": (lists, same_lists),
        "vote": (labels, assert_array_equal),
        "graph": (graph, same_graph),
    }[what]
    return swapped(f"Radius {what}, {size(n)} x {d}", target, program, compare)


def knn_graph(target: float, n: int, d: int) -> Workload:
    X = data.draw("normal", n, d, 0, np.float64)[0]
    name = f"`kneighbors_graph`, {size(n)} x {d}"
    return swapped(
        name,
        target,
        lambda module, **jobs: module.kneighbors_graph(X, 15, mode="distance", **jobs),
        same_graph,
    )


def predictions(target: float, n: int, what: str) -> Workload:
    X, queries = data.draw("normal", n, 20, n // 5, np.float64)
    kind, y, asked = {
        "Classifier": ("Classifier", np.array(list("abc"))[(X[:, :2] > 0).sum(axis=1)], queries),
        "Multi-label": ("Classifier", (X[:, :5] > 0).astype(int), queries),
        "Multi-output regressor": ("Regressor", X[:, :5], queries),
        "Leave-one-out": ("Classifier", (X[:, 0] > 0).astype(int), None),
    }[what]

    def program(module: Any, **jobs: int) -> Any:
        return (
            getattr(module, f"KNeighbors{kind}")(weights="distance", **jobs)
            .fit(X, y)
            .predict(asked)
        )

    compare = partial(assert_allclose, atol=1e-9) if kind == "Regressor" else assert_array_equal
    return swapped(f"{what}, {size(n)} x 20", target, program, compare)


def by_metric(target: float, n: int, name: str) -> Workload:
    rng, options = np.random.default_rng(0), {"metric": name}
    rows = rng.normal(size=(n + n // 20, 24))
    match name:
        case "minkowski":
            options |= {"p": 3, "metric_params": {"w": rng.random(24)}}
        case "seuclidean":
            options["metric_params"] = {"V": rng.random(24) + 0.1}
        case "mahalanobis":
            options["metric_params"] = {"VI": np.eye(24) + 0.2}
        case "hamming" | "jaccard":
            rows = rows > 0
        case "haversine":
            rows = rng.uniform(-1.5, 1.5, (len(rows), 2))
        case "nan_euclidean":
            rows[rng.random(rows.shape) < 0.1] = np.nan
        case "precomputed":
            n = min(n, 6000)
            rows = rng.random((2 * n, n))
        case "sparse cosine":
            words = (rng.zipf(1.2, (len(rows), 80)) % 50_000).ravel()
            rows = sparse.csr_array((rng.random(len(words)), (np.arange(len(words)) // 80, words)))
            options["metric"] = "cosine"

    def program(module: Any, **jobs: int) -> Any:
        return module.NearestNeighbors(**options, **jobs).fit(rows[:n]).kneighbors(rows[n:])[0]

    return swapped(
        f"{'weighted minkowski, p=3' if name == 'minkowski' else name}, {size(n)} rows",
        target,
        program,
    )


def family() -> Iterator[Any]:
    for target, n in ((2, 20_000), (1, 400)):
        for what in ("search", "vote", "graph"):
            yield from (
                partial(radius, target, n * (10 if target == 2 else 1), 3, what),
                partial(radius, target, n, 32, what),
            )
        yield from (partial(knn_graph, target, n, d) for d in (3, 50))
        for what in ("Classifier", "Multi-label", "Multi-output regressor", "Leave-one-out"):
            yield partial(predictions, target, n, what)
        for name in (
            "minkowski",
            "seuclidean",
            "mahalanobis",
            "correlation",
            "chebyshev",
            "hamming",
            "jaccard",
        ):
            yield partial(by_metric, target, n, name)
        for name in ("haversine", "nan_euclidean", "precomputed", "sparse cosine"):
            yield partial(by_metric, target, n, name)
