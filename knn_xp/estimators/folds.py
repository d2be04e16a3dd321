"""Scores many choices of k and weights from one search per fold: k's neighbours are a prefix."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.metrics import get_scorer
from sklearn.model_selection import LeaveOneOut, check_cv

from knn_xp.core import labels, votes
from knn_xp.core.arrays import HOST, Array, gather, namespace, place_of, to_host
from knn_xp.core.neighbours import Neighbours
from knn_xp.core.teams import threads, using
from knn_xp.estimators.predictors import fetched
from knn_xp.search.method import Queries


class Candidate(NamedTuple):
    k: int
    weights: votes.Weights


class _Fold:
    """The predictions of a fitted model, under every candidate, for the rows held out from it.

    Without queries, every fitted row is held out in turn.
    """

    def __init__(self, model: Any, candidates: list[Candidate], queries: Array) -> None:
        self.model, self.candidates, self.queries = model, candidates, Queries(queries, HOST)
        self.failed: set[int] = set()  # The candidates under which some vote has no weight.

    def _each(self, finisher: Any) -> list[list[Array]]:
        finishes = [(k, finisher(weights)) for k, weights in self.candidates]

        def attempt(choice: int, near: Neighbours) -> Sequence[Array]:
            k, each = finishes[choice]
            try:
                return each(near.first(k))
            except votes.NoWeightError:
                self.failed.add(choice)
                return finisher("uniform")(replace(near.first(k), scales=None))

        def finish(near: Neighbours) -> list[Array]:
            if near.own is not None:  # As numbered in a fold that lacks the row, for "random".
                xp = namespace(near.rows)
                near = replace(
                    near, rows=near.rows - xp.astype(near.rows > near.own[:, None], xp.int64)
                )
            return [array for choice in range(len(finishes)) for array in attempt(choice, near)]

        # Each block repeats the Python of every vote, so threads need more work than usual.
        (n, d), held = self.model._index.shape, self.queries.array
        m = n if held is None else held.shape[0]
        with using(min(threads(HOST), 1 + m * (n * (d + 32) // len(finishes) + 2**12) // 2**23)):
            arrays = self.model._search(self.queries, finish, max(k for k, _ in finishes))
        count = len(arrays) // len(finishes)
        return [arrays[start : start + count] for start in range(0, len(arrays), count)]

    @cached_property
    def predictions(self) -> list[Array]:
        model = self.model
        if is_classifier(model):
            return [model._decode(codes) for (codes,) in self._each(model._election)]
        return [
            means[:, 0] if model._flat_targets else means for (means,) in self._each(model._average)
        ]

    @cached_property
    def probabilities(self) -> list[list[Array]]:
        return self._each(self.model._shares)


class _Answered(BaseEstimator):
    """Stands in for a fitted candidate before a scorer, which passes it positions in the fold."""

    def __init__(self, fold: _Fold, choice: int) -> None:
        self.fold, self.choice = fold, choice

    @property
    def classes_(self) -> Any:
        classes = [to_host(names) for names in self.fold.model._classes]
        return classes if self.fold.model.outputs_2d_ else classes[0]

    def predict(self, positions: Array) -> Array:
        return self.fold.predictions[self.choice][positions]

    def predict_proba(self, positions: Array) -> Any:
        shares = [each[positions] for each in self.fold.probabilities[self.choice]]
        return shares if self.fold.model.outputs_2d_ else shares[0]

    def __sklearn_tags__(self) -> Any:
        return self.fold.model.__sklearn_tags__()


def _default_scores(fold: _Fold, truth: Array, weights: Array | None) -> Array:
    """Accuracy or negative mean squared error, in scikit-learn's arithmetic but without its checks.

    The result is (candidates, 1), or (candidates, rows) if each row is a fold of its own.
    """
    truth, alone, scores = truth.reshape(len(truth), -1), fold.queries.array is None, []
    for predicted in fold.predictions:
        predicted = predicted.reshape(truth.shape)
        each = (
            (predicted == truth).all(axis=1)[:, None]
            if is_classifier(fold.model)
            else -((truth - predicted) ** 2)
        )
        if alone:
            each = (
                each
                if weights is None
                else each * weights[:, None] / np.where(weights, weights, 1)[:, None]
            )
        else:
            each = np.average(each, axis=0, weights=weights)[None, :]
        scores.append(each.mean(axis=1))
    return np.array(scores)


def _scores(fold: _Fold, scoring: Any, truth: Array, weights: Array | None) -> Array:
    if scoring is None:
        return _default_scores(fold, truth, weights)
    scorer, everyone = get_scorer(scoring), np.arange(len(truth))
    splits = everyone[:, None] if fold.queries.array is None else [everyone]

    def score(choice: int, rows: Array) -> float:
        weighted = {} if weights is None else {"sample_weight": weights[rows]}
        return scorer(_Answered(fold, choice), rows, truth[rows], **weighted)

    return np.array(
        [[score(choice, rows) for rows in splits] for choice in range(len(fold.candidates))]
    )


def fold_scores(
    whole: Any,
    candidates: list[Candidate],
    cv: Any,
    scoring: Any,
    y: Any,
    sample_weight: Any,
    groups: Any,
) -> Array:
    """The (candidates, folds) scores, where `whole` is the plain estimator fitted on all the rows.

    A candidate scores NaN if it wants more neighbours than a fold has rows, or a vote has no
    weight. Leave-one-out makes no fold of a row whose weight is zero.
    """
    index, classifier = whole._index, is_classifier(whole)
    X, n = index.X, index.shape[0]
    y = labels.as_labels(fetched(y), "y") if classifier else np.asarray(fetched(y), np.float64)
    y = y[:, 0] if classifier and y.shape[1:] == (1,) else y
    weights = (
        None
        if sample_weight is None
        else np.broadcast_to(np.asarray(fetched(sample_weight), np.float64), n)
    )

    def scored(model: Any, queries: Array, rows: Any) -> Array:
        alone = queries is None
        fits = np.array([k <= model.n_samples_fit_ - alone for k, _ in candidates])
        scores = np.full((len(candidates), n if alone else 1), np.nan)
        if fits.any():
            fold = _Fold(
                model, [c for c, fit in zip(candidates, fits, strict=True) if fit], queries
            )
            scores[fits] = _scores(
                fold, scoring, y[rows], None if weights is None else weights[rows]
            )
            scores[np.flatnonzero(fits)[list(fold.failed)]] = np.nan
        return scores

    if isinstance(cv, str) and cv != "loo":
        raise ValueError(f"cv must be 'loo', a number of folds, a splitter or splits, got {cv!r}.")
    if n < 2:
        raise ValueError(
            f"Cross-validation needs at least 2 rows, but X has 1 sample (shape {index.shape})."
        )
    # These are estimated from the training rows, so they differ with each row that is left out.
    estimated = index.metric.name in ("seuclidean", "mahalanobis") and not whole.metric_params
    refit = estimated or getattr(whole, "class_weight", None) == "balanced"
    if isinstance(cv, str | LeaveOneOut) and not refit:
        scores = scored(whole, None, slice(None))
        return scores if weights is None else np.ascontiguousarray(scores[:, weights > 0])
    splitter = LeaveOneOut() if isinstance(cv, str) else check_cv(cv, y, classifier=classifier)
    columns = []
    for train, test in splitter.split(np.empty((n, 0)), y, fetched(groups)):
        kept, held = (gather(X, place_of(X).put(np.asarray(rows))) for rows in (train, test))
        if index.given:
            kept, held = (
                gather(rows.T, place_of(X).put(np.asarray(train))).T for rows in (kept, held)
            )
        model = clone(whole).set_params(copy=False)
        model.fit(kept, y[train], None if weights is None else weights[train])
        columns.append(scored(model, held.tocsr() if index.is_sparse else held, test))
    return np.concatenate(columns, axis=1)
