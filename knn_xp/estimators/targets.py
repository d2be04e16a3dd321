"""Checks labels, values and weights, and puts them in the form that votes read."""

from typing import Any

import numpy as np

from knn_xp.core import labels
from knn_xp.core.arrays import HOST, Array, gather, namespace, place_of, to_host, workplace
from knn_xp.core.blocks import map_rows
from knn_xp.core.exact import widen
from knn_xp.core.inputs import as_array, is_lazy
from knn_xp.core.teams import threads


def require_y(y: Any, estimator: Any) -> Any:
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None."
        )
    return y


def _check_length(array: Array, name: str, X: Array, most_axes: int) -> None:
    if not 1 <= array.ndim <= most_axes or 0 in array.shape:
        shapes = "(rows,) or (rows, outputs)" if most_axes == 2 else "(rows,)"
        raise ValueError(f"{name} must have shape {shapes}, got {tuple(array.shape)}.")
    if array.shape[0] != X.shape[0]:
        raise ValueError(
            f"X and {name} have inconsistent numbers of samples: their shapes are "
            f"{tuple(X.shape)} and {tuple(array.shape)}."
        )


def _local(array: Array, X: Array) -> Array:
    """A Dask array stays one beside Dask rows; otherwise it is small enough to fetch."""
    return array.compute() if is_lazy(array) and not is_lazy(X) else array


def class_codes(y: Any, X: Array) -> tuple[list[Array], Array]:
    """Each output's sorted classes, and the (n, outputs) position of each label among them."""
    y = labels.as_labels(_local(y, X), "y")
    _check_length(y, "y", X, 2)
    columns = [y] if y.ndim == 1 else [y[:, j] for j in range(y.shape[1])]
    if lazy := is_lazy(y):
        from knn_xp.search.cluster import encode
    classes, codes = zip(*map(encode if lazy else labels.encode, columns), strict=True)
    for names in map(to_host, classes):
        if names.dtype.kind == "f" and (names % 1).any():
            raise ValueError(
                f"Unknown label type: continuous. y holds fractions, such as "
                f"{names[names % 1 > 0][0]}; use a regressor, or give the classes names."
            )
    xp = namespace(codes[0])
    return list(classes), codes[0][:, None] if len(codes) == 1 else xp.stack(codes, axis=1)


def _numbers(array: Array, name: str) -> Array:
    """A checked float64 copy."""
    if is_lazy(array):
        return array.map_blocks(_numbers, name, meta=array._meta.astype(np.float64))
    place = workplace(place_of(array))

    def block(span: slice) -> tuple[Array]:
        values = place.xp.asarray(widen(source[span, ...]), copy=True)
        if not place.xp.all(place.xp.isfinite(values)):
            raise ValueError(
                f"{name} contains NaN or infinity (its shape is {tuple(array.shape)})."
            )
        if name == "sample_weight" and place.xp.any(values < 0):
            raise ValueError("Negative values in data passed to sample_weight are not allowed.")
        return (values,)

    with place.active():
        source, n = place.put(array), array.shape[0]
        return map_rows(block, n, 2**17 if place == HOST else n, threads(place))[0]


def values_of(y: Any, X: Array) -> tuple[Array, bool]:
    """The (n, outputs) values to regress, and whether y had a single axis."""
    y = as_array(_local(y, X), "y")
    if hasattr(y, "toarray"):
        raise TypeError("y must be dense; convert it with y.toarray().")
    _check_length(y, "y", X, 2)
    values = _numbers(y, "y")
    return (values[:, None], True) if y.ndim == 1 else (values, False)


def sample_scales(sample_weight: Any, X: Array) -> Array | None:
    """The (n, 1) weight of each row, if any were given."""
    if sample_weight is None:
        return None
    weights = as_array(_local(sample_weight, X), "sample_weight")
    weights = np.full(X.shape[0], float(weights)) if weights.ndim == 0 else weights
    _check_length(weights, "sample_weight", X, 1)
    weights = _numbers(weights, "sample_weight")
    if not is_lazy(weights) and not namespace(weights).any(weights > 0):
        raise ValueError("sample_weight must hold at least one non-zero weight.")
    return weights[:, None]


def class_counts(codes: Array, classes: int) -> Array:
    """How many rows each class has, on the host."""
    if is_lazy(codes):
        import dask

        blocks = codes.to_delayed()
        return sum(dask.compute(*(dask.delayed(class_counts)(block, classes) for block in blocks)))
    xp = namespace(codes)
    return np.diff(to_host(xp.searchsorted(xp.sort(codes), place_of(codes).arange(classes + 1))))


def _class_table(class_weight: Any, classes: Array, codes: Array) -> Array:
    names = to_host(classes).tolist()
    if isinstance(class_weight, str) and class_weight == "balanced":
        return codes.shape[0] / (len(names) * class_counts(codes, len(names)))
    if not isinstance(class_weight, dict):
        raise ValueError(
            f"class_weight must be None, 'balanced' or a dict per output, got {class_weight!r}."
        )
    unknown, unweighted = class_weight.keys() - set(names), set(names) - class_weight.keys()
    if unknown and unweighted:
        raise ValueError(
            f"class_weight names {list(unknown)}, which y lacks, and omits {list(unweighted)}."
        )
    table = np.array([class_weight.get(name, 1) for name in names], np.float64)
    if not (np.isfinite(table) & (table >= 0)).all():
        raise ValueError(f"class_weight must be finite and not negative, got {class_weight!r}.")
    return table


def _look_up(table: Array, codes: Array) -> Array:
    if is_lazy(codes):
        return codes.map_blocks(
            lambda block: _look_up(table, block), meta=codes._meta.astype(np.float64)
        )
    return gather(place_of(codes).put(table), codes)


def with_class_weights(
    scales: Array | None, class_weight: Any, classes: list[Array], codes: Array
) -> Array | None:
    """`scales` times the weight of each row's class, for each output."""
    if class_weight is None:
        return scales
    each = class_weight if isinstance(class_weight, list) else [class_weight] * len(classes)
    if len(each) != len(classes):
        raise ValueError(f"class_weight has {len(each)} entries, but y has {len(classes)} outputs.")
    columns = [
        _look_up(_class_table(weight, names, codes[:, j]), codes[:, j])
        for j, (weight, names) in enumerate(zip(each, classes, strict=True))
    ]
    weights = namespace(codes).stack(columns, axis=1)
    if scales is None:
        return weights
    lazy = is_lazy(weights) or is_lazy(scales)
    return weights * (scales if lazy else place_of(weights).put(scales))
