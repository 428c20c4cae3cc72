"""LongTailDenoiseConv in a node classifier, on a simulated graph in which half the edges are noise."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv

from lotnext_pyg import LongTailDenoiseConv

NODES = 3000
CLASSES = 4
FEATURES = 16
DEGREE = 10


def planted_graph(signal: float = 2.0, labelled: float = 0.5) -> Data:
    """True edges join nodes of one class. Noise edges join any two nodes, so a quarter of them do too."""
    y = torch.arange(NODES) % CLASSES
    source, target = torch.randint(NODES, (2, NODES * DEGREE // 2))
    noise = torch.arange(len(source)) % 2 == 0
    target = target.where(noise, target - y[target] + y[source])
    return Data(
        x=signal * F.one_hot(y, FEATURES) + torch.randn(NODES, FEATURES),
        y=y,
        edge_index=torch.stack([torch.cat([source, target]), torch.cat([target, source])]),
        noise=noise.repeat(2),
        train_mask=torch.rand(NODES) < labelled,
    )


def train(data: Data, layer: Callable, layers: int = 1, edge_loss: bool = False) -> dict[str, float]:
    convs = torch.nn.ModuleList(layer(FEATURES, FEATURES if i else CLASSES) for i in reversed(range(layers)))
    optimizer = torch.optim.Adam(convs.parameters(), lr=0.01, weight_decay=5e-4)

    def forward(with_edge_loss: bool) -> tuple[torch.Tensor, torch.Tensor]:
        x = data.x
        extra = 0
        for conv in convs:
            if with_edge_loss:
                extra = extra + conv.edge_loss(x, data.edge_index)
            logits = conv(x, data.edge_index)
            x = logits.relu()
        return logits, extra

    for _ in range(200):
        optimizer.zero_grad()
        logits, extra = forward(edge_loss)
        (F.cross_entropy(logits[data.train_mask], data.y[data.train_mask]) + extra).backward()
        optimizer.step()

    shares = {"accuracy": (forward(False)[0].argmax(1) == data.y)[~data.train_mask]}
    if isinstance(convs[0], LongTailDenoiseConv):
        _, keep = convs[0].edge_scores(data.x, data.edge_index)
        shares |= {"noise pruned": ~keep[data.noise], "true edges pruned": ~keep[~data.noise]}
    return {name: hits.float().mean().item() for name, hits in shares.items()}


if __name__ == "__main__":
    torch.manual_seed(0)
    graph = planted_graph()
    for name, result in {
        "GCNConv": train(graph, GCNConv),
        "LongTailDenoiseConv": train(graph, LongTailDenoiseConv),
        "with edge_loss": train(graph, LongTailDenoiseConv, edge_loss=True),
    }.items():
        print(f"{name}:", ", ".join(f"{figure} {value:.3f}" for figure, value in result.items()))
