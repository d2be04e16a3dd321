"""Estimators that predict from the k nearest rows."""

from typing import Any

from knn_xp.core.votes import Weights
from knn_xp.estimators.predictors import Classifier, Regressor
from knn_xp.estimators.searches import KNeighborsMixin


class KNeighborsClassifier(Classifier, KNeighborsMixin):
    """Classifies by a vote of the `n_neighbors` nearest rows.

    >>> KNeighborsClassifier(3).fit([[0], [1], [2], [9]], list("abbc")).predict([[0.4]])
    array(['b'], dtype='<U1')

    Parameters
    ----------
    n_neighbors : how many rows vote. Rows at equal distances are taken in the order of X.
    weights : "uniform", "distance" (its inverse), or a function of an array of distances.
    algorithm : "auto" picks the fastest method, and "brute" or "kd_tree" force one.
        "ball_tree" means "auto". No choice changes a result.
    leaf_size : accepted for scikit-learn's sake, and unused.
    p, metric, metric_params : the distance, named as in scikit-learn.
    n_jobs : the number of threads; None uses every core that the process may use.
    tie_break : which of the classes that tie in a vote wins. "lowest" label; "distance", the
        largest sum of inverse distances; "shrink", the leader once enough of the farthest
        neighbours are dropped; or "random".
    random_state : fixes "random", whatever the backend or the batch.
    class_weight : a dict from label to weight, or "balanced". It scales each neighbour's vote.
    device : None computes where X lives. "cuda" takes and returns host data and uses the GPU.
    copy : whether `fit` keeps its own copy of X. If False, do not change X afterwards.
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weights = "uniform",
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


class KNeighborsRegressor(Regressor, KNeighborsMixin):
    """Predicts the weighted mean of the `n_neighbors` nearest rows' values.

    >>> KNeighborsRegressor(2).fit([[0], [1], [9]], [10, 20, 90]).predict([[0.4]])
    array([15.])

    The parameters are those of `KNeighborsClassifier`.
    """

    def __init__(
        self,
        n_neighbors: int = 5,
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
