"""The plane that a grid lies in: two features of a model's input, with the others held fixed."""

import sys
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler
from sklearn.utils.validation import check_is_fitted

from knn_xp.core.arrays import HOST, Array, namespace
from knn_xp.core.blocks import spans
from knn_xp.core.exact import widen
from knn_xp.core.inputs import column_position, is_lazy
from knn_xp.estimators.predictors import Predictor
from knn_xp.search.matrices import dense
from knn_xp.search.training import Rows

# These map each feature on its own and keep its order, so they turn a grid into a grid.
SCALERS = (MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler)
MARGIN = 0.05


def _steps(model: Any) -> list[Any]:
    if not isinstance(model, Pipeline):
        return [] if model is None or isinstance(model, str) else [model]
    return [step for _, inner in model.steps for step in _steps(inner)]


class Plane:
    def __init__(self, model: Any, features: Any, at: Any = None) -> None:
        *self.transformers, self.estimator = _steps(model) or [model]
        if not isinstance(self.estimator, Predictor):
            raise TypeError(
                "model must be a knn_xp classifier or regressor, or a Pipeline that ends in one, "
                f"got {type(self.estimator).__name__}."
            )
        check_is_fitted(self.estimator)
        self.index, self.at = self.estimator._index, at
        if is_lazy(self.index.X):
            raise TypeError("A grid cannot be sharded; fit the model on a computed array.")
        if self.index.given:
            raise ValueError(
                "With metric='precomputed' the model has no features to make a grid of."
            )
        first = [*self.transformers, self.estimator][0]
        self.names, self.inputs = getattr(first, "feature_names_in_", None), first.n_features_in_
        self.width = max(self.inputs, self.index.shape[1])
        self.aligned = all(type(step) in SCALERS for step in self.transformers)
        if isinstance(features, str) or not hasattr(features, "__len__") or len(features) != 2:
            raise ValueError(f"features must be two columns, got {features!r}.")
        self.features = [self.position(feature) for feature in features]
        if self.features[0] == self.features[1]:
            raise ValueError(f"features must be two different columns, got {features!r}.")

    def position(self, feature: Any) -> int:
        return column_position(feature, self.names, self.inputs)

    @cached_property
    def data(self) -> Array:
        """The training rows as the model was given them."""
        X = self.index.X
        for step in reversed(self.transformers):
            if not hasattr(step, "inverse_transform"):
                raise ValueError(
                    f"{type(step).__name__} has no inverse_transform, so the range and medians "
                    "of the data are unknown. Give limits, and at for any other features."
                )
            X = np.asarray(step.inverse_transform(dense(HOST.put(X)).copy()))
        return X

    def _present(self, feature: int) -> Array:
        column = dense(self.data[:, feature : feature + 1])[:, 0]
        return widen(column[column == column])

    def limits(self) -> list[float]:
        ends = []
        with self.index.place.active():
            for column in map(self._present, self.features):
                low, high = (
                    float(namespace(column).min(column)),
                    float(namespace(column).max(column)),
                )
                margin = MARGIN * (high - low) or 0.5 * max(1.0, abs(low))
                ends += [low - margin, high + margin]
        return ends

    def _median(self, feature: int) -> float:
        column = self._present(feature)
        ordered, n = namespace(column).sort(column, stable=False), column.shape[0]
        return (float(ordered[(n - 1) // 2]) + float(ordered[n // 2])) / 2

    def _held(self) -> Array:
        """A point with the value of each feature that is held."""
        others, at = [j for j in range(self.inputs) if j not in self.features], self.at
        if at is None or isinstance(at, Mapping):
            values = {self.position(feature): value for feature, value in (at or {}).items()}
        else:
            given = HOST.put(
                Rows.of([at] if np.isscalar(at) else at, "at", point=True).array
            ).ravel()
            if len(given) not in (len(others), self.inputs):
                raise ValueError(
                    f"at must hold a value for all {self.inputs} features or for the other "
                    f"{len(others)}, got {len(given)}."
                )
            values = dict(
                zip(others if len(given) == len(others) else range(self.inputs), given, strict=True)
            )
        point = np.zeros(self.inputs)
        point[others] = [float(values[j]) if j in values else self._median(j) for j in others]
        return point

    def transform(self, points: Array) -> Array:
        """Host points as the estimator receives them, checked."""
        if self.transformers and self.names is not None:
            frames = sys.modules.get("pandas") or sys.modules["polars"]
            points = frames.DataFrame(dict(zip(self.names, points.T, strict=True)))
        for step in self.transformers:
            points = step.transform(points)
        return Rows.of(points, "The grid").checked(self.index.metric.name)

    def lay(self, xs: Array, ys: Array) -> None:
        """Take the grid's axes. If `aligned`, they are transformed once instead of each point."""
        held, self.axes = self._held(), [xs, ys]
        held[self.features] = xs[0], ys[0]
        if self.aligned:
            self.axes = [
                self._transform_axis(held, *pair)
                for pair in zip(self.features, self.axes, strict=True)
            ]
            held = self.transform(held[None, :])[0]
        self.place = self.index.place if self.aligned else HOST
        self.xs, self.ys, self.held = map(self.place.put, (*self.axes, held))

    def _transform_axis(self, held: Array, feature: int, values: Array) -> Array:
        parts = []
        for span in spans(len(values), 1 + 2**18 // self.inputs):
            points = np.tile(held, (span.stop - span.start, 1))
            points[:, feature] = values[span]
            parts.append(self.transform(points)[:, feature].copy())
        return np.concatenate(parts)

    def points(self, x: Array, y: Array) -> Array:
        """The queries for these coordinates."""
        xp = self.place.xp
        if self.inputs == 2:
            points = xp.stack([x, y] if self.features[0] == 0 else [y, x], axis=1)
        else:
            first, second = (self.place.arange(self.inputs) == feature for feature in self.features)
            points = xp.where(first, x[:, None], xp.where(second, y[:, None], self.held))
        return points if self.aligned else self.transform(points)

    def stream(self, rows: slice, evaluate: Callable[[Array], Array]) -> Array:
        """Some rows of the grid, point by point."""
        xp, columns = self.place.xp, self.xs.shape[0]
        x, y = xp.broadcast_arrays(self.xs[None, :], self.ys[rows, None])
        values = evaluate(self.points(xp.reshape(x, (-1,)), xp.reshape(y, (-1,))))
        return namespace(values).reshape(values, (-1, columns, *values.shape[1:]))
