"""Forces each search path, so that small inputs reach code that only large jobs would."""

from contextlib import contextmanager
from unittest import mock

from knn_xp.core import formulas, sketch
from knn_xp.core.embeddings import robust_centre
from knn_xp.core.exact import widen
from knn_xp.search.costs import COARSE, FILTERED, ROUGH
from knn_xp.search.planner import Planner

PATHS = ("direct", "rough", "tree", "filter", "axes", "cells")


@contextmanager
def forced(path):
    """Take `path` wherever the metric allows. "axes" and "cells" are the filter with those."""

    def choose(planner, job):
        formula, engine = planner.formula, planner.engine(path, job)
        if path == "rough" and isinstance(formula, ROUGH) and job.d >= 8:
            return "rough", engine
        if path in ("direct", "rough"):
            return "direct", engine
        if path == "tree" and isinstance(formula, formulas.MINKOWSKI):
            return "tree", engine
        if path != "tree" and isinstance(formula, FILTERED):
            return "filter", engine
        if isinstance(formula, COARSE):
            return "coarse" if engine == "cpu" else "direct", engine
        return "embedded", engine

    def choose_sketch(planner, job, engine):
        embedding = planner.metric.embedding(planner.X)
        points = widen(embedding.transform(planner.X))
        if path == "axes":
            origin = robust_centre(points)
            axes = sketch.principal_axes(
                points - origin, min(*points.shape, 1 + points.shape[1] // 2)
            )
            embedding = sketch.projected_on(embedding, origin, axes)
        return sketch.Sketch(
            embedding,
            sketch.voronoi_cells(points, 4) if path == "cells" and points.shape[0] > 1 else None,
        )

    with (
        mock.patch.object(Planner, "choose", choose),
        mock.patch.object(Planner, "sketch", choose_sketch),
    ):
        yield
