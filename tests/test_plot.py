import io

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import knn_xp
from knn_xp import KNeighborsClassifier, plot
from knn_xp.datasets import gaussian_classes
from knn_xp.plot.colours import appearances, palette, tints
from tests import reference

IRIS = load_iris(as_frame=True)


@pytest.fixture(autouse=True)
def _never_shown(monkeypatch):
    monkeypatch.setattr(plt, "show", lambda: pytest.fail("show was called"))
    yield
    plt.close("all")


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_each_point_stands_on_its_own_colour(xp):
    X, y = gaussian_classes(9, 3, scale=0.1, random_state=0)
    model = KNeighborsClassifier(1).fit(xp(X), np.array(["a", "b", "c"])[y])
    ax = plt.subplots()[1]
    assert plot.decision_regions(model, (-1, 3, -2, 3), shape=(51, 41), ax=ax) is ax
    (image,) = ax.images
    assert_allclose(image.get_extent(), (-1.05, 3.05, -2.05, 3.05), rtol=1e-6)
    assert (image.origin, legend_of(ax)) == ("lower", ["a", "b", "c"])
    for code, points in enumerate(ax.collections):
        assert_array_equal(points.get_offsets(), xp.storable(X)[y == code])
        assert_allclose(points.get_facecolor()[0, :3], palette(3)[code])
        assert_array_equal(
            image.get_array()[20 + 10 * code, 10 + 10 * code], np.round(255 * tints(3)[code])
        )


@pytest.mark.parametrize("response", ["predict", "predict_proba"])
def test_a_pipeline_is_drawn_in_its_own_units_and_names(response):
    model = make_pipeline(StandardScaler(), KNeighborsClassifier()).fit(IRIS.data, IRIS.target)
    ax = plot.decision_regions(
        model, features=(2, 3), shape=(20, 20), response=response, class_names=IRIS.target_names
    )
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("petal length (cm)", "petal width (cm)")
    assert legend_of(ax) == IRIS.target_names.tolist()
    assert_allclose(ax.collections[0].get_offsets(), IRIS.data.iloc[:50, 2:])


def test_a_regressor_gets_a_colour_bar():
    ax = plot.decision_regions(
        knn_xp.KNeighborsRegressor().fit(IRIS.data, IRIS.target), shape=(9, 9)
    )
    assert ax.images[0].colorbar is not None


def test_a_huge_grid_makes_a_small_pdf():
    model, file = (
        KNeighborsClassifier().fit(*gaussian_classes(20_000, scale=0.3, random_state=0)),
        io.BytesIO(),
    )
    plot.decision_regions(model, shape=(5000, 5000)).figure.savefig(file, format="pdf")
    assert file.tell() < 300_000


def test_twenty_colours_stay_apart_for_colour_blind_readers():
    for colours, least in ((palette(20), 15), (tints(20), 8)):
        seen = appearances(colours)
        gaps = np.linalg.norm(seen[:, :, None] - seen[:, None, :], axis=3)
        assert gaps[:, ~np.eye(20, dtype=bool)].min() > least  # About 2 is just noticeable.


def test_scatter_and_pairs(xp):
    X, y = xp(IRIS.data), xp(IRIS.target)
    ax = plot.scatter(X, y, features=(3, 1), class_names={0: "setosa"})
    assert (ax.get_xlabel(), legend_of(ax)) == ("feature 3", ["setosa", "1", "2"])
    axes = plot.feature_pairs(X, y, feature_names=list("abcd"))
    assert [ax.get_xlabel() + ax.get_ylabel() for ax in axes] == [
        "ab",
        "ac",
        "ad",
        "bc",
        "bd",
        "cd",
    ]
    assert_array_equal(axes[4].collections[1].get_offsets(), xp.storable(IRIS.data)[50:100, [1, 3]])


def test_a_query_and_its_neighbours(xp):
    X, y = gaussian_classes(random_state=0)
    ax = plot.neighbors(KNeighborsClassifier(7).fit(xp(X), xp(y)), xp([0.5, 0.25]))
    rows = reference.kneighbors(X, [[0.5, 0.25]], 7)[1][0]
    assert_array_equal(ax.collections[-1].get_offsets(), xp.storable(X)[rows])
    assert legend_of(ax) == ["0", "1", "query", "7 neighbours"]


def test_scores_against_k():
    model = knn_xp.KNeighborsClassifierCV([9, 1, 5]).fit(IRIS.data, IRIS.target)
    uniform = plot.scores(model).lines[0]
    assert_array_equal(
        uniform.get_xydata().T, [[1, 5, 9], model.cv_results_["mean_test_score"][[2, 4, 0]]]
    )
