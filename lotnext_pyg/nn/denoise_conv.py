"""The graph convolution that prunes its own edges."""

import warnings
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Proxy
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import Linear, MessagePassing
from torch_geometric.nn.aggr import MultiAggregation
from torch_geometric.typing import Adj, EdgeType, OptPairTensor, OptTensor, Size, SparseTensor
from torch_geometric.utils import spmm

from lotnext_pyg.nn.agreement_scorer import AgreementScorer, OptBatch, graph_of_edges
from lotnext_pyg.nn.edge_mlp import NEGATIVE_SLOPE, edge_mlp
from lotnext_pyg.nn.edges import is_eager, without_autocast
from lotnext_pyg.nn.gather_sum import gather_sum, sums_any_order
from lotnext_pyg.nn.graph_input import Graph, may_wait, read_graph
from lotnext_pyg.nn.normalization import degrees, inverse_root, self_weights
from lotnext_pyg.nn.pruning import FALLBACKS, keep_mask
from lotnext_pyg.nn.rewiring import rewired_targets
from lotnext_pyg.nn.subgraph import with_edges

SCORERS = ("agreement", "mlp")
_ESTIMATOR_SLOPE = 0.4  # below 1, weight decay can hold the scorer back from memorising the labels
_EDGE_LOSS_MARGIN = 0.3  # an edge that looks just like a random pair stays above a threshold of 0.5
_VETO_SCALE = 4  # `edge_loss` teaches logits this much larger, so that they can outweigh the agreement
_LARGEST_INPUT = 2.0  # the root mean square of a node's features, past which the MLP reads them scaled down
_FUSED_VALUES = 1 << 20  # from this many message values on, sorting the edges costs less than holding them


