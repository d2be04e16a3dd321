import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import knn_xp
from knn_xp import KNeighborsClassifier, prediction_grid
from knn_xp.datasets import gaussian_classes
from knn_xp.search.index import Index

IRIS = load_iris(as_frame=True)


def points_of(xs, ys):
    return np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)


def assert_grid_is_predict(xp, model, **options):
    xs, ys, values, classes = map(xp.fetch, prediction_grid(model, **options))
    assert values.shape == (len(ys), len(xs))
    xp.assert_equal(model.predict(xp(points_of(xs, ys))), classes[values].ravel())


@pytest.mark.parametrize(
    "options",
    [
        *(
            {"tie_break": rule, "random_state": 0}
            for rule in ("lowest", "distance", "shrink", "random")
        ),
        *(
            {"metric": name}
            for name in (
                "manhattan",
                "chebyshev",
                "sqeuclidean",
                "seuclidean",
                "cosine",
                "mahalanobis",
            )
        ),
        {"p": 0.5},
        {"weights": "distance"},
        {"weights": lambda distances: distances + 1},
        {"class_weight": {0: 3.0, 1: 1.0, 2: 0.4}},
    ],
    ids=lambda options: "-".join(options),
)
def test_a_grid_equals_predict(xp, options):
    X, y = gaussian_classes(30, 3, scale=0.6, random_state=0)
    assert_grid_is_predict(
        xp, KNeighborsClassifier(4, **options).fit(xp(X.round(1)), xp(y)), shape=(70, 133)
    )


@given(
    st.integers(2, 60),
    st.sampled_from([1, 2, 3, 50]),
    st.fixed_dictionaries(
        {
            "weights": st.sampled_from(["uniform", "uniform", "distance"]),
            "tie_break": st.sampled_from(["lowest", "distance", "shrink"]),
            "p": st.sampled_from([1, 2, np.inf]),
        }
    ),
    st.sampled_from([0, 1e5]),
    st.data(),
)
def test_proofs_hold_on_lattices(xp, n, classes, options, offset, data):
    rng = np.random.default_rng(data.draw(st.integers(0, 2**32 - 1)))
    X, y = rng.integers(0, 7, (n, 2)) + offset, rng.integers(0, classes, n)
    model = KNeighborsClassifier(data.draw(st.integers(1, min(n, 12))), **options)
    model.fit(xp(X), xp(y), rng.integers(1, 4, n) if data.draw(st.booleans()) else None)
    corner, step = offset + rng.integers(-1, 5), data.draw(st.sampled_from([1 / 8, 1 / 64]))
    assert_grid_is_predict(xp, model, limits=(corner, corner + 70 * step) * 2, step=step)


@pytest.mark.parametrize("compiled", [True, False])
def test_most_of_a_grid_is_proved_not_searched(monkeypatch, compiled):
    asked, nearest = [], Index.nearest
    monkeypatch.setattr(
        Index,
        "nearest",
        lambda index, q, *rest: asked.append(len(q.array)) or nearest(index, q, *rest),
    )
    with knn_xp.config_context(compiled=compiled):
        grid = prediction_grid(
            KNeighborsClassifier().fit(*gaussian_classes(random_state=0)), shape=(2000, 2000)
        )
    assert grid.values.dtype == np.uint8
    assert sum(asked) < 0.1 * grid.values.size


def test_axes(xp):
    model = KNeighborsClassifier(1).fit(xp([[0, 0], [10, 20]]), ["a", "b"])
    grid = prediction_grid(model, (4, 8, 1.5, 4.5), step=0.1)
    xp.assert_equal(grid.xs, np.arange(4, 8, 0.1))
    xp.assert_equal(grid.ys, np.arange(1.5, 4.5, 0.1))
    assert grid.classes.tolist() == ["a", "b"]
    grid = prediction_grid(model, shape=(3, 2))
    xp.assert_equal(grid.xs, [-0.5, 10.5])
    xp.assert_equal(grid.ys, [-1.0, 10, 21])


def test_regression_probabilities_and_outliers(xp):
    X, y = map(xp, gaussian_classes(40, 3, random_state=1))
    regressor, classifier = (
        knn_xp.KNeighborsRegressor(weights="distance").fit(X, y),
        KNeighborsClassifier().fit(X, y),
    )
    grid = prediction_grid(regressor, shape=(9, 11))
    points = xp(points_of(xp.fetch(grid.xs), xp.fetch(grid.ys)))
    assert grid.classes is None
    xp.assert_equal(grid.values, xp.fetch(regressor.predict(points)).reshape(9, 11))
    shares = prediction_grid(classifier, shape=(9, 11), response="predict_proba").values
    xp.assert_equal(shares, xp.fetch(classifier.predict_proba(points)).reshape(9, 11, 3))
    assert_grid_is_predict(
        xp, knn_xp.RadiusNeighborsClassifier(0.5, outlier_label=7).fit(X, y), shape=(9, 11)
    )


@pytest.mark.parametrize("steps", [[], [StandardScaler()], [StandardScaler(), PCA(4)]], ids=str)
@pytest.mark.parametrize(
    "at", [None, {"sepal width (cm)": 2.5}, [2.5, 1.3], [0, 2.5, 0, 1.3]], ids=str
)
def test_a_slice_through_a_pipeline(steps, at):
    X = IRIS.data
    model = make_pipeline(*steps, KNeighborsClassifier()).fit(X, IRIS.target)
    grid = prediction_grid(model, shape=(80, 90), features=("petal length (cm)", 0), at=at)
    assert_allclose(grid.xs[[0, -1]], [1 - 0.295, 6.9 + 0.295])
    x, y = points_of(grid.xs, grid.ys).T
    points = pd.DataFrame(
        dict(zip(X.columns, [y, 3.0 if at is None else 2.5, x, 1.3], strict=True))
    )
    assert_array_equal(grid.classes[grid.values].ravel(), model.predict(points))


def test_codes_widen_with_the_classes():
    model = KNeighborsClassifier(1).fit(np.arange(600).reshape(300, 2), np.arange(300))
    values = prediction_grid(model, shape=(90, 90)).values
    assert (values.dtype, values.max()) == (np.int16, 299)


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"step": 0.1, "shape": (3, 3)}, ValueError, "not both"),
        ({"limits": (1, 0, 0, 1)}, ValueError, "x_min < x_max"),
        ({"limits": (0, 1, 0)}, ValueError, "four finite numbers"),
        ({"step": 0}, ValueError, "positive"),
        ({"shape": (0, 4)}, ValueError, "at least 1"),
        ({"features": (0, 0)}, ValueError, "different"),
        ({"features": (0, 2)}, ValueError, "not one of the 2 features"),
        ({"response": "decision_function"}, ValueError, "response"),
        ({"shape": (10**7, 10**7)}, MemoryError, "93,132.3 GiB"),
        ({"step": 1e-12}, MemoryError, "GiB"),
    ],
)
def test_bad_grids(options, error, cause):
    with pytest.raises(error, match=cause):
        prediction_grid(KNeighborsClassifier().fit(*gaussian_classes(random_state=0)), **options)


def test_a_pipeline_with_no_way_back_needs_limits():
    model = make_pipeline(PolynomialFeatures(), KNeighborsClassifier()).fit(
        *gaussian_classes(random_state=0)
    )
    with pytest.raises(ValueError, match="Give limits"):
        prediction_grid(model)
    grid = prediction_grid(model, (0, 1, 0, 1), shape=(9, 8))
    assert_array_equal(grid.values.ravel(), model.predict(points_of(grid.xs, grid.ys)))
