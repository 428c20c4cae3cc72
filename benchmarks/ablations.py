"""What each part of LoTNext adds, under the time protocol, on clean check-ins and on noisy ones.

Run again, it goes on where it stopped.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import polars as pl
import torch
from measure import Targets

from lotnext_pyg import NextPOI, compare, prepare
from lotnext_pyg.data import Part
from lotnext_pyg.errors import reported
from lotnext_pyg.evaluation.breakdown import TOP, Predictions, breakdown
from lotnext_pyg.predictor.prepared import Prepared
from lotnext_pyg.report.comparison import DIFFERENCE, VALUE, grid, overall
from lotnext_pyg.report.markup import markdown_table

NEITHER = "w/o LTLA: no loss, no boost"
NO_DENOISER = "w/o LTGA"
CLEAN = {
    "LoTNext": {},
    "The boost alone": {"long_tail_loss": False, "tail_boost": "validation"},
    NO_DENOISER: {"denoise": False},
    "w/o L_CE": {"cross_entropy": False},
    "w/o L_Aux": {"time_task": False},
}
NOISY = {"LoTNext": {}, "With the agreement scorer": {"scorer": "agreement"}, NO_DENOISER: {"denoise": False}}
# The boost plays no part in training, so these rows rank with another's weights.
UNBOOSTED = {"The loss alone": "LoTNext", NEITHER: "The boost alone"}
NOISE_SHARE = 0.2


def with_noise(data: Prepared) -> Prepared:
    """A fifth of the training check-ins are moved to a POI that is drawn evenly from the training part's."""
    checkins = data.split.checkins
    stage = data.split.validation
    random = torch.Generator().manual_seed(0)
    is_moved = (data.split.part == Part.TRAIN) & (torch.rand(len(checkins), generator=random) < NOISE_SHARE)
    drawn = torch.randint(stage.num_pois, (len(checkins),), generator=random)
    positions = stage.fitted.poi_positions(stage.num_pois)
    noisy = replace(
        checkins,
        poi=drawn.where(is_moved, checkins.poi),
        position=positions[drawn].where(is_moved[:, None], checkins.position),
        category=checkins.category.masked_fill(is_moved, 0),
    )
    return replace(data, split=replace(data.split, checkins=noisy))


def predictions(folder: Path, **changes: float) -> Predictions:
    predictor = NextPOI.load(folder)
    predictor.run.model.settings = replace(predictor.run.model.settings, **changes)
    results = replace(predictor.score(), top=TOP).results
    return Predictions(results.ranks, results.best)


def study(data: Prepared, variants: dict[str, dict], args: argparse.Namespace, out: Path) -> pl.DataFrame:
    """Print each variant's figures less those of the full model, and return them."""
    cap = {"max_epochs": args.max_epochs} if args.max_epochs else {}
    models = {label: NextPOI("lotnext", **cap, **settings) for label, settings in variants.items()}
    comparison = compare(data, out, models, seeds=args.seeds, keep_histories=True, progress=True)
    found = {label: [*map(predictions, folders)] for label, folders in comparison.runs.items()}
    if variants is CLEAN:
        for label, source in UNBOOSTED.items():
            found[label] = [predictions(folder, tail_boost=0.0) for folder in comparison.runs[source]]
    stage = data.split.test
    visits = stage.fitted.visits(stage.history.num_pois)
    rows = breakdown(found, "LoTNext", stage.history, stage.steps, visits, stage.num_pois)
    table = pl.DataFrame(rows, infer_schema_length=None)
    columns = overall("acc@1", "mrr") | {
        "Less LoTNext's": ("all", "mrr", DIFFERENCE),
        "Tail MRR": ("tail", "mrr", VALUE),
        "Tail, less LoTNext's": ("tail", "mrr", DIFFERENCE),
    }
    print(f"{comparison.heading}\n\n{markdown_table(grid(table, columns))}\n")
    for label in variants:
        records = [NextPOI.load(folder).metrics for folder in comparison.runs[label]]
        print(label, *(f"{one['epochs']} epochs, {one['chosen_settings']}" for one in records), sep=" | ")
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, default=Path("ablations"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--max-epochs", type=int, help="a cap, for a quick look")
    args = parser.parse_args()
    data = prepare(args.data)
    clean = study(data, CLEAN, args, args.out / "clean")
    print(f"\nWith {NOISE_SHARE:.0%} of the training check-ins moved at random (simulated noise):")
    study(with_noise(data), NOISY, args, args.out / "noisy")

    targets = Targets()
    ablated = clean.filter(model=NEITHER, metric="mrr")
    tail_gain = -ablated.filter(group="tail")["difference_high"].item()
    targets.figure(
        "the low end of the gain in tail MRR from the loss and the boost", tail_gain, "over 0", tail_gain > 0
    )
    targets.at_least("their gain in MRR overall", -ablated.filter(group="all")["difference"].item(), 0)
    targets.finish()


if __name__ == "__main__":
    with reported():
        main()
