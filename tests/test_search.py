"""Every search path gives the reference's neighbours, on the inputs that others get wrong."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import haversine_distances

import knn_xp
from tests import reference
from tests.checks import assert_neighbours, assert_within

WEIGHTS = np.array([3.0, 0.0, 0.5, 1.0, 7.0])
METRICS = [
    *(
        {"metric": name}
        for name in ("euclidean", "sqeuclidean", "manhattan", "chebyshev", "cosine")
    ),
    *({"metric": name} for name in ("correlation", "hamming", "jaccard")),
    {"metric": "minkowski", "p": 3},
    {"metric": "minkowski", "p": 1, "w": WEIGHTS},
    {"metric": "minkowski", "p": 3, "w": WEIGHTS},
    {"metric": "seuclidean", "V": WEIGHTS + 0.1},
    {"metric": "mahalanobis", "VI": np.eye(5) + 0.3},
    {"metric": "mahalanobis", "VI": np.ones((5, 5))},
]


@pytest.mark.parametrize("metric", METRICS, ids=lambda metric: metric["metric"])
def test_metrics(xp, path, rng, metric):
    X = np.concatenate([rng.integers(-1, 3, (150, 5)), rng.normal(size=(110, 5))])
    queries = np.concatenate([X[::20], rng.normal(size=(6, 5))])
    assert_neighbours(xp, X, queries, 7, **metric)
    if metric.get("p") != 3:
        radius = reference.kneighbors(xp.storable(X), xp.storable(queries), 40, **metric)[0][1, -1]
        assert_within(xp, X, queries, radius, **metric)


def test_missing_values_under_nan_euclidean(xp, rng):
    X = np.where(rng.random((90, 3)) < 0.4, np.nan, rng.normal(size=(90, 3)))
    assert_neighbours(xp, X, X[:30], 90, metric="nan_euclidean")


def test_haversine(xp, path, rng):
    X = xp.storable(rng.uniform([-np.pi / 2, -np.pi], [np.pi / 2, np.pi], (300, 2)))
    distances, rows = knn_xp.kneighbors(xp(X), xp(X[:20]), 6, metric="haversine")
    expected = haversine_distances(X[:20].astype(float), X.astype(float))
    xp.assert_equal(rows, np.argsort(expected)[:, :6])
    assert_allclose(
        xp.fetch(distances), np.sort(expected)[:, :6], rtol=1e-12 if xp.float64 else 1e-7
    )


@pytest.mark.parametrize("p", [0.5, 1.5])
def test_fractional_powers(xp, path, rng, p):
    X = xp.storable(rng.normal(size=(200, 3)))
    expected = (np.abs(X[:9, None].astype(float) - X) ** p).sum(axis=2) ** (1 / p)
    distances, rows = knn_xp.kneighbors(xp(X), xp(X[:9]), 5, metric="minkowski", p=p)
    xp.assert_equal(rows, np.argsort(expected)[:, :5])
    assert_allclose(
        xp.fetch(distances), np.sort(expected)[:, :5], rtol=1e-12 if xp.float64 else 1e-7
    )


def test_precomputed(xp, ties):
    X, _, queries = ties
    square, asked = (reference.keys(rows, X[:200], "manhattan") for rows in (X[:200], queries))
    model = knn_xp.NearestNeighbors(metric="precomputed").fit(xp(square))
    for given, rows in ((asked, queries), (None, None)):
        expected = reference.kneighbors(X[:200], rows, 5, metric="manhattan")
        for actual, wanted in zip(model.kneighbors(xp(given)), expected, strict=True):
            xp.assert_equal(actual, wanted)


def test_the_lattice(xp, path):
    lattice = [[x, y] for x in (1.0, 2.0, 3.0) for y in (1.0, 2.0, 3.0)]
    distances, rows = knn_xp.kneighbors(xp(lattice), xp([2.5, 2]), 2)
    assert [lattice[row] for row in xp.fetch(rows)] == [[2, 2], [3, 2]]
    xp.assert_equal(distances, [0.5, 0.5])


@pytest.mark.parametrize("k", [5, 6])
@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8", "bool"])
def test_ties_go_to_the_lowest_row(xp, path, ties, dtype, k):
    X, _, queries = ties
    assert_neighbours(xp, X.astype(dtype), queries.astype(dtype), k)


def test_cancellation(xp, path, rng):
    X = np.concatenate([[[1e6, 1e-3]], rng.normal(size=(200, 2)) * 1e6]).astype(np.float32)
    distances, _ = knn_xp.kneighbors(xp(X), xp(np.float32([1e6, 0])), 1)
    xp.assert_equal(distances, [float(np.float32(1e-3))])


def test_timestamps(xp, path):
    X, query = np.array([[0], [3], [10]]) + 1_700_000_000, np.array([1_700_000_009])
    distances, rows = knn_xp.kneighbors(xp(X), xp(query), 3)
    xp.assert_equal(rows, [2, 1, 0])
    xp.assert_equal(distances, [1.0, 6.0, 9.0])


def test_an_offset_cloud_finds_itself(xp, path, rng):
    X = (rng.random((400, 3)) / 2 + [900, -1700, 20]).astype(np.float32)
    distances, rows = knn_xp.kneighbors(xp(X), xp(X), 1)
    xp.assert_equal(rows[:, 0], np.arange(400))
    xp.assert_equal(distances, np.zeros((400, 1)))


@pytest.mark.parametrize("scale", [1e-44, 1e-38, 1e-25, 1e25, 1e37])
def test_float32_near_the_ends_of_its_range(xp, path, rng, scale):
    X = (rng.normal(size=(150, 4)) * scale).astype(np.float32)
    assert_neighbours(xp, X, X[:10], 4)


@pytest.mark.parametrize(
    ("scale", "p"), [(1e-200, 2), (1e-158, 2), (1e200, 2), (1e-4, 120), (1e4, 120), (1e4, 300.5)]
)
def test_powers_that_overflow_or_vanish_are_an_error(xp, path, rng, scale, p):
    if not xp.float64 and p == 2:
        pytest.skip("float32 cannot hold these coordinates")
    X = xp(rng.normal(size=(150, 4)) * scale)
    with pytest.raises(ValueError, match=r"overflow|vanish"):
        knn_xp.kneighbors(X, X[:10, :], 100, metric="minkowski", p=p)
    with pytest.raises(ValueError, match=r"overflow|vanish"):
        knn_xp.pairwise_distances(X, metric="minkowski", p=p)


@pytest.mark.parametrize("scale", [1e-120, 1e130])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_float64_far_from_one(xp, path, rng, scale, metric):
    if not xp.float64:
        pytest.skip("float32 cannot hold these coordinates")
    X = rng.normal(size=(150, 4)) * scale
    assert_neighbours(xp, X, np.concatenate([X[:5], np.ones((1, 4))]), 4, metric=metric)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32"])
def test_integers_do_not_wrap(xp, path, dtype):
    ends = np.iinfo(dtype)
    assert_neighbours(xp, np.array([[0], [16], [ends.max], [ends.min]], dtype), None, 3)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_tensors_as_models_give_them(xp, path, rng, dtype):
    if not hasattr(xp.module, dtype):
        pytest.skip(f"{xp.library} has no {dtype}")
    values = rng.integers(-100, 100, (150, 4)) * 2.0
    X = xp.module.asarray(xp(values), dtype=getattr(xp.module, dtype))
    if xp.library == "torch":
        X.requires_grad_(True)
    for actual, expected in zip(
        knn_xp.kneighbors(X, X, 3), reference.kneighbors(values, values, 3), strict=True
    ):
        xp.assert_equal(actual, expected)


def test_no_row_is_its_own_neighbour(xp, path):
    _, rows = knn_xp.kneighbors(xp(np.ones((5, 2))), n_neighbors=2)
    xp.assert_equal(rows, [[1, 2], [0, 2], [0, 1], [0, 1], [0, 1]])


def test_a_zero_row_is_at_cosine_distance_one(xp, path):
    X = xp([[0.0, 0.0], [2.0, 21**0.5], [-1.0, 0.0], [0.0, 0.0]])
    distances, rows = knn_xp.kneighbors(X, xp([[1.0, 0.0], [0.0, 0.0]]), 3, metric="cosine")
    xp.assert_equal(rows, [[1, 0, 3], [0, 1, 2]])
    xp.assert_equal(distances[:, 1:], np.ones((2, 2)))


EDGES = [
    *((n, 7, 5, 3) for n in (15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 257)),
    *((70, m, 5, 3) for m in (1, 4, 5, 6, 8, 12, 13)),
    *((70, 7, d, 3) for d in (1, 2, 7, 8, 9, 15, 16, 17, 33)),
    *((200, 3, 4, k) for k in (1, 11, 12, 13, 16, 31, 32, 33, 64, 65, 199, 200)),
]


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_tile_edges(xp, path, rng, metric):
    for n, m, d, k in EDGES:
        assert_neighbours(
            xp, rng.integers(0, 4, (n, d)) / 3, rng.integers(0, 4, (m, d)) / 3, k, metric=metric
        )


@pytest.mark.parametrize("k", [2049, 3000])
def test_any_k(xp, path, rng, k):
    assert_neighbours(xp, rng.normal(size=(3000, 3)).round(1), rng.normal(size=(3, 3)), k)


@pytest.mark.parametrize("megabytes", [0.05, 1])
def test_the_memory_budget_changes_nothing(xp, path, ties, megabytes):
    X, _, queries = ties
    with knn_xp.config_context(working_memory=megabytes):
        assert_neighbours(xp, X[:200], queries[:6], 5)
        assert_within(xp, X[:200], queries[:6], 2.0)


def test_the_radius_includes_its_boundary(xp, path):
    X = np.array([[0, 0, 0], [1, 1, 1], [1, 1, 1 + 2**-20]])
    for radius in (0, np.sqrt(3), np.nextafter(np.sqrt(3), 0), np.inf):
        assert_within(xp, X, X[:1], radius)


def test_radius_with_very_uneven_counts(xp, path, rng):
    X = np.concatenate([rng.normal(size=(200, 2)) / 20, rng.normal(size=(150, 2)) * 5])
    assert_within(xp, rng.permutation(X), None, 0.4)


def test_rows_that_arrive_from_far_to_near(xp, path):
    X = np.linspace(50, 0, 3000)[:, None] * np.ones(6)
    assert_neighbours(xp, X, X[-7:] - 0.01, 9)


def test_distances_finer_than_the_codes(xp, path, rng):
    """Distances differ by far less than the codes resolve, so only the margin saves them."""
    X = rng.normal(size=(8, 4))[rng.integers(0, 8, 600)] * 100 + rng.normal(size=(600, 4)) / 100
    for metric in ("euclidean", "manhattan", "cosine"):
        assert_neighbours(xp, X, X[:40] + rng.normal(size=(40, 4)) / 100, 5, metric=metric)


@pytest.mark.parametrize("spread", [0.05, 0.5, 50])
def test_rows_on_a_shell_around_the_query(xp, path, rng, spread):
    """All are as far, to 1e-9. On a small cap the query's rounding matters; on a sphere, theirs."""
    for query in rng.normal(size=(4, 1, 3)):
        directions = rng.normal(size=(500, 3)) * spread + rng.normal(size=3)
        radii = 1 + rng.random((500, 1)) * 1e-9
        X = query + directions / np.linalg.norm(directions, axis=1, keepdims=True) * radii
        assert_neighbours(xp, X, query, 20)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_keys_closer_than_a_float32_sum_resolves(xp, path, rng, metric):
    """Each row has the same values in another order, so only rounding sets their keys apart."""
    X = rng.permuted(np.tile(rng.random(45, np.float32), (300, 1)), axis=1)
    assert_neighbours(xp, X, np.full((2, 45), [[0.3], [7]], np.float32), 10, metric=metric)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_wide_rows_whose_float32_sums_overflow_or_vanish(xp, path, rng, metric):
    largest = 5e37 if xp.float64 else 1e36  # The distances must fit the device.
    scales = rng.choice([0, 1e-42, 1e-22, 1, 1e19, largest], (260, 1))
    X = (rng.normal(size=(260, 11)) * scales).astype(np.float32)
    for k in (4, 70, 200):
        assert_neighbours(xp, X[20:], X[:20], k, metric=metric)


