"""The layer beside GATv2Conv and GCNConv, forward and backward, on unsorted random edges, ten to a node."""

from collections.abc import Callable

import torch
from measure import Targets, cost
from torch_geometric.nn import GATv2Conv, GCNConv

from lotnext_pyg import LongTailDenoiseConv


def prepare(layer: type, edges: int, width: int) -> Callable[[], object]:
    torch.manual_seed(0)
    x = torch.randn(edges // 10, width, requires_grad=True)
    edge_index = torch.randint(edges // 10, (2, edges))
    conv = layer(width, width)
    return lambda: torch.autograd.grad(conv(x, edge_index).square().sum(), [x, *conv.parameters()])


def run(targets: Targets) -> None:
    ours = {}
    peer = {}
    layers = [(LongTailDenoiseConv, ours), (GATv2Conv, peer), (GCNConv, {})]
    for case in [(10**4, 16), (10**4, 128), (10**6, 16), (10**6, 128), (10**7, 128)]:
        for layer, costs in layers if case[0] <= 10**6 else layers[:1]:
            name = f"{layer.__name__}, {case[0]:,} edges, width {case[1]}"
            costs[case] = targets.cost(
                name, cost(prepare, layer, *case, warm_up=(layer, min(case[0], 10**5), 16))
            )

    narrow = (10**6, 16)
    wide = (10**6, 128)
    largest = (10**7, 128)
    targets.under(
        "times as long at 10,000 edges and width 16", ours[10**4, 16].seconds / peer[10**4, 16].seconds, 1.3
    )
    targets.at_least("times as fast at width 128", peer[wide].seconds / ours[wide].seconds, 3)
    targets.under("share of the memory at width 128", ours[wide].megabytes / peer[wide].megabytes, 1 / 3)
    targets.at_least("times as fast at width 16", peer[narrow].seconds / ours[narrow].seconds, 1)
    inputs = (10**6 * 128 * 4 + 10**7 * 16) / 1e6
    targets.under("MB at 10 million edges, inputs included", ours[largest].megabytes + inputs, 4000)
    targets.under("time an edge, 10 million against 1", ours[largest].seconds / 10 / ours[wide].seconds, 1.5)
