"""Chooses the method for each job on one set of rows, and keeps what it builds for the next.

Nothing is built until a job would repay it. Queries add up across calls, so a stream of small
calls ends up with the index that one large call would get.
"""

import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from knn_xp.core import formulas
from knn_xp.core.arrays import Array, Place, gather, place_of, spread_sample
from knn_xp.core.blocks import serial_blas
from knn_xp.core.embeddings import MOST_FEATURES, Embedding
from knn_xp.core.metrics import Metric, minkowski
from knn_xp.core.sketch import Sketch, survey
from knn_xp.search import distinct
from knn_xp.search.direct import Direct
from knn_xp.search.embedded import Embedded, embed
from knn_xp.search.engines import Engine, engine_for, kernels_for
from knn_xp.search.filtered import Filtered, cell_type
from knn_xp.search.method import Method
from knn_xp.search.tree import TreeSearch

# Nanoseconds on one core with AVX-512. Only their ratios matter, and only for speed.
FILTER_PER_FEATURE, COARSE_PER_FEATURE, DIRECT_PER_FEATURE = 0.005, 0.012, 0.06
PACKING_PER_FEATURE, TREE_PER_LEVEL, LEAF_PER_FEATURE, LEAF_OVERHEAD = 0.7, 6.0, 5.0, 60.0
# The queries that repay a look at the data for principal axes and cells.
SURVEY_QUERIES = {"cpu": 512, "core": 128, "cuda": 2**15}
SURVEY_WORK = 2**31
FILTERED = (formulas.Squares, formulas.Cosine)
COARSE = (formulas.Absolutes, formulas.Largest)


class Job(NamedTuple):
    m: int
    k: int
    served: int  # the queries so far, these included