def test_float64_queries_between_float32_rows(xp, path, rng):
    X = (2**24 + 2 * rng.integers(0, 4, (6000, 7))).astype(np.float32)
    assert_neighbours(xp, X, 2**24 + 6 * rng.random((40, 7)), 2)


def test_zero_rows_displace_no_row_that_is_nearer_by_cosine(xp, path, rng):
    """On the sphere they lie at 1, nearer than these neighbours, whose keys are below theirs."""
    X = rng.normal(size=(300, 60)) * (rng.random((300, 1)) < 0.7)
    assert_neighbours(xp, X, rng.normal(size=(5, 60)), 3, metric="cosine")


@pytest.mark.parametrize("k", [1, 16, 17, 100])
def test_a_few_points_with_many_copies(xp, path, rng, k):
    X = rng.normal(size=(1500, 2))
    X[rng.random(1500) < 0.9] = X[0]
    X[rng.random(1500) < 0.3] = X[0] + [0, 1]
    assert_neighbours(xp, X, X[:12] + [0, 0.5] * rng.integers(0, 2, (12, 1)), k)


def test_lowered_precision_changes_nothing(xp, rng):
    if xp.library != "torch":
        pytest.skip("only PyTorch lowers a product's precision for a whole block of code")
    X = rng.normal(size=(8, 4))[rng.integers(0, 8, 4000)] * 100 + rng.normal(size=(4000, 4))
    with xp.module.autocast(xp.device or "cpu", dtype=xp.module.bfloat16):
        assert_neighbours(xp, X.astype(np.float32), X[:50].astype(np.float32), 5)
