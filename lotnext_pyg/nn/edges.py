"""Each of PyG's edge formats as one checked list of edges."""

import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import Adj, OptTensor, Size, SparseTensor
from torch_geometric.utils import is_torch_sparse_tensor, to_edge_index

from lotnext_pyg.ops.backends import is_transformed
from lotnext_pyg.ragged import ranges


def is_eager() -> bool:
    """False while a graph is being captured, when no branch may depend on a tensor's values."""
    return not (torch.compiler.is_compiling() or torch.jit.is_tracing())


def without_autocast(x: Tensor) -> AbstractContextManager[object]:
    """A context in which work on the device of ``x`` keeps its dtype."""
    device = "cpu" if x.is_meta else x.device.type
    if is_eager() and not torch.is_autocast_enabled(device):
        return nullcontext()  # much quicker to enter
    return torch.autocast(device, enabled=False)


@dataclass
class Edges:
    """The weighted edges of a bipartite graph, with the number of nodes on each side."""

    index: Tensor  # [2, E] int64: sources, then targets
    weight: OptTensor
    num_sources: int
    num_targets: int

    @property
    def source(self) -> Tensor:
        return self.index[0]

    @property
    def target(self) -> Tensor:
        return self.index[1]

    def sort_by_target(self) -> OptTensor:
        """Sort in place. Returns the old position of each edge, or ``None`` if none moved."""
        if (self.target[1:] >= self.target[:-1]).all():
            return None
        target, order = self.target.sort(stable=True)
        self.index = torch.stack([self.source.index_select(0, order), target])
        if self.weight is not None:
            self.weight = self.weight.index_select(0, order)
        return order

    def into(self, targets: Tensor) -> tuple["Edges", Tensor]:
        """Of edges sorted by target, those into ``targets``, which are numbered anew; and their positions."""
        start, stop = (torch.searchsorted(self.target, targets, right=right) for right in (False, True))
        at, target = ranges(start, stop)
        index = torch.stack([self.source.index_select(0, at), target])
        weight = None if self.weight is None else self.weight.index_select(0, at)
        return Edges(index, weight, self.num_sources, len(targets)), at

    def check_values(self) -> None:
        if self.index.size(1) == 0:
            return
        if self.index.is_cpu and not is_transformed():
            # Read as unsigned, a negative index is too large, so one pass of NumPy's clears sound edges.
            source, target = self.index.numpy().view(np.uint64)
            if source.max() >= self.num_sources or target.max() >= self.num_targets:
                self._check_indices()
        else:
            self._check_indices()
        if self.weight is not None:
            lightest, heaviest = (float(end) for end in self.weight.detach().aminmax())
            if not (math.isfinite(lightest) and math.isfinite(heaviest)):
                raise ValueError("'edge_weight' has a value that is not finite")
            if lightest < 0:
                raise ValueError(f"'edge_weight' has the negative value {lightest:g}")

    def _check_indices(self) -> None:
        for side, index, count in (
            ("source", self.source, self.num_sources),
            ("target", self.target, self.num_targets),
        ):
            low, high = (int(end) for end in index.aminmax())
            if low < 0 or high >= count:
                raise IndexError(
                    f"'edge_index' has the {side} index {low if low < 0 else high}, "
                    f"but there are {count} {side} nodes"
                )


def read_edges(adj: Adj, weight: OptTensor, size: Size, x: tuple[Tensor, OptTensor], reverse: bool) -> Edges:
    """The edges in the order that ``adj`` stores them. ``reverse`` is the flow ``target_to_source``."""
    declared: int | None = None
    if isinstance(adj, SparseTensor) or is_torch_sparse_tensor(adj):
        if reverse:
            raise ValueError("Sparse inputs take only flow='source_to_target': transpose the matrix instead")
        if isinstance(adj, SparseTensor):
            target, source, values = adj.coo()
        else:
            (target, source), values = to_edge_index(adj)
        index = torch.stack([source, target])
        weight = values if weight is None else weight
        declared = adj.size(0)
    else:
        if adj.dim() != 2 or adj.size(0) != 2 or adj.is_floating_point():
            raise ValueError(f"Expected 'edge_index' as integers [2, E], got {adj.dtype} {list(adj.shape)}")
        if isinstance(adj, EdgeIndex):
            declared = adj.sparse_size(int(not reverse))
            adj = adj.as_tensor()
        index = adj.flip(0) if reverse else adj
    if weight is not None and weight.shape != index.shape[1:]:
        raise ValueError(f"Expected 'edge_weight' of shape [{index.size(1)}], got {list(weight.shape)}")

    for features, given in zip(x, size or (None, None), strict=True):
        if features is not None and given is not None and features.size(0) != given:
            raise ValueError(f"'size' is {size}, but 'x' has {features.size(0)} nodes on that side")
    # The edges' own size comes last: an EdgeIndex may have guessed it from its largest index.
    choices = None if x[1] is None else x[1].size(0), size[1] if size else None, declared, x[0].size(0)
    num_targets = [count for count in choices if count is not None][0]  # noqa: RUF015 - traceable
    return Edges(index.long(), weight, x[0].size(0), num_targets)
