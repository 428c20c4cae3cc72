"""The part of an edge's score that needs no training."""

import torch
from torch import Tensor, nn
from torch_geometric.typing import OptPairTensor, OptTensor

from lotnext_pyg.nn.agreement import neighbor_tables, pair_cosines, unit_rows
from lotnext_pyg.nn.calibration import SAMPLE_SIZE, Calibration
from lotnext_pyg.nn.edges import Edges, is_eager
from lotnext_pyg.nn.rewiring import sample_pairs
from lotnext_pyg.ops.backends import is_transformed

OptBatch = Tensor | tuple[Tensor, Tensor] | None


class AgreementScorer(nn.Module):
    """Each edge's log odds of being real, from how much better its ends agree than random pairs do.

    Args:
        symmetric: Give both directions of an edge one score.
        cached: Keep the result for as long as the edges stay the same.
    """

    def __init__(self, symmetric: bool, cached: bool) -> None:
        super().__init__()
        self.symmetric = symmetric
        self.cached = cached
        self.calibration = Calibration()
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
        with untracked, torch.autocast("cpu" if x[0].is_meta else x[0].device.type, enabled=False):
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
        tables = neighbor_tables(source_x, target_x, edges, loops)

        sample, partner, valid = sample_pairs(edges.index, loops, graph, SAMPLE_SIZE)
        first, second = edges.index.index_select(1, sample), edges.index.index_select(1, partner)
        if x[1] is x[0]:
            valid = torch.stack([valid[0], valid[1] & (first[0] != second[1])])
        cosines = self._both_ways(pair_cosines(tables, edges.index, edges.index))
        samples = torch.stack(
            [cosines.index_select(0, sample), self._both_ways(pair_cosines(tables, first, second))]
        )
        return self.calibration(cosines, samples, valid.to(dtype), pooled=batch is not None, learn=learn)

    def _both_ways(self, cosines: Tensor) -> Tensor:
        if not self.symmetric:
            return cosines
        across = cosines[:, :2].mean(1, keepdim=True)
        return torch.cat([across, torch.zeros_like(across), cosines[:, 2:]], dim=1)


def graph_of_edges(edges: Edges, batch: OptBatch) -> OptTensor:
    """``[E]``: each edge's graph, from each node's."""
    if batch is None:
        return None
    source_batch, target_batch = batch if isinstance(batch, tuple | list) else (batch, batch)
    if source_batch.shape != (edges.num_sources,) or target_batch.shape != (edges.num_targets,):
        raise ValueError("'batch' needs one entry for each node. For a bipartite graph, give a pair")
    return source_batch.index_select(0, edges.source)
