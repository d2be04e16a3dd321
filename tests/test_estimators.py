"""Predictions, labels and moving, on every backend."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_array_equal
from sklearn.datasets import load_digits, load_iris
from sklearn.model_selection import GridSearchCV

import knn_xp
from knn_xp import KNeighborsClassifier, KNeighborsRegressor
from tests import reference

IRIS = load_iris()


@pytest.mark.parametrize("algorithm", ["auto", "brute", "kd_tree", "ball_tree"])
def test_published_optdigits_accuracies(xp, algorithm, request):
    """Alpaydin and Kaynak's table for UCI's Optical Recognition of Handwritten Digits."""
    if (file := request.config.getoption("optdigits")) is None:
        pytest.skip("pass --optdigits with the data set's training split")
    train, (X, y) = np.loadtxt(Path(file), delimiter=",", dtype=int), load_digits(return_X_y=True)
    model = KNeighborsClassifier(algorithm=algorithm).fit(xp(train[:, :-1]), xp(train[:, -1]))
    scores = [
        round(100 * model.set_params(n_neighbors=k).score(xp(X), xp(y)), 2) for k in range(1, 12)
    ]
    assert scores == [98.00, 97.38, 97.83, 97.61, 97.89, 97.77, 97.66, 97.66, 97.72, 97.55, 97.89]


@pytest.mark.parametrize("tie_break", ["lowest", "distance", "shrink", "random"])
@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_one_answer_among_ties(xp, ties, tie_break, weights):
    X, y, queries = ties
    options = {"weights": weights, "tie_break": tie_break, "random_state": 0}
    expected = KNeighborsClassifier(**options).fit(X, y).predict(queries)
    if tie_break != "random":
        near = zip(*reference.kneighbors(X, queries, 5), strict=True)
        assert expected.tolist() == [reference.vote(y[r], d, weights, tie_break) for d, r in near]
    for algorithm, n_jobs in (("brute", 1), ("kd_tree", 3)):
        model = KNeighborsClassifier(algorithm=algorithm, n_jobs=n_jobs, **options).fit(
            xp(X), xp(y)
        )
        xp.assert_equal(model.predict(xp(queries)), expected)
        xp.assert_equal(model.predict(xp(queries[40:43])), expected[40:43])
    shares = xp.fetch(model.predict_proba(xp(queries)))
    assert_array_equal(shares[np.arange(100), expected], shares.max(axis=1))


def test_rows_at_distance_zero_alone_count(xp, path):
    for weights in ("distance", lambda distances: 1 / (distances * distances)):
        model = KNeighborsRegressor(3, weights=weights).fit(xp([[0], [0], [1]]), xp([2, 4, 100]))
        with np.errstate(divide="ignore"):
            xp.assert_equal(model.predict(xp([[0]])), [3.0])


@pytest.mark.parametrize("kind", [KNeighborsClassifier, KNeighborsRegressor])
@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        (lambda d: d * 0, "zero weight"),
        (lambda d: -d - 1, "negative"),
        (lambda d: d[:, 0], "shape"),
    ],
)
def test_unusable_weights_are_an_error(xp, kind, weights, cause):
    model = kind(2, weights=weights).fit(xp(IRIS.data), xp(IRIS.target))
    with pytest.raises(ValueError, match=cause):
        model.predict(xp(IRIS.data))


@pytest.mark.parametrize(
    "names",
    [["b", "a", "c"], [True, False, True], [-5, 70, 3], [2.0, -1.0, 8.0], [2**40, 2**40 + 1, 0]],
)
def test_labels_come_back_as_given(xp, names):
    y = np.array(names)[IRIS.target]
    predicted = KNeighborsClassifier(1).fit(xp(IRIS.data), y).predict(xp(IRIS.data))
    stays = y.dtype.kind == "U" or (
        names[0] == 2**40 and xp.library == "jax.numpy" and not xp.float64
    )
    predicted = predicted if stays else xp.fetch(predicted)
    assert predicted.dtype.kind == y.dtype.kind
    assert_array_equal(predicted, y)


def test_many_classes(xp, rng):
    X, y = xp.storable(rng.normal(size=(30_000, 2))), rng.integers(0, 25_000, 30_000)
    near = zip(*reference.kneighbors(X, X[:20], 4), strict=True)
    predicted = KNeighborsClassifier(4).fit(xp(X), xp(y)).predict(xp(X[:20]))
    xp.assert_equal(predicted, [reference.vote(y[r], d) for d, r in near])


def test_several_outputs_and_class_weights(xp, ties):
    X, y, queries = ties
    Y, table = np.stack([y, X[:, 0].astype(int) * 5], axis=1), [{0: 2.0, 1: 0.5}, "balanced"]
    model = KNeighborsClassifier(class_weight=table).fit(xp(X), xp(Y))
    balanced = 1200 / (2 * np.bincount(Y[:, 1] // 5))
    scales = [np.array([2, 0.5, 1])[y], balanced[Y[:, 1] // 5]]
    near = list(zip(*reference.kneighbors(X, queries, 5), strict=True))
    expected = [[reference.vote(Y[r, j], d, scales=scales[j][r]) for j in (0, 1)] for d, r in near]
    xp.assert_equal(model.predict(xp(queries)), expected)
    assert [shares.shape for shares in model.predict_proba(xp(queries))] == [(100, 3), (100, 2)]
    means = KNeighborsRegressor().fit(xp(X), xp(Y)).predict(xp(queries))
    xp.assert_equal(means, [Y[r].sum(axis=0) / 5 for _, r in near])


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("tie_break", ["lowest", "distance", "shrink"])
def test_radius_predictions(xp, ties, weights, tie_break):
    X, y, queries = ties
    near = reference.within(X, queries, 1.5)
    assert 0 < sum(len(rows) == 0 for _, rows in near) < 50
    model = knn_xp.RadiusNeighborsClassifier(
        1.5, weights=weights, tie_break=tie_break, outlier_label=9
    )
    expected = [reference.vote(y[r], d, weights, tie_break) if len(r) else 9 for d, r in near]
    xp.assert_equal(model.fit(xp(X), xp(y)).predict(xp(queries)), expected)
    with pytest.raises(ValueError, match="No neighbors found"):
        model.set_params(outlier_label=None).fit(xp(X), xp(y)).predict(xp(queries))
    with pytest.warns(UserWarning, match="no neighbors"):
        means = (
            knn_xp.RadiusNeighborsRegressor(1.5, weights=weights)
            .fit(xp(X), xp(y))
            .predict(xp(queries))
        )
    xp.assert_equal(
        means,
        [
            reference.mean(y[r], reference.weights_of(d, weights)) if len(r) else np.nan
            for d, r in near
        ],
    )


def test_graphs(xp, ties):
    X = ties[0][:100]
    distances, rows = reference.kneighbors(X, None, 3)
    graph = knn_xp.kneighbors_graph(xp(X), 3, mode="distance")
    ball = knn_xp.radius_neighbors_graph(xp(X), 2.0, include_self=True)
    assert type(graph).__module__.startswith("cupyx" if xp.library == "cupy" else "scipy")
    graph, ball = (each.get() if xp.library == "cupy" else each for each in (graph, ball))
    assert_array_equal(graph.indices, rows.ravel())
    assert_array_equal(graph.data, distances.ravel())
    assert_array_equal(ball.toarray(), reference.keys(X, X) <= 4)


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_estimated_parameters_have_the_same_bits(xp, rng, metric):
    X = xp.storable(rng.normal(size=(4500, 3)) + 50)
    there, here = (knn_xp.NearestNeighbors(metric=metric).fit(rows) for rows in (xp(X), X))
    ((name, value),) = there.effective_metric_params_.items()
    assert_array_equal(value, here.effective_metric_params_[name])
    covariance = np.cov(X.astype(float).T)
    np.testing.assert_allclose(
        value, np.diag(covariance) if name == "V" else np.linalg.inv(covariance)
    )


def test_overwriting_the_training_data_changes_nothing(xp):
    if xp.library == "jax.numpy":
        pytest.skip("JAX arrays cannot be overwritten")
    X, y, weights = (
        xp.module.asarray(xp(a), copy=True) for a in (IRIS.data, IRIS.data[:, 0], IRIS.data[:, 1])
    )
    model = KNeighborsRegressor().fit(X, y, weights)
    before = xp.fetch(model.predict(xp(IRIS.data)))
    X[...], y[...], weights[...] = 0, 0, 0
    xp.assert_equal(model.predict(xp(IRIS.data)), before)


def test_a_model_moves_and_is_saved(xp):
    X, y = xp.storable(IRIS.data), IRIS.target_names[IRIS.target]
    model = KNeighborsClassifier(4, tie_break="random", metric="mahalanobis").fit(X, y)
    labels, shares = model.predict(X), model.predict_proba(X)
    assert model.to(xp.module, xp.device) is model
    xp.assert_equal(copy.deepcopy(model).predict_proba(xp(X)), shares)
    xp.assert_equal(model.predict_proba(X.tolist()), shares)
    saved = pickle.dumps(model)
    assert xp.library == "numpy" or xp.library.partition(".")[0].encode() not in saved
    assert_array_equal(pickle.loads(saved).predict(X), labels)
    assert_array_equal(model.to(np).predict(X), labels)


def test_queries_from_elsewhere_are_refused(xp):
    if xp.library == "numpy":
        pytest.skip("NumPy is where the queries come from")
    model = KNeighborsClassifier().fit(xp(IRIS.data), IRIS.target)
    with pytest.raises(ValueError, match=r"predict\(\) must use the same namespace"):
        model.predict(IRIS.data)


@pytest.mark.parametrize("dispatch", [False, True])
def test_a_search_with_device_rows_and_host_labels_gives_real_scores(xp, dispatch):
    if xp.library == "array_api_strict":
        pytest.skip("scikit-learn cannot split these arrays")
    X, grid = xp.storable(IRIS.data), {"n_neighbors": [1, 9]}
    search = GridSearchCV(KNeighborsClassifier(), grid, error_score="raise")
    here = sklearn.clone(search).fit(X, IRIS.target)
    with sklearn.config_context(array_api_dispatch=dispatch):
        there = search.fit(xp(X), IRIS.target)
    assert_array_equal(there.cv_results_["mean_test_score"], here.cv_results_["mean_test_score"])


def test_choosing_k(xp):
    X = xp.storable(IRIS.data)
    for cv in ("loo", 3):
        there, here = (
            knn_xp.KNeighborsClassifierCV([1, 8], cv).fit(*data)
            for data in ((xp(X), xp(IRIS.target)), (X, IRIS.target))
        )
        assert_array_equal(
            there.cv_results_["mean_test_score"], here.cv_results_["mean_test_score"]
        )
        xp.assert_equal(there.predict(xp(X)), here.predict(X))


def test_nothing_large_travels_to_the_host(xp, path, ties, monkeypatch):
    if xp.name != "strict":
        pytest.skip("only this stand-in for a GPU has a single way out to watch")
    sizes, (X, y, queries) = [0], map(xp, ties)
    fetch = np.from_dlpack
    monkeypatch.setattr(np, "from_dlpack", lambda array: sizes.append(array.size) or fetch(array))
    model = KNeighborsClassifier(weights="distance").fit(X, y)
    model.predict(queries), model.predict_proba(queries), model.kneighbors(queries)
    assert 0 < max(sizes) <= 5  # The classes, and where each cell's queries start.
