"""knn_xp in scikit-learn's place. Comparisons use data without ties, where it has one answer."""

import inspect
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import cluster, manifold, neighbors
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.metrics import DistanceMetric
from sklearn.model_selection import GridSearchCV, GroupKFold, LeaveOneOut, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import knn_xp
from tests import reference

NAMES = [name for name in knn_xp.__all__ if hasattr(neighbors, name)]
# The checks' data leaves some queries with no row within 1, and wants weights to sway a vote.
OPTIONS = {
    "RadiusNeighborsClassifier": {"outlier_label": "most_frequent"},
    "KNeighborsClassifierCV": {"n_neighbors": (5, 7), "weights": "uniform"},
    "KNeighborsRegressorCV": {"n_neighbors": (5, 7), "weights": "uniform"},
}
ESTIMATORS = [
    getattr(knn_xp, name)(**OPTIONS.get(name, {})) for name in knn_xp.__all__ if name[0].isupper()
]


def expected_failures(estimator):
    reason = "A weight scales a neighbour's vote, which is not the same as repeating its row."
    if "Radius" in type(estimator).__name__:  # Within a radius, it is the same.
        return {}
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_estimator_checks(estimator, check, request):
    if "cupy" in request.node.name and "cupy" not in (request.config.getoption("backend") or []):
        pytest.skip("pass --backend=cupy")
    check(estimator)


@pytest.mark.parametrize("name", NAMES)
def test_parameters_and_defaults(name):
    ours, theirs = (
        inspect.signature(getattr(module, name)).parameters for module in (knn_xp, neighbors)
    )
    for parameter in theirs.values():
        assert (ours[parameter.name].default, ours[parameter.name].kind) == (
            parameter.default,
            parameter.kind,
        )


@pytest.fixture
def data(rng):
    X = rng.random((120, 4))
    return (
        X,
        (X[:, 0] * 3 + rng.normal(size=120) / 2).round().clip(0, 2).astype(int),
        rng.random((25, 4)),
    )


@pytest.mark.parametrize(
    "options",
    [
        *(
            {"metric": name}
            for name in ("l1", "l2", "cityblock", "infinity", "p", "cosine", "correlation")
        ),
        *({"metric": name} for name in ("canberra", "braycurtis", "sqeuclidean", "nan_euclidean")),
        {
            "metric": lambda a, b, power: np.abs(a - b).sum() ** power,
            "metric_params": {"power": 0.5},
        },
        {"p": 4, "metric_params": {"w": np.arange(4.0)}},
        {"p": np.inf},
        {"metric": "seuclidean", "metric_params": {"V": np.arange(1.0, 5)}},
        {"metric": "mahalanobis", "metric_params": {"VI": np.eye(4) + 0.5}},
        {"weights": "distance"},
        {"weights": lambda distances: np.exp(-distances)},
    ],
)
def test_the_same_predictions(data, options):
    X, y, queries = data
    ours, theirs = (
        module.KNeighborsClassifier(**options).fit(X, y) for module in (knn_xp, neighbors)
    )
    for asked in (queries, None):
        assert_array_equal(ours.predict(asked), theirs.predict(asked))
        assert_allclose(ours.predict_proba(asked), theirs.predict_proba(asked))
        assert_allclose(ours.kneighbors(asked), theirs.kneighbors(asked), atol=1e-12)
    assert ours.score(X, y, X[:, 0]) == theirs.score(X, y, X[:, 0])


def test_metric_objects_boolean_metrics_and_trees(data):
    X, y, queries = data
    for rows, metric in ((X, DistanceMetric.get_metric("manhattan")), (X > 0.2, "russellrao")):
        ours, theirs = (
            m.KNeighborsRegressor(metric=metric, algorithm="brute").fit(rows, y)
            for m in (knn_xp, neighbors)
        )
        assert_allclose(ours.kneighbors(rows[:30])[0], theirs.kneighbors(rows[:30])[0])
    from_tree = knn_xp.NearestNeighbors().fit(neighbors.KDTree(X))
    assert_array_equal(from_tree.kneighbors(queries), reference.kneighbors(X, queries, 5))


