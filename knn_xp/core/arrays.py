"""Where arrays live, how they move, and the indexing that the Array API leaves out."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple, TypeAlias

import array_api_compat as compat
import numpy as np
from scipy.sparse import issparse

from knn_xp.core.config import setting

Array: TypeAlias = Any
_NUMPY = (np.ndarray, np.generic)
_namespaces: dict[type, Any] = {}
_ANYWHERE = nullcontext()


def namespace(array: Array) -> Any:
    """The Array API namespace of `array`. NumPy conforms as it is, and is quicker unwrapped."""
    if isinstance(array, _NUMPY):
        return np
    if (kind := type(array)) not in _namespaces:
        _namespaces[kind] = compat.array_namespace(array)
    return _namespaces[kind]


@cache
def _library(xp: Any) -> str:
    return xp.__name__.removeprefix("array_api_compat.").partition(".")[0]


def _dtypes(xp: Any, device: Any) -> dict[str, Any]:
    return xp.__array_namespace_info__().dtypes(device=device)


_torch_dtypes = cache(_dtypes)  # PyTorch finds out by trying each.


class Place(NamedTuple):
    """A namespace and one of its devices."""

    xp: Any
    device: Any

    def __str__(self) -> str:
        return f"{self.library} on {self.device}"

    @property
    def library(self) -> str:
        return _library(self.xp)

    def holds(self, dtype: str) -> bool:
        """Whether the device has the dtype with this name."""
        if self.xp is np or self.library == "cupy":
            return True
        if self.library == "jax":  # A setting decides, and it can change.
            return import_module("jax").dtypes.canonicalize_dtype(dtype) == dtype
        return dtype in (_torch_dtypes if self.library == "torch" else _dtypes)(
            self.xp, self.device
        )

    def active(self) -> AbstractContextManager[Any]:
        """A context in which work runs on this device. Only CuPy goes by a current one."""
        if self.xp is np or self.library != "cupy":
            return _ANYWHERE
        return self.xp.cuda.Device(self.device.id)

    def arange(self, *bounds: int) -> Array:
        return self.xp.arange(*bounds, device=self.device)

    def full(self, shape: tuple[int, ...], value: float) -> Array:
        """An array of `value`: float64 for a float, int64 for an int."""
        dtype = self.xp.float64 if isinstance(value, float) else self.xp.int64
        if self.xp is np:  # Three times as quick for a small array.
            array = np.empty(shape, dtype)
            array.fill(value)
            return array
        return self.xp.full(shape, value, dtype=dtype, device=self.device)

    def put(self, array: Array) -> Array:
        """`array` here, as a view if possible, and narrowed if the device lacks its dtype."""
        if self.xp is np:
            return array if isinstance(array, _NUMPY) else to_host(array)
        if (source := place_of(array)) == self:
            return array
        for wide, narrow in (("float64", "float32"), ("int64", "int32")):
            if array.dtype == getattr(source.xp, wide) and not self.holds(wide):
                array = source.xp.astype(array, getattr(source.xp, narrow))
        if source.xp is self.xp and self.library != "cupy":
            return compat.to_device(array, self.device)
        if source.cuda_index is not None and source.cuda_index == self.cuda_index:
            return self.xp.from_dlpack(array)
        host = np.asarray(to_host(array), order="C")
        if self.library == "jax":  # Its `asarray` takes four times as long.
            return import_module("jax").device_put(host, self.device, may_alias=False)
        if self.library == "torch" and not host.flags.writeable:
            host = host.copy()
        return self.xp.asarray(host, device=self.device)

    @property
    def cuda_index(self) -> int | None:
        """Which NVIDIA card this is, if it is one."""
        if self.xp is np:
            return None
        if self.library == "cupy":
            return self.device.id
        if self.library == "torch" and self.device.type == "cuda":
            return self.device.index
        if self.library == "jax" and str(self.device).startswith("cuda"):
            return self.device.local_hardware_id
        return None

    @property
    def shares_host_memory(self) -> bool:
        if self.xp is np:
            return True
        return self.library in ("torch", "jax") and "cpu" in str(self.device).lower()


HOST = Place(np, "cpu")


def is_sparse(array: Any) -> bool:
    """Whether `array` is SciPy's. Its own test is slow for the commonest cases."""
    return type(array) is not np.ndarray and type(array) not in _namespaces and issparse(array)


