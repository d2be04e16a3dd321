"""Turns one query's bound on keys into a limit on the filter's scores."""

import math
from typing import NamedTuple

from knn_xp.core.arrays import Array
from knn_xp.core.quantise import Frame, Rounding, score_limit
from knn_xp.kernels.scalars import shared


class Limits(NamedTuple):
    """A cell's frame, how the queries were rounded in it, and the terms of `Embedding.reach`."""

    frame: Frame
    rounding: Rounding
    allowance: Array
    stretch: float


@shared
def rounding_of(limits: Limits, query: int) -> Rounding:
    scale, length, error, square = limits.rounding
    return Rounding(scale[query], length[query], error[query], square[query])


@shared
def limit_for(limits: Limits, query: int, bound: float) -> float:
    reach = math.sqrt(bound) * limits.stretch + limits.allowance[query]
    return score_limit(limits.frame, rounding_of(limits, query), reach)
