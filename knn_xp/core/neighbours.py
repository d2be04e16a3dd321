"""What a search hands to a vote."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

from knn_xp.core.arrays import Array, Place


@dataclass
class Neighbours:
    """The (m, k) neighbours of a block of queries. Keys are rooted only if distances are used."""

    keys: Array
    rows: Array
    root: Callable[[Array], Array]
    targets: Array = None  # (m, k, outputs) those rows' class codes or values
    scales: Array = None  # (m, k, outputs or 1) their sample and class weights
    caller: Place | None = None  # where the user's arrays live
    ragged: bool = False  # whether a query's list may end early, in rows that are MISSING
    own: Array = None  # (m,) the rows that the queries are, if they were left out

    @cached_property
    def distances(self) -> Array:
        return self.root(self.keys)

    def first(self, k: int) -> "Neighbours":
        arrays = {name: getattr(self, name) for name in ("keys", "rows", "targets", "scales")}
        return replace(self, **{n: a[:, :k, ...] for n, a in arrays.items() if a is not None})


# Turns a block's neighbours into arrays with one row for each query.
Finish: TypeAlias = Callable[[Neighbours], Sequence[Array]]


def distances_and_rows(near: Neighbours) -> tuple[Array, Array]:
    return near.root(near.keys), near.rows


def rows_only(near: Neighbours) -> tuple[Array]:
    return (near.rows,)