def place_of(array: Array) -> Place:
    if isinstance(array, _NUMPY) or is_sparse(array):
        return HOST
    return Place(namespace(array), getattr(array, "device", None) or compat.device(array))


def place_in(xp: Any, device: Any = None) -> Place:
    """The place that a user means by a library and, optionally, one of its devices."""
    if not hasattr(xp, "asarray"):
        raise TypeError(f"xp must be an array library such as numpy or cupy, got {xp!r}.")
    default = namespace(xp.asarray([0]))
    if isinstance(device, int) and compat.is_cupy_namespace(default):
        device = default.cuda.Device(device)
    return place_of(default.asarray([0], device=device))


def gpu(index: int | None = None) -> Place:
    """CuPy on one card, by default the current one."""
    if find_spec("cupy") is None:
        raise RuntimeError(
            "device='cuda' needs a GPU and CuPy, which is not installed. "
            "Install the extra knn_xp[cuda12] or knn_xp[cuda13]."
        )
    cupy = import_module("cupy")
    if not cupy.is_available():
        raise RuntimeError("device='cuda' needs a GPU, and CuPy finds none on this machine.")
    return place_in(cupy, index)


@cache
def has_cuda_kernels() -> bool:
    return all(find_spec(name) is not None for name in ("cupy", "numba_cuda"))


def workplace(place: Place) -> Place:
    """Where to compute on arrays from `place`: a view that has kernels, or one with float64."""
    if place.xp is np:
        return place
    if setting("compiled") is not False:
        if place.shares_host_memory:
            return HOST
        if place.library != "cupy" and place.cuda_index is not None and has_cuda_kernels():
            return gpu(place.cuda_index)
    return place if place.holds("float64") else HOST


def to_host(array: Array) -> Array:
    """`array` as NumPy, without a copy where its memory is the host's."""
    if isinstance(array, np.ndarray) or is_sparse(array):
        return array
    if compat.is_cupy_array(array):
        return array.get()
    if compat.is_torch_array(array):
        return array.numpy(force=True)
    if isinstance(array, np.generic) or compat.is_jax_array(array):
        return np.asarray(array)
    default = namespace(array).__array_namespace_info__().default_device()
    return np.from_dlpack(compat.to_device(array, default))


def gather(array: Array, index: Array) -> Array:
    """The rows of `array` at `index`, which may have any shape."""
    if isinstance(array, np.ndarray):
        return array.take(index, axis=0) if array.flags.c_contiguous else array[index]
    if issparse(array):
        return array[index]
    xp = namespace(array)
    rows = xp.take(array, xp.reshape(index, (-1,)), axis=0)
    return xp.reshape(rows, (*index.shape, *array.shape[1:]))


def scatter(array: Array, index: Array, rows: Array) -> Array:
    """`array` with `rows` at the distinct positions `index`. It may be changed in place."""
    if isinstance(array, np.ndarray) or compat.is_cupy_array(array) or compat.is_torch_array(array):
        array[index] = rows
        return array
    if index.shape[0] == 0:
        return array
    xp, positions = namespace(array), place_of(array).arange(array.shape[0])
    order = xp.argsort(index)
    source = gather(
        order, xp.clip(xp.searchsorted(gather(index, order), positions), max=index.shape[0] - 1)
    )
    chosen = xp.reshape(gather(index, source) == positions, (-1,) + (1,) * (array.ndim - 1))
    return xp.where(chosen, gather(rows, source), array)


def spread_sample(X: Array, count: int) -> Array:
    """Up to `count` rows of X, in an order that follows no period or sorting in the data."""
    n = X.shape[0]
    if n <= count:
        return X
    golden = np.arange(1, count + 1) * 0.6180339887498949 % 1
    return gather(X, place_of(X).put((golden * n).astype(np.int64)))
