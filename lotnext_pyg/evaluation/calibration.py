"""Whether a stated probability comes true as often as it says."""

from typing import NamedTuple

from torch import Tensor

BANDS = 10
WELL_FILLED = 500  # in a band of fewer predictions, chance alone moves the observed rate by over 0.02


class Band(NamedTuple):
    """Predictions of about one probability: how many, their mean, and how often they came true."""

    size: int
    predicted: float
    observed: float


def calibration(probability: Tensor, came_true: Tensor) -> list[Band]:
    """The ``[N]`` predictions in equal bands of probability, less the empty ones."""
    band = (probability * BANDS).long().clamp(max=BANDS - 1)
    members = (band == number for number in band.unique())
    return [
        Band(int(one.sum()), float(probability[one].mean()), float(came_true[one].double().mean()))
        for one in members
    ]
