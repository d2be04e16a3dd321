import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import knn_xp
from knn_xp.core import exact
from tests import reference


def test_safe_operations_round_as_numpy_does(xp, rng):
    if not xp.float64:
        pytest.skip("exact code runs on the host for this device")
    a, b = rng.random((2, 2000)) + 0.1
    subnormal = (a * 1e-40).astype(np.float32)
    xp.assert_equal(exact.sqrt(xp(a)), np.sqrt(a))
    xp.assert_equal(exact.multiply(xp(a), xp(a)) + xp(b), a * a + b)
    xp.assert_equal(exact.divide(xp(a), 3.0), a / 3)
    xp.assert_equal(exact.divide(3.0, xp(a)), 3 / a)
    xp.assert_equal(exact.divide(xp(a[:50]), xp(b[:40, None])), a[:50] / b[:40, None])
    xp.assert_equal(exact.widen(xp(-subnormal)), -subnormal.astype(float))
    for shape in ((40, 50), (500, 4)):
        xp.assert_equal(
            exact.ordered_sum(xp(a.reshape(shape))), a.reshape(shape).cumsum(axis=1)[:, -1]
        )


def test_the_distance_between_two_points(xp):
    xp.assert_equal(knn_xp.pairwise_distances(xp([1, 1]), xp([4, 4])), np.sqrt(18))
    xp.assert_equal(knn_xp.pairwise_distances(xp([[1, 1], [4, 0]]), [4, 4]), [np.sqrt(18), 4])


@pytest.mark.parametrize(
    "metric", ["euclidean", "sqeuclidean", "manhattan", "chebyshev", "cosine", "hamming"]
)
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_small_distance_matrices_are_the_reference(xp, rng, metric, dtype):
    X = xp.storable((rng.normal(size=(45, 6)) * 9).astype(dtype))
    expected = reference.root(reference.keys(X[:9], X, metric), metric)
    actual = knn_xp.pairwise_distances(xp(X[:9]), xp(X), metric=metric)
    expected = expected.astype(np.float32) if X.dtype == np.float32 else xp.storable(expected)
    assert xp.fetch(actual).dtype == expected.dtype
    xp.assert_equal(actual, expected)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("megabytes", [1, 1024])
def test_matrix_products_keep_their_error_bound(xp, rng, metric, megabytes):
    X = (
        rng.normal(size=(90, 24)) * 10.0 ** rng.integers(-6, 1, (90, 1))
        + rng.integers(0, 2, (90, 1)) * 1e4
    )
    X[3], X[4] = X[70], 0
    X = xp.storable(X)
    with knn_xp.config_context(working_memory=megabytes):
        actual = xp.fetch(knn_xp.pairwise_distances(xp(X), metric=metric))
    expected = reference.root(reference.keys(X, X, metric), metric)
    assert_allclose(actual, expected, rtol=1e-10 if xp.float64 else 1e-7, atol=0)
    assert actual[3, 70] == actual[70, 3] == actual[5, 5] == 0


def test_top_k_is_stable(xp):
    values, indices = knn_xp.top_k(xp(np.arange(1000) % 2.0), 5, mode="smallest")
    xp.assert_equal(indices, [0, 2, 4, 6, 8])
    xp.assert_equal(values, np.zeros(5))


@given(
    st.sampled_from([(1,), (33,), (5000,), (7, 900), (300, 2), (3, 70, 4), (0, 5)]),
    st.sampled_from(["float32", "float64", "int8", "uint8", "int32", "bool"]),
    st.sampled_from(["smallest", "largest"]),
    st.data(),
)
def test_top_k(xp, shape, dtype, mode, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1).filter(lambda axis: shape[axis]))
    k = data.draw(st.integers(1, shape[axis]))
    values = np.random.default_rng(k).integers(-128, 128, shape).astype(dtype)
    if values.dtype.kind == "f":
        values[values > 125] = np.inf
        values[values < -125] = -np.inf
    order = np.argsort(values.astype(float) * (1 if mode == "smallest" else -1), axis, "stable")
    expected = order.take(range(k), axis)
    best, indices = knn_xp.top_k(xp(values), k, mode=mode, axis=axis)
    xp.assert_equal(indices, expected)
    xp.assert_equal(best, np.take_along_axis(values, expected, axis))


@pytest.mark.parametrize("position", [0, 40, 99])
def test_top_k_rejects_nan(xp, position):
    with pytest.raises(ValueError, match="NaN"):
        knn_xp.top_k(
            xp(np.where(np.arange(100) == position, np.nan, np.arange(100))), 2, mode="smallest"
        )


@pytest.mark.parametrize(
    ("votes", "winner"), [("G G PG PG R", "G"), ("PG PG G G R", "PG"), ("G PG PG G R", "PG")]
)
def test_shrink_drops_the_farthest_vote(votes, winner):
    assert knn_xp.majority_vote(votes.split(), tie_break="shrink") == winner
    assert knn_xp.majority_vote([votes.split()] * 2).tolist() == ["G", "G"]


@pytest.mark.parametrize("tie_break", ["lowest", "distance", "shrink"])
@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("classes", [3, 60])
def test_votes(xp, rng, tie_break, weights, classes):
    labels, distances = (
        rng.integers(0, classes, (200, 6)) * 7 - 20,
        rng.integers(0, 9, (200, 6)) / 2,
    )
    order = np.argsort(distances, axis=1, kind="stable")
    expected = [
        reference.vote(v[o], d[o], weights, tie_break)
        for v, d, o in zip(labels, distances, order, strict=True)
    ]
    xp.assert_equal(
        knn_xp.majority_vote(
            xp(labels), distances=xp(distances), weights=weights, tie_break=tie_break
        ),
        expected,
    )


def test_random_ties_are_uniform_and_repeatable(xp):
    labels = np.tile([5, 1, 9, 1, 9, 5, 7], (3000, 1))
    winners = xp.fetch(knn_xp.majority_vote(xp(labels), tie_break="random", random_state=3))
    classes, counts = np.unique(winners, return_counts=True)
    assert classes.tolist() == [1, 5, 9]
    assert abs(counts - 1000).max() < 100
    assert_array_equal(winners, knn_xp.majority_vote(labels, tie_break="random", random_state=3))
    assert (
        winners != knn_xp.majority_vote(labels, tie_break="random", random_state=4)
    ).mean() > 0.5


def test_one_seed_gives_one_data_set(xp):
    X, y = knn_xp.datasets.gaussian_classes(4000, random_state=2)
    there = knn_xp.datasets.gaussian_classes(4000, random_state=2, xp=xp.module, device=xp.device)
    xp.assert_equal(there[0], X)
    xp.assert_equal(there[1], y)
    assert_allclose([X[y == c].mean(axis=0) for c in (0, 1)], [[0, 0], [1, 1]], atol=0.07)
    assert_allclose(X[y == 0].std(axis=0), 1, atol=0.05)
    assert knn_xp.datasets.gaussian_classes(7, 3, 5)[0].shape == (7, 5)
