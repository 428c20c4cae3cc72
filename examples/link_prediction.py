"""LongTailDenoiseConv in a `to_hetero` link predictor: which POIs does a user of a simulated city visit?"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.nn import to_hetero
from torch_geometric.transforms import RandomLinkSplit, ToUndirected

from lotnext_pyg import LongTailDenoiseConv, prepare
from lotnext_pyg.data import VISITS, user_poi_graph
from lotnext_pyg.io.simulator import simulate


class Encoder(torch.nn.Module):
    """Written for one node type; `to_hetero` copies each layer for each edge type."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        # The normalisation and the fallback then read only a node's own incoming edges, as batches need.
        self.conv1 = LongTailDenoiseConv((-1, -1), channels, aggr="mean", fallback="destination")
        self.conv2 = LongTailDenoiseConv((-1, -1), channels, aggr="mean", fallback="destination")

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor) -> Tensor:
        return self.conv2(self.conv1(x, edge_index, edge_weight).relu(), edge_index, edge_weight)


def main() -> None:
    torch.manual_seed(0)
    checkins = prepare(simulate("city"), "all").split.checkins
    graph = ToUndirected()(user_poi_graph(checkins, checkins.num_pois))
    train, _, test = RandomLinkSplit(
        num_val=0, num_test=0.2, edge_types=VISITS, rev_edge_types=("poi", "rev_visits", "user")
    )(graph)

    x = torch.nn.ParameterDict(
        {name: 0.1 * torch.randn(graph[name].num_nodes, 16) for name in graph.node_types}
    )
    encoder = to_hetero(Encoder(16), graph.metadata())

    def score(links: Tensor) -> Tensor:
        z = encoder(dict(x), train.edge_index_dict, train.edge_weight_dict)
        return (z["user"][links[0]] * z["poi"][links[1]]).sum(1)

    score(train[VISITS].edge_label_index)  # sizes the lazy layers
    optimizer = torch.optim.Adam([*x.parameters(), *encoder.parameters()], lr=0.01)
    for _ in range(40):
        optimizer.zero_grad()
        logits = score(train[VISITS].edge_label_index)
        F.binary_cross_entropy_with_logits(logits, train[VISITS].edge_label).backward()
        optimizer.step()

    logits = score(test[VISITS].edge_label_index)
    real = test[VISITS].edge_label == 1
    print(f"Test AUC (simulated data): {(logits[real, None] > logits[~real]).float().mean():.3f}")
    pruned = encoder.conv1["__".join(VISITS)].prune(train, VISITS, (x["user"], x["poi"]))
    print(f"The first layer keeps {pruned[VISITS].num_edges} of {train[VISITS].num_edges} edges")


if __name__ == "__main__":
    main()
