"""Draw Iris's regions from its two sepal features, and explain where scikit-learn differs."""

import numpy as np
from _device import best_device
from sklearn import neighbors
from sklearn.datasets import load_iris

import knn_xp

iris = load_iris()
X, y = iris.data[:, :2], iris.target_names[iris.target]
model = knn_xp.KNeighborsClassifier(5, device=best_device()).fit(X, y)
ax = knn_xp.plot.decision_regions(model, (4, 8, 1.5, 4.5), feature_names=iris.feature_names[:2])
ax.set_title("Iris, k = 5")
ax.figure.savefig("iris_regions.png", dpi=130)

ours, theirs = model.predict(X), neighbors.KNeighborsClassifier(5).fit(X, y).predict(X)
print(
    f"Training accuracy: knn_xp {np.mean(ours == y):.1%}, scikit-learn {np.mean(theirs == y):.1%}"
)

# Flowers are measured to a millimetre, so several can be equally far away. knn_xp takes the
# first in the data; scikit-learn takes whichever its tree meets first.
distances, rows = model.kneighbors(X, 15)
for i in np.flatnonzero(ours != theirs):
    tied = rows[i, distances[i] == distances[i, 4]]
    places = 5 - np.sum(distances[i] < distances[i, 4])
    reason = f"Rows {tied} ({', '.join(y[tied])}) tie for {places} of the 5 places."
    print(f"Flower {i}: {ours[i]}, not {theirs[i]}. {reason}")
