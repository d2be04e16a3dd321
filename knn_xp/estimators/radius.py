"""Estimators that predict from the rows within a radius."""

import warnings
from functools import partial
from typing import Any

import numpy as np

from knn_xp.core.arrays import Array, namespace, place_of, to_host
from knn_xp.core.inputs import is_lazy
from knn_xp.core.votes import Weights
from knn_xp.estimators.predictors import Classifier, Regressor, fetched
from knn_xp.estimators.searches import RadiusNeighborsMixin
from knn_xp.estimators.targets import class_counts
from knn_xp.search.method import Queries


def _blockwise(function: Any, array: Array) -> Array:
    return array.map_blocks(function, meta=array._meta) if is_lazy(array) else function(array)


def _check_outliers(outliers: Array) -> None:
    xp = namespace(outliers)
    if xp.any(outliers):
        first = to_host(xp.nonzero(outliers)[0][:10]).tolist()
        raise ValueError(
            f"No neighbors found for test samples such as {first}. Use a larger radius, or give "
            "outlier_label."
        )


def _fill_codes(fallbacks: list[int] | None, codes: Array) -> Array:
    if fallbacks is None:
        _check_outliers(namespace(codes).any(codes < 0, axis=1))
        return codes
    xp, device = place_of(codes)
    return xp.where(codes < 0, xp.asarray(fallbacks, dtype=codes.dtype, device=device), codes)


def _fill_shares(fallback: int | None, shares: Array) -> Array:
    xp, outliers = namespace(shares), namespace(shares).all(shares == 0, axis=1)
    if fallback is None:
        _check_outliers(outliers)
        return shares
    if fallback == shares.shape[1] and xp.any(outliers):
        warnings.warn(
            "The outlier label is not in training classes, so outliers get probability 0 for all.",
            stacklevel=2,
        )
    return xp.where(
        outliers[:, None] & (place_of(shares).arange(shares.shape[1]) == fallback), 1.0, shares
    )


def _frequencies(codes: Array, scales: Array | None, output: int, classes: int) -> Array:
    if scales is None:
        return class_counts(codes[:, output], classes)
    return np.bincount(fetched(codes[:, output]), fetched(scales[:, output % scales.shape[1]]))


class RadiusNeighborsClassifier(Classifier, RadiusNeighborsMixin):
    """Classifies by a vote of the rows at most `radius` away.

    >>> model = RadiusNeighborsClassifier(1.5, outlier_label="?").fit([[0], [1], [5]], list("aab"))
    >>> model.predict([[0.5], [20]])
    array(['a', '?'], dtype='<U1')

    A query with no such row gets `outlier_label`: a label, one for each output, "most_frequent",
    or None for an error. The other parameters are those of `KNeighborsClassifier`.
    """

    outlier_label: Any
    outlier_label_: list[Any] | None

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        outlier_label: Any = None,
        tie_break: str = "lowest",
        random_state: Any = None,
        class_weight: Any = None,
        device: str | None = None,
        copy: bool = True,
    ) -> None:
        self._set_parameters(locals())

    def _targets(self, y: Any, sample_weight: Any, X: Array) -> tuple[Array, Array, dict[str, Any]]:
        codes, scales, fitted = super()._targets(y, sample_weight, X)
        several, given = fitted["outputs_2d_"], self.outlier_label
        classes = [
            to_host(names) for names in (fitted["classes_"] if several else [fitted["classes_"]])
        ]
        if isinstance(given, str) and given == "most_frequent":
            given = [
                names[_frequencies(codes, scales, j, len(names)).argmax()]
                for j, names in enumerate(classes)
            ]
        elif given is not None:
            given = list(given) if several and np.ndim(given) else [given] * len(classes)
            if len(given) != len(classes):
                raise ValueError(
                    f"The length of outlier_label, {given}, is inconsistent with y's "
                    f"{len(classes)} outputs."
                )
            for label, names in zip(given, classes, strict=True):
                if np.ndim(label) or isinstance(label, str) != isinstance(names[0], str):
                    raise TypeError(
                        "outlier_label must be a scalar like the labels in y, such as "
                        f"{names[0]!r}, got {label!r}."
                    )
        return codes, scales, fitted | {"outlier_label_": given}

    def _fallbacks(self) -> list[int] | None:
        """Each output's code for outliers; one past its classes if their label is new."""
        if self.outlier_label_ is None:
            return None
        pairs = zip(self.outlier_label_, self._classes, strict=True)
        return [[*to_host(classes).tolist(), label].index(label) for label, classes in pairs]

    @property
    def _answers(self) -> list[Array]:
        if self.outlier_label_ is None:
            return self._classes
        return [
            names if label in to_host(names).tolist() else np.append(to_host(names), label)
            for names, label in zip(self._classes, self.outlier_label_, strict=True)
        ]

    def _codes(self, queries: Queries) -> Array:
        return _blockwise(partial(_fill_codes, self._fallbacks()), super()._codes(queries))

    def _predict_proba(self, queries: Queries) -> list[Array]:
        shares, fallbacks = super()._predict_proba(queries), self._fallbacks()
        return [
            _blockwise(partial(_fill_shares, fallbacks[j] if fallbacks else None), each)
            for j, each in enumerate(shares)
        ]


def _warn_of_outliers(means: Array) -> Array:
    if namespace(means).any(means != means):
        warnings.warn(
            "One or more samples have no neighbors within specified radius; predicting NaN.",
            stacklevel=2,
        )
    return means


class RadiusNeighborsRegressor(Regressor, RadiusNeighborsMixin):
    """Predicts the weighted mean of the values of the rows at most `radius` away.

    >>> RadiusNeighborsRegressor(1).fit([[0], [1], [9]], [10, 20, 90]).predict([[0]])
    array([15.])

    A query with no such row gets NaN, with a warning. The other parameters are those of
    `KNeighborsClassifier`.
    """

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str | None = None,
        copy: bool = True,
    ) -> None:
        self._set_parameters(locals())

    def _predict(self, queries: Queries) -> Array:
        return _blockwise(_warn_of_outliers, super()._predict(queries))
