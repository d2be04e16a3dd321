"""Data as people bring it gives the result of clean data, or a message that names the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError

import knn_xp
from knn_xp import KNeighborsClassifier, KNeighborsRegressor
from tests import reference
from tests.test_differential import LAYOUTS

COLUMNS = {
    "count": [3, 0, 7, 2, 2**40 + 1],
    "size": [0.5, 1.5, 0.1, 9.0, 2.0],
    "flag": [True, False, True, True, False],
}
MATRIX = np.array(list(COLUMNS.values()), float).T
LABELS = ["b", "a", "b", "c", "a"]


@pytest.mark.parametrize(
    "layout", [*LAYOUTS.values(), pd.DataFrame, pl.DataFrame, np.ma.masked_invalid, "r", "r+"]
)
@pytest.mark.parametrize("compiled", [True, False])
def test_layouts(path, ties, layout, compiled, tmp_path):
    X = ties[0][:200]
    np.save(tmp_path / "X.npy", X)
    given = (
        np.load(tmp_path / "X.npy", mmap_mode=layout)
        if isinstance(layout, str)
        else layout(X.copy())
    )
    with knn_xp.config_context(compiled=compiled):
        assert_array_equal(knn_xp.kneighbors(given, given, 5), reference.kneighbors(X, X, 5))
    assert_array_equal(np.asarray(given), X)


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame(COLUMNS),
        pd.DataFrame(COLUMNS, index=[4, 2, 0, 1, 3]).convert_dtypes(),
        pd.DataFrame(COLUMNS).astype({"count": "category", "size": object}),
        pl.DataFrame(COLUMNS),
    ],
)
def test_tables(table):
    model = KNeighborsClassifier(2).fit(
        table, pd.DataFrame({"kind": LABELS}, index=[9, 8, 7, 6, 5])
    )
    assert_array_equal(model.kneighbors(table), reference.kneighbors(MATRIX, MATRIX, 2))
    assert_array_equal(
        model.predict(table), KNeighborsClassifier(2).fit(MATRIX, LABELS).predict(MATRIX)
    )
    assert model.feature_names_in_.tolist() == list(COLUMNS)
    with pytest.raises(ValueError, match="same order"):
        model.predict(table[list(COLUMNS)[::-1]])


@pytest.mark.parametrize(
    "frame", [pd.DataFrame, lambda data: pd.DataFrame(data).convert_dtypes(), pl.DataFrame]
)
@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (list("vwxyz"), "text"),
        (list("12345"), "text"),
        ([1, 2, None, 4, 5], "missing"),
        ([True, None] * 2 + [True], "missing"),
    ],
)
def test_a_bad_column_is_named(frame, cells, cause):
    with pytest.raises(ValueError, match=f"'odd'.*{cause}|{cause}.*'odd'"):
        KNeighborsClassifier().fit(frame(COLUMNS | {"odd": cells}), LABELS)


def test_two_tables_must_agree_on_their_columns():
    table = pd.DataFrame(COLUMNS)
    for function in (knn_xp.kneighbors, knn_xp.pairwise_distances):
        with pytest.raises(ValueError, match="same order"):
            function(table, table[list(COLUMNS)[::-1]])
        with pytest.raises(ValueError, match="same order"):
            function(table, table.iloc[0][::-1])


@pytest.mark.parametrize(
    "y",
    [
        pd.Series(LABELS),
        pd.Series(LABELS, dtype="string"),
        pd.Categorical(LABELS, categories=["c", "z", "a", "b"]),
        pd.Series([4, -1, 4, 2**62 + 1, 2**62], dtype="Int64"),
        pd.Series(COLUMNS["flag"], dtype="boolean"),
        pl.Series(LABELS, dtype=pl.Categorical),
        pl.Series([4, -1, 4, 0, 9]),
        [2**63 + 1, 2**63 + 2, -1, 0, 1],
        ["a", "a ", "A", "", "é"],
    ],
)
def test_labels(y):
    predicted = KNeighborsClassifier(1).fit(MATRIX, y).predict(MATRIX).tolist()
    assert predicted == list(y)
    assert isinstance(predicted[0], bool) == isinstance(next(iter(y)), bool | np.bool_)


def test_outputs_of_different_kinds():
    y = pd.DataFrame({"name": LABELS, "code": COLUMNS["count"]})
    assert KNeighborsClassifier(1).fit(MATRIX, y).predict(MATRIX).tolist() == y.to_numpy().tolist()


def spoiled(value):
    return np.where(np.arange(15).reshape(5, 3) == 7, value, MATRIX)


BAD_FITS = [
    ({"X": spoiled(np.nan)}, {}, r"X contains NaN.*row 2, column 1.*\(5, 3\)"),
    ({"X": spoiled(-np.inf)}, {}, "X contains infinity"),
    ({"X": sparse.csr_array(spoiled(np.nan))}, {}, "X contains NaN.*row 2, column 1"),
    ({"X": np.ma.masked_greater(MATRIX, 8)}, {}, "missing"),
    ({"X": MATRIX[:0], "y": []}, {}, r"X has 0 sample.*\(0, 3\)"),
    ({"X": MATRIX[:, 0]}, {}, r"2D array for X.*\(5,\)"),
    ({"X": [[1, 2], [3]]}, {}, "equal length"),
    ({"X": MATRIX * 1j}, {}, "Complex"),
    ({"X": pd.DataFrame({"when": pd.date_range("2020", periods=5)})}, {}, "'when'.*dates"),
    ({"X": pd.DataFrame(MATRIX, columns=["a", 1, 2])}, {}, "string"),
    ({"y": LABELS[:4]}, {}, r"\(5, 3\) and \(4,\)"),
    ({"y": [*LABELS[:4], None]}, {}, "missing label"),
    ({"y": [*LABELS[:4], np.nan]}, {}, "missing label"),
    ({"y": pd.Series([1, 2, None, 1, 2], dtype="Int64")}, {}, "missing label"),
    ({"y": pd.Categorical([*LABELS[:4], None])}, {}, "missing label"),
    ({"y": [1, "1", 2, 2, 1]}, {}, "mixes strings and numbers"),
    ({"y": MATRIX[:, 1]}, {}, "continuous"),
    ({"sample_weight": [1, 1, -1, 1, 1]}, {}, "sample_weight"),
    ({}, {"n_neighbors": 0}, "n_neighbors must be at least 1"),
    ({}, {"n_neighbors": 2.5}, "n_neighbors must be an integer"),
    ({}, {"metric": "euclidian"}, "metric must be"),
    ({}, {"p": 0}, "p must be"),
    ({}, {"metric_params": {"q": 1}}, "metric_params"),
    (
        {},
        {"metric": "seuclidean", "metric_params": {"V": [1, 2]}},
        r"shape \(3,\), got shape \(2,\)",
    ),
    ({}, {"metric": "mahalanobis", "metric_params": {"VI": -np.eye(3)}}, "positive semi-definite"),
    ({"X": MATRIX[:, [1, 1]]}, {"metric": "mahalanobis"}, "singular"),
    ({"X": [[48.9, 2.4]] * 5}, {"metric": "haversine"}, "radians"),
    ({"X": MATRIX * 1e-90}, {"metric": "cosine"}, "vanish"),
    ({}, {"metric": "precomputed"}, "square"),
    ({}, {"metric": "hamming", "algorithm": "kd_tree"}, "kd_tree"),
    ({}, {"weights": "inverse"}, "weights"),
    ({}, {"tie_break": "highest"}, "tie_break"),
    ({}, {"class_weight": {"d": 2}}, "class_weight"),
    ({}, {"algorithm": "fast"}, "algorithm"),
    ({}, {"n_jobs": 0}, "n_jobs"),
    ({}, {"device": "gpu"}, "device"),
]


@pytest.mark.parametrize(("data", "parameters", "cause"), BAD_FITS)
def test_a_failed_fit_names_its_cause_and_changes_nothing(data, parameters, cause):
    model = KNeighborsClassifier(1).fit(pd.DataFrame(MATRIX[:, :2], columns=["u", "v"]), range(5))
    before = dict(vars(model))
    with pytest.raises((ValueError, TypeError), match=cause):
        model.set_params(**parameters).fit(**{"X": MATRIX, "y": LABELS} | data)
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[name] is before[name] for name in before.keys() - parameters.keys())


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (
            lambda xp: knn_xp.kneighbors(xp(MATRIX), xp(MATRIX), 6),
            "n_neighbors = 6 and there are only 5",
        ),
        (lambda xp: knn_xp.kneighbors(xp(MATRIX), None, 5), "left out"),
        (lambda xp: knn_xp.kneighbors(xp(MATRIX), xp(MATRIX[:, :2])), r"\(5, 2\).*\(5, 3\)"),
        (lambda xp: knn_xp.kneighbors(xp(MATRIX), xp(spoiled(np.nan))), "queries contains NaN"),
        (
            lambda xp: knn_xp.pairwise_distances(xp(MATRIX), xp(spoiled(np.inf))),
            "Y contains infinity",
        ),
        (lambda xp: knn_xp.pairwise_distances(xp([1, 2]), xp([1, 2, 3])), "same features"),
        (
            lambda xp: knn_xp.pairwise_distances(xp(np.float32([[3e38], [-3e38]]))),
            "overflow float32",
        ),
        (lambda xp: knn_xp.top_k(xp(MATRIX), 4, mode="largest"), r"k=4.*\(5, 3\)"),
        (lambda xp: knn_xp.top_k(xp(MATRIX), 1, mode="min"), "mode"),
        (lambda xp: knn_xp.top_k(xp(MATRIX), 1, mode="largest", axis=2), "axis"),
        (lambda xp: knn_xp.majority_vote(xp([1, 2]), weights="distance"), "needs distances"),
        (lambda xp: knn_xp.majority_vote(xp([1, 2]), distances=xp([1.0])), r"\(1,\).*\(2,\)"),
        (lambda xp: knn_xp.majority_vote([]), "non-empty"),
        (
            lambda xp: knn_xp.NearestNeighbors().fit(xp(MATRIX)).radius_neighbors(radius=-1),
            "radius",
        ),
        (lambda xp: KNeighborsRegressor().fit(xp(MATRIX), xp(spoiled(np.nan))), "y contains NaN"),
        (
            lambda xp: KNeighborsRegressor().fit(xp(MATRIX), [1e308] * 5).predict(xp(MATRIX)),
            "overflows",
        ),
        (lambda xp: knn_xp.set_config(working_memory=0), "working_memory"),
    ],
)
def test_bad_calls(xp, call, cause):
    with pytest.raises(ValueError, match=cause):
        call(xp)


def test_an_unfitted_model():
    with pytest.raises(NotFittedError):
        KNeighborsClassifier().predict(MATRIX)


def test_results_that_cannot_fit_are_refused():
    X = np.arange(2e6)[:, None]
    for call in (
        lambda: knn_xp.pairwise_distances(X),
        lambda: knn_xp.kneighbors(X, X, 10**6),
        lambda: KNeighborsClassifier().fit(X, X[:, 0]).predict_proba(X),
        lambda: knn_xp.radius_neighbors_graph(X, 2e4),
    ):
        with pytest.raises(MemoryError, match=r"would take [\d,.]+ GiB"):
            call()
