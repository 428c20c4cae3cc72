"""Every model on a published split, by STHGCN's rule: told the time or not, under both kinds of history.

Run again, it goes on where it stopped.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import polars as pl
from measure import Targets

from lotnext_pyg import NextPOI, compare, prepare
from lotnext_pyg.errors import InputError, reported
from lotnext_pyg.evaluation.breakdown import TOP, Predictions, breakdown
from lotnext_pyg.models import MODELS
from lotnext_pyg.report.comparison import INTERVAL, Comparison, grid, overall
from lotnext_pyg.report.markup import markdown_table
from lotnext_pyg.report.tables import conditions_in_words

# TailRank's Acc@1 on GETNext's New York, by whether it is told the time and whether its history is limited.
TARGETS = {(False, False): 0.345, (True, False): 0.440, (False, True): 0.305, (True, True): 0.400}
TARGETS_STEPS = 1352


def part(folder: Path, name: str) -> Path:
    files = sorted(folder.glob(f"*{name}*"))
    if len(files) != 1:
        raise InputError(f"{folder} must have one file with {name!r} in its name, and has {len(files)}")
    return files[0]


def rescored(comparison: Comparison, with_time: bool, limited_history: bool) -> pl.DataFrame:
    """The same runs under these conditions. Told the time, only the models that can use it."""
    found: dict[str, list[Predictions]] = {}
    for name, folders in comparison.runs.items():
        for predictor in map(NextPOI.load, folders):
            if predictor.run.model.uses_time or not with_time:
                test = predictor.score(with_time=with_time, limited_history=limited_history)
                results = replace(test, top=TOP).results
                found.setdefault(name, []).append(Predictions(results.ranks, results.best))
    stage = comparison.data.split.test_stage(refit=False)
    visits = stage.fitted.visits(stage.history.num_pois)
    rows = breakdown(found, "markov", stage.history, stage.steps, visits, stage.num_pois)
    return pl.DataFrame(rows, infer_schema_length=None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with a train, a val and a test file")
    parser.add_argument("--out", type=Path, default=Path("published"))
    parser.add_argument("--models", default=",".join(MODELS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--max-epochs", type=int, help="a cap, for a quick look")
    args = parser.parse_args()
    train, validation, test = (part(args.folder, name) for name in ("train", "val", "test"))
    data = prepare(train, "trajectory", validation=validation, test=test)
    cap = {"max_epochs": args.max_epochs} if args.max_epochs else {}
    models = {name: NextPOI(name, **cap) for name in args.models.split(",")}
    comparison = compare(
        data, args.out, models, seeds=args.seeds, refit=False, keep_histories=True, progress=True
    )

    print(f"{comparison.heading} Fitted on the training file alone, with 95% intervals over users.")
    targets = Targets()
    for (with_time, limited_history), target in TARGETS.items():
        table = rescored(comparison, with_time, limited_history)
        title = f"Each trip's last check-in{conditions_in_words(with_time, limited_history)}"
        columns = overall("acc@1", "mrr", style=INTERVAL) | overall("acc@5", "acc@10")
        print(f"\n## {title}\n\n{markdown_table(grid(table, columns))}\n")
        ours = table.filter(model="tailrank", group="all", metric="acc@1")
        if ours["n"].to_list() == [TARGETS_STEPS]:
            targets.at_least("TailRank's Acc@1", ours["value"].item(), target)
    targets.finish()


if __name__ == "__main__":
    with reported():
        main()
