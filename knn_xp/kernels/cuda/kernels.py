"""The kernels: one thread for each query in a tree, and one block for each query in a scan.

Each takes a single named tuple. No list here can overflow: a block ranks its survivors as soon as
another chunk of them might not fit.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import config, cuda

from knn_xp.core import exact
from knn_xp.core.arrays import Array
from knn_xp.core.formulas import Formula, key
from knn_xp.core.quantise import CANARY, query_factor
from knn_xp.core.select import MISSING, Found
from knn_xp.core.tree import Tree
from knn_xp.kernels import shortlist
from knn_xp.kernels.cuda.traversal import Scratch, search_tree
from knn_xp.kernels.scalars import implements, shared
from knn_xp.kernels.scores import Limits, limit_for, rounding_of
from knn_xp.kernels.shortlist import Shortlist, count_before, precedes

if not config.ENABLE_CUDASIM:
    from numba.cuda import libdevice

    # The compiler would fuse a plain product into the next sum, and round unlike the CPU.
    implements(exact.multiply, "cuda")(lambda a, b: lambda a, b: libdevice.dmul_rn(a, b))
    implements(shortlist.place_run, "cuda")(lambda *args: shortlist.place_run)

MOST_THREADS = 256
# Each thread tests this many scores between two barriers.
STRIDE = 8
QUEUE = MOST_THREADS * (STRIDE + 1)


class TreeJob(NamedTuple):
    formula: Formula
    tree: Tree
    queries: Array
    homes: Array
    order: Array
    found: Found
    lists: Shortlist  # a column for each thread, so that neighbouring threads touch adjacent words
    stacks: Array


def tree_kernel(job: TreeJob) -> None:
    thread, threads = cuda.grid(1), job.stacks.shape[1]
    if thread >= threads:
        return
    waiting = Shortlist(job.lists.keys[:, thread], job.lists.rows[:, thread])
    scratch = Scratch(waiting, job.stacks[:, thread])
    for position in range(thread, len(job.order), threads):
        query = job.order[position]
        best = Found(job.found.keys[query], job.found.rows[query])
        search_tree(job.formula, job.tree, job.queries[query], job.homes[query], best, scratch)


class Ranking(NamedTuple):
    """Each query has `len(found.keys) / len(queries)` blocks, which split the rows between them."""

    formula: Formula
    queries: Array
    found: Found
    spare: Found


@shared
def _share(ranking: Ranking, n: int) -> tuple[int, int, int]:
    """This block's query, and the range of n rows that it scans."""
    parts = len(ranking.found.keys) // len(ranking.queries)
    query, part = cuda.blockIdx.x // parts, cuda.blockIdx.x % parts
    return query, n * part // parts, n * (part + 1) // parts


@shared
def _offer(ranking: Ranking, offers: Shortlist, value: float, row: int) -> None:
    """Every thread of a block offers a (key, row), or MISSING, and together they merge them in."""
    block, thread, threads = cuda.blockIdx.x, cuda.threadIdx.x, cuda.blockDim.x
    keys, rows, k = (
        ranking.found.keys[block],
        ranking.found.rows[block],
        ranking.found.keys.shape[1],
    )
    new_keys, new_rows = ranking.spare.keys[block], ranking.spare.rows[block]
    wanted = row != MISSING and precedes(value, row, keys[k - 1], rows[k - 1])
    if not cuda.syncthreads_or(np.int32(wanted)):
        return
    offers.keys[thread], offers.rows[thread] = (value, row) if wanted else (math.inf, MISSING)
    cuda.syncthreads()
    if wanted:
        place = count_before(offers.keys, offers.rows, 0, threads, value, row)
        place += count_before(keys, rows, 0, k, value, row)
        if place < k:
            new_keys[place], new_rows[place] = value, row
    for i in range(thread, k, threads):
        place = i + count_before(offers.keys, offers.rows, 0, threads, keys[i], rows[i])
        if place < k:
            new_keys[place], new_rows[place] = keys[i], rows[i]
    cuda.syncthreads()
    for i in range(thread, k, threads):
        keys[i], rows[i] = new_keys[i], new_rows[i]
    cuda.syncthreads()


