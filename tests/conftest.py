"""`pytest --backend torch` runs every test that takes `xp` on PyTorch. Each must load."""

import os

os.environ.setdefault("SCIPY_ARRAY_API", "1")  # For the tests that turn on scikit-learn's dispatch.
os.environ.setdefault("MPLBACKEND", "agg")

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from tests.backends import BACKENDS
from tests.paths import PATHS, forced

common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=25, derandomize=True, **common)
settings.register_profile("long", max_examples=1000, derandomize=False, print_blob=True, **common)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--backend", action="append", choices=list(BACKENDS), help="by default numpy")
    parser.addoption("--optdigits", help="the CSV file of UCI optdigits' training split")


def requested(config):
    return [
        backend for name in config.getoption("backend") or ["numpy"] for backend in BACKENDS[name]
    ]


def pytest_configure(config):
    for backend in requested(config):
        try:
            with backend.active():
                backend.fetch(backend([1]) + 1)
        except Exception as error:
            raise pytest.UsageError(f"Backend {backend.name} cannot be loaded: {error}") from error


def pytest_generate_tests(metafunc):
    if "xp" in metafunc.fixturenames:
        metafunc.parametrize("xp", requested(metafunc.config), ids=lambda b: b.name, indirect=True)


def pytest_collection_modifyitems(config, items):
    """Tests that take no backend run once, with NumPy. Only CPU kernels have the rough path."""

    def applies(path=None, xp=None, **others):
        return path != "rough" or (xp is not None and xp.compiled)

    items[:] = [i for i in items if not hasattr(i, "callspec") or applies(**i.callspec.params)]
    if "numpy" not in (config.getoption("backend") or ["numpy"]):
        items[:] = [item for item in items if "xp" in item.fixturenames]


@pytest.fixture
def xp(request):
    with request.param.active() as backend:
        yield backend


@pytest.fixture(params=PATHS)
def path(request):
    with forced(request.param):
        yield request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def ties():
    """Binary rows, their labels and queries, among which nearly every distance is tied."""
    rng = np.random.default_rng(1)
    X, y = rng.integers(0, 2, (1200, 16)).astype(float), rng.integers(0, 3, 1200)
    return X, y, rng.integers(0, 2, (100, 16)).astype(float)
