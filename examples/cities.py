"""Find each city's nearest neighbours, in kilometres over the Earth's surface."""

import numpy as np
from _device import best_device

from knn_xp import NearestNeighbors

EARTH_RADIUS_KM = 6371
CITIES = {  # Latitude and longitude, in degrees.
    "Auckland": (-36.85, 174.76),
    "Buenos Aires": (-34.60, -58.38),
    "Cairo": (30.04, 31.24),
    "Honolulu": (21.31, -157.86),
    "London": (51.51, -0.13),
    "Nairobi": (-1.29, 36.82),
    "New York": (40.71, -74.01),
    "Paris": (48.86, 2.35),
    "Santiago": (-33.45, -70.67),
    "Sydney": (-33.87, 151.21),
    "Tokyo": (35.68, 139.69),
}

names = list(CITIES)
model = NearestNeighbors(n_neighbors=2, metric="haversine", device=best_device())
angles, rows = model.fit(np.radians(list(CITIES.values()))).kneighbors()
for name, kilometres, near in zip(names, angles * EARTH_RADIUS_KM, rows, strict=True):
    print(
        f"{name}: "
        + ", ".join(f"{names[i]} {km:,.0f} km" for i, km in zip(near, kilometres, strict=True))
    )
