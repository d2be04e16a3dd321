"""Estimators that choose k and the weighting by cross-validation, from one search per fold."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.base import is_classifier

from knn_xp.core import votes
from knn_xp.core.arrays import Array
from knn_xp.core.inputs import check_count, is_lazy
from knn_xp.estimators import targets
from knn_xp.estimators.folds import Candidate, fold_scores
from knn_xp.estimators.nearest import KNeighborsClassifier, KNeighborsRegressor
from knn_xp.estimators.predictors import Classifier, Predictor, Regressor
from knn_xp.estimators.searches import KNeighborsMixin


class _Tuned(Predictor, KNeighborsMixin):
    cv: Any
    scoring: Any
    n_neighbors_: int
    weights_: votes.Weights

    @property
    def _k(self) -> Any:
        return getattr(self, "n_neighbors_", None)

    @property
    def _weights(self) -> votes.Weights:
        return getattr(self, "weights_", None)

    def _candidates(self) -> list[Candidate]:
        """In the order of `GridSearchCV`, so that the same one wins a tie."""
        ks = (
            list(self.n_neighbors) if isinstance(self.n_neighbors, Iterable) else [self.n_neighbors]
        )
        several = isinstance(self.weights, Iterable) and not isinstance(self.weights, str)
        weightings: list[Any] = list(self.weights) if several else [self.weights]  # type: ignore[arg-type]
        if not ks or not weightings:
            raise ValueError("n_neighbors and weights must each offer at least one choice.")
        for weights in weightings:
            votes.check_weights(weights)
        return [
            Candidate(check_count(k, "n_neighbors"), weights) for k in ks for weights in weightings
        ]

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Score every choice on X (n, d) and y, then keep all the rows under the best one.

        `sample_weight` scales the votes and the scores. `groups` goes to the splitter.
        """
        self._check_parameters()
        if is_lazy(X):
            raise TypeError(
                "Cross-validation cannot be sharded; choose k on a computed sample of X."
            )
        candidates = self._candidates()
        kind = KNeighborsClassifier if is_classifier(self) else KNeighborsRegressor
        shared = self.get_params(deep=False).keys() - {"n_neighbors", "weights", "cv", "scoring"}
        plain = kind(**{name: getattr(self, name) for name in shared})
        plain.fit(X, targets.require_y(y, self), sample_weight)
        scores = fold_scores(plain, candidates, self.cv, self.scoring, y, sample_weight, groups)
        results = _results(candidates, scores)
        best = int(results["rank_test_score"].argmin())
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update(
            {n: v for n, v in vars(plain).items() if n.startswith("_") or n.endswith("_")}
        )
        self.n_neighbors_, self.weights_ = candidates[best]
        self.cv_results_, self.best_index_ = results, best
        self.best_params_, self.best_score_ = (
            results["params"][best],
            float(results["mean_test_score"][best]),
        )
        return self


def _results(candidates: list[Candidate], scores: Array) -> dict[str, Any]:
    """The `cv_results_` of `GridSearchCV`, less its timings, from (candidates, folds) scores."""
    means = scores.mean(axis=1)
    if np.isnan(means).all():
        raise ValueError(
            "No choice could be scored. In some fold, each n_neighbors exceeds the training rows, "
            "sample or class weights leave a vote empty, or the score is not defined."
        )
    return {
        "param_n_neighbors": np.array([k for k, _ in candidates]),
        "param_weights": np.array([weights for _, weights in candidates], object),
        "params": [{"n_neighbors": k, "weights": weights} for k, weights in candidates],
        **{f"split{fold}_test_score": column for fold, column in enumerate(scores.T)},
        "mean_test_score": means,
        "std_test_score": np.sqrt(((scores - means[:, None]) ** 2).mean(axis=1)),
        "rank_test_score": rankdata(np.where(np.isnan(means), np.inf, -means), "min").astype(
            np.int32
        ),
    }


class KNeighborsClassifierCV(_Tuned, Classifier):
    """A `KNeighborsClassifier` that picks its `n_neighbors` and `weights` from those offered.

    >>> model = KNeighborsClassifierCV([1, 3]).fit([[0], [1], [8], [9]], [0, 0, 1, 1])
    >>> model.n_neighbors_, model.weights_, model.best_score_
    (1, 'uniform', 1.0)

    `cv` is "loo", for leave-one-out from a single search, or anything that scikit-learn takes.
    `scoring` is a scorer or its name, by default accuracy. `cv_results_`, `best_params_`,
    `best_score_` and `best_index_` equal those of `GridSearchCV` over the plain estimator.
    """

    def __init__(
        self,
        n_neighbors: Iterable[int] = tuple(range(1, 51)),
        cv: Any = "loo",
        *,
        weights: Any = ("uniform", "distance"),
        scoring: Any = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        tie_break: str = "lowest",
        random_state: Any = None,
        class_weight: Any = None,
        device: str | None = None,
        copy: bool = True,
    ) -> None:
        self._set_parameters(locals())


class KNeighborsRegressorCV(_Tuned, Regressor):
    """A `KNeighborsRegressor` that picks its `n_neighbors` and `weights` from those offered.

    >>> KNeighborsRegressorCV([1, 2]).fit([[0], [1], [2], [3], [4]], [0, 1, 0, 1, 0]).n_neighbors_
    2

    It works as `KNeighborsClassifierCV` does. The default score is negative mean squared error.
    """

    def __init__(
        self,
        n_neighbors: Iterable[int] = tuple(range(1, 51)),
        cv: Any = "loo",
        *,
        weights: Any = ("uniform", "distance"),
        scoring: Any = None,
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