class ScanJob(NamedTuple):
    ranking: Ranking
    columns: Array  # (d, n) rows, transposed so that a block's reads coalesce
    first: int


def scan_kernel(job: ScanJob) -> None:
    offered_keys = cuda.shared.array(MOST_THREADS, np.float64)
    offered_rows = cuda.shared.array(MOST_THREADS, np.int64)
    ranking = job.ranking
    if cuda.blockIdx.x >= len(ranking.found.keys):
        return
    query, start, stop = _share(ranking, job.columns.shape[1])
    for chunk in range(start, stop, cuda.blockDim.x):
        value, row, column = math.inf, MISSING, chunk + cuda.threadIdx.x
        if column < stop:
            value = key(ranking.formula, ranking.queries[query], job.columns[:, column])
            row = job.first + column
        _offer(ranking, Shortlist(offered_keys, offered_rows), value, row)


class FilterJob(NamedTuple):
    ranking: Ranking
    limits: Limits
    X: Array
    products: Array  # of the queries' codes and a tile's, with the canaries' last
    rows: Array  # the tile's rows of X, and their `row_terms`
    factor: Array
    offset: Array


@shared
def _limit(job: FilterJob, query: int) -> np.float32:
    """The largest score that can still matter. If the canary is wrong, no score is trusted."""
    if job.products[-1, -1] != CANARY * CANARY:
        return np.float32(math.inf)
    return np.float32(limit_for(job.limits, query, job.ranking.found.keys[cuda.blockIdx.x, -1]))


@shared
def _factor(job: FilterJob, query: int) -> np.float32:
    return np.float32(query_factor(job.limits.frame, rounding_of(job.limits, query)))


@shared
def _passes(job: FilterJob, query: int, column: int, factor: np.float32, limit: np.float32) -> bool:
    score = job.products[query, column] * job.factor[column] * factor + job.offset[column]
    return not score > limit


def filter_kernel(job: FilterJob) -> None:
    offered_keys = cuda.shared.array(MOST_THREADS, np.float64)
    offered_rows = cuda.shared.array(MOST_THREADS, np.int64)
    queue = cuda.shared.array(QUEUE, np.int32)
    size = cuda.shared.array(1, np.int32)
    ranking, thread, threads = job.ranking, cuda.threadIdx.x, cuda.blockDim.x
    if cuda.blockIdx.x >= len(ranking.found.keys):
        return
    query, start, stop = _share(ranking, len(job.rows))
    factor, limit = _factor(job, query), _limit(job, query)
    if thread == 0:
        size[0] = 0
    cuda.syncthreads()
    for chunk in range(start, stop, threads * STRIDE):
        for step in range(STRIDE):
            column = chunk + step * threads + thread
            if column < stop and _passes(job, query, column, factor, limit):
                queue[cuda.atomic.add(size, 0, 1)] = column
        cuda.syncthreads()
        count = size[0]
        cuda.syncthreads()
        if count < threads and chunk + threads * STRIDE < stop:
            continue
        for first in range(0, count, threads):
            value, row = math.inf, MISSING
            if first + thread < count and _passes(job, query, queue[first + thread], factor, limit):
                row = job.rows[queue[first + thread]]
                value = key(ranking.formula, ranking.queries[query], job.X[row])
            _offer(ranking, Shortlist(offered_keys, offered_rows), value, row)
            limit = _limit(job, query)
        if thread == 0:
            size[0] = 0
        cuda.syncthreads()


class MatrixJob(NamedTuple):
    formula: Formula
    queries: Array
    columns: Array
    out: Array


def matrix_kernel(job: MatrixJob) -> None:
    # A thread's own number is 32 bits wide, and the matrix may have more entries than that.
    entry, n = np.int64(cuda.blockIdx.x) * cuda.blockDim.x + cuda.threadIdx.x, job.out.shape[1]
    if entry < job.out.size:
        query, column = entry // n, entry % n
        job.out[query, column] = key(job.formula, job.queries[query], job.columns[:, column])
