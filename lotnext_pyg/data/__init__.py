"""Check-ins as tensors: protocols, windows and the two graphs."""

from lotnext_pyg.data.checkins import Checkins
from lotnext_pyg.data.graphs import VISITS, transition_graph, user_poi_graph
from lotnext_pyg.data.loader import WindowLoader
from lotnext_pyg.data.protocols import PROTOCOLS, Part, Split, Stage, split_checkins
from lotnext_pyg.data.query import Query, Shortlist
from lotnext_pyg.data.trips import TripRule
from lotnext_pyg.data.windows import Steps, Windows, context_windows, training_windows

__all__ = [
    "PROTOCOLS",
    "VISITS",
    "Checkins",
    "Part",
    "Query",
    "Shortlist",
    "Split",
    "Stage",
    "Steps",
    "TripRule",
    "WindowLoader",
    "Windows",
    "context_windows",
    "split_checkins",
    "training_windows",
    "transition_graph",
    "user_poi_graph",
]
