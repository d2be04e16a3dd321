"""Start-up, threads, processes, the compiler's cache, memory, progress and saved models."""

import itertools
import os
import pickle
import shutil
import signal
import sys
import threading
import time
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.datasets import load_iris

import knn_xp
from knn_xp import KNeighborsClassifier
from knn_xp.core import crew, progress, teams
from knn_xp.core.arrays import HOST
from knn_xp.datasets import gaussian_classes
from tests import reference
from tests.processes import ROOT, output_of, run, start

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def test_small_jobs_import_no_compiler_and_no_other_backend():
    loaded = run("""
        import sys, knn_xp
        from sklearn.datasets import load_iris
        from sklearn.model_selection import GridSearchCV
        X, y = load_iris(return_X_y=True)
        grid = {"n_neighbors": [1, 5], "algorithm": ["auto", "kd_tree"], "p": [1, 2]}
        GridSearchCV(knn_xp.KNeighborsClassifier(), grid).fit(X, y).predict(X)
        print(*sys.modules)
    """)
    assert not {"numba", "cupy", "torch", "jax", "dask", "matplotlib", "tqdm"} & set(loaded.split())


def test_large_jobs_use_the_kernels_by_default():
    run("""
        import sys, numpy, knn_xp
        X = numpy.random.default_rng(0).random((100_000, 2))
        knn_xp.kneighbors(X)
        assert "knn_xp.kernels.cpu.tree" in sys.modules
    """)


@pytest.mark.parametrize("d", [2, 20])
def test_eight_threads_share_a_model_from_its_first_call(xp, d):
    X, y = gaussian_classes(5000, 3, d, random_state=0)
    model, queries = KNeighborsClassifier().fit(xp(X), xp(y)), xp(X[:600])

    def predict(_):
        with xp.active():
            return xp.fetch(model.predict(queries))

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(predict, range(8)))
    assert_array_equal(
        answers,
        [KNeighborsClassifier(n_jobs=1).fit(xp.storable(X), y).predict(xp.storable(X[:600]))] * 8,
    )


@posix
def test_a_forked_child_gets_the_same_answer():
    run("""
        import os, threading, knn_xp
        knn_xp.set_config(compiled=True)
        X, y = knn_xp.datasets.gaussian_classes(20_000, 2, 20, random_state=0)
        model = knn_xp.KNeighborsClassifier(n_jobs=2).fit(X, y)
        before = model.predict(X)
        if (child := os.fork()) == 0:
            os._exit(0 if (model.predict(X) == before).all() else 1)
        assert os.waitpid(child, 0)[1] == 0
        assert threading.active_count() == 1  # Python warns about a fork among threads.
        assert (model.predict(X) == before).all()
    """)


def test_helpers_are_reused_and_keep_nothing_and_end_with_their_caller():
    helpers, meeting = set(), threading.Barrier(4, timeout=60)

    def task(array):
        helpers.add(threading.current_thread())
        meeting.wait()

    def call_twice():
        for _ in range(2):
            array = np.zeros(1)
            teams.run(task, [array] * 4, 4)
        return weakref.ref(array)

    with ThreadPoolExecutor(1) as pool:
        reference_to_array = pool.submit(call_twice).result()
        assert len(helpers) == 4
        deadline = time.monotonic() + 60
        while reference_to_array() is not None and time.monotonic() < deadline:
            time.sleep(0.001)
        assert reference_to_array() is None
    for helper in helpers:
        helper.join(60)
        assert not helper.is_alive()


def test_few_tasks_share_out_the_spare_threads_and_stop_with_them():
    def outer(position):
        assert (teams.threads(HOST), teams.threads(HOST, shared=True)) == (3, 7)
        teams.run(lambda item: meeting.wait(), range(3), 3)
        assert threading.active_count() == threads + 5
        teams.run(lambda item: 1 / (position + item), range(3), 3)

    crew.disband()
    threads, meeting = threading.active_count(), threading.Barrier(6, timeout=60)
    with teams.using(7), pytest.raises(ZeroDivisionError):
        teams.run(outer, range(2), 2)
    assert threading.active_count() == threads


def test_blocks_do_not_shrink_faster_than_threads_grow():
    X, sizes = np.zeros((200_000, 2)), []
    model = KNeighborsClassifier(weights=lambda d: sizes.append(len(d)) or d + 1, n_jobs=64)
    model.fit(X[:50], np.arange(50) % 2).predict(X)
    assert min(sizes) >= 500


