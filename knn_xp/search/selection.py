"""The positions of the k smallest or largest values in each row of any array."""

import numpy as np

from knn_xp.core.arrays import Array, place_of
from knn_xp.core.blocks import even_size, map_rows
from knn_xp.core.memory import fitting
from knn_xp.core.select import smallest
from knn_xp.core.teams import threads
from knn_xp.search.engines import engine_for


def top_columns(lines: Array, k: int, largest: bool) -> Array:
    """The (m, k) columns of the best values of (m, n) lines, in order, with ties by column."""
    place, (m, n) = place_of(lines), lines.shape
    xp, floats = place.xp, place.xp.isdtype(lines.dtype, "real floating")
    if m == 0:
        return xp.reshape(place.arange(0), (0, k))
    suits_kernel = xp is np and lines.dtype in (np.float32, np.float64)
    compiled = (
        suits_kernel
        and engine_for(place, ("top_k", lines.dtype), 1e-9 * m * (2 * n + 300 * k)) == "cpu"
    )

    def block(span: slice) -> tuple[Array]:
        values, columns = lines[span, :], None
        if compiled:
            from knn_xp.kernels.cpu import direct

            columns = direct.smallest(values, k, -1.0 if largest else 1.0)
        elif not (floats and xp.isnan(xp.max(values))):
            values = xp.astype(values, xp.int8) if values.dtype == xp.bool else values
            columns = smallest((-values if floats else ~values) if largest else values, k)
        if columns is None:
            raise ValueError(f"values contains NaN, which has no order (in {m} lines of {n}).")
        return (columns,)

    workers = threads(place) if m * n > 2**20 else 1
    size = fitting(place, 64 * n, on_host=2**20 / n)
    return map_rows(block, m, even_size(m, size, workers), workers)[0]
