"""Exact k-nearest neighbours, with the same bits on every Array API backend."""

from importlib import import_module
from types import ModuleType

from knn_xp import datasets
from knn_xp.core.config import config_context, get_config, set_config
from knn_xp.estimators.nearest import KNeighborsClassifier, KNeighborsRegressor
from knn_xp.estimators.radius import RadiusNeighborsClassifier, RadiusNeighborsRegressor
from knn_xp.estimators.tuned import KNeighborsClassifierCV, KNeighborsRegressorCV
from knn_xp.estimators.unsupervised import (
    KNeighborsTransformer,
    NearestNeighbors,
    RadiusNeighborsTransformer,
    kneighbors_graph,
    radius_neighbors_graph,
)
from knn_xp.functions import kneighbors, majority_vote, pairwise_distances, top_k
from knn_xp.grid import prediction_grid

__all__ = [
    "KNeighborsClassifier",
    "KNeighborsClassifierCV",
    "KNeighborsRegressor",
    "KNeighborsRegressorCV",
    "KNeighborsTransformer",
    "NearestNeighbors",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
    "config_context",
    "datasets",
    "get_config",
    "kneighbors",
    "kneighbors_graph",
    "majority_vote",
    "pairwise_distances",
    "prediction_grid",
    "radius_neighbors_graph",
    "set_config",
    "top_k",
]

# Saved models name their class by its public path, so that the modules behind it are free to move.
for _name in __all__:
    if isinstance(_public := globals()[_name], type):
        _public.__module__ = __name__


def __getattr__(name: str) -> ModuleType:
    """`knn_xp.plot` imports Matplotlib, so it loads on first use."""
    if name == "plot":
        return import_module("knn_xp.plot")
    raise AttributeError(f"module 'knn_xp' has no attribute {name!r}")
