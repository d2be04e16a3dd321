"""Rough times, in nanoseconds on one core, by which the planner chooses. No result depends on them.

The kernels' figures are for AVX2, and the core's for NumPy. Only their ratios matter.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from knn_xp.core import formulas
from knn_xp.core.arrays import Array
from knn_xp.core.formulas import Formula

PLAIN = (formulas.Squares, formulas.Absolutes, formulas.Largest)
ROUGH = (formulas.Squares, formulas.Absolutes, formulas.Cosine)
FILTERED = (formulas.Squares, formulas.Cosine)
COARSE = (formulas.Absolutes, formulas.Largest)


class Job(NamedTuple):
    """A call with m queries that each want k of n rows of d features."""

    n: int
    d: int
    m: int
    k: int
    itemsize: int  # the bytes of one of the rows' values
    served: int  # the queries so far, these included
    expected: int  # the queries that an index is expected to serve
    sample: Callable[[], Array] | None = None  # gives a few of the call's queries


def on_core(method: str, job: Job) -> float:
    """What the call would take without the kernels."""
    n, d, m, k = job[:4]
    first = job.served == m
    if method == "tree":
        return 1500 * m * (k + 2 ** min(d, 10)) + 300 * n * first
    if method == "filter":
        return (m + 10 + 200 * first) * n * (1 + d / 50) + 20 * m * k * (d + 100)
    return (m + 4) * n * (d + 4) + 4000 * d + 60 * m * min(n, 16 * k)


def scan(job: Job, formula: Formula) -> tuple[str, float]:
    """The best method that looks at every row, and what each query takes, its index included."""
    n, d, m, k, itemsize = job[:5]
    kind, reading, ranking = type(formula), n * d * 0.04 / m, k * (0.3 * d + 12)
    each = 0.09 * d + 0.3 if kind in PLAIN else 0.2 * d + 1.5
    options = {"direct": n * (each + (0.25 * d + 0.6) / m) + reading * itemsize}
    if kind in ROUGH and d >= 8:
        options["rough"] = n * (0.01 * itemsize * d + 1.5) + reading * itemsize + ranking
    if kind in FILTERED:
        building = 8e4 + 300 * d + n * (8 + 0.6 * d)
        each = n * (0.014 * d + 0.2) * max(1, 5 / m) + ranking + 200 + d + 5e4 / m
        options["filter"] = each + 2 * reading + building / job.expected
    if kind in COARSE and d <= 2048:
        each = n * (0.02 * d + 0.1) + ranking * (1 + math.log2(n / k) + 64 / k) + 3 * d
        options["coarse"] = each + 2 * reading + (2e5 + n * d * 1.5) / job.expected
    name, least = min(options.items(), key=lambda option: option[1])
    return name, least + 400 + 7 * k * math.log2(4 * n / k)


def tree_building(job: Job) -> float:
    return job.n * (4.5 * math.log2(job.n / 16 + 1) + 2 * job.d) + 4e4


def tree_query(job: Job, leaves: float) -> float:
    return leaves * (22 + 5.5 * job.d) + 15 * job.k + 100


def usual_leaves(job: Job) -> float:
    """How many leaves a query visits if the rows have about half as many dimensions as features."""
    return min(job.n / 24, (1 + job.k / 12) * 2 ** min(job.d, 1.5 + job.d / 2))
