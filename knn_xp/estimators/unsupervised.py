"""Estimators and functions that find neighbours without targets."""

from typing import Any, Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from knn_xp.core.inputs import check_choice
from knn_xp.estimators.base import NeighborsBase
from knn_xp.estimators.searches import MODES, KNeighborsMixin, RadiusNeighborsMixin


class _Unsupervised(NeighborsBase):
    def fit(self, X: Any, y: Any = None) -> Self:
        """Keep rows X (n, d). `y` is ignored."""
        return self._fit(X)


class NearestNeighbors(_Unsupervised, KNeighborsMixin, RadiusNeighborsMixin):
    """Finds the `n_neighbors` nearest rows, or those within `radius`.

    >>> NearestNeighbors(n_neighbors=1).fit([[0], [3], [10]]).kneighbors([[9]])
    (array([[1.]]), array([[2]]))

    The other parameters are those of `KNeighborsClassifier`.
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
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


class _Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Unsupervised):
    mode: str

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice(self.mode, "mode", MODES)

    @property
    def _n_features_out(self) -> int:
        return self.n_samples_fit_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.array_api_support = False  # The standard has no sparse matrix to return.
        return tags


class KNeighborsTransformer(_Transformer, KNeighborsMixin):
    """Turns rows into the sparse graph of their nearest fitted rows, for metric="precomputed".

    >>> KNeighborsTransformer(n_neighbors=1).fit_transform([[0], [3], [10]]).toarray()[2]
    array([0., 7., 0.])

    In `mode` "distance" each row gets one more neighbour, since a fitted row finds itself.
    The other parameters are those of `KNeighborsClassifier`.
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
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

    def transform(self, X: Any) -> Any:
        """The (m, n) CSR graph from the rows of X to the fitted rows."""
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)


class RadiusNeighborsTransformer(_Transformer, RadiusNeighborsMixin):
    """Turns rows into the sparse graph of the fitted rows within `radius`.

    >>> RadiusNeighborsTransformer(radius=3).fit_transform([[0], [3], [10]]).toarray()[0]
    array([0., 3., 0.])

    The other parameters are those of `KNeighborsClassifier`.
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        radius: float = 1.0,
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

    def transform(self, X: Any) -> Any:
        """The (m, n) CSR graph from the rows of X to the fitted rows."""
        return self.radius_neighbors_graph(X, mode=self.mode)


def _model_and_queries(X: Any, mode: str, include_self: Any, **options: Any) -> tuple[Any, Any]:
    if not isinstance(include_self, bool) and include_self != "auto":
        raise ValueError(f"include_self must be True, False or 'auto', got {include_self!r}.")
    model = X if isinstance(X, NeighborsBase) else NearestNeighbors(copy=False, **options).fit(X)
    for name in ("metric", "p", "metric_params"):
        if model is X and options[name] != getattr(X, name):
            raise ValueError(
                f"Got {options[name]} for {name}, while the estimator has {getattr(X, name)}."
            )
    if not (mode == "connectivity" if include_self == "auto" else include_self):
        return model, None
    return model, model._index.home.put(model._index.X) if model is X else X


def kneighbors_graph(
    X: Any,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Any:
    """The (n, n) CSR graph from each row of X to its nearest rows, of ones or distances.

    >>> kneighbors_graph([[0], [3], [10]], 1).indices.tolist()
    [1, 0, 1]
    """
    model, queries = _model_and_queries(
        X, mode, include_self, metric=metric, p=p, metric_params=metric_params, n_jobs=n_jobs
    )
    return model.kneighbors_graph(queries, n_neighbors, mode)


def radius_neighbors_graph(
    X: Any,
    radius: float,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Any:
    """The (n, n) CSR graph from each row of X to the rows within `radius`, of ones or distances.

    >>> radius_neighbors_graph([[0], [3], [10]], 3).nnz
    2
    """
    model, queries = _model_and_queries(
        X, mode, include_self, metric=metric, p=p, metric_params=metric_params, n_jobs=n_jobs
    )
    return model.radius_neighbors_graph(queries, radius, mode)
