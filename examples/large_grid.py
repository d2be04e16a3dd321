"""Predict 100 million grid cells."""

import time

from _device import best_device

import knn_xp

X, y = knn_xp.datasets.gaussian_classes(1000, random_state=0)
model = knn_xp.KNeighborsClassifier(device=best_device()).fit(X, y)
for attempt in ("with start-up", "again"):
    start = time.perf_counter()
    grid = knn_xp.prediction_grid(model, shape=(10_000, 10_000))
    print(f"{grid.values.size:,} cells in {time.perf_counter() - start:.2f} s, {attempt}")

knn_xp.plot.decision_regions(model, grid=grid).figure.savefig("large_grid.png", dpi=150)
