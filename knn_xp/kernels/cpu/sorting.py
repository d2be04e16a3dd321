"""How the CPU puts a run of candidates in order, with few branches that depend on the keys."""

import math

import numpy as np
from numba import types

from knn_xp.core.arrays import Array
from knn_xp.core.exact import maximum, minimum, multiply, where
from knn_xp.kernels import shortlist
from knn_xp.kernels.cpu.compiler import linked
from knn_xp.kernels.cpu.lanes import (
    lane_max,
    lane_min,
    load,
    lowest_bit,
    stack_counters,
    store,
)
from knn_xp.kernels.scalars import implements, shared
from knn_xp.kernels.shortlist import RUN, Shortlist, precedes, room_for

STEP, BUCKETS = 16, 4096


def new_shortlist(k: int) -> Shortlist:
    return Shortlist(np.empty(room_for(k)), np.empty(room_for(k), np.int64))


@shared
def extremes(values: Array, start: int, stop: int) -> tuple[float, float]:
    """The lowest and the highest of at least eight values."""
    low = high = load(values, stop - 8, 8)
    for i in range((stop - start - 1) // 8):
        some = load(values, start + 8 * i, 8)
        low, high = minimum(some, low), maximum(some, high)
    return lane_min(low), lane_max(high)


@shared
def _place_by_counting(waiting: Shortlist, start: int, stop: int) -> bool:
    """Place each entry after those with smaller keys. Returns whether any two keys are equal."""
    keys, rows = waiting
    half, ranks_at, taken, tied = len(keys) // 2, len(keys) - STEP, 0, 0
    first = start
    while first < stop:
        some, ranks = load(keys, first, STEP), multiply(load(rows, first, STEP), 0)
        for i in range(np.uint64(start), np.uint64(stop)):
            ranks = where(keys[i] < some, ranks + 1, ranks)
        store(rows, ranks_at, ranks)
        for lane in range(min(STEP, stop - first)):
            at, own = np.uint64(first + lane), 1 << rows[np.uint64(ranks_at + lane)]
            free = (taken + own) & ~taken  # The carry runs on to the first place not yet taken.
            taken, tied = taken | free, tied | free ^ own
            place = np.uint64(half + start) + lowest_bit(free)
            keys[place], rows[place] = keys[at], rows[at]
        first += STEP
    return tied != 0


@shared
def _place_by_spreading(waiting: Shortlist, start: int, stop: int) -> bool:
    """Deal the entries into buckets of equal width, in order but for their places within each.

    It fails, after one cheap pass, if the keys are so uneven that insertion would be slow.
    """
    keys, rows = waiting
    (low, high), buckets = extremes(keys, start, stop), 2 * (stop - start)
    scale, ends = (buckets - 1) / (high - low), stack_counters(BUCKETS)
    if not 0 < scale < math.inf:
        return False
    for bucket in range(buckets):
        ends[bucket] = 0
    pairs, run = 0, range(np.uint64(start), np.uint64(stop))
    for i in run:
        own = np.uint32((keys[i] - low) * scale)
        pairs += ends[own]
        ends[own] += 1
    if pairs > 6 * buckets:
        return False
    total = 0
    for bucket in range(buckets):
        ends[bucket], total = total, total + ends[bucket]
    first = np.uint64(len(keys) // 2 + start)
    for i in run:
        own = np.uint32((keys[i] - low) * scale)
        keys[first + ends[own]], rows[first + ends[own]] = keys[i], rows[i]
        ends[own] += 1
    return True


@shared
def _mend(waiting: Shortlist, start: int, stop: int) -> None:
    """Sort by insertion a run that is nearly in order."""
    keys, rows = waiting
    first, one = np.uint64(start), np.uint64(1)
    for i in range(first + one, np.uint64(stop)):
        value, row, at = keys[i], rows[i], np.uint64(i)
        if value <= keys[i - one]:
            while at > first and precedes(value, row, keys[at - one], rows[at - one]):
                keys[at], rows[at] = keys[at - one], rows[at - one]
                at -= one
            keys[at], rows[at] = value, row


def _place_run(waiting: Shortlist, start: int, stop: int) -> bool:
    if stop - start <= RUN:
        if not _place_by_counting(waiting, start, stop):
            return True
    elif 2 * (stop - start) > BUCKETS or not _place_by_spreading(waiting, start, stop):
        return False
    _mend(waiting, len(waiting.keys) // 2 + start, len(waiting.keys) // 2 + stop)
    return True


implements(shortlist.place_run, "cpu")(lambda *args: _place_run)
_SHORTLIST = types.NamedTuple([types.float64[::1], types.int64[::1]], Shortlist)
absorb = linked(shortlist.absorb, types.float64(_SHORTLIST, types.int64, *_SHORTLIST))
