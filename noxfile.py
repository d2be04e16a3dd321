"""`nox` runs the checks that decide whether a change is good. `nox -l` lists the others too."""

import re
import shutil
import tempfile
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.reuse_venv = "yes"
PROJECT, ROOT = nox.project.load_toml("pyproject.toml"), Path(__file__).parent
PYTHONS = ["3.11", "3.12", "3.13"]
# Each set of backends, and the dependency groups that it needs.
BACKENDS = {"numpy": [], "strict": [], "torch": ["torch"], "jax": ["jax"], "jax-x64": ["jax"]}
# JAX compiles each operation for each new shape, so its float64 core takes only a sample.
JAX_CORE_TESTS = "test_functions and not top_k or test_the_lattice or test_cancellation or zero_row"
KERNEL_TESTS = ["tests/test_search.py", "tests/test_grid.py", "tests/test_functions.py"]

nox.options.sessions = [
    "lint",
    "types",
    *(f"tests-3.11({backend})" for backend in ("numpy", "strict", "torch", "jax")),
    "bounds",
    "cuda_offline",
    "package",
    "oldest",
    *(["gpu"] if shutil.which("nvidia-smi") else []),
]


def install(session: nox.Session, *groups: str, extras: str = "plot") -> None:
    session.install("-e", f".[{extras}]", *nox.project.dependency_groups(PROJECT, *groups))


def pytest(session: nox.Session, *arguments: str, **environment: str) -> None:
    session.run(
        "pytest",
        "-q",
        "-n",
        "auto",
        "--maxprocesses=8",
        "--dist=loadgroup",
        *arguments,
        *session.posargs,
        env=environment,
    )


@nox.session
def lint(session: nox.Session) -> None:
    """Ruff, on everything."""
    session.install("ruff")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")


@nox.session
def types(session: nox.Session) -> None:
    """Mypy, on the package."""
    session.install("-e", ".[plot]", "mypy")
    session.run("mypy")


@nox.session(python=PYTHONS)
@nox.parametrize("backend", list(BACKENDS), ids=list(BACKENDS))
def tests(session: nox.Session, backend: str) -> None:
    """The suite on one backend. Tests that take no backend run with NumPy."""
    install(
        session, "test", *BACKENDS[backend], extras="plot,dask" if backend == "numpy" else "plot"
    )
    selection = ["-k", JAX_CORE_TESTS] * (backend == "jax-x64")
    pytest(session, "tests", *["knn_xp"] * (backend == "numpy"), f"--backend={backend}", *selection)


@nox.session
def bounds(session: nox.Session) -> None:
    """The kernels' tests, with every index checked."""
    install(session, "test")
    pytest(
        session,
        *KERNEL_TESTS,
        "tests/test_sklearn.py::test_sparse_rows_equal_dense_ones",
        "-k",
        "not core",
        NUMBA_BOUNDSCHECK="1",
    )


@nox.session
def cuda_offline(session: nox.Session) -> None:
    """The CUDA path without a card: compiled to PTX, simulated, and on a stand-in device."""
    install(session, "test", "cuda-offline")
    pytest(session, "tests/cuda/test_ptx.py")
    pytest(session, "tests/cuda/test_simulator.py", NUMBA_ENABLE_CUDASIM="1")
    pytest(session, "tests/test_estimators.py", "--backend=strict", "-k", "travels")


@nox.session
def gpu(session: nox.Session) -> None:
    """CuPy against the reference and against NumPy. It fails without a GPU."""
    driver = shutil.which("nvidia-smi") and session.run("nvidia-smi", external=True, silent=True)
    if not driver or not (version := re.search(r"CUDA[\w ]* Version\s*: (\d+)", driver)):
        session.error("There is no NVIDIA GPU here.")
    install(session, "test", extras=f"plot,cuda{min(int(version[1]), 13)}")
    session.run("python", "-m", "benchmarks.gpu", "--no-timing", *session.posargs)


@nox.session
def package(session: nox.Session) -> None:
    """Build the sdist and its wheel, and use the wheel and a git URL from outside the checkout."""
    session.install("build")
    with tempfile.TemporaryDirectory() as folder:
        session.run("python", "-m", "build", "--outdir", folder, silent=True)
        session.run("python", "-m", "venv", "--without-pip", f"{folder}/clean")
        python = (
            shutil.which("python", path=f"{folder}/clean/bin") or f"{folder}/clean/Scripts/python"
        )
        script = shutil.copy("tests/installed.py", folder)
        with session.chdir(folder):
            for source in (*Path(folder).glob("*.whl"), f"git+{ROOT.as_uri()}"):
                session.run("pip", "--python", python, "uninstall", "-y", "knn_xp", silent=True)
                session.run(
                    "pip", "--python", python, "install", "--no-compile", str(source), silent=True
                )
                session.run(python, script, external=True)


@nox.session(python=PYTHONS[0])
def oldest(session: nox.Session) -> None:
    """The suite on the oldest versions that the package declares."""
    extras = PROJECT["project"]["optional-dependencies"]
    floors = [*PROJECT["project"]["dependencies"], *extras["plot"], *extras["dask"]]
    session.install(
        "-e",
        ".",
        *(floor.replace(">=", "==") for floor in floors),
        *nox.project.dependency_groups(PROJECT, "test"),
    )
    pytest(session, "tests", "-W", "ignore::DeprecationWarning")


@nox.session
def long(session: nox.Session) -> None:
    """The property-based tests with a thousand fresh examples each."""
    install(session, "test")
    pytest(session, "tests", "-m", "hypothesis", "--hypothesis-profile=long")


@nox.session
def mutants(session: nox.Session) -> None:
    """Plant faults, and see the tests catch each."""
    install(session, "test")
    session.run("python", "-m", "tests.mutants")


@nox.session
def bench(session: nox.Session) -> None:
    """The CPU benchmarks, beside every peer. Name groups after `--` to run only those."""
    install(session, "peers", extras="plot,dask")
    session.run("python", "-m", "benchmarks", *session.posargs)
    if not session.posargs:
        session.run("python", "-m", "benchmarks.resources")
        session.run("python", "-m", "benchmarks.many_cores")
