"""Does the layer prune noise? The simulated graph of examples/planted_noise.py, as a mean of 5 seeds."""

import runpy
from functools import partial
from pathlib import Path
from statistics import mean

import torch
from measure import Targets
from torch_geometric.nn import GATv2Conv, GCNConv

from lotnext_pyg import LongTailDenoiseConv

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples/planted_noise.py"))
# Signal, share labelled, layers. The targets are for the first.
CASES = [(2.0, 0.5, 1), (3.0, 0.5, 1), (1.5, 0.5, 1), (1.0, 0.5, 1), (2.0, 0.1, 1), (2.0, 0.5, 2)]
METHODS = {
    "GCNConv": (GCNConv, False),
    "GATv2Conv": (GATv2Conv, False),
    "threshold=0": (partial(LongTailDenoiseConv, threshold=0), False),
    "default": (LongTailDenoiseConv, False),
    "edge_loss": (LongTailDenoiseConv, True),
}


def measure(signal: float, labelled: float, layers: int, method: str) -> dict[str, float]:
    runs = []
    for seed in range(5):
        torch.manual_seed(seed)
        layer, edge_loss = METHODS[method]
        runs.append(EXAMPLE["train"](EXAMPLE["planted_graph"](signal, labelled), layer, layers, edge_loss))
    return {name: mean(run[name] for run in runs) for name in runs[0]}


def main() -> None:
    results = {}
    for case in CASES:
        print("signal {}, labelled {}, layers {}".format(*case))
        for method in METHODS:
            result = results[case, method] = measure(*case, method)
            print(f"  {method:12}", *(f"{name} {value:.3f};" for name, value in result.items()), flush=True)

    ours, targets = results[CASES[0], "default"], Targets()
    targets.at_least("share of the noise pruned", ours["noise pruned"], 0.3)
    targets.at_least("times the share of true edges", ours["noise pruned"] / ours["true edges pruned"], 3)
    for peer in ("GCNConv", "GATv2Conv"):
        targets.at_least(
            f"points over {peer}", 100 * (ours["accuracy"] - results[CASES[0], peer]["accuracy"]), 2
        )
    targets.finish()


if __name__ == "__main__":
    main()
