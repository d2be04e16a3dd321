"""Proves a grid with the CPU's kernel, which needs no index."""

import numpy as np

from knn_xp.core import formulas
from knn_xp.core.arrays import Array
from knn_xp.core.exact import widen
from knn_xp.core.memory import fitting
from knn_xp.grid.plane import Plane
from knn_xp.grid.proof import Prover
from knn_xp.search.engines import engine_for


class CompiledProver(Prover):
    @staticmethod
    def suits(plane: Plane) -> bool:
        """The kernel counts unweighted votes, and goes through every row for each band."""
        model, index, cells = plane.estimator, plane.index, len(plane.axes[0]) * len(plane.axes[1])
        return (
            Prover.suits(plane)
            and isinstance(
                index.metric.formula, formulas.Squares | formulas.Absolutes | formulas.Largest
            )
            and index.scales is None
            and model._weights != "distance"
            and not (index.is_sparse or index.sharded)
            and max(model._k, model.classes_.shape[0]) <= 256
            and index.shape[0] <= min(cells // 4, fitting(index.place, 128, on_host=2**19))
            and all((np.diff(axis) >= 0).all() for axis in plane.axes)
            and engine_for(index.place, ("grid", type(index.metric.formula)), 2e-7 * cells) == "cpu"
        )

    def prepare(self, cells: int) -> None:
        X, plane, held = self.index.X, self.plane, np.zeros(self.index.shape[0])
        for feature in set(range(plane.inputs)) - set(plane.features):
            held = self.index.metric.formula.add(held, widen(X[:, feature]) - plane.held[feature])
        self.points = np.stack(
            [*(widen(X[:, feature]) for feature in plane.features), held], axis=1
        )
        self.codes = np.array(self.index.targets[:, 0])

    def band(self, rows: slice) -> Array:
        from knn_xp.kernels.cpu.grid import Problem, paint

        problem = Problem(
            self.index.metric.formula,
            self.points,
            self.codes,
            self.plane.xs,
            self.plane.ys[rows],
            self.lowest,
        )
        known, cells = paint(problem, self.k, self.classes, self.dtype)
        return self._finished(known, rows, cells)