class Planner:
    """For dense, clean rows X under a metric that has a formula. Callers hold a lock."""

    def __init__(self, X: Array, metric: Metric, algorithm: str, device: Place) -> None:
        self.X, self.metric, self.algorithm, self.device = X, metric, algorithm, device
        self.place, self.formula, self.served = place_of(X), metric.formula, 0
        self.built: dict[Hashable, Any] = {}

    def _once(self, name: Hashable, build: Callable[[], Any]) -> Any:
        if name not in self.built:
            self.built[name] = build()
        return self.built[name]

    def plan(self, m: int, k: int) -> Method:
        """The method for m queries that each want k rows."""
        self.served += m
        job, copies = Job(m, k, self.served), max(16, 1 << (k - 1).bit_length())
        if self.served >= 32 and self.X.shape[0] >= max(2048, 8 * copies):
            rows, planner = self._once(("distinct", copies), lambda: self._thinned(copies))
            if planner is not None:
                return distinct.Distinct(rows, planner.build(job))
        return self.build(job)

    def _thinned(self, copies: int) -> tuple[Array, Any]:
        if not distinct.repeats_heavily(self.X, copies):
            return None, None
        rows = distinct.first_copies(self.X, copies)
        return rows, Planner(gather(self.X, rows), self.metric, self.algorithm, self.device)

    def build(self, job: Job) -> Method:
        name, engine = self.choose(job)
        if name == "tree":
            return self._tree(engine)
        if name == "filter":
            return self._filter(job, engine)
        if name == "coarse":
            from knn_xp.kernels.cpu.coarse import Coarse

            return self._once("coarse", lambda: Coarse(self.X, self.formula))
        if name == "embedded" and (built := self._once("embedded", self._embed)) is not None:
            embedding, planner = built
            return Embedded(
                self.X, self.formula, embedding, planner.build(job._replace(k=job.k + 1))
            )
        return Direct(self.X, self.formula, engine)

    def choose(self, job: Job) -> tuple[str, Engine]:
        """The name of the method that should be fastest, and the engine that it gets."""
        (n, d), (m, k, served), formula = self.X.shape, job, self.formula
        worthwhile = served >= 4 and n >= 128 and 4 * k <= n and m * n * d >= 2**13
        if (worthwhile or self.algorithm == "kd_tree") and d <= MOST_FEATURES:
            if not isinstance(formula, formulas.COMPILED):
                return "embedded", "core"
            if isinstance(formula, formulas.Cosine) and self._tree_could_pay(job):
                return "embedded", "core"
            if isinstance(formula, formulas.MINKOWSKI) and self._tree_could_pay(job):
                engine = self.engine(
                    "tree", 1500 * m * (k + 2 ** min(d, 10)) + 300 * n * (served == m)
                )
                if self.algorithm == "kd_tree" or self._tree_pays(engine, k):
                    return "tree", engine
            if isinstance(formula, FILTERED):
                engine = self.engine(
                    "filter", (m + 200 * (served == m)) * n * (1 + d / 50) + 20 * m * k * (d + 100)
                )
                if n * (d + 4) * m >= 2**19 or (engine != "core" and n * d >= 2**16):
                    return "filter", engine
            coarse = isinstance(formula, COARSE) and served >= 16 and 300 * k < n and d <= 2048
            if coarse and self.engine("coarse", m * n * d) == "cpu":
                return "coarse", "cpu"
        return "direct", self.engine("direct", (m + 4) * n * (d + 4))

    def engine(self, method: str, nanoseconds_on_core: float) -> Engine:
        if not isinstance(self.formula, formulas.COMPILED):
            return "core"
        kernels = (method, type(self.formula), self.X.dtype)
        return engine_for(self.place, kernels, nanoseconds_on_core * 1e-9)

    def _scan_cost(self) -> float:
        """What a query costs without a tree."""
        n, d = self.X.shape
        if isinstance(self.formula, FILTERED):
            return n * (d + 8) * FILTER_PER_FEATURE + 2000
        rate = COARSE_PER_FEATURE if isinstance(self.formula, COARSE) else DIRECT_PER_FEATURE
        return n * (d + 2) * rate + 2000

    def _tree_could_pay(self, job: Job) -> bool:
        """Whether a tree would repay its building, if it turned out to prune well."""
        if self.algorithm != "auto":
            return self.algorithm == "kd_tree"
        n, d = self.X.shape
        if kernels_for(self.place) != "cpu":
            return d <= 6 and n >= 4096 and job.served >= 512
        building = n * (TREE_PER_LEVEL * math.log2(n / 16 + 1) + d)
        scanning = job.served * self._scan_cost() + n * d * PACKING_PER_FEATURE
        return d <= 16 and scanning > building * (1.2 if d <= 5 else 4 if d == 6 else 16)

    def _tree_pays(self, engine: Engine, k: int) -> bool:
        """On the CPU, judged by how many leaves the tree visits for some of its own rows."""
        n, d = self.X.shape
        if engine != "cpu" or d <= 3:
            return engine != "core" or (n >= 4096 and d <= 4)

        def prunes() -> bool:
            probes = spread_sample(self.X, 32)
            leaves = self._tree(engine).search_and_count(probes, k + 1, math.inf)[1] / len(probes)
            return leaves * (LEAF_OVERHEAD + LEAF_PER_FEATURE * d) < self._scan_cost() + 300 * k

        return self._once(("prunes", k.bit_length()), prunes)

    def _tree(self, engine: Engine) -> TreeSearch:
        return self._once(("tree", engine), lambda: TreeSearch(self.X, self.formula, engine))

    def sketch(self, job: Job, engine: Engine) -> Sketch:
        """What the filter scores. Only a large job looks at the data for something better."""
        plain: Any = self.metric.embedding(self.X)
        n, d = self.X.shape
        if (
            job.served < SURVEY_QUERIES[engine]
            or n < 8192
            or n * (d + 8) * job.served < SURVEY_WORK
        ):
            return Sketch(plain)
        # The look is repeated each time the queries so far have grown eightfold.
        name, costs = ("sketch", engine, job.served.bit_length() // 3), cell_type(engine).costs
        with serial_blas:  # Its idle threads would spin through the search that follows.
            return self._once(name, lambda: survey(self.X, plain, job.k, job.served, costs))

    def _filter(self, job: Job, engine: Engine) -> Method:
        sketch = self.sketch(job, engine)
        layout = (engine, sketch.width, sketch.cells is None)
        if self.built.get("layout") != layout:  # Only one filter is kept at a time.
            self.built.pop("filter", None)
            self.built["layout"] = layout
        return self._once(
            "filter", lambda: Filtered(self.X, self.formula, sketch, engine, self.device)
        )

    def _embed(self) -> tuple[Embedding, "Planner"] | None:
        if (embedding := self.metric.embedding(spread_sample(self.X, 63))) is None:
            return None
        return embedding, Planner(
            embed(self.X, embedding), minkowski(embedding.p), self.algorithm, self.device
        )
