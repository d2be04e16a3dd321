"""Fit on the CPU and on the GPU, check that every prediction is the same, and time both."""

import sys
import time

from _device import best_device

import knn_xp

if best_device() is None:
    sys.exit("This example needs a GPU and the extra knn_xp[cuda12] or knn_xp[cuda13].")

X, y = knn_xp.datasets.gaussian_classes(510_000, 10, 128, scale=12, dtype="float32", random_state=0)
predictions = {}
for device in ("cpu", "cuda"):
    model = knn_xp.KNeighborsClassifier(10, device=device)
    for _ in range(2):  # The first pass compiles.
        start = time.perf_counter()
        predictions[device] = model.fit(X[10_000:], y[10_000:]).predict(X[:10_000])
    print(f"{device}: {time.perf_counter() - start:.3f} s")

assert (predictions["cpu"] == predictions["cuda"]).all()
print("The predictions are identical.")