@posix
@pytest.mark.parametrize("failure", [KeyboardInterrupt, RuntimeError])
def test_a_call_that_is_cut_short_leaves_no_threads_and_a_usable_model(failure):
    X, y = gaussian_classes(2000, random_state=0)
    calls = itertools.count(1)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs start deaf to it.

    def weights(distances):
        if next(calls) == 3:
            if failure is RuntimeError:
                raise RuntimeError
            os.kill(os.getpid(), signal.SIGINT)
        return distances + 1

    crew.disband()
    model, threads = (
        KNeighborsClassifier(weights=weights, n_jobs=3).fit(X, y),
        threading.active_count(),
    )
    with knn_xp.config_context(working_memory=1), pytest.raises(failure):
        model.predict(np.tile(X, (100, 1)))
    assert threading.active_count() == threads
    assert next(calls) < 500  # Of well over 1,000 blocks.
    assert_array_equal(
        model.predict(X), KNeighborsClassifier(weights=lambda d: d + 1).fit(X, y).predict(X)
    )


def test_joblib_workers_keep_to_their_share_of_the_cores():
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        assert joblib.Parallel(2)(
            joblib.delayed(lambda: teams.threads(HOST))() for _ in range(2)
        ) == [1, 1]


MANHATTAN = """
    import numpy, knn_xp
    knn_xp.set_config(compiled=True)
    print(*knn_xp.kneighbors(numpy.array([[3, 4]], "{}"), [0, 0], 1, metric="manhattan")[0])
"""


def test_compiled_code_is_shared_safely_and_never_stale(tmp_path):
    package = shutil.copytree(
        ROOT / "knn_xp", tmp_path / "knn_xp", ignore=shutil.ignore_patterns("__pycache__")
    )
    where = {"cwd": tmp_path, "PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": ""}
    racing = [
        start("-c", "if True:" + MANHATTAN.format(dtype), **where) for dtype in ("f4", "f8", "f8")
    ]
    assert [output_of(process) for process in racing] == ["7.0\n"] * 3
    assert "data loaded" in run(MANHATTAN.format("f4"), NUMBA_DEBUG_CACHE="1", **where)
    # An upgrade changes a function that the kernel calls, in another file.
    formulas = package / "core" / "formulas.py"
    formulas.write_text(
        formulas.read_text().replace("return abs(gap) + total", "return abs(gap) + total + 1.0")
    )
    assert run(MANHATTAN.format("f4"), **where) == "9.0\n"


