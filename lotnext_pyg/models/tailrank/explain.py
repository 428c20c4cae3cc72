"""A candidate's evidence in plain words."""

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from lotnext_pyg.models.tailrank.evidence import CONSIDERS
from lotnext_pyg.models.tailrank.features import EDGE, UNITS_PER_KM
from lotnext_pyg.models.tailrank.trails import FAR_KM

NO_EVIDENCE = "no evidence for it"


def explain_candidates(graph: HeteroData, step: Tensor, poi: Tensor) -> list[str]:
    """One line for each pair of a step of the graph and a POI."""
    span = graph["poi"].num_nodes
    steps, pois = graph[CONSIDERS].edge_index
    keys, order = (steps * span + pois).sort()
    wanted = step * span + poi
    at = torch.searchsorted(keys, wanted).clamp(max=len(keys) - 1)
    edges = graph[CONSIDERS].edge_attr[order[at]].numpy().view(EDGE).ravel()
    found = (keys[at] == wanted).tolist()
    return [_words(edge) if known else NO_EVIDENCE for edge, known in zip(edges, found, strict=True)]


def _words(edge: np.void) -> str:
    facts = []
    if edge["visits"]:
        last = "is here now" if edge["is_here"] else f"last {_duration(edge['since_last'])} ago"
        facts.append(f"visited {_count(edge['visits'], 'time')}, {last}")
    if edge["moves"]:
        facts.append(f"went there from here {_count(edge['moves'], 'time')}")
    if edge["others_moves"]:
        facts.append(f"others went there from here {_count(edge['others_moves'], 'time')}")
    elif edge["others_visitors"]:
        facts.append(f"visited by {_count(edge['others_visitors'], 'other user')}")
    km = edge["distance"] / UNITS_PER_KM
    if km != FAR_KM and not edge["is_here"]:
        facts.append(f"{round(km * 100) * 10} m away" if km < 0.995 else f"{km:,.1f} km away")
    return "; ".join(facts) or NO_EVIDENCE


def _count(number: float, noun: str) -> str:
    return f"{round(number):,} {noun}{'s' * (round(number) != 1)}"


def _duration(minutes: float) -> str:
    if minutes < 90:
        return _count(minutes, "minute")
    return _count(minutes / 60, "hour") if minutes < 36 * 60 else _count(minutes / 1440, "day")
