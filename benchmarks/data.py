"""Rows and queries from distributions that are easy, real, or hard for some search method."""

import numpy as np
from sklearn.datasets import load_sample_images

HARD = ("log-normal", "uneven scales", "clusters", "duplicates", "sorted", "outlier", "far queries")
KINDS = ("normal", "uniform", "patches", "low rank", *HARD)


def patches(rng: np.random.Generator, count: int, d: int) -> np.ndarray:
    """The first d values of random square colour patches of two photographs: 8 x 8 for d = 192."""
    images, side = np.stack(load_sample_images().images), int(np.ceil(np.sqrt(d / 3)))
    windows = np.lib.stride_tricks.sliding_window_view(images, (side, side, 3), axis=(1, 2, 3))
    chosen = np.unravel_index(
        rng.choice(np.prod(windows.shape[:4]), count, replace=count > 400_000), windows.shape[:4]
    )
    return windows[chosen].reshape(count, -1)[:, :d]


def draw(
    kind: str, n: int, d: int, m: int, dtype: type, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """n rows and m queries of d features."""
    rng, shape = np.random.default_rng(seed), (n + m, d)
    points = rng.standard_normal(shape, dtype)
    match kind:
        case "uniform":
            points = rng.random(shape, dtype)
        case "patches":
            points = patches(rng, n + m, d)
        case "low rank":
            rank = max(1, d // 10)
            points = points[:, :rank] @ rng.standard_normal((rank, d), dtype) + points / 20
        case "log-normal":
            points = np.exp(2 * points)
        case "uneven scales":
            points *= 10 ** rng.uniform(-3, 3, d)
        case "clusters":
            points += (1e4 * rng.standard_normal((20, d), dtype))[rng.integers(0, 20, n + m)]
        case "duplicates":
            points[rng.random(n + m) < 0.9] = points[0]
        case "sorted":
            points[:n] = points[np.argsort(-np.linalg.norm(points[:n], axis=1))]
        case "outlier":
            points[n // 2] = 1e12
        case "far queries":
            points[n:] += 1000
        case _:
            assert kind == "normal", kind
    points = points.astype(dtype, copy=False)
    return points[:n], points[n:]
