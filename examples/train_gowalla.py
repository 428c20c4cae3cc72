"""Train LoTNext on Gowalla under the paper's protocol, in a plain PyG training loop.

With no --data, SNAP's Gowalla is downloaded. --data takes any check-in file, such as the authors'
checkins-gowalla.txt and checkins-4sq.txt.
"""

import argparse
import sys

import torch

from lotnext_pyg import LoTNext
from lotnext_pyg.data import Stage, transition_graph, user_poi_graph
from lotnext_pyg.errors import reported
from lotnext_pyg.evaluation import evaluate
from lotnext_pyg.models import LoTNextSettings
from lotnext_pyg.models.baselines.counting import Markov
from lotnext_pyg.report import PAPER_TABLE_1, metrics_table, statistics_table
from lotnext_pyg.training import WeightAverage, choose_device, track


def train(stage: Stage, epochs: int | None, seed: int) -> tuple[LoTNext, int]:
    """Fit ``epochs`` epochs; with ``None``, go on until the stage's MRR stops rising."""
    torch.manual_seed(seed)
    fitted, settings = stage.fitted, LoTNextSettings()

    visits = user_poi_graph(fitted, stage.num_pois)  # bipartite HeteroData, pruned by LongTailDenoiseConv
    moves = transition_graph(fitted, stage.num_pois)  # directed Data
    print(visits, moves, sep="\n", file=sys.stderr)

    model = LoTNext(fitted.num_users, stage.num_pois, settings)
    model.set_graphs(visits, moves)
    model.to(fitted.poi.device)
    optimizer = torch.optim.AdamW(
        model.parameters(), settings.learning_rate, weight_decay=settings.weight_decay, fused=True
    )
    average = WeightAverage(model)

    best_mrr, best_epoch = 0.0, 1
    for epoch in range(1, (epochs or settings.max_epochs) + 1):
        batches = model.batches(fitted)
        for windows in track(batches, f"Epoch {epoch}"):
            optimizer.zero_grad()
            hidden = model(windows)  # two GCNs, the Transformer and spatial attention
            following = windows.steps + 1
            loss = model.joint_loss(hidden, fitted.poi[following], fitted.hour_of_week[following])
            loss.backward()
            optimizer.step()
            average.update(settings.average_epochs * len(batches))

        if epochs is None:
            with average.applied():
                mrr = evaluate(model, stage)["mrr"]
            print(f"Epoch {epoch}: validation MRR {mrr:.4f}", file=sys.stderr)
            if mrr > best_mrr:
                best_mrr, best_epoch = mrr, epoch
            elif epoch - best_epoch >= settings.patience:
                break
    average.apply()
    return model, epochs or best_epoch


def main() -> None:
    # Only reading needs polars. The loop above runs on tensors alone.
    from lotnext_pyg import read_checkins
    from lotnext_pyg.datasets import Gowalla
    from lotnext_pyg.io.encoding import decode, split_table
    from lotnext_pyg.io.statistics import describe

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a check-in file")
    parser.add_argument("--root", default="data/Gowalla", help="where the download goes")
    parser.add_argument("--epochs", type=int, help="by default, validation chooses")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="auto", help="CUDA when present")
    args = parser.parse_args()
    if args.epochs is not None and args.epochs < 1:
        parser.error("--epochs must be at least 1")
    device = choose_device(args.device)

    if args.data is None:
        split, ids = split_table(Gowalla(args.root).checkins, "paper", min_poi_visits=10, min_user_visits=10)
    else:
        split, ids = split_table(read_checkins(args.data), "paper")
    counts = describe(decode(split.checkins, ids, "UTC")) | {"scored_steps": len(split.test.steps)}
    print(statistics_table({"This data": counts, **PAPER_TABLE_1}), flush=True)

    # Validation chooses the number of epochs, a new model is fitted on both parts, and test is read once.
    epochs = args.epochs or train(split.validation.to(device), None, args.seed)[1]
    test = split.test.to(device)
    model, _ = train(test, epochs, args.seed)

    markov = Markov(test.fitted.num_users, test.num_pois)
    markov.observe(test.fitted)
    print(f"\nProtocol paper, {epochs} epochs on {device}")
    print(metrics_table({"lotnext": evaluate(model, test), "markov": evaluate(markov, test)}))


if __name__ == "__main__":
    with reported():
        main()
