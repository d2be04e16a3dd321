"""What only a real GPU can show. Run with `--backend=cupy`."""

import cupy
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import knn_xp
from knn_xp import KNeighborsClassifier
from knn_xp.kernels.cuda import runtime
from knn_xp.search import index, sharded

X, y = load_digits(return_X_y=True)


@pytest.fixture(autouse=True)
def _on_a_card(xp):
    if xp.library != "cupy":
        pytest.skip("needs CuPy")


def test_the_tensor_core_product_is_exact(rng):
    a, b = rng.integers(-255, 256, (2, 72, 64))
    result = runtime.product(cupy.asarray(a[:24], "float16"), cupy.asarray(b, "float16"))
    assert_array_equal(result.get(), a[:24] @ b.T)


def test_host_pipelines_and_any_scorer():
    there, here = (
        cross_val_score(
            make_pipeline(StandardScaler(), KNeighborsClassifier(device=device)),
            pd.DataFrame(X),
            y,
            scoring="neg_log_loss",
        )
        for device in ("cuda", None)
    )
    assert_array_equal(there, here)


def test_rows_that_do_not_fit_on_the_card(monkeypatch):
    for module in (index, sharded):
        monkeypatch.setattr(module, "shard_rows", lambda features, place: 500)
    there, here = (KNeighborsClassifier(device=device).fit(X, y) for device in ("cuda", None))
    assert there._index.sharded
    assert_array_equal(there.kneighbors(), here.kneighbors())


def test_the_callers_stream_and_memory_pool(path):
    pool, expected = cupy.cuda.MemoryPool(), knn_xp.kneighbors(X)[1]
    with cupy.cuda.Stream(non_blocking=True), cupy.cuda.using_allocator(pool.malloc):
        assert_array_equal(knn_xp.kneighbors(cupy.asarray(X))[1].get(), expected)
    assert pool.total_bytes() > X.nbytes


def test_results_stay_on_a_device_that_is_not_the_current_one(path):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two cards")
    with cupy.cuda.Device(1):
        rows = cupy.asarray(X)
    predicted = KNeighborsClassifier().fit(rows, y).predict(rows)
    assert predicted.device.id == 1
    assert_array_equal(predicted.get(), KNeighborsClassifier().fit(X, y).predict(X))
