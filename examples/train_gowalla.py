"""Train LoTNext on Gowalla under the paper's protocol, in a plain PyG training loop.

With no --data, SNAP's Gowalla is downloaded. --data takes any check-in file, such as the authors'
checkins-gowalla.txt and checkins-4sq.txt.
"""

import argparse
import sys
from copy import deepcopy

import torch

from lotnext_pyg import LoTNext
from lotnext_pyg.data import Checkins, Split, Stage, WindowLoader, transition_graph, user_poi_graph
from lotnext_pyg.errors import reported
from lotnext_pyg.evaluation import evaluate
from lotnext_pyg.models import copy_parameters
from lotnext_pyg.report import PAPER_TABLE_1, metrics_table, statistics_table
from lotnext_pyg.training import WeightAverage, choose_device, choose_ranking_settings, track


def new_model(stage: Stage, seed: int, device: torch.device) -> LoTNext:
    """An untrained model, on the two graphs of the stage's fitted check-ins."""
    torch.manual_seed(seed)
    visits = user_poi_graph(stage.fitted, stage.num_pois)  # bipartite, and pruned by LongTailDenoiseConv
    moves = transition_graph(stage.fitted, stage.num_pois)  # directed
    print(visits, moves, sep="\n", file=sys.stderr)

    model = LoTNext(stage.fitted.num_users, stage.num_pois)
    model.set_graphs(visits, moves)
    model.pretrain(stage.fitted)
    return model.to(device)


def train(model: LoTNext, epochs: list[Checkins], validation: Stage | None = None) -> int:
    """Train on each epoch's check-ins, or until the validation MRR stops rising. Returns the epoch kept."""
    device = model.poi_head.weight.device
    settings = model.settings
    optimizer = model.optimizer()  # AdamW
    scheduler = model.scheduler(optimizer)
    average = WeightAverage(model)

    mrrs = []
    last_gain = 0
    for epoch, checkins in enumerate(epochs, 1):
        loader = WindowLoader(checkins, settings.window)
        for batch in track(loader, f"Epoch {epoch}"):
            batch = batch.to(device)
            optimizer.zero_grad()
            hidden = model(batch)  # two GCNs, the Transformer and spatial attention
            loss = model.joint_loss(hidden, batch.next_poi, batch.next_hour)
            loss.backward()
            optimizer.step()
            average.update(span=len(loader))
        scheduler.step()
        if validation is None:
            continue

        with average.applied():
            mrrs.append(evaluate(model, validation.to(device))["mrr"])
            if mrrs[-1] > max(mrrs[:-1], default=-1):
                best_weights = deepcopy(model.state_dict())
        print(f"Epoch {epoch}: validation MRR {mrrs[-1]:.4f}", file=sys.stderr)
        if epoch == 1 or mrrs[-1] > (1 + settings.min_gain) * mrrs[last_gain - 1]:
            last_gain = epoch
        if epoch - last_gain == settings.patience:
            break

    if validation is None:
        average.apply()
        return len(epochs)
    model.load_state_dict(best_weights)
    return 1 + mrrs.index(max(mrrs))


def select_and_refit(split: Split, seed: int, device: torch.device) -> tuple[LoTNext, int]:
    """Choose the epochs and the tail boost on validation, then take in the validation part too."""
    stage = split.validation
    selected = new_model(stage, seed, device)
    epochs = train(selected, [stage.fitted] * selected.settings.max_epochs, validation=stage)
    choose_ranking_settings(selected, stage.to(device))

    stage = split.test
    model = new_model(stage, seed, device)
    model.settings = selected.settings
    model.is_refitting = epochs > model.refit_epochs  # then going on is quicker than starting anew
    if model.is_refitting:
        copy_parameters(selected.state_dict(), model)
    train(model, stage.narrowing(model.refit_epochs) if model.is_refitting else [stage.fitted] * epochs)
    return model, epochs


def main() -> None:
    # Only reading and saving need polars. The loops above run on tensors alone.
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

    epochs = args.epochs
    if epochs is None:
        model, epochs = select_and_refit(data.split, args.seed, device)
    else:
        stage = data.split.test
        model = new_model(stage, args.seed, device)
        train(model, [stage.fitted] * epochs)

    predictor = NextPOI.from_model(
        model, data, data.split.test, epochs=epochs, seed=args.seed
    )  # tests it once
    print(f"\nProtocol paper, {epochs} epochs on {device}")
    print(metrics_table({"lotnext": predictor.metrics["test"], "markov": predictor.metrics["markov"]}))
    if args.out:
        predictor.save(args.out, overwrite=args.overwrite)
        print(f"Saved {args.out}, which holds these users' location histories.", file=sys.stderr)


if __name__ == "__main__":
    with reported():
        main()
