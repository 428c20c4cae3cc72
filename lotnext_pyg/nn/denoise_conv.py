"""The graph convolution that prunes its own edges."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import Linear, MessagePassing
from torch_geometric.typing import OptTensor, PairTensor, Size
from torch_geometric.utils import scatter

from lotnext_pyg.nn.edge_mlp import edge_mlp
from lotnext_pyg.nn.pruning import best_edges


class LongTailDenoiseConv(MessagePassing):
    r"""The denoising graph convolution of LoTNext (Eq. 6-8).

    An MLP gives each edge a score in (0, 1). Edges that score at least ``threshold`` are kept, and a node
    left with none keeps its best one. A GCN layer then runs on the kept edges.
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        *,
        hidden_channels: int = 32,
        threshold: float = 0.5,
        root_weight: bool = True,
        **kwargs: Any,
    ) -> None:
        kwargs.setdefault("aggr", "add")
        super().__init__(**kwargs)
        self.in_channels, self.out_channels, self.threshold = in_channels, out_channels, threshold
        source, target = (in_channels, in_channels) if isinstance(in_channels, int) else in_channels
        self.score_source = Linear(source, hidden_channels)
        self.score_target = Linear(target, hidden_channels, bias=False)
        self.score_out = Linear(hidden_channels, 1)
        self.lin = Linear(source, out_channels, bias=False, weight_initializer="glorot")
        self.lin_root = (
            Linear(target, out_channels, bias=False, weight_initializer="glorot") if root_weight else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for layer in (self.score_source, self.score_target, self.score_out, self.lin, self.lin_root):
            if layer is not None:
                layer.reset_parameters()
        torch.nn.init.ones_(self.score_out.bias)

    def forward(
        self,
        x: Tensor | PairTensor,
        edge_index: Tensor,
        edge_weight: OptTensor = None,
        size: Size = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        x = (x, x) if isinstance(x, Tensor) else x
        source, target = edge_index
        score, keep = self.edge_scores(x, edge_index)
        weight = keep + (score - score.detach())
        if edge_weight is not None:
            weight = weight * edge_weight
        loop = float(self.lin_root is not None)
        out_degree = scatter(weight.detach(), source, dim_size=len(x[0])) + loop
        in_degree = scatter(weight.detach(), target, dim_size=len(x[1])) + loop
        norm = (out_degree[source] * in_degree[target]).rsqrt().nan_to_num(posinf=0.0)
        # propagate_type: (x: Tensor, edge_weight: Tensor)
        out = self.propagate(
            edge_index, x=self.lin(x[0]), edge_weight=weight * norm, size=(len(x[0]), len(x[1]))
        )
        if self.lin_root is not None:
            out = out + self.lin_root(x[1]) / in_degree[:, None]
        return (out, (edge_index, score * keep)) if return_attention_weights else out

    def edge_scores(self, x: Tensor | PairTensor, edge_index: Tensor) -> tuple[Tensor, Tensor]:
        x = (x, x) if isinstance(x, Tensor) else x
        source, target = edge_index
        hidden = self.score_source(x[0]), self.score_target(x[1])
        logit = edge_mlp(hidden, self.score_out.weight[0], source, target) + self.score_out.bias
        score = logit.sigmoid()
        keep = score >= self.threshold
        keep = keep | best_edges(logit.detach(), source, target, len(x[0]), len(x[1]))
        return score, keep | best_edges(logit.detach(), target, source, len(x[1]), len(x[0]))

    def message(self, x_j: Tensor, edge_weight: Tensor) -> Tensor:
        return edge_weight[:, None] * x_j
