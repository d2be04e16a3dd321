"""Settings that change how a result is computed, never the result."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Real
from typing import Any

_process: dict[str, Any] = {"working_memory": 1024, "progress": "auto", "compiled": "auto"}
_overrides: ContextVar[dict[str, Any]] = ContextVar("knn_xp_config")


def setting(name: str) -> Any:
    """The value of one setting in the calling thread."""
    return _overrides.get(_process).get(name, _process[name])


def get_config() -> dict[str, Any]:
    """The current settings.

    >>> get_config()["working_memory"]
    1024
    """
    return {name: setting(name) for name in _process}


def set_config(**settings: Any) -> None:
    """Change settings for the whole process.

    `working_memory` is the MiB that a call may use beyond its inputs, outputs and index.
    `progress` is True, False or "auto": a bar after two seconds, in a terminal or notebook.
    `compiled` is True, False (keep to the Array API core) or "auto": kernels for large jobs.
    """
    _process.update(_checked(settings))


@contextmanager
def config_context(**settings: Any) -> Iterator[None]:
    """Change the settings of `set_config` within a `with` block, for the calling thread.

    >>> with config_context(working_memory=64):
    ...     get_config()["working_memory"]
    64
    """
    token = _overrides.set(_overrides.get({}) | _checked(settings))
    try:
        yield
    finally:
        _overrides.reset(token)


def _checked(settings: dict[str, Any]) -> dict[str, Any]:
    for name, value in settings.items():
        if name not in _process:
            raise TypeError(f"Unknown setting {name!r}; the settings are {list(_process)}.")
        if name == "working_memory":
            if not (isinstance(value, Real) and 0 < float(value) < float("inf")):
                raise ValueError(f"working_memory must be a positive number of MiB, got {value!r}.")
        elif not (isinstance(value, bool) or value == "auto"):
            raise ValueError(f"{name} must be True, False or 'auto', got {value!r}.")
    return settings
