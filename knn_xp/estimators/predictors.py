"""Classification and regression over any kind of neighbourhood."""

from functools import partial
from typing import Any, Self

import numpy as np
from sklearn import metrics
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin

from knn_xp.core import labels, votes
from knn_xp.core.arrays import HOST, Array, namespace, place_of, to_host
from knn_xp.core.inputs import as_array, check_choice, is_foreign, is_lazy
from knn_xp.core.memory import require_room
from knn_xp.core.neighbours import Finish
from knn_xp.estimators import targets
from knn_xp.estimators.base import NeighborsBase
from knn_xp.functions import seed_from
from knn_xp.search.method import Queries


def fetched(array: Any) -> Any:
    """Predictions, labels or weights as scikit-learn's metrics take them."""
    array = array.compute() if is_lazy(array) else array
    return to_host(as_array(array, "y")) if is_foreign(array) else array


class Predictor(MultiOutputMixin, NeighborsBase):
    weights: votes.Weights

    def _check_parameters(self) -> None:
        super()._check_parameters()
        votes.check_weights(self._weights)

    @property
    def _weights(self) -> votes.Weights:
        return self.weights

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Keep rows X (n, d) and their targets y, (n,) or (n, outputs).

        `sample_weight` (n,) scales each row's vote whenever it is a neighbour.
        """
        return self._fit(X, targets.require_y(y, self), sample_weight)

    def _host_queries(self, X: Any) -> Queries:
        """Queries whose results come to the host at full precision."""
        return self._queries(X, "score")._replace(origin=HOST)


class Classifier(ClassifierMixin, Predictor):
    tie_break: str
    random_state: Any
    class_weight: Any
    outputs_2d_: bool
    _seed: int

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice(self.tie_break, "tie_break", votes.TIE_BREAKS)

    def _targets(self, y: Any, sample_weight: Any, X: Array) -> tuple[Array, Array, dict[str, Any]]:
        classes, codes = targets.class_codes(y, X)
        scales = targets.sample_scales(sample_weight, X)
        scales = targets.with_class_weights(scales, self.class_weight, classes, codes)
        # Without a random rule, a fit leaves NumPy's global generator alone.
        seeded = self.tie_break == "random"
        fitted = {
            "classes_": classes if len(classes) > 1 else classes[0],
            "outputs_2d_": len(classes) > 1,
            "_seed": seed_from(self.random_state) if seeded else 0,
        }
        return codes, scales, fitted

    @property
    def _classes(self) -> list[Array]:
        return self.classes_ if self.outputs_2d_ else [self.classes_]

    def _election(self, weights: votes.Weights) -> Finish:
        check_choice(self.tie_break, "tie_break", votes.TIE_BREAKS)
        votes.check_weights(weights)
        counts = [classes.shape[0] for classes in self._classes]
        return partial(votes.elect, weights, counts, votes.TieRule(self.tie_break, self._seed))

    def _shares(self, weights: votes.Weights) -> Finish:
        votes.check_weights(weights)
        return partial(votes.shares, weights, [classes.shape[0] for classes in self._classes])

    def _decode(self, codes: Array) -> Array:
        columns = [labels.decode(names, codes[:, j]) for j, names in enumerate(self._answers)]
        if not self.outputs_2d_:
            return columns[0]
        if not is_lazy(codes) and any(place_of(column) == HOST for column in columns):
            columns = [to_host(column) for column in columns]
        return namespace(columns[0]).stack(columns, axis=1)

    @property
    def _answers(self) -> list[Array]:
        """For each output, the labels that `_codes` stand for."""
        return self._classes

    def _codes(self, queries: Queries) -> Array:
        return self._search(queries, self._election(self._weights))[0]

    def _predict(self, queries: Queries) -> Array:
        return self._decode(self._codes(queries))

    def _predict_proba(self, queries: Queries) -> list[Array]:
        m = self._index.shape[0] if queries.array is None else queries.array.shape[0]
        if not is_lazy(queries.array):
            require_room(
                "The probabilities", (m, sum(c.shape[0] for c in self._classes)), 8, queries.origin
            )
        return list(self._search(queries, self._shares(self._weights)))

    def predict(self, X: Any) -> Array:
        """The label for each row of X (m, d). With None, each fitted row's from the others."""
        return self._predict(self._queries(X, "predict"))

    def predict_proba(self, X: Any) -> Any:
        """Each class's (m, classes) share of the vote; a list of those for several outputs."""
        shares = self._predict_proba(self._queries(X, "predict_proba"))
        return shares if self.outputs_2d_ else shares[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows of X whose label is predicted correctly."""
        predicted, y = (
            fetched(self._predict(self._host_queries(X))),
            labels.as_labels(fetched(y), "y"),
        )
        return float(metrics.accuracy_score(y, predicted, sample_weight=fetched(sample_weight)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class Regressor(RegressorMixin, Predictor):
    _flat_targets: bool

    def _targets(self, y: Any, sample_weight: Any, X: Array) -> tuple[Array, Array, dict[str, Any]]:
        values, flat = targets.values_of(y, X)
        return values, targets.sample_scales(sample_weight, X), {"_flat_targets": flat}

    def _average(self, weights: votes.Weights) -> Finish:
        votes.check_weights(weights)
        return partial(votes.average, weights)

    def _predict(self, queries: Queries) -> Array:
        (means,) = self._search(queries, self._average(self._weights))
        return means[:, 0] if self._flat_targets else means

    def predict(self, X: Any) -> Array:
        """The mean for each row of X (m, d). With None, each fitted row's from the rest."""
        return self._predict(self._queries(X, "predict"))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination of the predictions for X."""
        predicted, y = (
            fetched(self._predict(self._host_queries(X))),
            np.asarray(fetched(y), np.float64),
        )
        return float(metrics.r2_score(y, predicted, sample_weight=fetched(sample_weight)))