def test_it_works_where_no_cache_can_be_written(tmp_path):
    package = shutil.copytree(
        ROOT / "knn_xp", tmp_path / "knn_xp", ignore=shutil.ignore_patterns("__pycache__")
    )
    # Files in the way stop even an administrator, whom permissions would not.
    for folder in [package, *(path for path in package.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").touch()
    blocked = dict.fromkeys(
        ("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(package / "__pycache__")
    )
    assert run(MANHATTAN.format("f8"), cwd=tmp_path, PYTHONPATH=str(tmp_path), **blocked) == "7.0\n"
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.mark.parametrize(
    ("hidden", "code", "advice"),
    [
        ("matplotlib", "knn_xp.plot", "knn_xp[plot]"),
        ("cupy", "knn_xp.KNeighborsClassifier(device='cuda').fit([[0]], [0])", "knn_xp[cuda13]"),
    ],
)
def test_a_missing_extra_says_what_to_install(hidden, code, advice):
    process = start("-c", f"import sys, knn_xp; sys.modules['{hidden}'] = None; {code}")
    assert advice in process.communicate()[1].splitlines()[-1]


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize(("d", "metric"), [(2, "euclidean"), (40, "euclidean"), (12, "manhattan")])
def test_blocks_are_sized_to_the_budget(d, metric, compiled):
    """Counts allocations, which repeat exactly; the benchmark measures the process."""
    X, y = gaussian_classes(6000, 3000, d, scale=3000, random_state=0)
    with knn_xp.config_context(working_memory=8, compiled=compiled):
        model = KNeighborsClassifier(20, metric=metric, weights="distance").fit(X, y)
        model.predict(X[:2000])
        tracemalloc.start()
        model.predict(X[:2000])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 8 * 2**20


@pytest.mark.parametrize(
    ("setting", "terminal", "delay", "shown"),
    [
        ("auto", True, 0, True),
        ("auto", True, 600, False),
        ("auto", False, 0, False),
        (True, False, 600, True),
        (False, True, 0, False),
    ],
)
def test_progress(setting, terminal, delay, shown, capsys, monkeypatch):
    monkeypatch.setattr(progress, "DELAY", delay)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    X, y = gaussian_classes(500, random_state=0)
    crew.disband()
    model, threads = KNeighborsClassifier().fit(X, y), threading.active_count()
    with knn_xp.config_context(progress=setting, working_memory=0.2):
        model.predict(X)
        assert ("queries" in capsys.readouterr().err) == shown
        knn_xp.prediction_grid(model, shape=(40, 40))
        printed = capsys.readouterr()
    assert (printed.out, "rows" in printed.err, "queries" in printed.err) == ("", shown, False)
    crew.disband()
    assert threading.active_count() == threads


def test_settings_are_restored():
    before = knn_xp.get_config()
    with knn_xp.config_context(working_memory=5), knn_xp.config_context(compiled=False):
        assert knn_xp.get_config() == before | {"working_memory": 5, "compiled": False}
    assert knn_xp.get_config() == before


def test_a_saved_model_holds_its_data_and_no_index(tmp_path):
    X, y = gaussian_classes(20_000, 2, 30, random_state=0)
    model = KNeighborsClassifier().fit(X, y)
    fresh = pickle.dumps(model)
    expected = model.predict(X[:2000])
    assert pickle.dumps(model) == fresh
    assert len(fresh) < X.nbytes + y.nbytes + 2000
    assert b"knn_xp." not in fresh  # It names only the public class.
    joblib.dump(model, tmp_path / "model")
    assert_array_equal(joblib.load(tmp_path / "model", mmap_mode="r").predict(X[:2000]), expected)


def version_1_models():
    """How `saved/version_1.pickle` was made. That file must open in every later release."""
    X, y = load_iris(return_X_y=True)
    names, weights = np.array(["setosa", "versicolor", "virginica"])[y], 1 + X[:, 0] % 1
    return [
        KNeighborsClassifier(4, tie_break="random", random_state=0, class_weight="balanced").fit(
            X.round(), names
        ),
        knn_xp.KNeighborsRegressor(weights="distance", metric="seuclidean").fit(
            X, X[:, :2], weights
        ),
        knn_xp.RadiusNeighborsClassifier(0.1, outlier_label="none").fit(X, names),
        knn_xp.KNeighborsClassifierCV([1, 7], 3, p=1).fit(np.float32(X), y),
        knn_xp.KNeighborsClassifier(metric="cosine").fit(sparse.csr_array(X), y),
    ]


def test_version_1_models_open_whole():
    saved = pickle.loads((Path(__file__).parent / "saved" / "version_1.pickle").read_bytes())
    queries = load_iris().data[::3] + 0.04
    for old, new in zip(saved, version_1_models(), strict=True):
        assert old.get_params() == new.get_params()
        assert vars(old).keys() == vars(new).keys()
        assert_array_equal(old.predict(queries), new.predict(queries))


def test_a_model_from_a_later_release_is_refused():
    model = KNeighborsClassifier()
    with pytest.raises(ValueError, match="Upgrade knn_xp"):
        model.__setstate__(model.__getstate__() | {"_format_version": 2})


def test_a_model_saved_with_device_cuda_opens_anywhere():
    X, y = gaussian_classes(random_state=0)
    model = KNeighborsClassifier().fit(X, y).set_params(device="cuda")
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


@pytest.mark.parametrize("dtype", ["float32", ">f8", "uint8"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_a_memory_map_is_searched_in_shards(tmp_path, rng, dtype, metric):
    X = rng.integers(0, 3, (40_000, 24)).astype(dtype)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    with knn_xp.config_context(working_memory=1.5, compiled=True):
        knn_xp.kneighbors(mapped, mapped[:30], 6, metric=metric)
        tracemalloc.start()
        model = knn_xp.NearestNeighbors(n_neighbors=6, metric=metric).fit(mapped)
        answer = model.kneighbors(mapped[:30])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        _, rows = model.radius_neighbors(mapped[:3], answer[0][0, -1])
    assert peak < 1.5 * 2**20
    assert_array_equal(answer, reference.kneighbors(X, X[:30], 6, metric=metric))
    assert [r.tolist() for r in rows] == [
        r.tolist() for _, r in reference.within(X, X[:3], answer[0][0, -1], metric=metric)
    ]


@pytest.mark.huge
def test_offsets_beyond_32_bits(tmp_path):
    """Over 2**31 elements in an input, an index and an output. It needs 16 GiB."""
    X = np.zeros((2**21 + 64, 1024), np.float32)
    X[:, 0] = np.arange(len(X))
    model = knn_xp.NearestNeighbors(n_neighbors=2, algorithm="brute", copy=False).fit(X)
    for m in (1, 8):
        assert model.kneighbors(X[-m:])[1][-1].tolist() == [len(X) - 1, len(X) - 2]
    line = X[: 2**15 + 2**14, :1].copy()
    del X, model
    assert knn_xp.pairwise_distances(line)[-1, -3:].tolist() == [2, 1, 0]
    grid = knn_xp.prediction_grid(
        KNeighborsClassifier(1).fit([[0, 0], [1, 1]], [0, 1]), shape=(47_000, 47_000)
    )
    assert grid.values[[0, -1], [0, -1]].tolist() == [0, 1]
