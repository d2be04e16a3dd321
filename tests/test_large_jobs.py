"""Jobs large enough for the planner's own choices: surveys, cells, repeats and threads."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import knn_xp
from benchmarks import data
from knn_xp.core import labels
from knn_xp.core.embeddings import Embedding
from knn_xp.core.formulas import Squares
from knn_xp.core.sketch import survey
from knn_xp.core.teams import using
from knn_xp.kernels.cpu import tree_build
from knn_xp.kernels.cpu.filter import Int16Cell
from knn_xp.search import planner
from knn_xp.search.filtered import Filtered
from knn_xp.search.products import ProductCell
from knn_xp.search.tree import TreeSearch
from tests import reference
from tests.backends import NUMPY
from tests.checks import assert_neighbours
from tests.paths import forced


@pytest.mark.parametrize("kind", data.KINDS)
@pytest.mark.parametrize("d", [2, 40])
def test_hard_data(xp, kind, d, monkeypatch):
    monkeypatch.setattr(planner, "SURVEY_WORK", 0)
    X, queries = data.draw(kind, 9000, d, 600, np.float32, seed=1)
    distances, rows = knn_xp.kneighbors(xp(X), xp(queries), 7)
    expected = reference.kneighbors(X, queries[::30], 7)
    xp.assert_equal(rows[::30, :], expected[1])
    xp.assert_equal(distances[::30, :], expected[0])


@settings(max_examples=max(5, settings.default.max_examples // 5))
@given(
    st.sampled_from(data.KINDS),
    st.sampled_from([1, 3, 6, 12, 48, 150]),
    st.sampled_from([1, 10, 300]),
    st.sampled_from(["euclidean", "cosine", "manhattan", "chebyshev"]),
    st.integers(0, 2**16),
)
def test_whatever_the_planner_chooses(kind, d, k, metric, seed):
    """Every query is compared with a plain scan, which the other tests tie to the reference."""
    X, queries = data.draw(kind, 8200 + seed // 4, d, 520 + seed % 200, np.float32, seed)
    model, scan = (knn_xp.NearestNeighbors(metric=metric, n_jobs=3).fit(X) for _ in range(2))
    with knn_xp.config_context(compiled=True):
        with forced("direct"):
            distances, rows = scan.kneighbors(queries, k)
        with mock.patch.object(planner, "SURVEY_WORK", 0):
            for some in (slice(1), slice(9), slice(None), slice(2), slice(40)):
                assert_array_equal(
                    model.kneighbors(queries[some], k), (distances[some], rows[some])
                )


def test_the_survey_finds_structure_only_where_there_is_some():
    noise, clusters, patches = (
        survey(
            data.draw(kind, 50_000, 192, 1, np.float32)[0], Embedding(), 10, 10_000, Int16Cell.costs
        )
        for kind in ("normal", "clusters", "patches")
    )
    assert (noise.cells, noise.embedding) == (None, Embedding())
    assert clusters.cells is not None
    assert patches.cells is not None
    assert patches.width < 96


def test_tight_clusters_get_cells_even_for_one_neighbour():
    X = data.draw("clusters", 200_000, 62, 1, np.float32)[0]
    sketch = survey(X, Embedding(), 1, 1000, Int16Cell.costs)
    assert sketch.cells is not None
    assert sketch.width is None


@pytest.mark.parametrize("kind", data.HARD)
def test_the_tree_scans_few_leaves_on_hard_data(kind):
    X, queries = data.draw(kind, 50_000, 3, 2000, np.float32)
    tree = TreeSearch(X, Squares(), "cpu")
    assert tree.search_and_count(queries, 10, np.inf)[1] < 40 * len(queries)  # It has 2,048.


@pytest.mark.parametrize("scale", [1e-22, 1, 1e19])
def test_a_row_on_the_bound_among_many_leaves(scale):
    X, queries = (scale * each for each in data.draw("normal", 5000, 10, 60, np.float32))
    tree = TreeSearch(X, Squares(), "cpu")
    for query, keys in zip(queries, reference.keys(queries, X), strict=True):
        assert tree.search(query[None], 1, keys.min()).rows == keys.argmin()


def test_the_tree_is_judged_by_the_queries_that_it_would_answer():
    X, near = data.draw("normal", 40_000, 8, 5000, np.float32)
    with knn_xp.config_context(compiled=True):
        methods = [
            knn_xp.NearestNeighbors().fit(X)._index.method(5000, 5, queries=queries)
            for queries in (near, near + 1000)
        ]
    assert [type(method) for method in methods] == [TreeSearch, Filtered]


@pytest.mark.parametrize("kind", ["normal", "duplicates", "sorted", "patches", "outlier"])
@pytest.mark.parametrize("d", [1, 3])
def test_many_threads_build_the_tree_that_one_does(kind, d, monkeypatch):
    monkeypatch.setattr(tree_build, "SHARE", 1500)
    X, queries = data.draw(kind, 70_001, d, 40, np.float32)
    with using(1):
        alone = TreeSearch(X, Squares(), "cpu")
    with using(16):
        together = TreeSearch(X, Squares(), "cpu")
    assert_array_equal(together.tree.rows, alone.tree.rows)
    assert_array_equal(together.tree.boxes[1:, :d], alone.tree.boxes[1:, :d])
    for k in (5, 5000):
        expected = reference.kneighbors(X, queries, k)[1]
        assert_array_equal(together.search(queries, k, np.inf).rows, expected)


@pytest.mark.parametrize("kind", ["duplicates", "clusters", "normal"])
@pytest.mark.parametrize("compiled", [True, False])
def test_many_threads_with_few_queries(kind, compiled, monkeypatch):
    monkeypatch.setattr(planner, "SURVEY_WORK", 0)
    X, queries = data.draw(kind, 2**19 + 5, 18, 520, np.float32)
    expected = reference.kneighbors(X, queries[:6], 9)
    with knn_xp.config_context(compiled=compiled):
        model = knn_xp.NearestNeighbors(n_neighbors=9, n_jobs=16).fit(X)
        for count in (60, 520):
            assert_array_equal([each[:6] for each in model.kneighbors(queries[:count])], expected)


@pytest.mark.parametrize("names", [[-5, 0, 7], [0.0, 2.0, 1e12], ["a", "bb", "c"]])
def test_a_long_column_of_labels_whose_blocks_hold_different_ones(names, rng):
    codes = np.concat([rng.integers(0, 3, 200_000), rng.integers(1, 3, 200_000), [2] * 200_000])
    classes, found = labels.encode(np.array(names)[codes])
    assert classes.tolist() == names
    assert_array_equal(found, codes)


def test_lists_of_very_different_lengths_within_a_radius(xp):
    X, queries = data.draw("normal", 3000, 12, 900, np.float32)
    distances = reference.root(reference.keys(queries, X))
    y, near = np.arange(3000) % 7, distances <= 3.2
    assert near.sum(axis=1).min() < 4 < 400 < near.sum(axis=1).max()
    model = knn_xp.RadiusNeighborsClassifier(3.2, outlier_label=0, n_jobs=2).fit(xp(X), xp(y))
    votes = near.astype(int) @ np.eye(7, dtype=int)[y]
    xp.assert_equal(model.predict(xp(queries)), votes.argmax(axis=1))
    graph = knn_xp.NearestNeighbors(radius=3.2).fit(X).radius_neighbors_graph(queries)
    assert_array_equal(graph.toarray(), near)


def test_a_large_radius_graph_is_joined_in_order(rng):
    X = rng.random((6000, 2))
    many, one = (
        knn_xp.radius_neighbors_graph(X[:rows], 0.05, mode="distance", n_jobs=5)
        for rows in (6000, 1000)
    )
    assert many.nnz > 2**17
    assert (many != many.T).nnz == (many[:1000, :1000] != one).nnz == 0


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
@pytest.mark.parametrize("n_jobs", [1, 3])
def test_one_query_split_between_threads(metric, n_jobs, rng):
    X = rng.integers(0, 3, (130_000, 70)).astype(np.float32)
    with knn_xp.config_context(compiled=True):
        model = knn_xp.NearestNeighbors(metric=metric, n_jobs=n_jobs).fit(X)
        expected = reference.kneighbors(X, X[-1:], 5, metric=metric)
        for _ in range(20):  # The first calls scan the rows, and later ones an index.
            np.testing.assert_array_equal(model.kneighbors(X[-1:]), expected)


def test_a_product_in_lowered_precision_is_caught(rng, monkeypatch):
    class Rounded(np.ndarray):
        def __matmul__(self, other):
            exact = np.asarray(self) @ other
            return exact if self.dtype == np.float64 else np.round(exact / 2**14) * 2**14

    product = ProductCell.product
    monkeypatch.setattr(
        ProductCell, "product", lambda cell, a, b: product(cell, a.view(Rounded), b)
    )
    X = rng.normal(size=(8, 4))[rng.integers(0, 8, 600)] * 100 + rng.normal(size=(600, 4))
    with knn_xp.config_context(compiled=False), forced("filter"):
        assert_neighbours(NUMPY, X, X[:50] + 0.1, 5)
