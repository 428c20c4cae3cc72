"""Counts of what people did, from which any one user's share can be taken out.

An event goes from a POI to a number, whose meaning depends on its kind. Events are kept sorted, once for
everyone and once for each user, so that a count is the gap between two binary searches.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lotnext_pyg.data import Checkins
from lotnext_pyg.jit import inner

HOUR, MOVE = range(2)  # a visit and its hour of the day; a move and the POI that it led to
ANY = 1 << 32  # above every number; a key is poi * ANY + number
NOBODY = -1  # in place of a user who is known to have no share of a count, which saves a search


class Counts(NamedTuple):
    """What the U fitted users did at the P POIs, as arrays that kernels can read."""

    starts: np.ndarray  # [kinds, P + 1] into `numbers`
    numbers: np.ndarray
    own_starts: np.ndarray  # [kinds, U + 1] into `own_keys`
    own_keys: np.ndarray
    visitors: np.ndarray  # [P]
    place: np.ndarray  # [P, 3] where each POI was first seen
    successor_starts: np.ndarray  # [P + 1]
    successors: np.ndarray  # each POI's distinct next POIs, by falling count and then rising distance
    popular: np.ndarray  # the visited POIs, by falling count
    sample_starts: np.ndarray  # [P + 1]
    samples: np.ndarray  # [S, 4] newest first


def starts_of(labels: Tensor, count: int) -> Tensor:
    """Where each label begins once they are sorted, and where the last ends."""
    return torch.cat([labels.new_zeros(1), labels.bincount(minlength=count).cumsum(0)])


def count_events(fitted: Checkins, num_pois: int) -> dict[str, Tensor]:
    """The first four arrays of ``Counts``, by name."""
    moves = fitted.steps
    events = {HOUR: (fitted.rows, fitted.hour_of_week % 24), MOVE: (moves, fitted.poi[moves + 1])}
    columns: dict[str, list[Tensor]] = {"starts": [], "numbers": [], "own_starts": [], "own_keys": []}
    offset = 0
    for rows, numbers in events.values():
        poi = fitted.poi[rows]
        own_starts = starts_of(fitted.user[rows], fitted.num_users)
        keys = (poi * ANY).add_(numbers)
        columns["starts"].append(offset + starts_of(poi, num_pois))
        columns["numbers"].append(torch.from_numpy(np.sort(keys.numpy()).astype(np.int32)))  # the low half
        columns["own_starts"].append(offset + own_starts)
        columns["own_keys"].append(torch.from_numpy(_sorted_within(keys.numpy(), own_starts.numpy())))
        offset += len(rows)
    return {name: (torch.stack if "starts" in name else torch.cat)(parts) for name, parts in columns.items()}


def _sorted_within(keys: np.ndarray, starts: np.ndarray) -> np.ndarray:
    for user in np.flatnonzero(np.diff(starts) > 1):
        keys[starts[user] : starts[user + 1]].sort()
    return keys


@inner
def _if_below(value: int, bound: int) -> int:
    """All bits set if ``value < bound``, or else none. LLVM would turn a comparison into a branch."""
    return np.int64(np.uint64(value) - np.uint64(bound)) >> 63  # type: ignore[return-value]


@inner
def _between(values: np.ndarray, start: int, stop: int, low: int, high: int) -> int:
    """Two binary searches in step, with no branch on the values, as half of those would be guessed wrong."""
    first = last = start
    length = stop - start
    while length > 0:
        half = length >> 1
        first += (length - half) & _if_below(values[np.uintp(first + half)], low)
        last += (length - half) & _if_below(values[np.uintp(last + half)], high)
        length = half
    return last - first


@inner
def by_user(counts: Counts, user: int, kind: int, poi: int, low: int, high: int) -> int:
    """The user's own fitted events from ``poi`` to a number in ``[low, high)``. Only ever subtract this."""
    if user == NOBODY or user + 1 >= counts.own_starts.shape[1]:
        return 0
    start = counts.own_starts[kind, user]
    stop = counts.own_starts[kind, user + 1]
    return _between(counts.own_keys, start, stop, poi * ANY + low, poi * ANY + high)


@inner
def by_all(counts: Counts, kind: int, poi: int) -> int:
    """Everyone's fitted events from ``poi``."""
    return counts.starts[kind, poi + 1] - counts.starts[kind, poi] if poi + 1 < counts.starts.shape[1] else 0


@inner
def all_by_others(counts: Counts, user: int, kind: int, poi: int) -> int:
    """Other users' fitted events from ``poi``."""
    return by_all(counts, kind, poi) - by_user(counts, user, kind, poi, 0, ANY)


@inner
def by_others(counts: Counts, user: int, kind: int, poi: int, low: int, high: int) -> int:
    """Those of them to a number in ``[low, high)``."""
    if poi + 1 >= counts.starts.shape[1]:
        return 0
    events = _between(counts.numbers, counts.starts[kind, poi], counts.starts[kind, poi + 1], low, high)
    return events - by_user(counts, user, kind, poi, low, high) if events else 0


@inner
def others_in_hours(counts: Counts, user: int, poi: int, first: int, count: int) -> int:
    """Other users' fitted visits in ``count`` hours of the day, which may pass midnight."""
    visits = 0
    while count > 0:
        visits += by_others(counts, user, HOUR, poi, first, first + count)
        count -= 24 - first
        first = 0
    return visits
