"""Both losses, forward and backward, at the shape of the paper's Gowalla step, on random inputs."""

from collections.abc import Callable
from contextlib import nullcontext

import torch
import torch.nn.functional as F
from measure import Targets, cost, median_seconds

from lotnext_pyg import LongTailLoss
from lotnext_pyg.nn.long_tail_loss import sample_weights
from lotnext_pyg.ops import use_backend

GOWALLA = 4000, 106_994, 20
CHUNK_SIZES = (16, 32, 64, 128)
SHAPES = {
    (4000, 5000, 20): 3,
    (4000, 50_000, 20): 3,
    (400, 1_000_000, 20): 3,
    (2000, 106_994, 64): 2,
    (2000, 106_994, 128): 2,
}


def prepare(method: str, rows: int, classes: int, width: int) -> Callable[[], object]:
    torch.manual_seed(0)
    x = torch.randn(rows, width, requires_grad=True)
    head = torch.nn.Linear(width, classes)
    target = torch.randint(classes, (rows,))
    criterion = LongTailLoss(torch.randint(1, 2000, (classes,)))

    def loss() -> torch.Tensor:
        if method in ("fused", "portable"):
            return sum(criterion.with_cross_entropy(x, head.weight, head.bias, target))
        if method == "dense":
            logits = head(x)
            adjusted = F.cross_entropy(criterion.adjust(logits), target, reduction="none")
            return (
                F.cross_entropy(logits, target) + (sample_weights(x, head.weight[target]) * adjusted).mean()
            )
        # The peer is spared the sample weights: its mean reduction is its fastest path.
        options = torch.nn.LinearCrossEntropyOptions(batch_chunk_size=int(method), chunking_method=None)
        return sum(
            F.linear_cross_entropy(x, head.weight, target, linear_bias=bias, options=options)
            for bias in (head.bias, criterion.adjust(head.bias))
        )

    def call() -> object:
        with use_backend("portable") if method == "portable" else nullcontext():
            return torch.autograd.grad(loss(), (x, head.weight, head.bias))

    return call


def run(targets: Targets) -> None:
    costs = {}
    for method in ("fused", "portable", "dense", *map(str, CHUNK_SIZES)):
        name = f"F.linear_cross_entropy, {method} rows a chunk" if method.isdigit() else method
        costs[method] = targets.cost(name, cost(prepare, method, *GOWALLA, warm_up=(method, 8, 100, 4)))
    fused = costs["fused"]
    best_peer = min(costs[str(size)].seconds for size in CHUNK_SIZES)
    targets.at_least("times as fast as F.linear_cross_entropy at its best", best_peer / fused.seconds, 8)
    targets.at_least("times as fast as dense torch", costs["dense"].seconds / fused.seconds, 20)
    targets.under("extra MB", fused.megabytes, 300)

    for shape, wanted in SHAPES.items():
        portable, numba = (median_seconds(prepare(method, *shape), 1) for method in ("portable", "fused"))
        targets.at_least(
            f"times as fast as the portable back end at N, P, D = {shape}", portable / numba, wanted
        )
