"""Scatter plots of labelled rows."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from knn_xp.core.arrays import Array, to_host
from knn_xp.core.inputs import as_matrix, column_position, is_table
from knn_xp.core.labels import as_labels, encode
from knn_xp.plot.colours import MARKERS, palette
from knn_xp.search.matrices import dense

# Beyond this many, points are drawn as an image, which keeps a PDF small.
MOST_VECTOR_POINTS = 5000
MOST_LEGEND_ENTRIES = 40


def axes_or_new(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def columns_of(X: Any, features: Sequence[int]) -> Array:
    """Some columns of a matrix from any device, on the host."""
    return np.concatenate([dense(to_host(X[:, j : j + 1])) for j in features], axis=1)


def names_for(given: Sequence[Any] | None, known: Any, count: int, what: str) -> list[str]:
    """The names that the user gave, or else the known ones, or else numbers."""
    if given is not None and len(given) != count:
        raise ValueError(f"{what}_names must have {count} entries, got {len(given)}.")
    names = known if given is None else given
    return [f"{what} {i}" for i in range(count)] if names is None else [str(name) for name in names]


def class_labels(classes: Array, class_names: Any) -> list[str]:
    """`class_names` is a sequence in the order of the classes, or a dict from label to name."""
    labels = to_host(classes).tolist()
    if isinstance(class_names, dict):
        return [str(class_names.get(label, label)) for label in labels]
    return names_for(class_names, labels, len(labels), "class")


def style(count: int) -> dict[str, Any]:
    """The size and outline for this many points."""
    few = count <= MOST_VECTOR_POINTS
    size = float(np.clip(8000 / count, 2, 28))
    return {"s": size, "edgecolors": "white", "linewidths": 0.4 * few, "rasterized": not few}


def draw_points(ax: Axes, points: Array, codes: Array, count: int) -> None:
    colours = palette(count)
    for turn, marker in enumerate(MARKERS[:count]):
        chosen = codes % len(MARKERS) == turn
        ax.scatter(
            points[chosen, 0],
            points[chosen, 1],
            c=colours[codes[chosen]],
            marker=marker,
            **style(len(points)),
        )


def draw_legend(ax: Axes, labels: list[str], extra: Sequence[Any] = ()) -> None:
    handles = [
        Line2D([], [], linestyle="", marker=MARKERS[i % len(MARKERS)], color=colour, label=label)
        for i, (label, colour) in enumerate(
            zip(labels[:MOST_LEGEND_ENTRIES], palette(len(labels)), strict=False)
        )
    ]
    if len(labels) > MOST_LEGEND_ENTRIES:
        handles.append(Line2D([], [], linestyle="", label=f"and {len(labels) - len(handles)} more"))
    beside: dict[str, Any] = {
        "loc": "upper left",
        "bbox_to_anchor": (1, 1),
        "fontsize": "small",
        "ncols": 1 + len(handles) // 22,
    }
    ax.legend(handles=[*handles, *extra], **(beside if len(labels) > 6 else {"loc": "upper right"}))


def _labelled(X: Any, y: Any, feature_names: Any) -> tuple[Array, Array, Array, list[str]]:
    matrix, labels = as_matrix(X, "X"), to_host(as_labels(y, "y"))
    if labels.shape not in (matrix.shape[:1], (matrix.shape[0], 1)):
        raise ValueError(
            f"y needs a label per row of X: got shapes {labels.shape} and {tuple(matrix.shape)}."
        )
    names = names_for(feature_names, X.columns if is_table(X) else None, matrix.shape[1], "feature")
    return matrix, *encode(labels.ravel()), names


def scatter(
    X: Any,
    y: Any,
    *,
    features: Any = (0, 1),
    feature_names: Any = None,
    class_names: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Two features of X, by number or name, with a colour and a marker for each label in y."""
    matrix, classes, codes, names = _labelled(X, y, feature_names)
    first, second = (column_position(feature, names, len(names)) for feature in features)
    ax = axes_or_new(ax)
    draw_points(ax, columns_of(matrix, (first, second)), codes, len(classes))
    draw_legend(ax, class_labels(classes, class_names))
    ax.set(xlabel=names[first], ylabel=names[second])
    return ax


def feature_pairs(
    X: Any, y: Any, *, feature_names: Any = None, class_names: Any = None, ax: Any = None
) -> Array:
    """`scatter` for every pair of features. `ax`, like the result, holds one Axes for each pair."""
    matrix, classes, codes, names = _labelled(X, y, feature_names)
    pairs = list(combinations(range(len(names)), 2))
    if not 1 <= len(pairs) <= 66:
        raise ValueError(
            f"feature_pairs draws 2 to 12 features, but X has shape {tuple(matrix.shape)}."
        )
    if ax is None:
        columns = int(np.ceil(np.sqrt(len(pairs))))
        rows = -(-len(pairs) // columns)
        figure = plt.figure(figsize=(3.6 * columns, 3.2 * rows), layout="constrained")
        ax = [figure.add_subplot(rows, columns, i + 1) for i in range(len(pairs))]
    axes = np.array(ax, object).ravel()
    if len(axes) != len(pairs):
        raise ValueError(f"ax must hold {len(pairs)} Axes, one for each pair, got {len(axes)}.")
    for panel, (first, second) in zip(axes, pairs, strict=True):
        draw_points(panel, columns_of(matrix, (first, second)), codes, len(classes))
        panel.set(xlabel=names[first], ylabel=names[second])
    draw_legend(axes[0], class_labels(classes, class_names))
    return axes
