"""A batch of steps as a bipartite graph of candidates. Training, evaluation and prediction all use this."""

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from lotnext_pyg.data import Checkins
from lotnext_pyg.jit import in_parallel, thread_count
from lotnext_pyg.models.tailrank.candidates import MOST, NEAREST, choose_candidates
from lotnext_pyg.models.tailrank.crowd import Crowd
from lotnext_pyg.models.tailrank.features import EDGE, EDGE_NAMES, STEP, STEP_NAMES, describe_steps
from lotnext_pyg.models.tailrank.trails import trails_of

CONSIDERS = ("step", "considers", "poi")
_STEPS_A_THREAD = 8  # fewer are not worth waking a thread


def candidate_graph(history: Checkins, steps: Tensor, crowd: Crowd) -> HeteroData:
    """Steps have ``x`` and ``ptr``; edges, grouped by step, have ``edge_attr``. Built on the CPU."""
    trails, rows = trails_of(history), steps.cpu().contiguous().numpy()
    nearest = crowd.nearest(trails.user[rows], trails.place[rows], NEAREST)
    chosen, sizes = np.empty((len(rows), MOST), np.int64), np.empty(len(rows), np.int64)
    workers = min(thread_count(), 1 + len(rows) // _STEPS_A_THREAD)
    in_parallel(choose_candidates, workers, trails, crowd.counts, rows, nearest, chosen, sizes)
    starts, pois = np.append(0, sizes.cumsum()), chosen[np.arange(MOST) < sizes[:, None]]
    x, edge_attr = (
        torch.zeros(len(rows), len(STEP_NAMES), dtype=torch.float32),
        torch.zeros(len(pois), len(EDGE_NAMES), dtype=torch.float32),
    )
    records = x.numpy().view(STEP).ravel(), edge_attr.numpy().view(EDGE).ravel()
    in_parallel(describe_steps, workers, trails, crowd.counts, rows, starts, pois, *records)

    graph = HeteroData()
    graph["step"].x, graph["step"].ptr = x, torch.from_numpy(starts)
    graph["poi"].num_nodes = max(history.num_pois, len(crowd.counts.visitors))
    graph[CONSIDERS].edge_index = torch.from_numpy(np.stack([np.arange(len(rows)).repeat(sizes), pois]))
    graph[CONSIDERS].edge_attr = edge_attr
    return graph
