"""Distances, times and smooth weights, for the kernels that make features."""

import math
from typing import Any

import numpy as np

from lotnext_pyg.jit import inner

FAR_KM = np.float32(100.0)  # stands in for the distance to an unknown place


@inner
def squared_km(places: np.ndarray, a: int, others: np.ndarray, b: int) -> np.float32:
    """The square of ``km``."""
    i = np.uintp(a)
    j = np.uintp(b)
    x = places[i, 0] - others[j, 0]
    y = places[i, 1] - others[j, 1]
    z = places[i, 2] - others[j, 2]
    squared = x * x + y * y + z * z
    return squared if squared == squared else FAR_KM * FAR_KM


@inner
def km(places: np.ndarray, a: int, others: np.ndarray, b: int) -> np.float32:
    """The distance from ``places[a]`` to ``others[b]``, or ``FAR_KM`` if either is unknown."""
    return math.sqrt(squared_km(places, a, others, b))  # type: ignore[return-value]


@inner
def fade(x: float, half: float) -> np.float32:
    """1 at 0 and a half at ``half``, with a long tail."""
    return fade_squared(np.float32(x) * np.float32(x), half)


@inner
def fade_squared(squared: np.float32, half: float) -> np.float32:
    """``fade`` of the root of this."""
    return np.float32(half * half) / (np.float32(half * half) + squared)


@inner
def wrapped(x: float, period: float) -> float:
    """``x % period``, several times as fast."""
    return x - period * np.floor(x / period)


@inner
def hours_apart(clock: float, other: float) -> float:
    """The shorter way round between two times of day."""
    apart = abs(clock - other)
    return lesser(apart, 24 - apart)


# Numba compiles its own `min` and `max` for each mix of types, at a tenth of a second each.
@inner
def lesser(a: Any, b: Any) -> Any:
    """The smaller of two numbers."""
    return b if b < a else a


@inner
def greater(a: Any, b: Any) -> Any:
    """The larger of two numbers."""
    return b if b > a else a


@inner
def log_minutes(hours: float) -> float:
    """The log of 2 more than this many minutes."""
    return math.log(60 * greater(0.0, hours) + 2)
