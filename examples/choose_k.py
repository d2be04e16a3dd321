"""Choose k and the weighting for handwritten digits by leave-one-out, from a single search."""

from _device import best_device
from sklearn.datasets import load_digits

import knn_xp

model = knn_xp.KNeighborsClassifierCV(device=best_device()).fit(*load_digits(return_X_y=True))
print(f"Best: {model.best_params_}, with accuracy {model.best_score_:.2%}")
knn_xp.plot.scores(model).figure.savefig("choose_k.png")