class LongTailDenoiseConv(MessagePassing):
    r"""The denoising graph convolution of `"Taming the Long Tail in Human Mobility Prediction"
    <https://openreview.net/forum?id=wT2TIfHKp8>`_ (Eq. 6-8): score each edge, prune, then run a GCN.

    .. math::
        m_{ji} &= \sigma(\mathbf{w}^\top \mathrm{LeakyReLU}(\mathbf{W}_A [\mathbf{x}_j \Vert \mathbf{x}_i \Vert \mathbf{a}_{ji}] + \mathbf{b}_A) + b)

        A_{ji} &= \sigma(g_{ji} + \log m_{ji})

        \tilde e_{ji} &= e_{ji} \cdot \mathbf{1}[A_{ji} \ge \delta \text{, or the best edge of } j \text{ or of } i]

        \mathbf{x}'_i &= \frac{\mathbf{W} \mathbf{x}_i}{d_i} + \sum_j \frac{\tilde e_{ji}}{\sqrt{d_j d_i}} \mathbf{W} \mathbf{x}_j + \mathbf{b}

    Here :math:`g` is the log odds that the edge is real, from how much better its ends and their
    neighbourhoods agree than random pairs do. It needs no training. Beside it, the MLP reads large features
    scaled down. :math:`d` is 1 plus the weight of the kept edges out of :math:`j`, or into :math:`i`.
    A self-loop of the graph stands in for that 1, and is never pruned.
    The forward pass is exactly this. The gradient passes straight through the indicator, and not through
    :math:`g` or the degrees.

    Args:
        in_channels: The width of the input, or ``-1`` to take it from the first call. A pair gives the
            source and target nodes their own widths, and their own :math:`\mathbf{W}`.
        out_channels: The width of the output.
        hidden_channels: The width of the scoring MLP.
        threshold: :math:`\delta`, in [0, 1]. At 0 nothing is pruned.
        scorer: ``"agreement"``, or ``"mlp"`` for Eq. 6 as printed, :math:`A = m`.
        edge_dim: The width of ``edge_attr``, :math:`\mathbf{a}`, if the MLP is to read it.
        cached: Keep :math:`g` for as long as the edges stay the same. It is for fixed features.
        root_weight: If ``False``, leave out the self term, and the 1 in the degrees.
        fallback: Which nodes keep their best edge: ``"both"``, ``"source"`` or ``"destination"``.
        symmetric: Give both directions of an edge one score, so that an undirected graph stays so.
        bias: If ``False``, leave out :math:`\mathbf{b}`.
        validate: If ``False``, skip the checks on index and weight values, which make a GPU wait.
        **kwargs: Arguments of :class:`~torch_geometric.nn.conv.MessagePassing`. With ``aggr="mean"``, the output
            is the self term plus the weighted mean over the kept edges, as in ``SAGEConv``: no source's degree
            counts, which suits sampled batches. Any other aggregation, or a list, takes that mean's place.

    Shapes:
        - **input:** ``x`` as ``[N, F_in]``, or as a pair ``[N_source, F_source]``, ``[N_target, F_target]``;
          ``edge_index`` as ``[2, E]`` or a transposed sparse matrix; ``edge_weight`` as ``[E]``;
          ``edge_attr`` as ``[E, edge_dim]``; ``batch`` as ``[N]``, or as a pair.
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
        scorer: str = "agreement",
        edge_dim: int | None = None,
        cached: bool = False,
        root_weight: bool = True,
        fallback: str = "both",
        symmetric: bool = False,
        bias: bool = True,
        validate: bool = True,
        **kwargs: Any,
    ) -> None:
        aggr = kwargs.pop("aggr", "add")
        # The mean is a sum under weights that add up to 1, so that pruned edges do not count in it.
        super().__init__(aggr="add" if aggr == "mean" else aggr, **kwargs)
        self._sums = aggr in ("add", "sum", "mean")
        if aggr == "mean":
            self.aggr = aggr
        if scorer not in SCORERS:
            raise ValueError(f"'scorer' must be one of {SCORERS}, got {scorer!r}")
        if not 0 <= threshold <= 1:
            raise ValueError(f"'threshold' must lie in [0, 1], got {threshold}")
        if fallback not in FALLBACKS:
            raise ValueError(f"'fallback' must be one of {FALLBACKS}, got {fallback!r}")
        if symmetric and fallback != "both":
            raise ValueError("symmetric=True needs fallback='both': a one-sided fallback is not symmetric")
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.threshold = threshold
        self.edge_dim = edge_dim
        self.root_weight = root_weight
        self.fallback = fallback
        self.symmetric = symmetric
        self.validate = validate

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
        self.score_edge = None if edge_dim is None else Linear(edge_dim, hidden_channels, bias=False)
        self.lin_aggr = None
        if isinstance(self.aggr_module, MultiAggregation):
            self.lin_aggr = Linear(self.aggr_module.get_out_channels(out_channels), out_channels, bias=False)
        self.cached = cached
        self._may_agree = scorer == "agreement"
        self.agreement = self._new_agreement() if self._may_agree else None
        self.reset_parameters()

    def _new_agreement(self) -> AgreementScorer:
        return AgreementScorer(self.symmetric, self.cached, trusts_mlp=self.edge_dim is not None)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for layer in self.children():
            if isinstance(layer, Linear | AgreementScorer):
                layer.reset_parameters()
        torch.nn.init.ones_(self.score_out.bias)  # start by keeping nearly every edge
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    @property
    def scorer(self) -> str:
        """``"agreement"`` or ``"mlp"``."""
        return "mlp" if self.agreement is None else "agreement"

    @property
    def noise_share(self) -> float | None:
        """The share of the last graph's edges that look like random pairs; ``None`` for the scorer ``"mlp"``.

        It is 0 where the features cannot tell. For small graphs and batches, it is that of the running
        statistics.
        """
        return None if self.agreement is None else float(self.agreement.calibration.noise_share)

    def forward(
        self,
        x: Tensor | OptPairTensor,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        size: Size = None,
        return_attention_weights: bool | None = None,
        targets: OptTensor = None,
        edge_attr: OptTensor = None,
        batch: OptBatch = None,
        return_edge_loss: bool = False,
    ) -> Tensor | tuple[Tensor, tuple[Adj, Tensor]]:
        """Prune the edges, and aggregate over the rest.

        Args:
            x: The nodes' features, or a pair of the sources' and the targets'.
            edge_index: The edges.
            edge_weight: Their weights, none negative.
            size: The numbers of sources and targets.
            return_attention_weights: Also return ``(edge_index, alpha)``: each kept edge's score, else 0.
            targets: Return only these rows of the output. The whole graph is still pruned, but the rest of
                the work, and all of the backward pass, is done for their edges alone.
            edge_attr: The edges' features, if ``edge_dim`` was given.
            batch: Each node's graph, if there are several.
            return_edge_loss: Return ``edge_loss`` in place of the output.
        """
        if targets is not None and return_attention_weights:
            raise ValueError("'targets' cannot go with 'return_attention_weights': call edge_scores")
        graph = self._read(x, edge_index, edge_weight, size, edge_attr)
        if return_edge_loss:
            return self._edge_loss(graph, batch)
        self._add_agreement(graph, batch, learn=True)
        fused, needs_order = self._plan(graph)
        order = graph.edges.sort_by_target() if needs_order or targets is not None else None
        if order is not None:
            graph = graph.taking(graph.edges, order)
        with nullcontext() if targets is None else torch.no_grad():
            score, keep = self._score(graph)

        own_weight, out_degree = self._degrees_before_cut(graph, keep, score.dtype)
        if targets is not None:
            if len(targets) and not 0 <= targets.min() <= targets.max() < graph.edges.num_targets:
                raise IndexError(f"'targets' must lie in [0, {graph.edges.num_targets})")
            edges, positions = graph.edges.into(targets)
            graph = graph.taking(edges, positions)
            edge_index = edges.index
            graph.x = graph.x[0], None if graph.x[1] is None else graph.x[1].index_select(0, targets)
            score = self._logits(graph).sigmoid()
            keep = keep[positions]
            own_weight = own_weight[targets]

        edges = graph.edges
        weight = self._weighted(graph, keep + _ESTIMATOR_SLOPE * (score - score.detach()))
        if out_degree is not None:
            in_scale = inverse_root(degrees(weight, edges.target, own_weight))
            out_scale = inverse_root(out_degree)
            weight = weight * (
                out_scale.index_select(0, edges.source) * in_scale.index_select(0, edges.target)
            )
            own_weight = own_weight * in_scale.square()
        elif self._sums:
            in_scale = inverse_root(degrees(weight, edges.target, torch.zeros_like(own_weight)))
            weight = weight * in_scale.square().index_select(0, edges.target)

        projected = self.lin(graph.x[0])
        out = self._gather(edge_index, graph, projected.to(weight.dtype), weight, keep, fused)
        if self.root_weight and graph.x[1] is not None:
            shared = self.lin_root is None and graph.x[1] is graph.x[0]
            own = projected if shared else (self.lin_root or self.lin)(graph.x[1])
            out = (own * own_weight[:, None]).add_(out)
            out = out if self.bias is None else out.add_(self.bias)  # in place, as this tensor is ours alone
        elif self.bias is not None:
            out = out + self.bias
        if not return_attention_weights:
            return out.to(projected.dtype)
        alpha = score * keep
        alpha = alpha if order is None else alpha.scatter(0, order, alpha)
        return out.to(projected.dtype), (edge_index, alpha)

    def edge_scores(
        self,
        x: Tensor | OptPairTensor,
        edge_index: Adj,
        size: Size = None,
        edge_attr: OptTensor = None,
        batch: OptBatch = None,
    ) -> tuple[Tensor, Tensor]:
        """Every edge's score :math:`A_{ji}`, and whether it is kept: two ``[E]`` tensors.

        The arguments are those of ``forward``.
        """
        graph = self._read(x, edge_index, None, size, edge_attr)
        self._add_agreement(graph, batch, learn=False)
        return self._score(graph)

    def edge_loss(
        self,
        x: Tensor | OptPairTensor,
        edge_index: Adj,
        edge_weight: OptTensor | Size = None,
        size: Size = None,
        edge_attr: OptTensor = None,
        batch: OptBatch = None,
    ) -> Tensor:
        """A loss to add to your own. It teaches the MLP to tell edges from randomly rewired ones.

        It needs no labels, and trains only the MLP. The arguments are those of ``forward``, and an edge
        counts by its weight. Under ``to_hetero`` the result is a dictionary, by the targets' node type.
        """
        if isinstance(edge_weight, tuple | list):
            edge_weight, size = None, edge_weight
        if isinstance(x, Proxy):  # `to_hetero` copies a call of the layer for each edge type, but no method
            return self(
                x, edge_index, edge_weight, size, edge_attr=edge_attr, batch=batch, return_edge_loss=True
            )
        return self._edge_loss(self._read(x, edge_index, edge_weight, size, edge_attr), batch)

    @torch.no_grad()
    def prune(
        self,
        data: Data | HeteroData,
        edge_type: EdgeType | None = None,
        x: Tensor | OptPairTensor | None = None,
    ) -> Data | HeteroData:
        """A shallow copy of ``data`` with only the kept edges, and their attributes.

        Args:
            data: A graph, or a ``Batch`` of them. With ``edge_dim``, its ``edge_attr`` is read.
            edge_type: The edges to prune. It may be left out if there is only one type.
            x: By default, the graph's own features.
        """
        if isinstance(data, Data):
            edge_type = None
            edges = data
            ends = [data, data]
        elif edge_type is None and len(data.edge_types) != 1:
            raise ValueError(f"Choose an 'edge_type' from {data.edge_types}")
        else:
            edges = data[edge_type or data.edge_types[0]]
            source, _, target = edge_type = edges._key
            ends = [data[source], data[target]]
        if "edge_index" not in edges or (x is None and any("x" not in end for end in ends)):
            raise ValueError("prune needs a graph with an 'edge_index', and its own 'x' unless you give one")
        first, second = ends if self.flow == "source_to_target" else reversed(ends)
        _, keep = self.edge_scores(
            (first.x, second.x) if x is None else x,
            edges.edge_index,
            edge_attr=None if self.score_edge is None else edges.get("edge_attr"),
            batch=(first.batch, second.batch) if "batch" in first else None,
        )
        return with_edges(data, edge_type, keep)

    def _read(
        self, x: Tensor | OptPairTensor, edge_index: Adj, weight: OptTensor, size: Size, attr: OptTensor
    ) -> Graph:
        return read_graph(
            x,
            edge_index,
            weight,
            size,
            attr,
            in_channels=self.in_channels,
            edge_dim=self.edge_dim,
            flow=self.flow,
            symmetric=self.symmetric,
            validate=self.validate,
        )

    def _add_agreement(self, graph: Graph, batch: OptBatch, learn: bool) -> None:
        if self.agreement is None:
            return
        if not self.validate and is_eager() and graph.x[0].device.type == "cpu":
            replace(graph.edges, weight=None).check_values()  # its kernels do not
        graph.log_odds = self.agreement(graph.x, graph.edges, graph.loops, batch, learn)

    def _score(self, graph: Graph) -> tuple[Tensor, Tensor]:
        logit = self._logits(graph)
        score = logit.sigmoid()
        order = logit.detach()
        if self._self_term_loops(graph) is not None:  # they stay, and are no node's best edge
            score = score.masked_fill(graph.loops, 1)
            order = order.masked_fill(graph.loops, -torch.inf)
        return score, keep_mask(score >= self.threshold, order, graph.edges, self.fallback)

    def _logits(self, graph: Graph) -> Tensor:
        logit = self._mlp_logits(graph)
        # The MLP may only lower the odds: the task's gradient pushes it up, until no edge is pruned.
        return logit if graph.log_odds is None else F.logsigmoid(logit) + graph.log_odds

    def _mlp_logits(self, graph: Graph) -> Tensor:
        source_x, target_x = graph.x
        edges = graph.edges
        logit = self._directed_logits(source_x, target_x, edges.index, edges.num_targets, graph.attr)
        if not self.symmetric:
            return logit
        reverse = self._directed_logits(
            target_x, source_x, edges.index.flip(0), edges.num_sources, graph.attr
        )
        return (logit + reverse) / 2

    def _directed_logits(
        self, start: Tensor, end: OptTensor, edge_index: Tensor, num_ends: int, attr: OptTensor
    ) -> Tensor:
        # In half precision, scores would tie at 1 and degrees would stop counting.
        stored = self.score_out.weight.dtype
        with without_autocast(start):
            left = self.score_source(start.to(stored)).to(torch.promote_types(stored, torch.float32))
            right = (
                left.new_zeros(num_ends, left.size(1)) if end is None else self.score_target(end.to(stored))
            )
            if self.agreement is not None:  # or features in the hundreds would veto edges at random
                scale = _input_scale(start)
                left = left * scale
                right = right if end is None else right * (scale if end is start else _input_scale(end))
            middle = None if attr is None else self.score_edge(attr.to(stored))  # type: ignore[misc]
            # edge_updater_type: (left: Tensor, right: Tensor, middle: OptTensor)
            return self.edge_updater(edge_index, left=left, right=right.to(left.dtype), middle=middle)

    def edge_update(self, edge_index: Tensor, left: Tensor, right: Tensor, middle: OptTensor) -> Tensor:
        weight = self.score_out.weight[0].to(left.dtype)
        bias = self.score_out.bias
        if middle is None:
            return edge_mlp((left, right), weight, edge_index[0], edge_index[1]) + bias
        hidden = left.index_select(0, edge_index[0]) + right.index_select(0, edge_index[1]) + middle
        return (F.leaky_relu(hidden, NEGATIVE_SLOPE) * weight).sum(1) + bias

    def _edge_loss(self, graph: Graph, batch: OptBatch) -> Tensor:
        edges = graph.edges
        graph.x = graph.x[0].detach(), None if graph.x[1] is None else graph.x[1].detach()
        graph.attr = None if graph.attr is None else graph.attr.detach()
        shuffled = rewired_targets(edges.index, graph_of_edges(edges, batch))
        rewired = replace(graph, edges=replace(edges, index=torch.stack([edges.source, shuffled])))
        scale = 1 if self.agreement is None else _VETO_SCALE
        real, random = (self._mlp_logits(pairs) / scale - _EDGE_LOSS_MARGIN for pairs in (graph, rewired))
        weight = self._weighted(graph, torch.ones_like(real)).detach()
        return (weight * (F.softplus(-real) + F.softplus(random))).sum() / weight.sum().clamp(min=1e-12)

    def _self_term_loops(self, graph: Graph) -> OptTensor:
        return graph.loops if self.root_weight else None

    def _weighted(self, graph: Graph, values: Tensor) -> Tensor:
        """``values`` times the edges' weights, and 0 for the loops that the self term stands for."""
        if graph.edges.weight is not None:
            values = values * graph.edges.weight.to(values.dtype)
        loops = self._self_term_loops(graph)
        return values if loops is None else values.masked_fill(loops, 0)

    def _degrees_before_cut(self, graph: Graph, keep: Tensor, dtype: torch.dtype) -> tuple[Tensor, OptTensor]:
        """Each target's own weight, and for a GCN each source's degree. ``targets`` must not change them."""
        edges = graph.edges
        own_weight = self_weights(edges, graph.loops, dtype) * self.root_weight
        if self.aggr not in ("add", "sum"):
            return own_weight, None
        start = (
            own_weight
            if graph.x[1] is graph.x[0]
            else own_weight.new_full((edges.num_sources,), self.root_weight)
        )
        return own_weight, degrees(self._weighted(graph, keep.to(dtype)), edges.source, start)

    def _plan(self, graph: Graph) -> tuple[bool, bool]:
        """Whether to sum with no tensor of messages, and whether the edges must be sorted for that."""
        count = graph.edges.index.size(1)
        if not (self._may_fuse() and may_wait(graph.x[0], self.validate)):
            return False, False
        if sums_any_order(self.score_out.weight, count):
            return True, False
        large = count * self.out_channels >= _FUSED_VALUES
        return large, large

    def _gather(
        self, given: Adj, graph: Graph, x: Tensor, weight: Tensor, keep: Tensor, fused: bool
    ) -> Tensor:
        edges = graph.edges
        adj = edges.index
        size = (edges.num_sources, edges.num_targets)
        if not self._sums:
            # A weight of 0 would still count in a maximum, so pruned edges lead to a spare node.
            loops = self._self_term_loops(graph)
            target = edges.target.where(keep if loops is None else keep & ~loops, edges.num_targets)
            target, order = target.sort(stable=True)  # some aggregations need it
            if self.explain:  # its mask is in the caller's order
                target = target.scatter(0, order, target)
                order = order.sort().values
            adj = torch.stack([edges.source[order], target])
            weight = weight[order]
            size = edges.num_sources, edges.num_targets + 1
        if fused:  # PyG fuses the sum for an EdgeIndex that is marked as sorted
            adj = EdgeIndex(adj, sparse_size=size, sort_order="col")
        elif isinstance(given, SparseTensor) and self._may_fuse():
            adj = given.set_value(weight, layout="coo").sparse_resize(size[::-1])
        elif self.flow == "target_to_source":
            adj = adj.flip(0)
            size = size[::-1]
        # propagate_type: (x: Tensor, edge_weight: Tensor)
        out = self.propagate(adj, x=x, edge_weight=weight, size=size)
        out = out if self._sums else out[: edges.num_targets]
        return out if self.lin_aggr is None else self.lin_aggr(out.to(self.lin_aggr.weight.dtype))

    def _may_fuse(self) -> bool:
        """Whether the sum may skip ``message``: nothing is watching it, and no subclass has changed it."""
        return (
            is_eager()
            and self.fuse
            and self._sums
            and self.flow == "source_to_target"
            and not (self.explain or self._message_forward_hooks or self._message_forward_pre_hooks)
            and type(self).message is LongTailDenoiseConv.message
            and type(self).aggregate is MessagePassing.aggregate
            and type(self).message_and_aggregate is LongTailDenoiseConv.message_and_aggregate
        )

    def message(self, x_j: Tensor, edge_weight: Tensor) -> Tensor:
        return edge_weight[:, None] * x_j

    def message_and_aggregate(self, adj_t: Adj, x: Tensor, edge_weight: Tensor) -> Tensor:
        if isinstance(adj_t, SparseTensor):
            return spmm(adj_t, x)
        source, target = adj_t.as_tensor()
        return gather_sum(x, edge_weight, source, target, adj_t.num_cols)

    def _load_from_state_dict(
        self, state: dict[str, Tensor], prefix: str, metadata: dict[str, Any], *arguments: Any
    ) -> None:
        """Take on the scorer that the weights were trained with: they give their outputs only with that."""
        has_agreement = any(key.startswith(f"{prefix}agreement.") for key in state)
        if has_agreement and self._may_agree and self.agreement is None:
            self.agreement = self._new_agreement().to(self.score_out.weight).train(self.training)
        elif f"{prefix}score_out.weight" in state and not has_agreement and self.agreement is not None:
            self.agreement = None
            if "version" not in metadata:  # it may be only the parameters of a layer that had one
                warnings.warn(
                    "These weights have no 'agreement' buffers, so this layer now uses scorer='mlp'. "
                    "To keep the default scorer, load a whole state_dict",
                    stacklevel=2,
                )
        super()._load_from_state_dict(state, prefix, metadata, *arguments)


def _input_scale(x: Tensor) -> Tensor:
    """``[N, 1]``: 1 for a row of ordinary size, and less for a larger one. It has no gradient."""
    dtype = torch.promote_types(x.dtype, torch.float32)
    length = torch.linalg.vector_norm(x.detach().to(dtype), dim=1, keepdim=True)
    longest = _LARGEST_INPUT * x.size(1) ** 0.5
    return longest / length.clamp(min=longest)
