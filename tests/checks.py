"""Comparisons with the reference that several files make."""

import numpy as np
from numpy.testing import assert_allclose

import knn_xp
from tests import reference


def arguments(metric="euclidean", p=2, **params):
    """The reference's description of a metric, as knn_xp takes it."""
    return {"metric": metric, "p": p, "metric_params": params or None}


def assert_distances(xp, actual, expected, metric):
    """Equal, except that a cube root or beyond is a fractional power, and agrees to rounding."""
    if metric.get("metric") == "minkowski" and metric.get("p", 2) > 2:
        assert_allclose(xp.fetch(actual), expected, rtol=1e-14 if xp.float64 else 1e-7)
    else:
        xp.assert_equal(actual, expected)


def assert_neighbours(xp, X, queries, k, **metric):
    X, queries = xp.storable(X), None if queries is None else xp.storable(queries)
    distances, rows = knn_xp.kneighbors(xp(X), xp(queries), k, **arguments(**metric))
    expected = reference.kneighbors(X, queries, k, **metric)
    xp.assert_equal(rows, expected[1])
    assert_distances(xp, distances, expected[0], metric)


def assert_within(xp, X, queries, radius, **metric):
    X, queries = xp.storable(X), None if queries is None else xp.storable(queries)
    model = knn_xp.NearestNeighbors(**arguments(**metric)).fit(xp(X))
    distances, rows, *offsets = model.radius_neighbors(xp(queries), radius)
    if xp.library == "numpy":
        offsets = [np.cumsum([0, *map(len, rows)])]
        distances, rows = np.concatenate(distances), np.concatenate(rows)
    expected_distances, expected_rows = zip(
        *reference.within(X, queries, radius, **metric), strict=True
    )
    xp.assert_equal(offsets[0], np.cumsum([0, *map(len, expected_rows)]))
    xp.assert_equal(rows, np.concatenate(expected_rows))
    assert_distances(xp, distances, np.concatenate(expected_distances), metric)
