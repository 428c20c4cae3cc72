"""Every feature of a step and of its candidates.

To add one, name it in ``names`` and set it in the module for its group. All are counts, distances (in units
of 10 m), times (in minutes) or shares (in percent): none is negative, and the network reads log(1 + value).
Own features read the user's check-ins up to the step; crowd features read the fitted part, less this user's
share of it.
"""

from lotnext_pyg.models.tailrank.features.asked import describe_asked
from lotnext_pyg.models.tailrank.features.describe import describe_steps
from lotnext_pyg.models.tailrank.features.names import (
    ASKED_EDGE,
    ASKED_STEP,
    EDGE,
    EDGE_NAMES,
    STEP,
    STEP_NAMES,
    UNITS_PER_KM,
)

__all__ = [
    "ASKED_EDGE",
    "ASKED_STEP",
    "EDGE",
    "EDGE_NAMES",
    "STEP",
    "STEP_NAMES",
    "UNITS_PER_KM",
    "describe_asked",
    "describe_steps",
]
