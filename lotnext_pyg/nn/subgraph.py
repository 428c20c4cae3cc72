"""A graph, or a batch of graphs, with only some of its edges."""

from copy import copy
from typing import Any

import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.typing import EdgeType


def with_edges(data: Data | HeteroData, edge_type: EdgeType | None, keep: Tensor) -> Data | HeteroData:
    """A shallow copy with the edges of ``keep``, a ``[E]`` mask, and their attributes."""
    pruned = data.edge_subgraph(keep if edge_type is None else {edge_type: keep})
    if not (isinstance(data, Batch) and hasattr(data, "_slice_dict")):
        return pruned

    # A Batch records where each graph's edges begin, and PyG's `edge_subgraph` leaves that record stale.
    def stores(whole: Any) -> Any:
        return whole if edge_type is None else whole[edge_type]

    slices = copy(stores(data._slice_dict))
    old_starts = slices["edge_index"]
    starts = F.pad(keep.cumsum(0), (1, 0)).to(old_starts.device)[old_starts]
    for name in slices:
        if name in stores(data) and stores(pruned)[name] is not stores(data)[name]:
            slices[name] = starts
    pruned._slice_dict = slices if edge_type is None else data._slice_dict | {edge_type: slices}
    return pruned
