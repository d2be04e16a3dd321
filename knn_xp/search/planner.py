"""Chooses the method for each job on one set of rows, and keeps what it builds for the next.

Nothing is built until a job would repay it. Queries add up across calls, so a stream of small
calls ends up with the index that one large call would get.
"""

import math
from collections.abc import Callable, Hashable
from typing import Any

from knn_xp.core import formulas
from knn_xp.core.arrays import Array, Place, place_of, spread_sample
from knn_xp.core.config import setting
from knn_xp.core.embeddings import MOST_FEATURES, Embedding
from knn_xp.core.metrics import Metric, minkowski
from knn_xp.core.sketch import Sketch, survey
from knn_xp.core.teams import serial_blas, threads
from knn_xp.search import costs, distinct
from knn_xp.search.costs import Job
from knn_xp.search.direct import Direct
from knn_xp.search.embedded import Embedded, embed
from knn_xp.search.engines import Engine, engine_for, kernels_for
from knn_xp.search.filtered import Filtered, cell_type
from knn_xp.search.method import Method
from knn_xp.search.tree import TreeSearch

# The queries, and the pairs times features for each thread, that repay a look for principal axes
# and cells. One thread takes that look while the others wait.
SURVEY_QUERIES = {"cpu": 512, "core": 128, "cuda": 2**15}
SURVEY_WORK = 2**30
# A model that has been called this often is taken to be in service, and gets its best index.
IN_SERVICE = 4
PROBES = 32


