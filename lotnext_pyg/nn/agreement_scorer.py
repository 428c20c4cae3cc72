"""The part of an edge's score that needs no training."""

from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.typing import OptPairTensor, OptTensor

from lotnext_pyg.nn.agreement import neighbor_tables, pair_cosines, repeated_edges, unit_rows
from lotnext_pyg.nn.arrays import Array, cast, namespace, take, to_arrays, to_tensor
from lotnext_pyg.nn.calibration import SAMPLE_SIZE, Calibration
from lotnext_pyg.nn.edges import Edges, is_eager, without_autocast
from lotnext_pyg.nn.rewiring import sample_pairs
from lotnext_pyg.ops.backends import is_transformed

OptBatch = Tensor | tuple[Tensor, Tensor] | None


class AgreementScorer(nn.Module):
    """Each edge's log odds of being real, from how much better its ends agree than random pairs do.

    Args:
        symmetric: Give both directions of an edge one score.
        cached: Keep the result for as long as the edges stay the same.
        trusts_mlp: Whether the MLP has evidence of its own, and so may prune where the ends are not alike.
    """

    def __init__(self, symmetric: bool, cached: bool, trusts_mlp: bool) -> None:
        super().__init__()
        self.symmetric = symmetric
        self.cached = cached
        self.calibration = Calibration(trusts_mlp)
        self._kept: tuple[Tensor, Tensor] | None = None  # the edges, and their log odds

    def reset_parameters(self) -> None:
        self.calibration.reset_parameters()
        self._kept = None

    def forward(
        self, x: OptPairTensor, edges: Edges, loops: OptTensor, batch: OptBatch, learn: bool
    ) -> Tensor:
        """``[E]`` log odds, with no gradient. ``learn`` lets training update the running statistics."""
        caches = self.cached and is_eager() and not is_transformed()
        if caches and self._kept is not None:
            index, log_odds = self._kept
            if index.device == edges.index.device and index.equal(edges.index):
                return log_odds
        if is_eager() and edges.index.size(1) == 0:
            return x[0].new_zeros(0)
        # On a small graph the time goes to calling torch, which inference mode shortens.
        untracked = torch.inference_mode() if is_eager() and not is_transformed() else torch.no_grad()
        with untracked, without_autocast(x[0]):
            log_odds = self._log_odds(x, edges, loops, batch, learn)
        log_odds = log_odds.clone()  # an ordinary tensor again
        if caches:
            self._kept = edges.index.clone(), log_odds
        return log_odds

    def _log_odds(
        self, x: OptPairTensor, edges: Edges, loops: OptTensor, batch: OptBatch, learn: bool
    ) -> Tensor:
        graph = graph_of_edges(edges, batch)
        source_batch, target_batch = batch if isinstance(batch, tuple | list) else (batch, batch)
        dtype = torch.promote_types(x[0].dtype, torch.float32)
        source_x = target_x = unit_rows(x[0].detach().to(dtype), source_batch)
        if x[1] is None:
            target_x = source_x.new_zeros(edges.num_targets, 1)
        elif x[1] is not x[0]:
            target_x = unit_rows(x[1].detach().to(dtype), target_batch)
        ignored = repeated_edges(edges, source_x)  # an edge would agree with its own copy
        ignored = ignored if loops is None else ignored | loops
        tables = neighbor_tables(source_x, target_x, edges, ignored)

        index, ignored, graph = to_arrays(edges.index, ignored, graph)
        xp = namespace(index)
        sample, partner, valid = sample_pairs(index, ignored, graph, SAMPLE_SIZE)
        first = take(index, sample)
        second = take(index, partner)
        if x[1] is x[0]:
            valid = xp.stack([valid[0], valid[1] & (first[0] != second[1])])
        of_edges, of_pairs = to_arrays(
            pair_cosines(tables, edges.index, edges.index),
            pair_cosines(tables, to_tensor(first), to_tensor(second)),
        )
        if self.symmetric:
            of_edges = _both_ways(of_edges)
            of_pairs = _both_ways(of_pairs)
        samples = xp.stack([take(of_edges, sample), of_pairs])
        valid = cast(valid, like=samples)
        return to_tensor(self.calibration(of_edges, samples, valid, pooled=batch is not None, learn=learn))

    def _load_from_state_dict(self, *arguments: Any) -> None:
        self._kept = None  # it came from other running statistics
        super()._load_from_state_dict(*arguments)


def _both_ways(cosines: Array) -> Array:
    xp = namespace(cosines)
    across = (cosines[0] + cosines[1]) / 2
    return xp.stack([across, xp.zeros_like(across), cosines[2], cosines[3]])


def graph_of_edges(edges: Edges, batch: OptBatch) -> OptTensor:
    """``[E]``: each edge's graph, from each node's."""
    if batch is None:
        return None
    source_batch, target_batch = batch if isinstance(batch, tuple | list) else (batch, batch)
    if source_batch.shape != (edges.num_sources,) or target_batch.shape != (edges.num_targets,):
        raise ValueError("'batch' needs one entry for each node. For a bipartite graph, give a pair")
    return source_batch.index_select(0, edges.source)
