"""Every kernel compiles with the types that its launcher passes, and fuses no float64 product."""

import re
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from numba import cuda

import knn_xp
from knn_xp.kernels.cuda import kernels
from knn_xp.kernels.scalars import shared
from tests.cuda.stand_in import launching_with
from tests.paths import forced

CARD = SimpleNamespace(compute_capability=(8, 0))
# A plain mul.f64 may still be fused by the assembler; only mul.rn.f64 may not.
FUSABLE = re.compile(r"\b(?:fma|mad)(?:\.\w+)*\.f64|\bmul\.f64")


class Launched(Exception):
    pass


def stop(kernel, blocks, threads, job):
    raise Launched(kernel, job)


def ptx_of(kernel, argument):
    with mock.patch("numba.cuda.dispatcher.get_current_device", return_value=CARD):
        signature = (cuda.typing.typeof.typeof(argument),)
        return cuda.compile_ptx(kernel, signature, cc=CARD.compute_capability, abi="numba")[0]


def launched_by(path, dtype, metric, p):
    X = np.random.default_rng(0).random((70, 3)).astype(dtype)
    search = knn_xp.pairwise_distances if path == "matrix" else knn_xp.kneighbors
    with launching_with(stop), forced(path), pytest.raises(Launched) as launch:
        search(X, X, metric=metric, p=p)
    return launch.value.args


MINKOWSKI = [("minkowski", p) for p in (2, 1, np.inf, 3, 1.5)]
OTHERS = [(name, 2) for name in ("cosine", "hamming", "jaccard", "nan_euclidean")]
CASES = [
    *(("tree", "float32", *metric) for metric in MINKOWSKI),
    *((path, "float32", *metric) for path in ("direct", "matrix") for metric in MINKOWSKI + OTHERS),
    *((path, "float64", "minkowski", 2) for path in ("direct", "matrix")),
]


@pytest.mark.parametrize(("path", "dtype", "metric", "p"), CASES)
def test_exact_kernels(path, dtype, metric, p):
    ptx = ptx_of(*launched_by(path, dtype, metric, p))
    assert ".entry" in ptx
    assert ".ftz" not in ptx or p == 1.5
    if p != 1.5:  # A fractional power is a library's routine, and agrees only to rounding.
        assert not FUSABLE.search(ptx)
    if p in (2, 3) and metric not in ("hamming", "jaccard"):
        assert "mul.rn.f64" in ptx


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_filter(dtype, metric):
    kernel, job = launched_by("filter", dtype, metric, 2)
    assert FUSABLE.search(ptx_of(kernel, job))  # Its bounds allow for fusing, so they may.
    constant = shared(lambda job, query: job.factor[query])
    with mock.patch.multiple(kernels, _limit=constant, _factor=constant):
        ranking_alone = ptx_of(kernel, job)
    assert "mul.rn.f64" in ranking_alone
    assert not FUSABLE.search(ranking_alone)


def test_the_cpu_and_cuda_compile_side_by_side():
    X = np.random.default_rng(0).random((70, 3))
    with knn_xp.config_context(compiled=True), forced("tree"):
        assert knn_xp.kneighbors(X, X, 1)[1].ravel().tolist() == list(range(70))
    assert not FUSABLE.search(ptx_of(*launched_by("tree", "float64", "euclidean", 2)))
