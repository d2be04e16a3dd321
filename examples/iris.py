"""Classify half of Iris from the other half, beside scikit-learn."""

from _device import best_device
from sklearn import neighbors
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split

from knn_xp import KNeighborsClassifier

X, y = load_iris(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.5, random_state=0)
device = best_device()

print(f"Accuracy on {len(X_test)} flowers, on the {'GPU' if device else 'CPU'}")
for k in (1, 5):
    ours = KNeighborsClassifier(k, device=device).fit(X_train, y_train).score(X_test, y_test)
    theirs = neighbors.KNeighborsClassifier(k).fit(X_train, y_train).score(X_test, y_test)
    print(f"{k}-NN: knn_xp {ours:.1%}, scikit-learn {theirs:.1%}")
