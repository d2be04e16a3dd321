"""Dask arrays on a real cluster of two worker processes."""

import os
import pickle
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import knn_xp
from knn_xp import KNeighborsClassifier, KNeighborsRegressor
from knn_xp.core import teams
from knn_xp.core.arrays import HOST
from knn_xp.search.index import Index
from tests import reference

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.xdist_group("dask")

UNEVEN = ((2, 0, 500, 1, 0, 90, 7, 100, 100, 100, 100, 200), (10, 6))


@pytest.fixture(scope="module")
def client():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with (
        dask.config.set({"distributed.scheduler.work-stealing": False}),
        distributed.LocalCluster(**options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def computed(array):
    assert isinstance(array, da.Array)
    result = array.compute()
    assert (result.shape, result.dtype) == (array.shape, array.dtype)
    return result


@pytest.mark.parametrize(
    ("lazy_rows", "lazy_queries"), [(True, True), (True, False), (False, True), (True, None)]
)
def test_neighbours(client, ties, lazy_rows, lazy_queries):
    X, _, queries = ties
    rows = da.from_array(X, UNEVEN) if lazy_rows else X
    asked = {True: da.from_array(queries, ((1, 0, 99), 5)), False: queries, None: None}[
        lazy_queries
    ]
    answer = knn_xp.kneighbors(rows, asked, 9)
    assert_array_equal(
        [*map(computed, answer)], reference.kneighbors(X, None if asked is None else queries, 9)
    )


@pytest.mark.parametrize(
    "model",
    [
        KNeighborsClassifier(tie_break="random", random_state=0),
        KNeighborsClassifier(4, tie_break="shrink", class_weight="balanced", metric="cosine"),
        KNeighborsClassifier(weights=lambda distances: 1 / (1 + distances), metric="mahalanobis"),
        KNeighborsRegressor(weights="distance", metric="seuclidean"),
        knn_xp.RadiusNeighborsClassifier(
            1.5, weights="distance", tie_break="distance", outlier_label="most_frequent"
        ),
    ],
    ids=range(5),
)
@pytest.mark.parametrize("lazy_targets", [True, False])
def test_predictions(client, ties, model, lazy_targets):
    X, y, queries = ties
    y, weights = (
        np.array(["x", "yy", "z"])[y] if hasattr(model, "tie_break") else y / 3,
        1 + X[:, 3],
    )
    methods = [method for method in ("predict", "predict_proba") if hasattr(model, method)]
    expected = [getattr(model.fit(X, y, weights), method)(queries) for method in methods]
    score = model.score(X, y)
    model.fit(
        da.from_array(X, (450, -1)),
        *(da.from_array(a, 700) if lazy_targets else a for a in (y, weights)),
    )
    for method, wanted in zip(methods, expected, strict=True):
        assert_array_equal(computed(getattr(model, method)(da.from_array(queries, 60))), wanted)
    assert model.score(X, y) == score


def test_radius_neighbours_leave_each_row_out(client, ties):
    X = ties[0]
    _, rows = (
        knn_xp.NearestNeighbors().fit(da.from_array(X, (500, -1))).radius_neighbors(radius=1.5)
    )
    assert [r.tolist() for r in computed(rows)] == [
        r.tolist() for _, r in reference.within(X, None, 1.5)
    ]


def test_chunks_of_unknown_size(client, ties):
    X = da.from_array(ties[0], (500, -1))
    kept = ties[0][ties[0][:, 0] > 0]
    assert_array_equal(
        computed(knn_xp.kneighbors(X[X[:, 0] > 0], ties[2])[1]),
        reference.kneighbors(kept, ties[2], 5)[1],
    )


def count_indexes():
    """From now on, note the rows of each index that this worker builds."""
    Index.built = []
    if not hasattr(Index, "plain_init"):
        Index.plain_init = Index.__init__
        Index.__init__ = lambda self, X, *a, **k: (
            Index.built.append(len(X)) or Index.plain_init(self, X, *a, **k)
        )


def test_rows_are_indexed_once_and_never_by_the_client(client, ties, monkeypatch):
    X, y, queries = ties
    client.run(count_indexes)
    KNeighborsClassifier().fit(X, y).predict(da.from_array(queries, 5)).compute()
    assert {len(built) for built in client.run(lambda: Index.built).values()} <= {0, 1}

    client.run(count_indexes)
    monkeypatch.setattr(Index, "__init__", None)
    model = KNeighborsClassifier().fit(da.from_array(X, ((500, 400, 300), -1)), y)
    fitted = client.run(lambda: Index.built)
    assert Counter(rows for built in fitted.values() for rows in built) == {500: 1, 400: 1, 300: 1}
    # Shards this small are cheap to copy, so only their pins keep them in place.
    with dask.config.set({"optimization.fuse.active": False}):
        for _ in range(3):
            model.predict(da.from_array(queries, 10)).compute()
    assert client.run(lambda: Index.built) == fitted


@pytest.mark.parametrize(("n_jobs", "expected"), [(None, 1), (3, 3)])
def test_a_task_takes_one_thread_unless_asked(ties, monkeypatch, n_jobs, expected):
    seen, nearest = set(), Index.nearest
    rows = (
        knn_xp.NearestNeighbors(n_jobs=n_jobs)
        .fit(ties[0])
        .kneighbors(da.from_array(ties[2], 50))[1]
    )
    monkeypatch.setattr(
        Index, "nearest", lambda *args: seen.add(teams.threads(HOST)) or nearest(*args)
    )
    rows.compute(scheduler="threads")
    assert seen == {expected}


def test_what_cannot_be_sharded_says_so(client, ties):
    X, y = da.from_array(ties[0], 500), ties[1]
    model = KNeighborsClassifier().fit(X, y)
    for call in (
        model.kneighbors_graph,
        lambda: pickle.dumps(model),
        lambda: model.to(np),
        lambda: knn_xp.prediction_grid(model),
        lambda: knn_xp.pairwise_distances(X),
        lambda: knn_xp.KNeighborsClassifierCV().fit(X, y),
    ):
        with pytest.raises(TypeError, match="cannot be sharded"):
            call()
    with pytest.raises(ValueError, match="contains NaN"):
        model.fit(X * np.nan, y)
    assert computed(model.predict(ties[2])).shape == (100,)


def test_a_worker_dies_in_mid_search(client, ties, tmp_path):
    X, y, queries = ties
    marker = tmp_path / "died"

    def die_once(block, block_id=None):
        if block_id == (5, 0) and not marker.exists():
            marker.touch()
            os._exit(1)
        return block

    model = KNeighborsClassifier().fit(da.from_array(X, (300, -1)), y)
    predicted = model.predict(
        da.from_array(queries, (10, -1)).map_blocks(die_once, meta=queries[:0])
    )
    assert_array_equal(computed(predicted), KNeighborsClassifier().fit(X, y).predict(queries))
    assert marker.exists()
