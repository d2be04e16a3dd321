"""What every estimator shares: parameters, fitting, checking queries, moving and saving."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import array_api_compat as compat
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.neighbors import BallTree, KDTree
from sklearn.utils.validation import check_is_fitted, validate_data

from knn_xp.core import labels
from knn_xp.core.arrays import HOST, Array, Place, gpu, place_in, to_host
from knn_xp.core.inputs import check_choice, check_count, is_lazy, is_table
from knn_xp.core.metrics import Metric, resolve
from knn_xp.core.neighbours import Finish
from knn_xp.core.teams import using
from knn_xp.search.method import Queries
from knn_xp.search.training import Rows, index_for, prepare, queries_for

FORMAT_VERSION = 1


class NeighborsBase(BaseEstimator):
    """A fitted model is its `_index`, which holds the rows, targets and weights, and its labels."""

    algorithm: str
    leaf_size: int
    metric: Any
    p: float
    metric_params: dict[str, Any] | None
    n_jobs: int | None
    device: str | None
    copy: bool
    classes_: Any
    _index: Any

    def _set_parameters(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's `locals()`."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")

    def _check_parameters(self) -> None:
        check_choice(self.algorithm, "algorithm", ("auto", "brute", "kd_tree", "ball_tree"))
        check_count(self.leaf_size, "leaf_size")
        if self.n_jobs is not None and check_count(self.n_jobs, "n_jobs", -(2**31)) == 0:
            raise ValueError("n_jobs cannot be 0; use None or -1 for every core.")
        if not isinstance(self.copy, (bool, np.bool_)):
            raise TypeError(f"copy must be True or False, got {self.copy!r}.")
        if self.device not in (None, "cpu", "cuda") and not (
            isinstance(self.device, str) and self.device.removeprefix("cuda:").isdigit()
        ):
            raise ValueError(
                f"device must be None, 'cpu', 'cuda' or such as 'cuda:1', got {self.device!r}."
            )

    def _workplace(self) -> Place | None:
        if self.device is None:
            return None
        card = self.device.partition(":")[2]
        return HOST if self.device == "cpu" else gpu(int(card) if card else None)

    def _targets(self, y: Any, sample_weight: Any, X: Array) -> tuple[Array, Array, dict[str, Any]]:
        """The rows' targets and weights, and the fitted attributes that describe them."""
        return None, None, {}

    def _fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Nothing is assigned until everything has been checked, so a failure changes nothing."""
        self._check_parameters()
        if isinstance(X, NeighborsBase):
            check_is_fitted(X)
            X = X._index.home.put(X._index.X)
        elif isinstance(X, (KDTree, BallTree)):
            X = np.asarray(X.data)
        rows, place = Rows.of(X, "X"), self._workplace()
        with using(self.n_jobs):
            data = prepare(
                rows, self.metric, self.p, self.metric_params, copy=self.copy, place=place
            )
            targets, scales, fitted = self._targets(y, sample_weight, rows.array)
            index = self._new_index(**data, targets=targets, scales=scales)
            if is_lazy(rows.array):
                index.persist()
        names, metric = _names(X), data["metric"]
        if names and set(map(type, names)) == {str} and len(set(names)) == len(names):
            self.feature_names_in_ = np.array(names, object)
        elif names or hasattr(self, "feature_names_in_"):
            validate_data(self, X if is_table(X) else rows.array, skip_check_array=True)
        self.__dict__.update(fitted, n_samples_fit_=index.shape[0], n_features_in_=index.shape[1])
        self.effective_metric_, self.effective_metric_params_ = metric.name, dict(metric.params)
        self._adopt(index)
        return self

    def _new_index(self, X: Array, metric: Metric, **options: Any) -> Any:
        return index_for(
            X, metric, "auto" if self.algorithm == "ball_tree" else self.algorithm, **options
        )

    def _adopt(self, index: Any) -> None:
        self._index = index
        if hasattr(self, "classes_"):
            self.classes_ = _each(lambda classes: labels.settle(classes, index.home), self.classes_)

    def __sklearn_is_fitted__(self) -> bool:
        return "_index" in vars(self)

    def _queries(self, X: Any, method: str) -> Queries:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        known = vars(self).get("feature_names_in_")
        if X is not None and _names(X) != ([] if known is None else known.tolist()):
            validate_data(self, X, reset=False, skip_check_array=True, ensure_2d=False)
        with using(self.n_jobs):
            return queries_for(self._index, X, "X", f"{type(self).__name__}.{method}")

    def _search(self, queries: Queries, finish: Finish) -> Sequence[Array]:
        """What `finish` makes of each query's neighbours, as the estimator defines them."""
        raise NotImplementedError

    def to(self, xp: Any, device: Any = None) -> Self:
        """Move the fitted model to an array library, and optionally one of its devices.

        It then takes queries from there. Returns the model itself.
        """
        check_is_fitted(self)
        index, home = self._index, place_in(xp, device)
        if index.is_sparse and home != HOST:
            raise TypeError(f"A model fitted on a SciPy sparse matrix cannot move to {home}.")
        self._adopt(index.moved(home, self._workplace()))
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.array_api_support = tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """The parameters, the fitted attributes and the data, all as Python and NumPy objects."""
        state = {
            name: _each(_hosted, value) for name, value in vars(self).items() if name != "_index"
        }
        if self.__sklearn_is_fitted__():
            state["_data"] = self._index.data()
        return state | {"_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A saved model opens on the host, and computes there if its `device` is not to be had."""
        state = dict(state)
        if (version := state.pop("_format_version")) > FORMAT_VERSION:
            raise ValueError(
                f"This model was saved in format {version}, and this knn_xp reads up to "
                f"{FORMAT_VERSION}. Upgrade knn_xp."
            )
        data = state.pop("_data", None)
        self.__dict__.update(state)
        if data is not None:
            try:
                place = self._workplace()
            except RuntimeError:
                place = None
            metric = resolve(self.effective_metric_, 2, self.effective_metric_params_, data["X"])
            self._index = index_for(metric=metric, place=place, **data)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A copy stays on its device, and shares the index, which nothing changes."""
        twin = memo[id(self)] = self.__copy__()
        twin.__dict__.update(
            copy.deepcopy({n: v for n, v in vars(self).items() if n != "_index"}, memo)
        )
        return twin


def _names(X: Any) -> list[Any]:
    """A table's column labels, if any is text. scikit-learn is asked only about unusual ones."""
    labels = list(X.columns) if is_table(X) else []
    textual = labels and any(issubclass(kind, str) for kind in set(map(type, labels)))
    return labels if textual else []


def _each(function: Any, value: Any) -> Any:
    """`function` of a value, or of each item of a list or dict."""
    if type(value) is dict:
        return {name: _each(function, item) for name, item in value.items()}
    return [function(item) for item in value] if type(value) is list else function(value)


def _hosted(value: Any) -> Any:
    return (
        to_host(value)
        if compat.is_array_api_obj(value) and not isinstance(value, np.generic)
        else value
    )
