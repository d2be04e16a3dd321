"""Draw the four rules for tied votes side by side. With k=4 and three classes, ties are common."""

import matplotlib.pyplot as plt
from _device import best_device

import knn_xp

X, y = knn_xp.datasets.gaussian_classes(45, centers=[[0, 0], [2, 0], [1, 1.7]], random_state=3)
figure, axes = plt.subplots(1, 4, figsize=(15, 4), sharey=True, layout="constrained")
for ax, rule in zip(axes, ("lowest", "distance", "shrink", "random"), strict=True):
    model = knn_xp.KNeighborsClassifier(4, tie_break=rule, random_state=0, device=best_device())
    knn_xp.plot.decision_regions(model.fit(X, y), shape=(500, 500), ax=ax)
    ax.set_title(f'tie_break="{rule}"')
figure.savefig("tie_rules.png")
print("Saved tie_rules.png")
