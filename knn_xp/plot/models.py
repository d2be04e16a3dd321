"""Pictures of fitted models."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from knn_xp.core.arrays import HOST, Array, to_host
from knn_xp.core.inputs import as_matrix
from knn_xp.grid import Grid, prediction_grid
from knn_xp.grid.plane import Plane
from knn_xp.plot.colours import palette, tints
from knn_xp.plot.points import (
    axes_or_new,
    class_labels,
    columns_of,
    draw_legend,
    draw_points,
    names_for,
    style,
)
from knn_xp.search.matrices import dense
from knn_xp.search.method import Queries

# No screen or printer shows more cells than this along an axis, so larger grids are thinned.
MOST_PIXELS = 4000


def _draw_training(ax: Axes, plane: Plane, feature_names: Any, norm: Any = None) -> None:
    """Draw the training rows, where they can be recovered, and name the axes."""
    names = names_for(feature_names, plane.names, plane.inputs, "feature")
    ax.set(xlabel=names[plane.features[0]], ylabel=names[plane.features[1]])
    if not all(hasattr(step, "inverse_transform") for step in plane.transformers):
        return
    points, targets = columns_of(plane.data, plane.features), to_host(plane.index.targets)[:, 0]
    if is_classifier(plane.estimator):
        draw_points(ax, points, targets, plane.estimator._answers[0].shape[0])
    else:
        ax.scatter(
            points[:, 0], points[:, 1], c=targets, cmap="viridis", norm=norm, **style(len(points))
        )


def _extent(axis: Array) -> tuple[float, float]:
    """The outer edges of the cells that are centred on these coordinates."""
    half = (axis[-1] - axis[0]) / (len(axis) - 1) / 2 if len(axis) > 1 else 0.5
    return axis[0] - half, axis[-1] + half


def decision_regions(
    model: Any,
    limits: Any = None,
    *,
    grid: Grid | None = None,
    features: Any = (0, 1),
    feature_names: Any = None,
    class_names: Any = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """A fitted model's predictions as an image, under its training points.

    `limits`, `features` and any other options go to `prediction_grid`, unless its result is
    given as `grid`. Probabilities blend the classes' colours, and a regressor gets a colour bar.
    """
    plane = Plane(model, features)
    if grid is None:
        grid = prediction_grid(model, limits, features=features, **options)
    down, across = (-(-size // MOST_PIXELS) for size in grid.values.shape[:2])
    values = to_host(grid.values[::down, ::across, ...])
    extent = (*_extent(to_host(grid.xs)[::across]), *_extent(to_host(grid.ys)[::down]))
    ax = axes_or_new(ax)
    layout: dict[str, Any] = {
        "extent": extent,
        "origin": "lower",
        "aspect": "auto",
        "interpolation": "nearest",
    }
    if grid.classes is None:
        image = ax.imshow(values[:, :, 0] if values.ndim == 3 else values, cmap="viridis", **layout)
        ax.figure.colorbar(image, ax=ax, label="prediction")
        _draw_training(ax, plane, feature_names, image.norm)
    else:
        colours = np.round(255 * tints(grid.classes.shape[0]))
        pixels = (
            colours.astype(np.uint8)[values]
            if values.ndim == 2
            else np.round(values @ colours).astype(np.uint8)
        )
        ax.imshow(pixels, **layout)
        _draw_training(ax, plane, feature_names)
        draw_legend(ax, class_labels(grid.classes, class_names))
    ax.set(xlim=extent[:2], ylim=extent[2:])
    return ax


def neighbors(
    model: Any,
    query: Any,
    *,
    features: Any = (0, 1),
    feature_names: Any = None,
    class_names: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """A fitted model's training points, and one query (d,) joined to each of its neighbours."""
    plane, point = Plane(model, features), dense(to_host(as_matrix(query, "query", point=True)))
    if point.shape != (1, plane.inputs):
        raise ValueError(
            f"query must be one point with {plane.inputs} features, got shape {point.shape}."
        )
    asked = Queries(plane.transform(point), HOST)
    (rows,) = plane.estimator._search(asked, lambda near: [near.rows])
    centre, rows = point[0, plane.features], rows[rows < plane.index.shape[0]]
    near, ax = columns_of(plane.data, plane.features)[rows], axes_or_new(ax)
    ax.add_collection(
        LineCollection([[centre, end] for end in near], colors="0.4", linewidths=0.8, zorder=0)
    )
    _draw_training(ax, plane, feature_names)
    marks = [
        ax.scatter(centre[0], centre[1], marker="*", s=160, c="black", label="query"),
        ax.scatter(
            near[:, 0],
            near[:, 1],
            s=110,
            facecolors="none",
            edgecolors="black",
            label=f"{len(near)} neighbours",
        ),
    ]
    classifier = is_classifier(plane.estimator)
    draw_legend(
        ax, class_labels(plane.estimator._answers[0], class_names) if classifier else [], marks
    )
    return ax


def scores(model: Any, *, ax: Axes | None = None) -> Axes:
    """A fitted `KNeighborsClassifierCV` or `KNeighborsRegressorCV`'s mean score against k."""
    check_is_fitted(model)
    if not hasattr(model, "n_neighbors_"):
        raise TypeError(f"model must be one of knn_xp's CV estimators, got {type(model).__name__}.")
    results, ax = model.cv_results_, axes_or_new(ax)
    ks, means, weightings = (
        results[name] for name in ("param_n_neighbors", "mean_test_score", "param_weights")
    )
    distinct = list(dict.fromkeys(weightings))
    for weights, colour in zip(distinct, palette(len(distinct)), strict=True):
        chosen = np.flatnonzero(weightings == weights)
        chosen = chosen[np.argsort(ks[chosen])]
        ax.plot(
            ks[chosen],
            means[chosen],
            ".-",
            color=colour,
            label=getattr(weights, "__name__", str(weights)),
        )
    ax.plot(
        model.n_neighbors_,
        model.best_score_,
        "k*",
        markersize=12,
        label=f"best: k = {model.n_neighbors_}",
    )
    default = "accuracy" if is_classifier(model) else "negative mean squared error"
    ax.set(
        xlabel="k",
        ylabel=default
        if model.scoring is None
        else model.scoring
        if isinstance(model.scoring, str)
        else "score",
    )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend()
    return ax