class Planner:
    """For dense, clean rows X under a metric that has a formula. Callers hold a lock."""

    def __init__(self, X: Array, metric: Metric, algorithm: str, device: Place) -> None:
        self.X, self.metric, self.algorithm, self.device = X, metric, algorithm, device
        self.place, self.formula, self.served, self.calls = place_of(X), metric.formula, 0, 0
        self.itemsize = 4 if X.dtype == self.place.xp.float32 else 8
        self.built: dict[Hashable, Any] = {}
        # The last call and its method, if another like it would get the same.
        self.settled: tuple[Hashable, Method] | None = None
        self.awaiting_kernels = False

    def _once(self, name: Hashable, build: Callable[[], Any]) -> Any:
        if name not in self.built:
            self.built[name] = build()
        return self.built[name]

    def plan(self, m: int, k: int, *, new: bool = True, sample: Any = None) -> Method:
        """The method for m queries that each want k rows. Part of an earlier call is not `new`."""
        self.served, self.calls = self.served + m * new, self.calls + new
        call = (m, k, setting("compiled"), self.served.bit_length())
        if self.settled is not None and self.settled[0] == call:
            return self.settled[1]
        self.settled, self.awaiting_kernels = None, False
        method = self._plan(m, k, sample)
        if self.calls >= IN_SERVICE and not self.awaiting_kernels:
            self.settled = call, method
        return method

    def _plan(self, m: int, k: int, sample: Any) -> Method:
        expected = max(self.served, m) * (1024 if self.calls >= IN_SERVICE else 1)
        (n, d), copies = self.X.shape, max(16, 1 << (k - 1).bit_length())
        job = Job(n, d, m, k, self.itemsize, max(self.served, m), expected, sample)
        name, engine = self.choose(job)
        repeats_matter = n >= 3 * copies and expected >= 32 and n * (d + 16) * expected >= 2**25
        if repeats_matter and (name, engine) != ("tree", "cpu"):  # That tree skips them itself.
            rows, planner = self._once(("distinct", copies), lambda: self._thinned(copies))
            if planner is not None:
                return distinct.Distinct(rows, self._within(planner, job._replace(n=rows.shape[0])))
        return self._build(job, name, engine)

    def _within(self, inner: "Planner", job: Job) -> Method:
        inner.awaiting_kernels = False
        method = inner._build(job, *inner.choose(job))
        self.awaiting_kernels |= inner.awaiting_kernels
        return method

    def _thinned(self, copies: int) -> tuple[Array, Any]:
        if not distinct.repeats_heavily(self.X, copies):
            return None, None
        rows, kept = distinct.thinned(self.X, copies)
        return rows, Planner(kept, self.metric, self.algorithm, self.device)

    def _build(self, job: Job, name: str, engine: Engine) -> Method:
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
                self.X,
                self.formula,
                embedding,
                self._within(planner, job._replace(d=planner.X.shape[1], k=job.k + 1, sample=None)),
            )
        return Direct(self.X, self.formula, engine, rough=name == "rough")

    def choose(self, job: Job) -> tuple[str, Engine]:
        """The name of the method that should be fastest, and the engine that it gets."""
        (n, d, m, k), formula, forced = job[:4], self.formula, self.algorithm == "kd_tree"
        small = n < 64 or n * (d + 4) * (m + 3) < 2**16  # Weighing the others would take longer.
        if d > MOST_FEATURES or (not forced and (small or 2 * k > n)):
            return "direct", self.engine("direct", job)
        if not isinstance(formula, formulas.COMPILED):
            return "embedded" if forced or job.expected >= 4 else "direct", "core"
        on_cpu = kernels_for(self.place) == "cpu"
        name, each = costs.scan(job, formula)
        if self.algorithm == "auto" and on_cpu:
            building = costs.tree_building(job)
            if isinstance(formula, formulas.Cosine):  # Array operations rank what its tree finds.
                each = each / 2 - (k + 2) * (8 * d + 60) - 1e5 / m
            saving = job.expected * (each - costs.tree_query(job, costs.usual_leaves(job)))
            # Only a built tree shows how well it prunes, so a long scan always risks a share on it.
            tree = d <= 16 and (
                saving > building * (1 if d <= 5 else 3)
                or job.expected * each > 16 * (building + 1e5)
            )
        else:
            tree = forced or (
                self.algorithm == "auto" and d <= 6 and n >= 4096 and job.served >= 512
            )
        if tree and isinstance(formula, formulas.Cosine):
            return "embedded", "core"
        if tree and isinstance(formula, formulas.MINKOWSKI):
            engine = self.engine("tree", job)
            if forced or self._tree_pays(job, engine, each):
                return "tree", engine
        if not on_cpu and isinstance(formula, costs.FILTERED) and job.served >= 4 and 4 * k <= n:
            name = "filter"
        elif not on_cpu:
            name = "direct"
        engine = self.engine(name, job)
        if engine == "core" and (name != "filter" or n * (d + 4) * m < 2**19 or 4 * k > n):
            return "direct", engine
        return name, engine

    def engine(self, method: str, job: Job) -> Engine:
        if not isinstance(self.formula, formulas.COMPILED):
            return "core"
        kernels = (method, type(self.formula), self.X.dtype)
        engine = engine_for(self.place, kernels, costs.on_core(method, job) * 1e-9)
        self.awaiting_kernels |= engine == "core" != kernels_for(self.place)
        return engine

    def _tree_pays(self, job: Job, engine: Engine, scanning: float) -> bool:
        """On the CPU, judged by how many leaves the tree visits for a few queries or rows."""
        if engine != "cpu" or job.d <= 3:
            return engine != "core" or (job.n >= 4096 and job.d <= 4)

        def leaves() -> float:
            probes = job.sample() if job.sample else spread_sample(self.X, PROBES)
            return self._tree(engine).search_and_count(probes, job.k + 1, math.inf)[1] / len(probes)

        on_trial = ("tree", engine) not in self.built
        name = ("leaves", job.k.bit_length(), job.sample is None)
        pays = costs.tree_query(job, self._once(name, leaves)) < scanning
        if on_trial and not pays:
            self.built.pop(("tree", engine), None)
        return pays

    def _tree(self, engine: Engine) -> TreeSearch:
        return self._once(("tree", engine), lambda: TreeSearch(self.X, self.formula, engine))

    def sketch(self, job: Job, engine: Engine) -> Sketch:
        """What the filter scores. Only a large job looks at the data for something better."""
        plain: Any = self.metric.embedding(self.X)
        work = job.n * (job.d + 8) * job.served // threads(self.place, shared=True)
        if job.m < SURVEY_QUERIES[engine] or job.n < 8192 or work < SURVEY_WORK:
            return self.built.get(("last sketch", engine), Sketch(plain))
        # The look is repeated each time the queries so far have grown eightfold.
        name, rates = ("sketch", engine, job.served.bit_length() // 3), cell_type(engine).costs
        with serial_blas:  # Its idle threads would spin through the search that follows.
            sketch = self._once(name, lambda: survey(self.X, plain, job.k, job.served, rates))
        self.built["last sketch", engine] = sketch
        return sketch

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