def test_fitted_attributes(data):
    ours, theirs = (module.KNeighborsClassifier().fit(*data[:2]) for module in (knn_xp, neighbors))
    for name in (
        "classes_",
        "effective_metric_",
        "effective_metric_params_",
        "n_features_in_",
        "n_samples_fit_",
        "outputs_2d_",
    ):
        assert_array_equal(getattr(ours, name), getattr(theirs, name))


@pytest.mark.parametrize("label", ["most_frequent", 1, -1])
@pytest.mark.parametrize("outputs", [1, 2])
def test_outlier_labels(data, label, outputs):
    X, y, queries = data
    y = y if outputs == 1 else np.stack([y, y % 2], axis=1)
    ours, theirs = (
        module.RadiusNeighborsClassifier(0.2, outlier_label=label).fit(X, y)
        for module in (knn_xp, neighbors)
    )
    with warnings.catch_warnings(action="ignore"):
        assert_array_equal(ours.predict(queries), theirs.predict(queries))
        assert_allclose(
            np.hstack(ours.predict_proba(queries)), np.hstack(theirs.predict_proba(queries))
        )


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
@pytest.mark.parametrize("include_self", [True, False, "auto"])
@pytest.mark.parametrize(
    ("name", "size"), [("kneighbors_graph", 4), ("radius_neighbors_graph", 0.3)]
)
def test_graphs(data, name, size, mode, include_self):
    ours, theirs = (
        getattr(module, name)(data[0], size, mode=mode, include_self=include_self)
        for module in (knn_xp, neighbors)
    )
    assert (type(ours), ours.nnz) == (type(theirs), theirs.nnz)
    assert_allclose(ours.toarray(), theirs.toarray())


@pytest.mark.parametrize(
    ("name", "options", "consumer"),
    [
        (
            "KNeighborsTransformer",
            {"n_neighbors": 20},
            manifold.TSNE(
                perplexity=5, init="random", max_iter=250, random_state=0, metric="precomputed"
            ),
        ),
        (
            "KNeighborsTransformer",
            {"n_neighbors": 8},
            manifold.Isomap(n_neighbors=8, eigen_solver="dense", metric="precomputed"),
        ),
        ("RadiusNeighborsTransformer", {"radius": 0.3}, cluster.DBSCAN(0.3, metric="precomputed")),
        (
            "KNeighborsTransformer",
            {"n_neighbors": 10},
            cluster.SpectralClustering(3, affinity="precomputed_nearest_neighbors", random_state=0),
        ),
        (
            "KNeighborsTransformer",
            {"n_neighbors": 20},
            neighbors.LocalOutlierFactor(metric="precomputed"),
        ),
    ],
)
def test_graphs_feed_other_estimators(data, name, options, consumer):
    def result(module):
        pipeline = make_pipeline(getattr(module, name)(**options), clone(consumer))
        return (
            pipeline.fit_predict if hasattr(consumer, "fit_predict") else pipeline.fit_transform
        )(data[0])

    assert_allclose(result(knn_xp), result(neighbors))


def test_a_precomputed_graph_feeds_our_own(data):
    X, y, queries = data
    chained = make_pipeline(
        knn_xp.KNeighborsTransformer(n_neighbors=6),
        knn_xp.KNeighborsClassifier(metric="precomputed"),
    )
    assert_array_equal(
        chained.fit(X, y).predict(queries), knn_xp.KNeighborsClassifier().fit(X, y).predict(queries)
    )
    with pytest.raises(ValueError, match="9 neighbors per samples are required"):
        chained.set_params(kneighborsclassifier__n_neighbors=9).predict(queries)


def test_pipelines_and_precomputed_cross_validation(data):
    X, y, _ = data
    ours, theirs = (
        GridSearchCV(
            make_pipeline(StandardScaler(), m.KNeighborsRegressor()),
            {"kneighborsregressor__n_neighbors": [2, 9]},
        ).fit(X, y)
        for m in (knn_xp, neighbors)
    )
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    given = cross_val_score(
        knn_xp.KNeighborsClassifier(metric="precomputed"), knn_xp.pairwise_distances(X), y
    )
    assert_array_equal(given, cross_val_score(knn_xp.KNeighborsClassifier(), X, y))


