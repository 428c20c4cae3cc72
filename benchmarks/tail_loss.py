"""What LongTailLoss does to rare classes, in a simulated classifier. Mean of 3 seeds."""

import torch

from lotnext_pyg import LongTailLoss

CLASSES = 1000
WIDTH = 16
SAMPLES = 30_000
# Whether the long-tail loss is on, and how much of its adjustment is added when predicting.
VARIANTS = [(False, 0.0), (True, 0.0), (True, 1.0), (True, 2.0)]


def classifier(long_tail: bool, boost: float, seed: int) -> list[float]:
    """Gaussian classes with Zipf frequencies. Acc@1 overall, and on classes with under 10 samples."""
    torch.manual_seed(seed)
    centers = torch.randn(CLASSES, WIDTH)
    y, y_test = (1 / torch.arange(1, CLASSES + 1)).multinomial(2 * SAMPLES, replacement=True).chunk(2)
    x, x_test = (centers[labels] + torch.randn(SAMPLES, WIDTH) for labels in (y, y_test))
    counts = y.bincount(minlength=CLASSES)
    head = torch.nn.Linear(WIDTH, CLASSES)
    criterion = LongTailLoss(counts)
    optimizer = torch.optim.Adam(head.parameters(), 0.01)
    for _ in range(10):
        for batch in torch.randperm(SAMPLES).split(500):
            optimizer.zero_grad()
            criterion.with_cross_entropy(x[batch], head.weight, head.bias, y[batch])[long_tail].backward()
            optimizer.step()
    hits = (criterion.adjust(head(x_test), boost).argmax(1) == y_test).float()
    return [hits.mean().item(), hits[counts[y_test] < 10].mean().item()]


def main() -> None:
    for long_tail, boost in VARIANTS:
        overall, rare = torch.tensor([classifier(long_tail, boost, seed) for seed in range(3)]).mean(0)
        print(f"{long_tail=}, {boost=}: Acc@1 {overall:.4f}, rare {rare:.4f}", flush=True)


if __name__ == "__main__":
    main()
