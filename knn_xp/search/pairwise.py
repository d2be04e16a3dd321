"""The full matrix of distances."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from knn_xp.core import formulas
from knn_xp.core.arrays import Array, Place, namespace, scatter, spread_sample
from knn_xp.core.blocks import map_rows, spans
from knn_xp.core.embeddings import robust_centre, unchanged
from knn_xp.core.exact import widen
from knn_xp.core.key_range import check_matrix
from knn_xp.core.keys import pair_keys
from knn_xp.core.memory import fitting
from knn_xp.core.metrics import Metric
from knn_xp.core.select import nonzero
from knn_xp.core.teams import run, threads
from knn_xp.core.values import clean
from knn_xp.search.engines import engine_for
from knn_xp.search.matrices import tile_of_keys
from knn_xp.search.sparse import SparseSearch

# The relative error that a key from a matrix product may have.
TOLERANCE = 2.0**-34


class _Products:
    """Squared Euclidean and cosine keys by a float64 product, recomputed where they cancel."""

    def __init__(self, metric: Metric, Y: Array) -> None:
        self.formula = metric.formula
        self.embedding: Any = metric.embedding(Y)
        self.centre = robust_centre(self._embed(spread_sample(Y, 63)))
        # The product's error is at most this many units of rounding in the sum of both squares.
        self.threshold = 4 * (Y.shape[1] + 8) * 2.0**-53 / TOLERANCE

    def _embed(self, rows: Array) -> Array:
        return widen(self.embedding.transform(rows))

    def prepare(self, rows: Array) -> tuple[Array, tuple[Array, Array]]:
        return rows, self._extend(rows, left=False)

    def _extend(self, rows: Array, left: bool) -> tuple[Array, Array]:
        """Rows extended so that one product gives |x|^2 + |y|^2 - 2 x.y, and their thresholds."""
        xp, points = namespace(rows), self._embed(rows)
        zero = xp.vecdot(points, points) == 0
        points = points - self.centre
        squares = xp.vecdot(points, points)[:, None]
        ones, scale = xp.ones_like(squares), 1 / self.embedding.factor
        parts = (
            [points * (-2 * scale), squares * scale, ones * scale]
            if left
            else [points, ones, squares]
        )
        if self.embedding.tight:
            return xp.concat(parts, axis=1), squares[:, 0] * self.threshold + 2.0**-900
        return xp.concat(parts, axis=1), xp.where(
            zero, math.inf, (squares[:, 0] + 1) * self.threshold
        )

    def keys(self, X: Array, prepared: tuple[Array, tuple[Array, Array]]) -> Array:
        left, (Y, right) = self._extend(X, left=True), prepared
        xp, keys = namespace(X), left[0] @ right[0].T
        suspect = xp.min(keys, axis=1) <= left[1] + xp.max(right[1])
        if not xp.any(suspect):
            return keys
        row, column = nonzero(keys <= left[1][:, None] + right[1])
        exact = pair_keys(self.formula, X, row, Y, column)
        return xp.reshape(
            scatter(xp.reshape(keys, (-1,)), row * keys.shape[1] + column, exact), keys.shape
        )


class _Tiler(NamedTuple):
    """`prepare` takes some rows of Y, and `keys` takes some of X and what `prepare` gave."""

    prepare: Callable[[Any], Any]
    keys: Callable[[Any, Any], Array]
    area: int  # the entries of a tile that suit the host's caches


def _tiler(X: Any, Y: Any, metric: Metric, place: Place) -> _Tiler:
    (m, d), n, formula = X.shape, Y.shape[0], metric.formula
    if sparse.issparse(Y) and isinstance(formula, formulas.SUMMED):
        return _Tiler(
            lambda rows: SparseSearch(rows, formula),
            lambda rows, search: search.key_matrix(rows, TOLERANCE),
            2**17,
        )
    keys: Any = partial(tile_of_keys, metric)
    if sparse.issparse(Y) or not isinstance(formula, formulas.COMPILED):
        return _Tiler(
            unchanged, keys, 2**16 // (d if isinstance(formula, formulas.Mahalanobis) else 1)
        )
    if isinstance(formula, formulas.Squares | formulas.Cosine) and d >= 16 and m * n >= 4096:
        products = _Products(metric, clean(spread_sample(Y, 63), place))
        return _Tiler(products.prepare, products.keys, 2**18)
    engine = engine_for(place, ("matrix", type(formula)), 1e-9 * m * n * d)
    if engine == "core":
        return _Tiler(unchanged, keys, 2**16)
    if engine == "cpu":
        from knn_xp.kernels.cpu.direct import key_matrix
    else:
        from knn_xp.kernels.cuda.launch import key_matrix
    return _Tiler(unchanged, lambda a, b: key_matrix(formula, widen(a), widen(b)), 2**18)


def distance_matrix(X: Any, Y: Any, metric: Metric, place: Place, narrow: bool) -> Array:
    """The (m, n) distances between checked rows, as float32 if `narrow`."""
    if sparse.issparse(X) or sparse.issparse(Y):
        X, Y = sparse.csr_array(X), sparse.csr_array(Y)
    xp, (m, d), n, tiler = place.xp, X.shape, Y.shape[0], _tiler(X, Y, metric, place)
    if sparse.issparse(Y) and isinstance(metric.formula, formulas.SUMMED):
        d = 1 + Y.nnz // n
    dtype = xp.float32 if narrow else xp.float64
    workers = threads(place) if m * n * (d + 16) > 2**23 and not callable(metric.name) else 1
    width = min(n, fitting(place, 96 * d + 2**14, on_host=max(64, min(2**20 / d, 2**10))))
    each = 128 * (width * max(1, 2**16 // tiler.area) + d)
    height = min(fitting(place, each, on_host=tiler.area / width), -(-m // workers))

    def tile(rows: Any, prepared: Any, span: slice) -> tuple[Array]:
        queries = clean(X[span, :], place)
        keys = tiler.keys(queries, prepared)
        check_matrix(metric, keys, queries, rows)
        distances = xp.astype(metric.root(keys), dtype, copy=False)
        if (
            narrow
            and xp.isinf(xp.max(distances))
            and xp.any(xp.isinf(distances) & xp.isfinite(keys))
        ):
            raise ValueError("Some distances overflow float32; pass float64 input.")
        return (distances,)

    def strips() -> Iterator[tuple[slice, Callable[[slice], tuple[Array]]]]:
        for columns in spans(n, width):
            rows = clean(Y[columns, :], place)
            yield columns, partial(tile, rows, tiler.prepare(rows))

    def fill(columns: slice, strip: Callable[[slice], tuple[Array]], span: slice) -> None:
        out[span, columns] = strip(span)[0]

    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        if place.library == "jax":  # Its arrays cannot be filled in.
            return xp.concat([map_rows(strip, m, height, 1)[0] for _, strip in strips()], axis=1)
        out = xp.empty((m, n), dtype=dtype, device=place.device)
        for columns, strip in strips():
            run(partial(fill, columns, strip), spans(m, height), workers)
        return out
