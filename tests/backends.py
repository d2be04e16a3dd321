"""The array libraries that the suite runs on, each as users may configure it."""

from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from importlib import import_module

import numpy as np
from numpy.testing import assert_array_equal

import knn_xp


@dataclass(frozen=True)
class Backend:
    """Turns NumPy data into this backend's, and checks and fetches what comes back."""

    name: str
    library: str
    compiled: bool
    device_name: str | None = None
    float64: bool = True

    @property
    def module(self):
        return import_module(self.library)

    @property
    def device(self):
        if self.library == "array_api_strict":
            return self.module.Device(self.device_name)
        return self.device_name

    @contextmanager
    def active(self):
        is_jax = self.library == "jax.numpy"
        precision = import_module("jax").enable_x64(self.float64) if is_jax else nullcontext()
        with precision, knn_xp.config_context(compiled=self.compiled):
            yield self

    def storable(self, data):
        """`data` with only the precision that this backend can hold."""
        data = np.asarray(data)
        narrow = {"float64": np.float32, "int64": np.int32}.get(data.dtype.name)
        return data if self.float64 or narrow is None else data.astype(narrow)

    def __call__(self, data):
        if data is None:
            return None
        data = np.array(self.storable(data))
        if self.library == "numpy":
            data.flags.writeable = False
            return data
        return self.module.asarray(data, **{"device": self.device} if self.device else {})

    def fetch(self, array):
        """`array` as NumPy, after checking that it is this backend's and on its device."""
        example = self([0])
        if self.library == "numpy":
            assert isinstance(array, np.ndarray | np.generic)
            return array
        assert type(array) is type(example)
        assert array.device == example.device
        if self.library == "array_api_strict":
            return np.from_dlpack(array.to_device(self.module.Device("CPU_DEVICE")))
        if self.library == "cupy":
            return array.get()
        return np.asarray(array.cpu() if self.library == "torch" else array)

    def assert_equal(self, actual, expected):
        """Equal to the last bit that the device has."""
        actual, expected = self.fetch(actual), self.storable(expected)
        assert actual.shape == expected.shape
        assert_array_equal(actual, expected)


BACKENDS = {
    "numpy": [Backend("numpy", "numpy", True), Backend("numpy-core", "numpy", False)],
    "strict": [
        Backend("strict", "array_api_strict", False, "device1"),
        Backend("strict-no-float64", "array_api_strict", False, "no_float64", float64=False),
    ],
    "torch": [Backend("torch", "torch", True), Backend("torch-core", "torch", False)],
    "jax": [
        Backend("jax", "jax.numpy", True, float64=False),
        Backend("jax-core", "jax.numpy", False, float64=False),
    ],
    # JAX compiles each operation for each new shape, so its float64 core takes many minutes.
    "jax-x64": [Backend("jax-x64-core", "jax.numpy", False)],
    "cupy": [Backend("cupy", "cupy", True), Backend("cupy-core", "cupy", False)],
    "torch-cuda": [
        Backend("torch-cuda", "torch", True, "cuda"),
        Backend("torch-cuda-core", "torch", False, "cuda"),
    ],
}
NUMPY = BACKENDS["numpy"][0]
