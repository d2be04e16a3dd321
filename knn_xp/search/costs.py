"""Rough times, in nanoseconds on one core, by which the planner chooses. No result depends on them.

The kernels' figures are for AVX-512, and the core's for NumPy. Only their ratios matter.
"""

import math
from typing import NamedTuple

from knn_xp.core import formulas
from knn_xp.core.formulas import Formula

FILTERED = (formulas.Squares, formulas.Cosine)
COARSE = (formulas.Absolutes, formulas.Largest)


class Job(NamedTuple):
    """A call with m queries that each want k of n rows of d features."""

    n: int
    d: int
    m: int
    k: int
    served: int  # the queries so far, these included
    expected: int  # the queries that an index is expected to serve


def on_core(method: str, job: Job) -> float:
    """What the call would take without the kernels."""
    n, d, m, k = job[:4]
    first = job.served == m
    if method == "tree":
        return 1500 * m * (k + 2 ** min(d, 10)) + 300 * n * first
    if method == "filter":
        return (m + 10 + 200 * first) * n * (1 + d / 50) + 20 * m * k * (d + 100)
    return (m + 4) * n * (d + 4) + 4000 * d + 60 * m * min(n, 16 * k)


def direct(job: Job, formula: Formula) -> float:
    """What each query takes in the direct kernel, which transposes the rows for each call."""
    n, d, m, k = job[:4]
    rate = (
        0.05
        if isinstance(formula, formulas.Squares | formulas.Absolutes | formulas.Largest)
        else 0.1
    )
    scan = n * ((d + 3) * rate + 0.8 * d / m)
    if isinstance(formula, formulas.Squares | formulas.Absolutes):
        scan = min(scan, n * (0.12 * d + 3))
    return scan + 30 * k * math.log2(2 * n / k)


def scan(job: Job, formula: Formula) -> tuple[str, float]:
    """The best method that looks at every row, and what each query takes, its index included."""
    n, d, m, k = job[:4]
    options = {"direct": direct(job, formula)}
    if isinstance(formula, FILTERED):
        building = 1e5 + n * (25 + 0.7 * d)
        each = n * (d + 8) * 0.005 * max(1, 6 / m) + k * (1.3 * d + 20 * math.log2(2 * n / k)) + 500
        options["filter"] = each + building / job.expected + 5e4 / m
    if isinstance(formula, COARSE) and d <= 2048:
        each = n * (d + 3) * 0.012 + k * math.log(2 * n / k) * (1.3 * d + 50 + 3 * k)
        options["coarse"] = each + (2e5 + n * d * 1.5) / job.expected
    return min(options.items(), key=lambda option: option[1])


def tree_building(job: Job) -> float:
    return job.n * (6 * math.log2(job.n / 16 + 1) + job.d) + 1e5


def tree_query(job: Job, leaves: float) -> float:
    return leaves * (60 + 5 * job.d) + 30 * job.k


def usual_leaves(job: Job) -> float:
    """How many leaves a query visits if the rows have about half as many dimensions as features."""
    return min(job.n / 24, (1 + job.k / 12) * 2 ** min(job.d, 1.5 + job.d / 2))
