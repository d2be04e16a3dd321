"""A model's predictions on a regular grid, without the list of its points ever being whole."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from knn_xp.core.arrays import HOST, Array, Place
from knn_xp.core.blocks import map_rows
from knn_xp.core.inputs import check_choice
from knn_xp.core.labels import settle
from knn_xp.core.memory import fitting, require_room
from knn_xp.core.progress import Progress
from knn_xp.core.teams import threads, using
from knn_xp.grid.axes import axis_values, grid_shape
from knn_xp.grid.compiled import CompiledProver
from knn_xp.grid.plane import Plane
from knn_xp.grid.proof import Prover
from knn_xp.search.method import Queries

__all__ = ["Grid", "prediction_grid"]


class Grid(NamedTuple):
    """values[j, i] belongs to the point (xs[i], ys[j]). `classes` is None for a regressor."""

    xs: Array
    ys: Array
    values: Array
    classes: Array


def _code_dtype(classes: int, home: Place) -> str:
    """The narrowest integers that number the classes. PyTorch can do little with uint16."""
    widths = {"uint8": 2**8, "int16": 2**15, "uint16": 0 if home.library == "torch" else 2**16}
    return next((name for name, most in widths.items() if classes <= most), "int32")


def prediction_grid(
    model: Any,
    limits: Any = None,
    *,
    step: Any = None,
    shape: Any = None,
    response: str = "predict",
    features: Any = (0, 1),
    at: Any = None,
) -> Grid:
    """What a fitted estimator, or a `Pipeline` that ends in one, predicts on a grid.

    >>> from knn_xp import KNeighborsClassifier
    >>> model = KNeighborsClassifier(1).fit([[0, 0], [3, 0]], ["west", "east"])
    >>> grid = prediction_grid(model, (0, 3, 0, 1), shape=(2, 4))
    >>> grid.classes[grid.values][0].tolist()
    ['west', 'west', 'east', 'east']

    `limits` is (x_min, x_max, y_min, y_max), by default the data's range and a margin. `step`,
    one number or (x, y), spaces points as `numpy.arange` does. `shape` is (rows, columns) with
    both ends included, by default 1000 x 1000. A classifier's values are codes into `classes`,
    or with `response="predict_proba"` its (rows, columns, classes) probabilities.

    `features` are the two columns, by number or name, along x and y. The others are held `at`
    given values, by default their medians: a dict for some of them, or a sequence for all.
    """
    check_choice(response, "response", ("predict", "predict_proba"))
    plane = Plane(model, features, at)
    estimator, index = plane.estimator, plane.estimator._index
    home, place = index.home, index.place
    classes, dtype, depth = None, "float64", 1
    if not is_classifier(estimator):
        if response == "predict_proba":
            raise ValueError(
                f"response='predict_proba' needs a classifier, got {type(estimator).__name__}."
            )
        depth = index.targets.shape[1]
    elif estimator.outputs_2d_:
        raise ValueError(f"A grid shows one output, but the model has {len(estimator.classes_)}.")
    elif response == "predict":
        classes = estimator._answers[0]
        dtype = _code_dtype(classes.shape[0], home)
    else:
        classes, depth = estimator.classes_, estimator.classes_.shape[0]
    limits = plane.limits() if limits is None else limits
    rows, columns = grid_shape(limits, step, shape)
    require_room(
        "The grid", (rows, columns, depth)[: 2 + (depth > 1)], np.dtype(dtype).itemsize, home
    )
    xs, ys = axis_values(limits, step, (rows, columns), narrow=not home.holds("float64"))

    def evaluate(points: Array) -> Array:
        queries = Queries(points, place)
        if response == "predict_proba":
            return estimator._predict_proba(queries)[0]
        if classes is None:
            return estimator._predict(queries)
        return place.xp.astype(estimator._codes(queries)[:, 0], getattr(place.xp, dtype))

    with using(estimator.n_jobs), place.active():
        plane.lay(xs, ys)
        kinds = (CompiledProver, Prover) if classes is not None and response == "predict" else ()
        prover = next((kind(plane, evaluate, dtype) for kind in kinds if kind.suits(plane)), None)
        workers = (
            threads(place) if rows * columns > 2**16 and not callable(index.metric.name) else 1
        )
        each = 4 * columns * (24 if prover else 16 * (plane.width + depth + 2))
        height = min(
            fitting(place, each, on_host=(2**21 if prover else 2**18) / columns),
            -(-rows // workers),
        )
        if prover:
            prover.prepare(rows * columns)
        else:
            index.prepare(rows * columns, getattr(estimator, "_k", 16))

        def band(span: slice) -> tuple[Array]:
            values = prover.band(span) if prover else plane.stream(span, evaluate)
            progress.advance(span.stop - span.start)
            return (HOST.put(values) if home == HOST else values,)

        with Progress(rows, "rows") as progress:
            (values,) = map_rows(band, rows, height, workers)
    return Grid(
        home.put(xs),
        home.put(ys),
        home.put(values),
        None if classes is None else settle(classes, home),
    )
