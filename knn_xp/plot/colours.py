"""A colour and a marker for each class, chosen to stay apart for colour-blind readers too."""

from functools import cache

import numpy as np

from knn_xp.core.arrays import Array

MARKERS = "os^DvP<X>p*"
# Blue, orange and bluish green from Okabe and Ito's palette come first.
FIRST = np.array([[0, 114, 178], [230, 159, 0], [0, 158, 115]]) / 255
# Linear RGB as it appears with normal vision, and without the long or the medium cones.
VISIONS = np.array(
    [
        np.eye(3),
        [[0.11238, 0.88762, 0], [0.11238, 0.88762, 0], [0.00401, -0.00401, 1]],
        [[0.29275, 0.70725, 0], [0.29275, 0.70725, 0], [-0.02234, 0.02234, 1]],
    ]
)
TO_XYZ = np.array([[0.4339, 0.3762, 0.1899], [0.2126, 0.7152, 0.0722], [0.0177, 0.1095, 0.8728]])
TO_LAB = np.array([[0, 116, 0], [500, -500, 0], [0, 200, -200]])


def appearances(colours: Array) -> Array:
    """The (visions, colours, 3) CIELAB coordinates of sRGB colours, with lightness offset by 16."""
    linear = np.clip(colours**2.2 @ VISIONS.transpose(0, 2, 1), 0, 1)
    return np.cbrt(linear @ TO_XYZ.T + 0.001) @ TO_LAB.T


@cache
def palette(count: int) -> Array:
    """(count, 3) colours. Each new one is the farthest from the rest, under the worst vision."""
    pool = np.stack(np.meshgrid(*[np.linspace(0.05, 0.95, 13)] * 3), axis=-1).reshape(-1, 3)
    lightness = appearances(pool)[0, :, 0] - 16
    pool = np.concatenate([FIRST, pool[(lightness > 18) & (lightness < 92)]])
    seen, chosen, gaps = appearances(pool), [], np.full(len(pool), np.inf)
    for position in range(min(count, len(pool))):
        chosen.append(position if position < len(FIRST) else int(gaps.argmax()))
        gaps = np.minimum(
            gaps, np.linalg.norm(seen - seen[:, chosen[-1], None], axis=2).min(axis=0)
        )
    return np.resize(pool[chosen], (count, 3))


def tints(count: int) -> Array:
    """Paler versions for regions, so that points show on them; less pale the more there are."""
    strength = 0.35 if count <= 4 else 0.7
    return 1 - strength * (1 - palette(count))
