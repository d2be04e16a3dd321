"""What every search method offers, and how one is run over many queries."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from knn_xp.core.arrays import Array, Place
from knn_xp.core.blocks import even_size, map_rows
from knn_xp.core.memory import fitting
from knn_xp.core.select import Found
from knn_xp.core.teams import threads

# A job with fewer entries than this needs no plan for its memory.
TRIFLE = 1024
# The `least_queries` of a method that must not be given threads.
ALONE = 2**62


class Queries(NamedTuple):
    """A checked matrix, or None for the indexed rows, each left out of its own answer."""

    array: Array
    origin: Place  # where the results belong


class Method(Protocol):
    # On the host, the most queries that a block should hold, and the fewest worth a thread.
    most_queries: int
    least_queries: int

    def search(self, queries: Array, k: int, bound: float) -> Found:
        """For each clean query, the k first rows by (key, row) whose key is at most `bound`."""


def workers_for(method: Method, place: Place, m: int, width: int) -> int:
    """How many threads m queries repay. Ranking `width` rows for each is work too."""
    if method.least_queries == ALONE:
        return 1
    return max(1, min(threads(place), m // min(method.least_queries, 8 + 2**14 // width)))


def over_blocks(
    method: Method,
    place: Place,
    shape: tuple[int, int],
    width: int,
    block: Callable[[slice], Sequence[Array]],
    unit: str | None = None,
) -> tuple[Array, ...]:
    """Stack what `block` gives for spans of (m, d) queries that each get `width` results."""
    m, d = shape
    if m == 1 or (
        m < 2 * method.least_queries and m <= method.most_queries and m * (d + width + 8) < TRIFLE
    ):
        return tuple(block(slice(0, m)))
    workers = workers_for(method, place, m, width)
    # A query costs a few float64 copies, its lists of candidates, and the arrays of a vote.
    each = 2 * (48 * d + 256 * width + 2048 * (method.most_queries <= 4096))
    most = fitting(place, each, on_host=min(method.most_queries, max(64, 2**21 // width)))
    if place.library != "numpy":
        most = min(most, max(4096, 64 * method.most_queries))
    return map_rows(block, m, even_size(m, most, workers), workers, unit)
