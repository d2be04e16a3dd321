"""Classify digits by the cosine distance between embeddings, straight from a PyTorch model."""

import torch
from sklearn.datasets import load_digits

from knn_xp import KNeighborsClassifier

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
pixels, digits = (torch.asarray(array, device=device) for array in load_digits(return_X_y=True))
encoder = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.ReLU()).to(device)

with torch.autocast(device, dtype=torch.bfloat16):
    embeddings = encoder(pixels.float())  # bfloat16, and it requires gradients.

model = KNeighborsClassifier(3, metric="cosine").fit(embeddings[::2], digits[::2])
predicted = model.predict(embeddings[1::2])
print(
    f"Accuracy: {(predicted == digits[1::2]).float().mean():.1%}, as a tensor on {predicted.device}"
)
