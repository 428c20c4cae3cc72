"""Lists of different lengths, held end to end in one array."""

import numpy as np


def ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every number from each start up to its stop, and which range each is in.

    >>> ranges(np.array([5, 0]), np.array([7, 1]))
    (array([5, 6, 0]), array([0, 0, 1]))
    """
    sizes = stops - starts
    owner = np.arange(len(sizes)).repeat(sizes)
    return np.arange(len(owner)) + (stops - sizes.cumsum())[owner], owner


def positions_within(owner: np.ndarray) -> np.ndarray:
    """Each entry's position in its own list, for owners in rising order.

    >>> positions_within(np.array([0, 0, 3]))
    array([0, 1, 0])
    """
    sizes = np.bincount(owner)
    return np.arange(len(owner)) - (sizes.cumsum() - sizes)[owner]


def contains(rising: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Whether each of ``values`` is in ``rising``."""
    if len(rising) == 0:
        return np.zeros(len(values), bool)
    return rising[np.minimum(rising.searchsorted(values), len(rising) - 1)] == values
