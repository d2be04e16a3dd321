"""Turns a metric's name and parameters into its formula, its root and its embedding."""

import math
from functools import lru_cache
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import DistanceMetric
from sklearn.metrics.pairwise import PAIRWISE_BOOLEAN_FUNCTIONS, pairwise_distances
from sklearn.neighbors import VALID_METRICS

from knn_xp.core import embeddings, exact, formulas, moments
from knn_xp.core.arrays import Array, Place, namespace, to_host
from knn_xp.core.embeddings import Embedding
from knn_xp.core.formulas import Formula
from knn_xp.core.inputs import as_array

ALIASES = {
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "infinity": "chebyshev",
    "p": "minkowski",
}
EXPONENTS = {"euclidean": 2.0, "sqeuclidean": 2.0, "manhattan": 1.0, "chebyshev": math.inf}
PARAMETERS = {
    **dict.fromkeys(EXPONENTS, ("w",)),
    "minkowski": ("p", "w"),
    "seuclidean": ("V",),
    "mahalanobis": ("V", "VI"),
    **dict.fromkeys(("cosine", "correlation", "hamming", "jaccard"), ()),
    **dict.fromkeys(("haversine", "nan_euclidean", "precomputed"), ()),
}


class Metric(NamedTuple):
    """The distance is the `degree`-th root of the formula's key.

    `formula` is None for "precomputed" and for what only scikit-learn computes.
    `params` are complete: they give the same metric again without the data.
    """

    name: Any  # a string, a function, or one of scikit-learn's metric objects
    params: dict[str, Any]
    formula: Formula = None
    degree: float = 1.0

    def root(self, keys: Array) -> Array:
        if self.name == "haversine":
            return 2 * namespace(keys).asin(exact.sqrt(keys))
        if self.degree == 1:
            return keys
        return exact.sqrt(keys) if self.degree == 2 else keys ** (1 / self.degree)

    def bound(self, radius: float) -> float:
        """A key that no row within `radius` exceeds. The distances themselves then decide."""
        if self.name == "haversine":
            return math.sin(min(radius, math.pi) / 2) ** 2 * (1 + 1e-12) + 1e-300
        with np.errstate(over="ignore"):
            return float(np.float64(radius * (1 + 1e-12)) ** self.degree) + 1e-300

    def on(self, place: Place) -> "Metric":
        """With the formula's arrays in `place`."""
        if isinstance(self.formula, formulas.Mahalanobis):
            return self._replace(formula=formulas.Mahalanobis(place.put(self.params["VI"])))
        return self

    def embedding(self, sample: Array) -> Embedding | None:
        """How a plain Minkowski distance bounds this metric, on data like `sample`."""
        match self.formula:
            case formulas.Squares():
                return Embedding()
            case formulas.Cosine() | formulas.Correlation():
                return embeddings.on_sphere(sample.shape[1], centre=self.name == "correlation")
            case formulas.Haversine():
                return embeddings.ON_GLOBE
            case formulas.Weighted(plain, weights) if plain.p >= 1:
                origin = embeddings.robust_centre(sample)
                return embeddings.rescaled(np.array(weights), plain.p, origin)
            case formulas.Mahalanobis():
                return embeddings.whitened(self.params["VI"], embeddings.robust_centre(sample))
        return None


@lru_cache(typed=True)
def minkowski(p: float) -> Metric:
    """The unweighted Minkowski metric, under its own name where it has one."""
    if p == 1:
        return Metric("manhattan", {}, formulas.Absolutes())
    if p == 2:
        return Metric("euclidean", {}, formulas.Squares(), 2.0)
    if p == math.inf:
        return Metric("chebyshev", {}, formulas.Largest())
    formula = formulas.WholePowers(int(p)) if p % 1 == 0 and p <= 128 else formulas.Powers(float(p))
    return Metric("minkowski", {"p": p}, formula, float(p))


def resolve(metric: Any, p: Any, metric_params: dict[str, Any] | None, X: Array) -> Metric:
    """The metric that a user's arguments mean. Parameters that they leave out come from X."""
    if not (metric_params is None or isinstance(metric_params, dict)):
        raise TypeError(f"metric_params must be a dict or None, got {metric_params!r}.")
    if isinstance(metric, DistanceMetric):
        return Metric(metric, {})
    if not (isinstance(metric, str) or callable(metric)):
        raise TypeError(f"metric must be a name or a function, got {metric!r}.")
    params = {name: value for name, value in (metric_params or {}).items() if value is not None}
    name, d = ALIASES.get(metric, metric) if isinstance(metric, str) else metric, X.shape[1]
    if callable(name) or name not in PARAMETERS or params.keys() - PARAMETERS[name]:
        return _general(name, params, d)
    if name == "minkowski" or name in EXPONENTS:
        return _minkowski_family(name, params.get("p", p), params.get("w"), d)
    if name == "seuclidean":
        return _standardised(params, X)
    if name == "mahalanobis":
        return _mahalanobis(params, X)
    formula = {
        "cosine": formulas.Cosine(),
        "correlation": formulas.Correlation(),
        "hamming": formulas.Hamming(float(d)),
        "jaccard": formulas.Jaccard(),
        "haversine": formulas.Haversine(),
        "nan_euclidean": formulas.PresentSquares(float(d)),
    }.get(name)
    return Metric(name, {}, formula, 2.0 if name == "nan_euclidean" else 1.0)


