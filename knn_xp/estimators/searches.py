"""The two kinds of neighbourhood, k nearest and within a radius, and their graphs."""

from collections.abc import Sequence
from typing import Any

import array_api_compat as compat
import numpy as np
import sklearn
from scipy import sparse

from knn_xp.core.arrays import HOST, Array, place_of
from knn_xp.core.inputs import check_choice, check_count, is_lazy
from knn_xp.core.neighbours import Finish, distances_and_rows, rows_only
from knn_xp.core.teams import using
from knn_xp.estimators.base import NeighborsBase
from knn_xp.search.method import Queries
from knn_xp.search.ragged import as_objects
from knn_xp.search.training import check_neighbours, check_radius

MODES = ("connectivity", "distance")


def _graph(distances: Array | None, rows: Array, offsets: Array, n: int) -> Any:
    """A CSR matrix from flat entries: CuPy's for CuPy arrays, and otherwise SciPy's."""
    if compat.is_cupy_array(rows):
        from cupyx.scipy.sparse import csr_matrix

        if rows.shape[0] >= 2**31:
            raise ValueError(f"CuPy's sparse matrices cannot hold {rows.shape[0]:,} entries.")
        kind, place = csr_matrix, place_of(rows)
    else:
        arrays = sklearn.get_config().get("sparse_interface") == "sparray"
        kind, place = sparse.csr_array if arrays else sparse.csr_matrix, HOST
    with place.active():
        values = place.full(rows.shape, 1.0) if distances is None else place.put(distances)
        return kind((values, place.put(rows), place.put(offsets)), shape=(offsets.shape[0] - 1, n))


class _Graphs(NeighborsBase):
    def _graph_queries(self, X: Any, mode: str, method: str) -> Queries:
        check_choice(mode, "mode", MODES)
        queries = self._queries(X, method)
        if is_lazy(queries.array) or is_lazy(self._index.X):
            raise TypeError(
                f"{method} cannot be sharded, as a graph is one object; compute the Dask array."
            )
        return queries if queries.origin.library == "cupy" else queries._replace(origin=HOST)


class KNeighborsMixin(_Graphs):
    n_neighbors: Any

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self._k is not None:
            check_count(self._k, "n_neighbors")

    @property
    def _k(self) -> Any:
        return self.n_neighbors

    def _search(self, queries: Queries, finish: Finish, k: int | None = None) -> Sequence[Array]:
        k = check_neighbours(
            self._k if k is None else k, self._index.shape[0], queries.array is None
        )
        with using(self.n_jobs):
            return self._index.nearest(queries, k, finish)

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """The (m, k) distances and indices of the fitted rows nearest to each row of X (m, d).

        They come nearest first, with ties by index. Without X the fitted rows are the queries,
        and none is its own neighbour.
        """
        finish = distances_and_rows if return_distance else rows_only
        results = self._search(self._queries(X, "kneighbors"), finish, n_neighbors)
        return tuple(results) if return_distance else results[0]

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """`kneighbors` as an (m, n) CSR matrix of ones, or of distances if `mode` is "distance"."""
        queries = self._graph_queries(X, mode, "kneighbors_graph")
        *distances, rows = self._search(
            queries, distances_and_rows if mode == "distance" else rows_only, n_neighbors
        )
        offsets = np.arange(rows.shape[0] + 1) * rows.shape[1]
        return _graph(
            distances[0].ravel() if distances else None, rows.ravel(), offsets, self.n_samples_fit_
        )


class RadiusNeighborsMixin(_Graphs):
    radius: float

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.radius is not None:
            check_radius(self.radius)

    def _search(self, queries: Queries, finish: Finish) -> Sequence[Array]:
        with using(self.n_jobs):
            return self._index.within(queries, check_radius(self.radius), finish)

    def _flat(self, queries: Queries, radius: float) -> tuple[Array, Array, Array]:
        with using(self.n_jobs), queries.origin.active():
            counts, distances, rows = self._index.within_flat(queries, radius)
            return distances, rows, queries.origin.xp.cumulative_sum(counts, include_initial=True)

    def radius_neighbors(
        self,
        X: Any = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """The distances and indices of the fitted rows at most `radius` from each row of X.

        On NumPy they are (m,) object arrays of arrays. On other backends they are flat, and
        followed by (m + 1,) offsets: query i has the entries from offsets[i] to offsets[i + 1].
        They always come nearest first, with ties by index, whatever `sort_results` says.
        """
        queries = self._queries(X, "radius_neighbors")
        radius = check_radius(self.radius if radius is None else radius)
        if queries.origin != HOST:
            return self._flat(queries, radius)[0 if return_distance else 1 :]
        with using(self.n_jobs):
            distances, rows = self._index.within(queries, radius, as_objects)
        return (distances, rows) if return_distance else rows

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """`radius_neighbors` as an (m, n) CSR matrix of ones, or distances if `mode` says so."""
        queries = self._graph_queries(X, mode, "radius_neighbors_graph")
        distances, rows, offsets = self._flat(
            queries, check_radius(self.radius if radius is None else radius)
        )
        return _graph(distances if mode == "distance" else None, rows, offsets, self.n_samples_fit_)
