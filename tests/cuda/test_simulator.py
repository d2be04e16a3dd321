"""The real launchers and kernels, run by the CUDA simulator. Set NUMBA_ENABLE_CUDASIM=1."""

import numpy as np
import pytest
from numba import config, cuda
from numpy.testing import assert_array_equal

import knn_xp
from knn_xp.kernels.cuda import launch, runtime
from tests import reference
from tests.backends import NUMPY
from tests.checks import assert_neighbours, assert_within
from tests.cuda.stand_in import launching_with, product
from tests.paths import forced

# Each simulated thread is a real one, so blocks are small: a chunk is 4 x 8 rows.
THREADS = 4


@pytest.fixture(autouse=True)
def launches(monkeypatch):
    assert config.ENABLE_CUDASIM
    monkeypatch.setattr(launch, "THREADS", THREADS)
    monkeypatch.setattr(launch, "FULL_GRID", 4)
    names = []

    def simulate(kernel, blocks, threads, job):
        names.append(kernel.__name__)
        cuda.jit(kernel)[blocks + 1, threads](job)  # As on a card, some blocks are spare.

    with launching_with(simulate):
        yield names
    assert names


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_ties(path, ties, metric, launches):
    X, _, queries = ties
    assert_neighbours(NUMPY, X[:70, :5].astype(np.float32), queries[:3, :5], 5, metric=metric)
    kernel = {"direct": "scan", "tree": "tree"}.get(
        path, "scan" if metric == "manhattan" else "filter"
    )
    assert set(launches) == {f"{kernel}_kernel"}


@pytest.mark.parametrize("path", ["direct", "tree", "filter"], indirect=True)
@pytest.mark.parametrize(
    ("n", "m", "d", "k"),
    [
        (1, 1, 1, 1),
        (31, 2, 7, 3),
        (32, 2, 8, 4),
        (33, 2, 9, 5),
        (65, 1, 2, 1),
        (130, 1, 3, 2),
        (40, 2, 2, 40),
        (9, 17, 2, 2),
    ],
)
def test_tile_edges(path, rng, n, m, d, k):
    assert_neighbours(NUMPY, rng.normal(size=(n, d)).round(1), rng.normal(size=(m, d)), k)


@pytest.mark.parametrize(
    "rows",
    [np.ones((140, 3)), np.linspace(9, 0, 140)[:, None] * np.ones(3)],
    ids=["equal", "sorted"],
)
def test_every_row_survives(rows):
    with forced("filter"):
        assert_neighbours(NUMPY, rows, np.zeros((1, 3)), 3)


@pytest.mark.parametrize("path", ["direct", "filter"], indirect=True)
def test_many_tiles(path, rng):
    with knn_xp.config_context(working_memory=0.1 if path == "filter" else 0.002):
        assert_neighbours(NUMPY, rng.normal(size=(90, 3)), rng.normal(size=(2, 3)), 4)


@pytest.mark.parametrize("path", ["direct", "tree", "filter"], indirect=True)
def test_radius(path, ties):
    assert_within(NUMPY, ties[0][:50, :4], ties[2][:2, :4], np.sqrt(3))


def test_a_wrong_product_drops_no_neighbour(rng, monkeypatch):
    monkeypatch.setattr(runtime, "product", lambda queries, rows: -product(queries, rows))
    with forced("filter"):
        assert_neighbours(NUMPY, rng.normal(size=(80, 3)), rng.normal(size=(2, 3)), 2)


def test_running_out_of_memory_leaves_the_model_usable(rng, monkeypatch):
    def exhausted(queries, rows):
        raise MemoryError

    X = rng.normal(size=(40, 3))
    model = knn_xp.NearestNeighbors().fit(X)
    with forced("filter"):
        with monkeypatch.context() as patch:
            patch.setattr(runtime, "product", exhausted)
            with pytest.raises(MemoryError):
                model.kneighbors(X[:2])
        assert_array_equal(model.kneighbors(X[:2]), reference.kneighbors(X, X[:2], 5))


@pytest.mark.parametrize(
    "metric", ["manhattan", "chebyshev", "hamming", "jaccard", "nan_euclidean"]
)
def test_distance_matrices(rng, metric):
    X = rng.integers(0, 3, (5, 3)) / 3
    expected = reference.root(reference.keys(X[:3], X, metric), metric)
    assert_array_equal(knn_xp.pairwise_distances(X[:3], X, metric=metric), expected)