def _general(name: Any, params: dict[str, Any], d: int) -> Metric:
    if name == "pyfunc" and callable(params.get("func")):
        return Metric(params.pop("func"), params)
    if callable(name):
        return Metric(name, params)
    known = sorted({*PARAMETERS, *ALIASES, *VALID_METRICS["brute"], *VALID_METRICS["ball_tree"]})
    if name not in known:
        raise ValueError(f"metric must be a function or one of {known}, got {name!r}.")
    try:
        general_distances(Metric(name, params), np.eye(1, d), np.eye(1, d))
    except TypeError as error:
        raise ValueError(f"metric {name!r} does not take metric_params {list(params)}.") from error
    return Metric(name, params)


def general_distances(metric: Metric, queries: Array, X: Array) -> Array:
    """The distance matrix of a metric that has no formula here, by scikit-learn on the host."""
    if isinstance(metric.name, DistanceMetric):
        return metric.name.pairwise(queries, X)
    if metric.name in PAIRWISE_BOOLEAN_FUNCTIONS:
        queries, X = queries != 0, X != 0
    return pairwise_distances(queries, X, metric=metric.name, **metric.params)


def _parameter(value: Any, name: str, shape: tuple[int, ...]) -> Array:
    array = np.array(to_host(as_array(value, f"metric_params[{name!r}]")), dtype=np.float64)
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError(
            f"metric_params[{name!r}] must be finite with shape {shape}, got shape {array.shape}."
        )
    return array


def _minkowski_family(name: str, p: Any, w: Any, d: int) -> Metric:
    p = EXPONENTS.get(name, p)
    if not (isinstance(p, (int, float, Real)) and float(p) > 0):
        raise ValueError(f"p must be a positive number, got {p!r}.")
    metric = minkowski(float(p))
    if name == "sqeuclidean":
        metric = metric._replace(name=name, degree=1.0)
    if w is None:
        return metric
    weights = _parameter(w, "w", (d,))
    if (weights < 0).any():
        raise ValueError("metric_params['w'] cannot hold negative weights.")
    formula = formulas.Weighted(metric.formula, tuple(weights.tolist()))
    if name == "minkowski":
        return Metric(name, {"p": p, "w": weights}, formula, metric.degree)
    return Metric(name, {"w": weights}, formula, metric.degree)


def _standardised(params: dict[str, Any], X: Array) -> Metric:
    given = params["V"] if "V" in params else moments.spread(X, covariance=False)
    variances = _parameter(given, "V", X.shape[1:])
    if (flat := np.flatnonzero(variances < 1e-300)).size:
        raise ValueError(
            f"seuclidean divides by each feature's variance V, which is not positive for column "
            f"{flat[0]} of X, of shape {X.shape}."
        )
    formula = formulas.Weighted(formulas.Squares(), tuple((1 / variances).tolist()))
    return Metric("seuclidean", {"V": variances}, formula, 2.0)


def _mahalanobis(params: dict[str, Any], X: Array) -> Metric:
    shape = (X.shape[1], X.shape[1])
    if "VI" in params:
        inverse = _parameter(params["VI"], "VI", shape)
    else:
        given = params["V"] if "V" in params else moments.spread(X, covariance=True)
        covariance = _parameter(given, "V", shape)
        scale = np.sqrt(np.abs(np.diag(covariance)))
        if not scale.all() or np.linalg.cond(covariance / scale / scale[:, None]) > 1e13:
            raise ValueError(
                f"mahalanobis needs an invertible covariance, and that of X, of shape {X.shape}, "
                "is singular. Drop the redundant features or pass metric_params={'VI': ...}."
            )
        inverse = np.linalg.inv(covariance)
    embeddings.whitened(inverse, np.zeros(shape[0]))  # Rejects a matrix that gives no metric.
    return Metric("mahalanobis", {"VI": inverse}, formulas.Mahalanobis(inverse), 2.0)
