"""Does the layer prune noise? Node classification on Cora, and on simulated graphs, as a mean of 5 seeds."""

import argparse
import runpy
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean

import numpy as np
import torch
import torch.nn.functional as F
from measure import Targets
from scipy.sparse import csr_matrix
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.datasets import Planetoid
from torch_geometric.nn import GATv2Conv, GCNConv
from torch_geometric.utils import remove_self_loops, to_undirected

from lotnext_pyg import LongTailDenoiseConv

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples/planted_noise.py"))
SEEDS = range(5)
LAYERS = {
    "GCNConv": GCNConv,
    "GATv2Conv": GATv2Conv,
    "Jaccard filter": GCNConv,
    "threshold=0": partial(LongTailDenoiseConv, threshold=0, scorer="mlp"),
    "LongTailDenoiseConv": LongTailDenoiseConv,
}
OURS = "LongTailDenoiseConv"
JACCARD_CUTS = (0.01, 0.04)
ADDED_SHARES = (0.0, 0.5, 1.0, 2.0)
# Signal, share labelled and layers; and the accuracy of Eq. 6 alone, without and with edge_loss.
PLANTED = {
    (3.0, 0.5, 1): (0.985, 0.986),
    (2.0, 0.5, 1): (0.931, 0.942),
    (1.5, 0.5, 1): (0.853, 0.877),
    (1.0, 0.5, 1): (0.709, 0.743),
    (2.0, 0.1, 1): (0.883, 0.925),
    (2.0, 0.5, 2): (0.949, 0.961),
}


def load_cora(file: Path | None, root: str) -> Data:
    """From PyG's download, or from the ``cora.npz`` of github.com/shchur/gnn-benchmark."""
    if file is None:
        data = Planetoid(root, "Cora")[0]
        x = data.x
        edge_index = data.edge_index
        y = data.y
    else:
        arrays = np.load(file)
        features, adjacency = (
            csr_matrix(
                tuple(arrays[f"{name}_{part}"] for part in ("data", "indices", "indptr")),
                arrays[f"{name}_shape"],
            )
            for name in ("attr", "adj")
        )
        x = torch.tensor(features.toarray())
        y = torch.tensor(arrays["labels"]).long()
        edge_index = torch.tensor(np.stack(adjacency.nonzero())).long()
    return Data(x=(x > 0).float(), y=y, edge_index=to_undirected(remove_self_loops(edge_index)[0]))


def with_noise(data: Data, share: float) -> Data:
    """With this many random edges for each true one."""
    added = remove_self_loops(torch.randint(data.num_nodes, (2, int(share * data.num_edges / 2))))[0]
    edge_index = torch.cat([data.edge_index, added, added.flip(0)], dim=1)
    return Data(
        x=data.x, y=data.y, edge_index=edge_index, noise=torch.arange(edge_index.size(1)) >= data.num_edges
    )


