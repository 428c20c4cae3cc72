"""The graph convolution that prunes its own edges."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import Linear, MessagePassing
from torch_geometric.typing import Adj, EdgeType, OptPairTensor, OptTensor, Size, SparseTensor
from torch_geometric.utils import scatter, spmm

from lotnext_pyg.nn.edge_mlp import edge_mlp
from lotnext_pyg.nn.edges import Edges, is_eager, read_edges
from lotnext_pyg.nn.gather_sum import gather_sum
from lotnext_pyg.nn.pruning import FALLBACKS, keep_mask

_ESTIMATOR_SLOPE = 0.4  # below 1, weight decay can hold the scorer back from memorising the labels
_EDGE_LOSS_MARGIN = 0.3  # an edge that looks just like a random pair stays above a threshold of 0.5
_FUSED_VALUES = 1 << 20  # from this many message values on, sorting the edges costs less than holding them


class LongTailDenoiseConv(MessagePassing):
    r"""The denoising graph convolution of LoTNext (Eq. 6-8): score each edge, prune, then run a GCN.

    .. math::
        A_{ji} &= \sigma(\mathbf{w}^\top \mathrm{LeakyReLU}(\mathbf{W}_A [\mathbf{x}_j \Vert \mathbf{x}_i] + \mathbf{b}_A) + b)

        \tilde e_{ji} &= e_{ji} \cdot \mathbf{1}[A_{ji} \ge \delta \text{, or the best edge of } j \text{ or of } i]

        \mathbf{x}'_i &= \frac{\mathbf{W} \mathbf{x}_i}{d_i} + \sum_j \frac{\tilde e_{ji}}{\sqrt{d_j d_i}} \mathbf{W} \mathbf{x}_j + \mathbf{b}

    Here :math:`d` is 1 plus the weight of the kept edges out of :math:`j`, or into :math:`i`. The forward
    pass is exactly this. The gradient passes straight through the indicator, and not through the degrees.

    Args:
        in_channels: The width of the input, or ``-1`` to take it from the first call. A pair gives the
            source and target nodes their own widths, and their own :math:`\mathbf{W}`.
        out_channels: The width of the output.
        hidden_channels: The width of the scoring MLP.
        threshold: :math:`\delta`, in [0, 1]. At 0 nothing is pruned.
        root_weight: If ``False``, leave out the self term, and the 1 in the degrees.
        fallback: Which nodes keep their best edge: ``"both"``, ``"source"`` or ``"destination"``.
        symmetric: Give both directions of an edge one score, so that an undirected graph stays so.
        bias: If ``False``, leave out :math:`\mathbf{b}`.
        validate: If ``False``, skip the checks on index and weight values, which make a GPU wait.
        **kwargs: Arguments of :class:`~torch_geometric.nn.conv.MessagePassing`.

    Shapes:
        - **input:** ``x`` as ``[N, F_in]``, or as a pair ``[N_source, F_source]``, ``[N_target, F_target]``;
          ``edge_index`` as ``[2, E]`` or a transposed sparse matrix; ``edge_weight`` as ``[E]``.
        - **output:** ``[N_target, F_out]``.

    >>> conv = LongTailDenoiseConv((8, 4), 32)
    >>> conv((torch.randn(3, 8), torch.randn(5, 4)), torch.tensor([[0, 1, 2], [4, 4, 0]])).shape
    torch.Size([5, 32])
    """  # noqa: E501

    SUPPORTS_FUSED_EDGE_INDEX = True

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        *,
        hidden_channels: int = 32,
        threshold: float = 0.5,
        root_weight: bool = True,
        fallback: str = "both",
        symmetric: bool = False,
        bias: bool = True,
        validate: bool = True,
        **kwargs: Any,
    ) -> None:
        kwargs.setdefault("aggr", "add")
        super().__init__(**kwargs)
        if not 0 <= threshold <= 1:
            raise ValueError(f"'threshold' must lie in [0, 1], got {threshold}")
        if fallback not in FALLBACKS:
            raise ValueError(f"'fallback' must be one of {FALLBACKS}, got {fallback!r}")
        if symmetric and fallback != "both":
            raise ValueError("symmetric=True needs fallback='both': a one-sided fallback is not symmetric")
        self.in_channels, self.out_channels, self.threshold = in_channels, out_channels, threshold
        self.root_weight, self.fallback, self.symmetric, self.validate = (
            root_weight,
            fallback,
            symmetric,
            validate,
        )

        source, target = (in_channels, in_channels) if isinstance(in_channels, int) else in_channels
        self.score_source = Linear(source, hidden_channels)
        self.score_target = Linear(target, hidden_channels, bias=False)
        self.score_out = Linear(hidden_channels, 1)
        # Not Glorot: from larger random weights, the first gradients teach the scorer noise.
        self.lin = Linear(source, out_channels, bias=False)
        self.lin_root = None
        if root_weight and not isinstance(in_channels, int):
            self.lin_root = Linear(target, out_channels, bias=False)
        self.bias = torch.nn.Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for layer in (self.score_source, self.score_target, self.score_out, self.lin, self.lin_root):
            if layer is not None:
                layer.reset_parameters()
        torch.nn.init.ones_(self.score_out.bias)  # start by keeping nearly every edge
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    def forward(
        self,
        x: Tensor | OptPairTensor,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        size: Size = None,
        return_attention_weights: bool | None = None,
        targets: OptTensor = None,
    ) -> Tensor | tuple[Tensor, tuple[Adj, Tensor]]:
        """With ``return_attention_weights``, also ``(edge_index, alpha)``: each kept edge's score, else 0.

        With ``targets``, only those rows of the output. The whole graph is still pruned, but the rest of the
        work, and all of the backward pass, is done for their edges alone.
        """
        if targets is not None and return_attention_weights:
            raise ValueError("'targets' cannot go with 'return_attention_weights': call edge_scores")
        x, edges = self._read(x, edge_index, edge_weight, size)
        may_wait = self.validate or x[0].device.type == "cpu"  # sorting reads values
        large = self._may_fuse() and may_wait and len(edges.source) * self.out_channels >= _FUSED_VALUES
        order = edges.sort_by_target() if large or targets is not None else None
        with nullcontext() if targets is None else torch.no_grad():
            score, keep = self._score(x, edges)
        kept = keep.to(score.dtype) if edges.weight is None else edges.weight.detach().to(score.dtype) * keep
        out_degree = scatter(kept, edges.source, dim_size=edges.num_sources) + self.root_weight
        if targets is not None:
            if len(targets) and not 0 <= targets.min() <= targets.max() < edges.num_targets:
                raise IndexError(f"'targets' must lie in [0, {edges.num_targets})")
            edges, positions = edges.into(targets)
            x, edge_index = (x[0], None if x[1] is None else x[1].index_select(0, targets)), edges.index
            score, keep = self._logits(x, edges).sigmoid(), keep.index_select(0, positions)
        weight = keep + _ESTIMATOR_SLOPE * (score - score.detach())
        if edges.weight is not None:
            weight = weight * edges.weight.to(weight.dtype)
        in_degree = scatter(weight.detach(), edges.target, dim_size=edges.num_targets) + self.root_weight
        out_scale, in_scale = (
            degree.rsqrt().masked_fill(degree == 0, 0) for degree in (out_degree, in_degree)
        )
        weight = weight * (out_scale.index_select(0, edges.source) * in_scale.index_select(0, edges.target))

        projected = self.lin(x[0])
        adj, size = self._adjacency(edge_index, edges, weight, large)
        # propagate_type: (x: Tensor, edge_weight: Tensor)
        out = self.propagate(adj, x=projected.to(weight.dtype), edge_weight=weight, size=size)
        if self.root_weight and x[1] is not None:
            own = projected if self.lin_root is None and x[1] is x[0] else (self.lin_root or self.lin)(x[1])
            out = (own * in_degree.reciprocal()[:, None]).add_(out)
            out = out if self.bias is None else out.add_(self.bias)  # in place, as this tensor is ours alone
        elif self.bias is not None:
            out = out + self.bias
        if not return_attention_weights:
            return out.to(projected.dtype)
        alpha = score * keep
        return out.to(projected.dtype), (
            edge_index,
            alpha if order is None else alpha.scatter(0, order, alpha),
        )

    def edge_scores(
        self, x: Tensor | OptPairTensor, edge_index: Adj, size: Size = None
    ) -> tuple[Tensor, Tensor]:
        """Every edge's score :math:`A_{ji}`, and whether it is kept: two ``[E]`` tensors."""
        return self._score(*self._read(x, edge_index, None, size))

    def edge_loss(self, x: Tensor | OptPairTensor, edge_index: Adj, size: Size = None) -> Tensor:
        """A loss to add to your own. It teaches the scorer to tell edges from randomly rewired ones.

        It needs no labels, and trains only the scorer.
        """
        (x_source, x_target), edges = self._read(x, edge_index, None, size)
        x = x_source.detach(), None if x_target is None else x_target.detach()
        shuffled = edges.target[torch.randperm(len(edges.target), device=edges.target.device)]
        rewired = replace(edges, index=torch.stack([edges.source, shuffled]))
        real, random = (self._logits(x, pairs) - _EDGE_LOSS_MARGIN for pairs in (edges, rewired))
        return (F.softplus(-real) + F.softplus(random)).sum() / max(1, len(real))

    @torch.no_grad()
    def prune(
        self,
        data: Data | HeteroData,
        edge_type: EdgeType | None = None,
        x: Tensor | OptPairTensor | None = None,
    ) -> Data | HeteroData:
        """A shallow copy of ``data`` with only the kept edges, and their attributes.

        ``edge_type`` may be left out if there is only one. ``x`` defaults to the graph's own features.
        """
        if isinstance(data, Data):
            return data.edge_subgraph(self.edge_scores(data.x if x is None else x, data.edge_index)[1])
        if edge_type is None and len(data.edge_types) != 1:
            raise ValueError(f"Choose an 'edge_type' from {data.edge_types}")
        source, _, target = edge_type = edge_type or data.edge_types[0]
        if x is None:
            x = (
                (data[source].x, data[target].x)
                if self.flow == "source_to_target"
                else (data[target].x, data[source].x)
            )
        return data.edge_subgraph({edge_type: self.edge_scores(x, data[edge_type].edge_index)[1]})

    def _read(
        self, x: Tensor | OptPairTensor, edge_index: Adj, edge_weight: OptTensor, size: Size
    ) -> tuple[OptPairTensor, Edges]:
        x = (x, x) if isinstance(x, Tensor) else x
        if any(side is not None and side.dim() != 2 for side in x):
            raise ValueError("Expected 'x' of shape [nodes, channels]")
        if x[1] is not None and isinstance(self.in_channels, int) and x[0].size(1) != x[1].size(1):
            raise ValueError(
                "The two sides of 'x' differ in width: give 'in_channels' as a pair, like (-1, -1)"
            )
        edges = read_edges(edge_index, edge_weight, size, x, self.flow == "target_to_source")
        if self.symmetric and (x[1] is None or x[0].size(1) != x[1].size(1)):
            raise ValueError("symmetric=True needs the same kind of features at both ends of an edge")
        if self.validate and is_eager():
            edges.check_values()
        return x, edges

    def _score(self, x: OptPairTensor, edges: Edges) -> tuple[Tensor, Tensor]:
        logit = self._logits(x, edges)
        score = logit.sigmoid()
        return score, keep_mask(score >= self.threshold, logit.detach(), edges, self.fallback)

    def _logits(self, x: OptPairTensor, edges: Edges) -> Tensor:
        logit = self._directed_logits(x[0], x[1], edges.index, edges.num_targets)
        if self.symmetric:
            logit = (logit + self._directed_logits(x[1], x[0], edges.index.flip(0), edges.num_sources)) / 2
        return logit

    def _directed_logits(self, start: Tensor, end: OptTensor, edge_index: Tensor, num_ends: int) -> Tensor:
        # In half precision, scores would tie at 1 and degrees would stop counting.
        stored = self.score_out.weight.dtype
        with torch.autocast("cpu" if start.is_meta else start.device.type, enabled=False):
            left = self.score_source(start.to(stored)).to(torch.promote_types(stored, torch.float32))
            right = (
                left.new_zeros(num_ends, left.size(1)) if end is None else self.score_target(end.to(stored))
            )
            # edge_updater_type: (left: Tensor, right: Tensor)
            return self.edge_updater(edge_index, left=left, right=right.to(left.dtype))

    def edge_update(self, edge_index: Tensor, left: Tensor, right: Tensor) -> Tensor:
        weight, bias = self.score_out.weight[0].to(left.dtype), self.score_out.bias
        return edge_mlp((left, right), weight, edge_index[0], edge_index[1]) + bias

    def _adjacency(self, given: Adj, edges: Edges, weight: Tensor, large: bool) -> tuple[Adj, Size]:
        """What to propagate over. PyG fuses the sum for a SparseTensor or a sorted EdgeIndex."""
        size = edges.num_sources, edges.num_targets
        if isinstance(given, SparseTensor) and self._may_fuse():
            return given.set_value(weight, layout="coo").sparse_resize(size[::-1]), size
        if self.flow == "target_to_source":
            return edges.index.flip(0), size[::-1]
        return EdgeIndex(edges.index, sparse_size=size, sort_order="col") if large else edges.index, size

    def _may_fuse(self) -> bool:
        """Whether the sum may skip ``message``: nothing is watching it, and no subclass has changed it."""
        return (
            is_eager()
            and self.fuse
            and self.aggr in ("add", "sum")
            and self.flow == "source_to_target"
            and not (self.explain or self._message_forward_hooks or self._message_forward_pre_hooks)
            and type(self).message is LongTailDenoiseConv.message
            and type(self).aggregate is MessagePassing.aggregate
        )

    def message(self, x_j: Tensor, edge_weight: Tensor) -> Tensor:
        return edge_weight[:, None] * x_j

    def message_and_aggregate(self, adj_t: Adj, x: Tensor, edge_weight: Tensor) -> Tensor:
        if isinstance(adj_t, SparseTensor):
            return spmm(adj_t, x)
        source, target = adj_t.as_tensor()
        return gather_sum(x, edge_weight, source, target, adj_t.num_cols)
