"""The promise, written as plainly as possible and sharing no code with the package."""

import math

import numpy as np


def keys(queries, X, metric="euclidean", p=2, w=None, V=None, VI=None):
    """The (m, n) keys: float64, feature by feature from the left."""
    a, b = np.asarray(queries, np.float64)[:, None, :], np.asarray(X, np.float64)[None, :, :]
    d = a.shape[2]

    def total(terms):
        result = 0.0
        for j in range(d):
            result = result + terms[..., j]
        return result

    if metric == "correlation":
        a, b = a - total(a)[..., None] / d, b - total(b)[..., None] / d
    if metric in ("cosine", "correlation"):
        norms = np.sqrt(total(a * a) * total(b * b))
        return np.clip(1 - total(a * b) / np.where(norms > 0, norms, 1), 0, 2)
    gaps = np.abs(a - b)
    if metric == "chebyshev":
        return gaps.max(axis=2)
    if metric == "hamming":
        return (a != b).sum(axis=2) / d
    if metric == "jaccard":
        return ((a != 0) ^ (b != 0)).sum(axis=2) / np.maximum(((a != 0) | (b != 0)).sum(axis=2), 1)
    if metric == "nan_euclidean":
        present = (~np.isnan(gaps)).sum(axis=2)
        return np.where(
            present, total(np.nan_to_num(gaps * gaps)) / np.maximum(present, 1) * d, np.inf
        )
    if metric == "mahalanobis":
        mixed = np.stack([total(VI[i] * (a - b)) for i in range(d)], axis=-1)
        return np.maximum(total(mixed * (a - b)), 0)
    terms = gaps
    for _ in range({"manhattan": 1, "minkowski": p}.get(metric, 2) - 1):
        terms = terms * gaps
    weights = 1 / V if V is not None else w
    return total(terms if weights is None else terms * weights)


def root(values, metric="euclidean", p=2, **_):
    if metric in ("euclidean", "seuclidean", "mahalanobis", "nan_euclidean"):
        return np.sqrt(values)
    return (np.sqrt(values) if p == 2 else values ** (1 / p)) if metric == "minkowski" else values


def ranked(X, queries, **metric):
    """Each query's distances and rows, sorted by (key, row). None leaves each row out."""
    matrix = keys(X if queries is None else queries, X, **metric)
    order = np.argsort(matrix, axis=1, kind="stable")
    if queries is None:
        order = order[order != np.arange(len(X))[:, None]].reshape(len(X), -1)
    return root(np.take_along_axis(matrix, order, axis=1), **metric), order


def kneighbors(X, queries, k, **metric):
    distances, rows = ranked(X, queries, **metric)
    return distances[:, :k], rows[:, :k]


def within(X, queries, radius, **metric):
    return [
        (d[d <= radius], r[d <= radius]) for d, r in zip(*ranked(X, queries, **metric), strict=True)
    ]


def weights_of(distances, weights, scales=None):
    scales = [1.0] * len(distances) if scales is None else list(scales)
    if weights == "uniform":
        return scales
    if any(d == 0 and s > 0 for d, s in zip(distances, scales, strict=True)):
        return [s * (d == 0) for d, s in zip(distances, scales, strict=True)]
    return [1 / d * s if s else 0.0 for d, s in zip(distances, scales, strict=True)]


def totals(labels, weights):
    result = {}
    for label, weight in zip(labels, weights, strict=True):
        result[label] = result.get(label, 0.0) + weight
    return result


def leaders(labels, weights):
    counted = totals(labels, weights)
    return sorted(label for label, total in counted.items() if total == max(counted.values()))


def vote(labels, distances, weights="uniform", tie_break="lowest", scales=None):
    labels, each = list(labels), weights_of(distances, weights, scales)
    while tie_break == "shrink" and len(leaders(labels, each)) > 1:
        labels, each = labels[:-1], each[:-1]
    tied = leaders(labels, each)
    if tie_break == "distance":
        nearness = totals(labels, [1 / d if d else math.inf for d in distances])
        return max(tied, key=nearness.get)
    return tied[0]


def mean(values, weights):
    top = bottom = 0.0
    for value, weight in zip(values, weights, strict=True):
        top, bottom = top + value * weight, bottom + weight
    return top / bottom
