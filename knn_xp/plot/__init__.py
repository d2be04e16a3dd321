"""Pictures of data and models, on Matplotlib.

Each function takes arrays from any device and an optional `ax`, returns what it drew on, and
never calls `show`.
"""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("knn_xp.plot needs Matplotlib: install the extra knn_xp[plot].") from error

from knn_xp.plot.models import decision_regions, neighbors, scores
from knn_xp.plot.points import feature_pairs, scatter

__all__ = ["decision_regions", "feature_pairs", "neighbors", "scatter", "scores"]
