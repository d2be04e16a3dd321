"""Where the examples compute."""

from importlib.util import find_spec


def best_device() -> str | None:
    """The `device` for an estimator: "cuda" if CuPy finds a GPU, and otherwise None."""
    if find_spec("cupy") is None:
        return None
    import cupy

    return "cuda" if cupy.is_available() else None
