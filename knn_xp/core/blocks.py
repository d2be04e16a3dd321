"""Cuts rows into blocks, and puts the results for each together."""

import threading
from collections.abc import Callable, Sequence
from itertools import accumulate

import array_api_compat as compat
import numpy as np

from knn_xp.core.arrays import HOST, Array, Place, namespace, place_of
from knn_xp.core.progress import Progress
from knn_xp.core.teams import run, threads


def spans(count: int, size: int) -> list[slice]:
    """Consecutive slices of `size` that cover range(count)."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def even_size(count: int, most: int, workers: int) -> int:
    """A block size of at most `most` that gives each worker an equal share."""
    blocks = -(-count // most)
    return -(-count // (-(-blocks // workers) * workers))


def map_rows(
    function: Callable[[slice], Sequence[Array]],
    count: int,
    size: int,
    workers: int,
    unit: str | None = None,
) -> tuple[Array, ...]:
    """Stack the arrays that `function` gives for each span of rows. A `unit` shows progress."""
    if size >= count:
        return tuple(function(slice(0, count)))
    outputs: list[Array] = []
    lock = threading.Lock()

    def store(span: slice) -> Sequence[Array]:
        parts = function(span)
        progress.advance(span.stop - span.start)
        if compat.is_jax_array(parts[0]):
            return parts
        with lock:
            if not outputs:
                outputs.extend(_stretched(part, count) for part in parts)
        for output, part in zip(outputs, parts, strict=True):
            output[span, ...] = part
        return ()

    with Progress(count, unit) as progress:
        immutable = run(store, spans(count, size), workers)
    return tuple(outputs or (namespace(p[0]).concat(p) for p in zip(*immutable, strict=True)))


def row_numbers(place: Place, n: int) -> Array:
    """`arange`, which is slow enough on fresh memory to hold up many threads."""
    if n < 2**19 or (workers := threads(place)) < 4:
        return place.arange(n)
    return map_rows(lambda span: (place.arange(span.start, span.stop),), n, 2**16, workers)[0]


def end_to_end(parts: Sequence[Array]) -> Array:
    """`concat`, which on the host copies large parts on threads."""
    if len(parts) == 1:
        return parts[0]
    starts = [0, *accumulate(part.shape[0] for part in parts)]
    if (xp := namespace(parts[0])) is not np or starts[-1] < 2**17 or parts[0].dtype == object:
        return xp.concat(parts)
    whole = _stretched(parts[0], starts[-1])
    places = np.split(whole, starts[1:-1])
    run(lambda i: np.copyto(places[i], parts[i]), range(len(parts)), threads(HOST))
    return whole


def _stretched(part: Array, count: int) -> Array:
    xp, device = place_of(part)
    return xp.empty((count, *part.shape[1:]), dtype=part.dtype, device=device)