def mostly_different() -> Data:
    """The planted graph, with nine in ten edges between different classes."""
    data = EXAMPLE["planted_graph"](2.0)
    classes = EXAMPLE["CLASSES"]
    source, target = torch.randint(data.num_nodes, (2, data.num_edges // 2))
    shift = torch.randint(1, classes, source.shape) * (torch.rand(len(source)) < 0.9)
    target = target - data.y[target] + (data.y[source] + shift) % classes
    return Data(x=data.x, y=data.y, edge_index=to_undirected(torch.stack([source, target])))


def jaccard(data: Data) -> Tensor:
    """``[E]``: the Jaccard similarity of each edge's ends, with a feature present if it is over a half."""
    source, target = (data.x > 0.5)[data.edge_index]
    return (source & target).sum(1) / (source | target).sum(1).clamp(min=1)


def classify(data: Data, edge_index: Tensor, layer: Callable, seed: int) -> dict[str, float]:
    """Two layers on a random 10/10/80 split. The figures are those of the best validation epoch."""
    torch.manual_seed(seed)
    train, validation, test = torch.randperm(data.num_nodes).tensor_split(
        [data.num_nodes // 10, data.num_nodes // 5]
    )
    # The first layer's input is fixed, so caching changes only the time.
    options = {"cached": True} if layer is LongTailDenoiseConv else {}
    first = layer(data.num_features, 32, **options)
    second = layer(32, int(data.y.max()) + 1)
    model = torch.nn.ModuleList([first, second])
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)

    def logits(training: bool) -> Tensor:
        model.train(training)
        return second(F.dropout(first(data.x, edge_index).relu(), 0.5, training), edge_index)

    best = {"validation": -1.0}
    for _ in range(100):
        optimizer.zero_grad()
        F.cross_entropy(logits(True)[train], data.y[train]).backward()
        optimizer.step()
        with torch.no_grad():
            right = (logits(False).argmax(1) == data.y).float()
        if right[validation].mean() > best["validation"]:
            best = {"validation": right[validation].mean().item(), "accuracy": right[test].mean().item()}
    if layer is not LongTailDenoiseConv:
        return best
    pruned = (~first.edge_scores(data.x, edge_index)[1]).float()
    best["pruned"] = pruned.mean().item()
    if "noise" in data:
        best["added pruned"] = pruned[data.noise].mean().item()
        best["true pruned"] = pruned[~data.noise].mean().item()
        best["noise_share"] = first.noise_share
    return best


def compare(name: str, make_graph: Callable[[], Data], methods: list[str]) -> dict[str, float]:
    """Print each method's figures, and return its accuracy."""
    accuracy = {}
    for method in methods:
        runs = []
        for seed in SEEDS:
            torch.manual_seed(1000 + seed)
            data = make_graph()
            edges = [data.edge_index]
            if method == "Jaccard filter":
                edges = [data.edge_index[:, jaccard(data) >= cut] for cut in JACCARD_CUTS]
            tried = [classify(data, edge_index, LAYERS[method], seed) for edge_index in edges]
            runs.append(max(tried, key=lambda run: run["validation"]))
        accuracy[method] = report(name, method, runs)
    return accuracy


def report(name: str, method: str, runs: list[dict[str, float]]) -> float:
    means = {figure: mean(run[figure] for run in runs) for figure in runs[0]}
    print(f"{name:30}{method:22}", *(f"{figure} {value:.4f};" for figure, value in means.items()), flush=True)
    return means["accuracy"]


def run_cora(targets: Targets, cora: Data, picture: Path | None) -> None:
    curve = {
        share: compare(f"Cora, {share:.0%} added", partial(with_noise, cora, share), [*LAYERS])
        for share in ADDED_SHARES
    }
    targets.at_least("Cora with 100% added", curve[1.0][OURS], 0.775)
    targets.at_least("clean Cora, less GCNConv", curve[0.0][OURS] - curve[0.0]["GCNConv"], -0.005)
    if picture:
        from lotnext_pyg.report.figures import COLORS, legend, panels

        figure, (axes,) = panels(1, 7, 3.8)
        for method, color in zip(reversed(LAYERS), COLORS, strict=False):
            shares = [100 * share for share in curve]
            axes.plot(shares, [point[method] for point in curve.values()], ".-", color=color, label=method)
        axes.set(xlabel="Random edges added to Cora, % of the true ones", ylabel="Test accuracy")
        legend(axes)
        figure.savefig(picture, dpi=110)


def run_different(targets: Targets) -> None:
    accuracy = compare("Neighbours mostly differ", mostly_different, [*LAYERS])
    targets.at_least("neighbours mostly differ, less GCNConv", accuracy[OURS] - accuracy["GCNConv"], 0)


def run_planted(targets: Targets) -> None:
    for (signal, labelled, layers), before in PLANTED.items():
        name = f"signal {signal}, {labelled:.0%}, {layers} layers"
        accuracy = {}
        for method, layer in (LAYERS | {"edge_loss": LongTailDenoiseConv}).items():
            runs = []
            for seed in SEEDS:
                torch.manual_seed(seed)
                data = EXAMPLE["planted_graph"](signal, labelled)
                if method == "Jaccard filter":
                    data.edge_index = data.edge_index[:, jaccard(data) >= JACCARD_CUTS[-1]]
                runs.append(EXAMPLE["train"](data, layer, layers, method == "edge_loss"))
            accuracy[method] = report(name, method, runs)
            if (signal, labelled, layers, method) == (2.0, 0.5, 1, OURS):
                noise, true = (
                    mean(run[share] for run in runs) for share in ("noise pruned", "true edges pruned")
                )
                targets.at_least(f"{name}: share of the noise pruned", noise, 0.3)
                targets.at_least(f"{name}: times the share of true edges", noise / true, 3)
        for method, target in zip((OURS, "edge_loss"), before, strict=True):
            targets.at_least(f"{name}: {method}", round(accuracy[method], 3), target)
        if (signal, labelled, layers) == (2.0, 0.5, 1):
            for peer in ("GCNConv", "GATv2Conv"):
                targets.at_least(f"{name}: points over {peer}", 100 * (accuracy[OURS] - accuracy[peer]), 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "graphs", nargs="*", default=["cora", "different", "planted"], help="By default, all three."
    )
    parser.add_argument("--cora", type=Path, help="A cora.npz; by default, PyG downloads Cora.")
    parser.add_argument("--root", default="data/Planetoid", help="Where that download goes.")
    parser.add_argument("--picture", type=Path, help="Draw Cora's curve in this file.")
    args = parser.parse_args()
    targets = Targets()
    if "cora" in args.graphs:
        run_cora(targets, load_cora(args.cora, args.root), args.picture)
    if "different" in args.graphs:
        run_different(targets)
    if "planted" in args.graphs:
        run_planted(targets)
    targets.finish()


if __name__ == "__main__":
    main()