@pytest.mark.parametrize("metric", ["cosine", "euclidean", "manhattan", "chebyshev", "jaccard"])
@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_sparse_rows_equal_dense_ones(rng, metric, compiled, form):
    X = rng.integers(-2, 4, (300, 40)) / 3 * (rng.random((300, 40)) < 0.08)
    expected = reference.kneighbors(X, X[:30], 12, metric=metric)
    with knn_xp.config_context(compiled=compiled):
        for rows, queries in ((form(X), form(X[:30])), (form(X), X[:30]), (X, form(X[:30]))):
            assert_array_equal(knn_xp.kneighbors(rows, queries, 12, metric=metric), expected)
        assert_array_equal(
            knn_xp.kneighbors(form(X), None, 3, metric=metric),
            reference.kneighbors(X, None, 3, metric=metric),
        )
        _, rows = (
            knn_xp.NearestNeighbors(metric=metric).fit(form(X)).radius_neighbors(form(X[:30]), 1.0)
        )
        assert [r.tolist() for r in rows] == [
            r.tolist() for _, r in reference.within(X, X[:30], 1.0, metric=metric)
        ]
        matrix = knn_xp.pairwise_distances(form(X[:30]), form(X), metric=metric)
        expected = reference.root(reference.keys(X[:30], X, metric), metric)
        assert_allclose(matrix, expected, rtol=1e-10 if metric == "euclidean" else 0)


def test_very_wide_sparse_rows_are_never_made_dense():
    X = sparse.csr_array(
        (np.ones(6000), (np.arange(6000) // 2, np.arange(6000) % 3001 * 5000)), (3000, 2**24)
    )
    distances, rows = knn_xp.kneighbors(X, X[[0]], 2, metric="cosine")
    assert (distances.tolist(), rows.tolist()) == ([[0, 0.5]], [[0, 1500]])
    assert knn_xp.pairwise_distances(X[[0]], X, metric="cosine")[0, 1500] == 0.5


@pytest.mark.parametrize(
    ("kind", "options", "cv", "scoring", "weighted"),
    [
        ("Classifier", {}, 5, None, False),
        ("Classifier", {"tie_break": "random", "random_state": 1}, "loo", None, False),
        ("Classifier", {"class_weight": "balanced", "tie_break": "shrink"}, "loo", None, False),
        ("Classifier", {"metric": "seuclidean"}, 3, "neg_log_loss", False),
        ("Classifier", {}, GroupKFold(3), "f1_macro", True),
        ("Classifier", {}, 4, None, True),
        ("Regressor", {}, 5, None, False),
        ("Regressor", {}, "loo", None, True),
        ("Regressor", {"metric": "precomputed"}, 4, None, True),
        ("Regressor", {}, "loo", "neg_mean_absolute_error", False),
    ],
)
def test_cv_estimators_agree_with_grid_search(kind, options, cv, scoring, weighted):
    X, y = (
        array[::4].round() if array.ndim == 2 else array[::4]
        for array in load_iris(return_X_y=True)
    )
    X = knn_xp.pairwise_distances(X) if options.get("metric") == "precomputed" else X
    extra = {"sample_weight": np.linspace(0.3, 2, len(y))} if weighted else {}
    extra |= {"groups": np.arange(len(y)) % 5} if isinstance(cv, GroupKFold) else {}
    ks, default = [1, 2, 4, 11], "accuracy" if kind == "Classifier" else "neg_mean_squared_error"
    ours = getattr(knn_xp, f"KNeighbors{kind}CV")(ks, cv, scoring=scoring, **options).fit(
        X, y, **extra
    )
    plain, grid = (
        getattr(knn_xp, f"KNeighbors{kind}")(**options),
        {"n_neighbors": ks, "weights": ["uniform", "distance"]},
    )
    theirs = GridSearchCV(
        plain, grid, cv=LeaveOneOut() if cv == "loo" else cv, scoring=scoring or default
    ).fit(X, y, **extra)
    assert ours.cv_results_.keys() == {
        name for name in theirs.cv_results_ if not name.endswith("_time")
    }
    for name, values in ours.cv_results_.items():
        assert_array_equal(values, theirs.cv_results_[name], err_msg=name)
    assert (ours.best_params_, ours.n_neighbors_) == (
        theirs.best_params_,
        theirs.best_estimator_.n_neighbors,
    )
    assert_array_equal(ours.predict(X), theirs.predict(X))
