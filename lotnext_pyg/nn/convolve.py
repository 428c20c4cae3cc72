"""Any PyG convolution on a weighted graph. Two of them have a shortcut for a few nodes' outputs."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import GCNConv, GINEConv, MessagePassing, NNConv

from lotnext_pyg.errors import InputError
from lotnext_pyg.nn.denoise_conv import LongTailDenoiseConv
from lotnext_pyg.nn.edges import Edges
from lotnext_pyg.nn.gather_sum import gather_sum


def convolve(
    conv: nn.Module, x: Tensor, edge_index: Tensor, weight: Tensor, targets: Tensor | None
) -> Tensor:
    """The output of ``conv``, which must be as wide as its input.

    Args:
        conv: It gets ``weight`` as ``edge_weight``, or else as ``edge_attr`` if it was built for that.
        x: ``[N, F]``
        edge_index: ``[2, E]``, sorted by target.
        weight: ``[E]``
        targets: The rows that are wanted, or ``None`` for all.
    """
    if targets is not None and is_plain_gcn(conv):
        edges, _ = Edges(edge_index, weight, len(x), len(x)).into(targets)
        out = conv.lin(gather_sum(x, edges.weight, edges.source, edges.target, len(targets)))  # type: ignore[operator]
        return _as_wide(conv, out if conv.bias is None else out + conv.bias, x)
    parameters = inspect.signature(conv.forward).parameters
    inputs = (x, x, edge_index) if "x_0" in parameters else (x, edge_index)
    out = _as_wide(conv, conv(*inputs, **_weight_argument(conv, parameters, weight)), x)
    return out if targets is None else out.index_select(0, targets)


def convolve_bipartite(
    conv: nn.Module, x: tuple[Tensor, Tensor], edge_index: Tensor, weight: Tensor, targets: Tensor | None
) -> Tensor:
    """As ``convolve``, from the nodes of ``x[0]`` to those of ``x[1]``, whose outputs it returns."""
    if targets is not None and is_plain_denoiser(conv):
        return _as_wide(conv, conv(x, edge_index, weight, targets=targets, **_as_attr(conv, weight)), x[1])
    if isinstance(conv, LongTailDenoiseConv):
        out = _as_wide(conv, conv(x, edge_index, weight, **_as_attr(conv, weight)), x[1])
    else:
        # As one undirected graph: many layers take no pair, and others would join user i to POI i as a loop.
        source = edge_index[0]
        target = edge_index[1] + len(x[0])
        back = source.argsort(stable=True)
        both_ways = torch.stack([torch.cat([target[back], source]), torch.cat([source[back], target])])
        out = convolve(conv, torch.cat(x), both_ways, torch.cat([weight[back], weight]), None)[len(x[0]) :]
    return out if targets is None else out.index_select(0, targets)


def is_plain_gcn(conv: nn.Module) -> bool:
    """Whether ``conv`` is a weighted sum and a linear map, and nothing more."""
    return (
        type(conv) is GCNConv and not conv.normalize and conv.aggr in ("add", "sum") and _is_untouched(conv)
    )


def is_plain_denoiser(conv: nn.Module) -> bool:
    """Whether this is the stock ``LongTailDenoiseConv``, which can compute some nodes alone."""
    return type(conv) is LongTailDenoiseConv and _is_untouched(conv)


def _is_untouched(conv: MessagePassing) -> bool:
    has_hooks = any(
        hooks for name, hooks in vars(conv).items() if "forward" in name and name.endswith("_hooks")
    )
    return conv.flow == "source_to_target" and not conv.explain and not has_hooks


def _weight_argument(conv: nn.Module, parameters: Any, weight: Tensor) -> dict[str, Tensor]:
    if "edge_weight" in parameters:
        return {"edge_weight": weight} | (_as_attr(conv, weight) if "edge_attr" in parameters else {})
    if "edge_attr" not in parameters:
        return {}
    # PyG's layers have several names for the width of an edge's features.
    reads_one = any(getattr(conv, name, None) == 1 for name in ("edge_dim", "in_edge_channels", "dim"))
    reads_one |= getattr(getattr(conv, "lin_edge", None), "in_channels", None) == 1
    needs_some = parameters["edge_attr"].default is inspect.Parameter.empty or isinstance(
        conv, GINEConv | NNConv
    )
    return {"edge_attr": weight[:, None]} if reads_one or needs_some else {}


def _as_attr(conv: nn.Module, weight: Tensor) -> dict[str, Tensor]:
    return {"edge_attr": weight[:, None]} if getattr(conv, "edge_dim", None) == 1 else {}


def _as_wide(conv: nn.Module, out: Tensor, x: Tensor) -> Tensor:
    if out.size(1) != x.size(1):
        raise InputError(f"{conv} gives {out.size(1)} channels, where the model needs {x.size(1)}")
    return out
