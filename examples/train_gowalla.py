"""Train LoTNext on Gowalla under the paper's protocol, in a plain PyG training loop.

With no --data, SNAP's Gowalla is downloaded. --data takes any check-in file, such as the authors'
checkins-gowalla.txt and checkins-4sq.txt.
"""

import argparse
import sys

import torch

from lotnext_pyg import LoTNext
from lotnext_pyg.data import Stage, WindowLoader, transition_graph, user_poi_graph
from lotnext_pyg.errors import reported
from lotnext_pyg.evaluation import evaluate
from lotnext_pyg.report import PAPER_TABLE_1, metrics_table, statistics_table
from lotnext_pyg.training import WeightAverage, choose_device, track


def train(stage: Stage, epochs: int | None, seed: int, device: torch.device) -> tuple[LoTNext, int]:
    """Fit ``epochs`` epochs; with ``None``, go on until the stage's MRR stops rising."""
    torch.manual_seed(seed)
    visits = user_poi_graph(stage.fitted, stage.num_pois)  # bipartite, and pruned by LongTailDenoiseConv
    moves = transition_graph(stage.fitted, stage.num_pois)  # directed
    print(visits, moves, sep="\n", file=sys.stderr)

    model = LoTNext(stage.fitted.num_users, stage.num_pois)
    model.set_graphs(visits, moves)
    model.to(device)
    settings = model.settings
    loader = WindowLoader(stage.fitted, settings.window)
    optimizer = torch.optim.AdamW(model.parameters(), settings.learning_rate, weight_decay=0, fused=True)
    average = WeightAverage(model)

    best_mrr = 0.0
    best_epoch = 1
    for epoch in range(1, (epochs or settings.max_epochs) + 1):
        for batch in track(loader, f"Epoch {epoch}"):
            batch = batch.to(device)
            optimizer.zero_grad()
            hidden = model(batch)  # two GCNs, the Transformer and spatial attention
            loss = model.joint_loss(hidden, batch.next_poi, batch.next_hour)
            loss.backward()
            optimizer.step()
            average.update(span=len(loader))

        if epochs is None:
            with average.applied():
                mrr = evaluate(model, stage.to(device))["mrr"]
            print(f"Epoch {epoch}: validation MRR {mrr:.4f}", file=sys.stderr)
            if mrr > best_mrr:
                best_mrr = mrr
                best_epoch = epoch
            elif epoch - best_epoch >= settings.patience:
                break
    average.apply()
    return model, epochs or best_epoch


def main() -> None:
    # Only reading and saving need polars. The loop above runs on tensors alone.
    from lotnext_pyg import NextPOI, prepare
    from lotnext_pyg.datasets import Gowalla

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a check-in file")
    parser.add_argument("--root", default="data/Gowalla", help="where the download goes")
    parser.add_argument("--out", help="a new folder in which to save the run")
    parser.add_argument("--overwrite", action="store_true", help="replace the run in that folder")
    parser.add_argument("--epochs", type=int, help="by default, validation chooses")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="auto", help="CUDA when present")
    args = parser.parse_args()
    if args.epochs is not None and args.epochs < 1:
        parser.error("--epochs must be at least 1")
    device = choose_device(args.device)
    if args.out:
        NextPOI.check_output(args.out, overwrite=args.overwrite)

    if args.data is None:
        data = prepare(Gowalla(args.root).checkins, "paper", min_poi_visits=10, min_user_visits=10)
    else:
        data = prepare(args.data, "paper")
    print(statistics_table({"This data": data.statistics(), **PAPER_TABLE_1}), flush=True)

    # Validation chooses the number of epochs, a new model is fitted on both parts, and test is read once.
    epochs = args.epochs or train(data.split.validation, None, args.seed, device)[1]
    stage = data.split.test
    model, _ = train(stage, epochs, args.seed, device)

    predictor = NextPOI.from_model(model, data, stage, epochs=epochs, seed=args.seed)
    print(f"\nProtocol paper, {epochs} epochs on {device}")
    print(metrics_table({"lotnext": predictor.metrics["test"], "markov": predictor.metrics["markov"]}))
    if args.out:
        predictor.save(args.out, overwrite=args.overwrite)
        print(f"Saved {args.out}, which holds these users' location histories.", file=sys.stderr)


if __name__ == "__main__":
    with reported():
        main()
