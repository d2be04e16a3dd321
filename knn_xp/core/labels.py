"""Turns labels into codes that a vote can count, and codes back into the same labels."""

from typing import Any

import numpy as np
from scipy import sparse

from knn_xp.core.arrays import HOST, Array, Place, gather, namespace, place_of, to_host, workplace
from knn_xp.core.blocks import map_rows, spans
from knn_xp.core.inputs import as_array, is_foreign, is_lazy, is_missing, is_table
from knn_xp.core.teams import run, threads

BLOCK = 2**17


def as_labels(data: Any, name: str) -> Array:
    """Labels as an array: numbers in their own namespace, anything else in NumPy."""
    if is_foreign(data):
        labels = as_array(data, name)
        if not is_lazy(labels):
            _require_complete(labels, name)
        return labels
    if sparse.issparse(data):
        raise TypeError(f"{name} must be dense; convert it with {name}.toarray().")
    if np.ma.is_masked(data):
        raise ValueError(f"{name} contains NaN or a missing label, under its mask.")
    if is_table(data) and len(set(map(str, data.dtypes))) > 1:
        return np.stack(
            [as_labels(data[c], f"Column {c!r} of {name}").astype(object) for c in data.columns],
            axis=1,
        )
    try:
        labels = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{name} must have rows of equal length: {error}") from error
    # NumPy would turn the numbers of a mixed list into text, and so merge 1 with "1".
    if labels.dtype.kind == "O" or (labels.dtype.kind in "US" and isinstance(data, list | tuple)):
        return _from_objects(np.asarray(data, object), labels, name)
    if labels.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold labels.")
    if (
        labels.dtype.kind == "f"
        and isinstance(data, list | tuple)
        and np.any(np.abs(labels) >= 2**53)
    ):
        return _from_objects(objects := np.asarray(data, object), objects, name)
    _require_complete(labels, name)
    return labels


def _require_complete(labels: Array, name: str) -> None:
    xp = namespace(labels)
    inexact = labels.dtype.kind in "fmM" if xp is np else xp.isdtype(labels.dtype, "real floating")
    if inexact and not xp.all(xp.isfinite(labels)):
        raise ValueError(
            f"{name} contains NaN, infinity or a missing label (shape {tuple(labels.shape)})."
        )


def _from_objects(objects: Array, labels: Array, name: str) -> Array:
    try:
        distinct = set(objects.ravel().tolist())
    except TypeError as error:
        raise TypeError(f"{name} must hold numbers or strings: {error}") from error
    if any(map(is_missing, distinct)):
        raise ValueError(f"{name} contains NaN or a missing label (shape {objects.shape}).")
    text = [isinstance(label, str | bytes) for label in distinct]
    if any(text) and not all(text) and (labels.dtype.kind != "O" or labels.ndim == 1):
        raise TypeError(f"{name} mixes strings and numbers, so its labels have no order.")
    if (
        not any(text)
        and (numbers := np.array(list(distinct))).dtype.kind in "fiub"
        and set(numbers.tolist()) == distinct
    ):
        return objects.astype(numbers.dtype)
    return labels


def encode(labels: Array) -> tuple[Array, Array]:
    """The sorted distinct labels, and each label's position among them, where they are used."""
    place = workplace(place_of(labels))
    labels, xp = place.put(labels), place.xp
    if xp is np and labels.dtype.kind == "O":
        cells = labels.ravel().tolist()
        positions = {label: code for code, label in enumerate(sorted(set(cells)))}
        codes = np.fromiter(map(positions.__getitem__, cells), np.int64, len(cells))
        return np.fromiter(positions, object, len(positions)), codes.reshape(labels.shape)
    if xp is np and labels.shape[0] > 4 * BLOCK:
        return _encode_in_blocks(labels)
    if xp is np and np.can_cast(labels.dtype, np.int64):
        lowest = int(labels.min())
        if int(labels.max()) - lowest < max(256, labels.size):  # Counting beats sorting.
            steps = np.subtract(labels, lowest, dtype=np.int64)
            present = np.bincount(steps.ravel()) > 0
            classes = (np.flatnonzero(present) + lowest).astype(labels.dtype)
            return classes, steps if present.all() else (np.cumsum(present) - 1).take(steps)
    if xp is np:
        classes = np.unique(labels)
        return classes, np.searchsorted(classes, labels)
    with place.active():
        flat = xp.reshape(labels, (-1,))
        numbers = xp.astype(flat, xp.int8 if labels.dtype == xp.bool else labels.dtype)  # Compact.
        classes = xp.sort(xp.unique_values(numbers))
        codes = xp.astype(xp.searchsorted(classes, numbers), xp.int64)
        return xp.astype(classes, labels.dtype), xp.reshape(codes, labels.shape)


def _encode_in_blocks(labels: Array) -> tuple[Array, Array]:
    blocks, workers = spans(len(labels), BLOCK), threads(HOST)
    found = run(lambda span: encode(labels[span]), blocks, workers)
    classes = np.unique(np.concat([names for names, _ in found]))

    def recode(span: slice) -> tuple[Array]:
        names, codes = found[span.start // BLOCK]
        return (codes if len(names) == len(classes) else np.searchsorted(classes, names)[codes],)

    return classes, map_rows(recode, len(labels), BLOCK, workers)[0]


def settle(classes: Array, place: Place) -> Array:
    """`classes` in `place` if it can hold every one of them exactly, and otherwise on the host."""
    if place_of(classes) == place:
        return classes
    host = to_host(classes)
    if place == HOST or host.dtype.kind not in "fiub":
        return host
    if host.dtype.kind == "u" and host.dtype.itemsize > 1 and host.max() < 2**63:
        host = host.astype(np.int64)
    with np.errstate(over="ignore"):
        moved = place.put(host.astype(np.float32) if host.dtype == np.float16 else host)
    return moved if np.array_equal(to_host(moved), host) else to_host(classes)


def decode(classes: Array, codes: Array) -> Array:
    """The labels for codes: where the codes are, unless only the host can hold them."""
    if type(codes) is type(classes) is np.ndarray:
        return classes.take(codes)
    if is_lazy(codes):
        return codes.map_blocks(
            lambda block: decode(classes, block), meta=decode(classes, codes._meta)
        )
    classes = settle(classes, place_of(codes))
    place = place_of(classes)
    with place.active():
        return gather(classes, place.put(codes))
