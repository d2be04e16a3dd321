"""Run by `nox -s package` in an environment that has the package, no extras and no checkout."""

import sys
from importlib.util import find_spec

from sklearn.datasets import load_digits

import knn_xp

assert knn_xp.__file__.startswith(sys.prefix)
assert find_spec("matplotlib") is None
X, y = load_digits(return_X_y=True)
model = knn_xp.KNeighborsClassifier(algorithm="brute").fit(X[::2], y[::2])
with knn_xp.config_context(compiled=False):
    on_the_core = model.predict(X[1::2])
with knn_xp.config_context(compiled=True):
    assert (model.predict(X[1::2]) == on_the_core).all()
assert "knn_xp.kernels.cpu.filter" in sys.modules
assert (on_the_core == y[1::2]).mean() > 0.97
print("The installed package classifies digits on the compiled path.")
