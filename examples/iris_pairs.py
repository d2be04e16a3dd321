"""Plot each of the six pairs of Iris's features, by species."""

from sklearn.datasets import load_iris

import knn_xp

iris = load_iris()
axes = knn_xp.plot.feature_pairs(
    iris.data, iris.target, feature_names=iris.feature_names, class_names=iris.target_names
)
axes[0].figure.savefig("iris_pairs.png")
print("Saved iris_pairs.png")
