"""scikit-learn's protocol, labels and feature names. The arithmetic is in `search` and `core`."""
