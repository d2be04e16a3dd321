"""Classify against a training set that is spread over two worker processes."""

import dask.array as da
from distributed import Client

from knn_xp import KNeighborsClassifier

if __name__ == "__main__":
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        random = da.random.default_rng(0)
        X = random.standard_normal((200_000, 16), chunks=(50_000, 16))
        queries = random.standard_normal((4000, 16), chunks=(2000, 16))

        model = KNeighborsClassifier().fit(X, X[:, 0] > 0)  # Each shard stays on its worker.
        predicted = model.predict(queries)  # A lazy Dask array.
        print(f"Accuracy: {(predicted == (queries[:, 0] > 0)).mean().compute():.1%}")

        # For each query, a shard gets its features and returns a key, a row and a label k times.
        moved = len(queries) * X.numblocks[0] * (8 * 16 + 24 * 5)
        print(f"At most {moved / 1e6:.1f} MB moved, to search {X.nbytes / 1e6:.1f} MB of rows")
