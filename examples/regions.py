"""Save the decision regions of two Gaussian classes, for k=5 and k=50, as PDF files."""

from _device import best_device

import knn_xp

X, y = knn_xp.datasets.gaussian_classes(100, random_state=1)
for k in (5, 50):
    model = knn_xp.KNeighborsClassifier(k, device=best_device()).fit(X, y)
    ax = knn_xp.plot.decision_regions(model)
    ax.set_title(f"k = {k}")
    ax.figure.savefig(f"regions_{k}.pdf")
    print(f"Saved regions_{k}.pdf")
