"""Sends NumPy arrays down the CUDA path, replacing only the two calls that need a card."""

from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np

import knn_xp
from knn_xp.kernels.cuda import runtime
from knn_xp.search import engines, planner


def product(queries, rows):
    assert queries.dtype == rows.dtype == np.float16
    assert queries.shape[1] % 8 == len(queries) % 8 == len(rows) % 8 == 0
    return queries.astype(np.float32) @ rows.astype(np.float32).T


@contextmanager
def launching_with(launch):
    with ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(runtime, launch=launch, product=product))
        for module in (engines, planner):
            stack.enter_context(mock.patch.object(module, "kernels_for", return_value="cuda"))
        stack.enter_context(mock.patch("knn_xp.core.teams._cores", return_value=1))
        stack.enter_context(knn_xp.config_context(compiled=True))
        yield
