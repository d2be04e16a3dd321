"""Synthetic data that is the same on every backend."""

from typing import Any

import numpy as np

from knn_xp.core.arrays import Array, place_in
from knn_xp.core.inputs import check_count


def gaussian_classes(
    n_samples: int = 100,
    n_classes: int = 2,
    n_features: int = 2,
    *,
    centers: Any = None,
    scale: float = 1.0,
    dtype: Any = "float64",
    random_state: Any = None,
    xp: Any = np,
    device: Any = None,
) -> tuple[Array, Array]:
    """Points X (n_samples, n_features) and their classes y, from one normal for each class.

    >>> X, y = gaussian_classes(6, random_state=0)
    >>> X.shape, y.tolist()
    ((6, 2), [0, 1, 0, 1, 0, 1])

    Class c is centred at c in every feature, unless `centers` (n_classes, n_features) is given,
    and has standard deviation `scale`. Classes take turns, so any stretch of rows is balanced.
    The numbers are drawn on the host, so one `random_state` gives the same data in every `xp`.
    `dtype` is "float64" or "float32"; a device without float64 gets float32.
    """
    shape = (check_count(n_classes, "n_classes"), check_count(n_features, "n_features"))
    if centers is None:
        centers = np.broadcast_to(np.arange(n_classes)[:, None], shape)
    centers = np.asarray(centers, np.float64)
    if centers.ndim != 2 or 0 in centers.shape or not np.isfinite(centers).all():
        raise ValueError(
            f"centers must be finite and (n_classes, n_features), got shape {centers.shape}."
        )
    if not 0 <= scale < np.inf:
        raise ValueError(f"scale must be finite and at least 0, got {scale}.")
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, got {dtype!r}.")
    y = np.arange(check_count(n_samples, "n_samples")) % len(centers)
    noise = np.random.default_rng(random_state).standard_normal((n_samples, centers.shape[1]))
    place = place_in(xp, device)
    return place.put((noise * scale + centers[y]).astype(dtype, copy=False)), place.put(y)
