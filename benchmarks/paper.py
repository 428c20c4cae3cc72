"""Each of the paper's tables and figures, on any check-ins. Run again, it goes on where it stopped.

It writes results.md, and a PNG for each figure. It needs the `report` extra.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from statistics import mean

import polars as pl
import torch
from measure import machine, median_seconds
from paper_figures import embeddings, head_and_tail, sweeps, trajectory

from lotnext_pyg import NextPOI, compare
from lotnext_pyg.data import Stage
from lotnext_pyg.errors import reported
from lotnext_pyg.evaluation import evaluate, rank_steps
from lotnext_pyg.io.encoding import decode
from lotnext_pyg.io.statistics import describe
from lotnext_pyg.models import MODELS, Model
from lotnext_pyg.predictor.prepared import prepare
from lotnext_pyg.report import PAPER_TABLE_1, figures, statistics_table
from lotnext_pyg.report.comparison import DIFFERENCE, grid, overall
from lotnext_pyg.report.markup import markdown_table

RIVAL = "graph-flashback"  # the paper's case studies are against this
ABLATIONS = {
    "w/o LTGA": "denoise",
    "w/o LTLA": "long_tail_loss",
    "w/o L_CE": "cross_entropy",
    "w/o L_Aux": "time_task",
}
SWEEPS = {"threshold": (0.1, 0.3, 0.5, 0.7, 0.9), "adjustment": (1.0, 1.2, 1.4, 1.6, 1.8, 2.0)}
COLUMNS = overall("acc@1", "acc@5", "acc@10", "mrr")


def inference_times(models: dict[str, Model], stage: Stage) -> str:
    steps = stage.steps[:1024]
    rows = [["Model", "ms a prediction"]]
    for name, model in models.items():
        seconds = median_seconds(lambda model=model: rank_steps(model, stage.history, steps).cpu(), 0.2)
        rows.append([name, f"{1e3 * seconds / len(steps):.4f}"])
    return markdown_table(rows)


def tail_boosts(folders: list[Path], stage: Stage) -> str:
    models = [NextPOI.load(folder).run.model for folder in folders]
    rows = [["tail_boost", "Acc@1", "MRR", "Head Acc@1", "Tail Acc@1", "Rare Acc@1"]]
    for boost in (0.0, 0.5, 1.0, 2.0, 4.0):
        for model in models:
            model.settings = replace(model.settings, tail_boost=boost)
        tests = [evaluate(model, stage) for model in models]
        columns = [[test[metric] for test in tests] for metric in ("acc@1", "mrr")]
        columns += [[test[group]["acc@1"] for test in tests] for group in ("head", "tail", "rare")]
        rows.append([str(boost), *("-" if None in column else f"{mean(column):.4f}" for column in columns)])
    return markdown_table(rows)


def best_validation(folders: list[Path]) -> dict[str, float]:
    curves = [NextPOI.load(folder, device="cpu").metrics["curve"] for folder in folders]
    best = [
        max(filter(None, (entry["validation"] for entry in curve)), key=lambda v: v["mrr"])
        for curve in curves
    ]
    return {metric: mean(run[metric] for run in best) for metric in ("acc@1", "mrr")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, help="by default, paper-NAME")
    parser.add_argument("--protocol", default="paper")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--sweep-seeds", type=int, default=1, help="for Figure 6")
    parser.add_argument("--models", default=",".join(MODELS), help=f"lotnext and {RIVAL} always run")
    parser.add_argument("--max-epochs", type=int, help="a cap, for a quick look")
    args = parser.parse_args()
    out = args.out or Path(f"paper-{Path(args.data).name.partition('.')[0]}")
    data = prepare(args.data, args.protocol)
    cap = {"max_epochs": args.max_epochs} if args.max_epochs else {}
    names = list(dict.fromkeys([*args.models.split(","), "lotnext", RIVAL]))

    table_2 = compare(
        data,
        out,
        {name: NextPOI(name, **cap) for name in names},
        seeds=args.seeds,
        keep_histories=True,
        progress=True,
    )
    variants = {label: {setting: False} for label, setting in ABLATIONS.items()} | {"lotnext": {}}
    variants = {label: NextPOI("lotnext", **cap, **settings) for label, settings in variants.items()}
    table_3 = compare(
        data, out, variants, seeds=args.seeds, against="lotnext", keep_histories=True, progress=True
    ).table
    swept = {
        f"{name}={value}": NextPOI("lotnext", **cap, **{name: value})
        for name in SWEEPS
        for value in SWEEPS[name]
    }
    swept = compare(
        data, out, swept, seeds=args.sweep_seeds, refit=False, keep_histories=True, progress=True
    ).runs

    runs = {name: NextPOI.load(folders[0]).run for name, folders in table_2.runs.items()}
    models = {name: run.model for name, run in runs.items()}
    stage = data.split.test.to(runs["lotnext"].device)
    pair = {name: models[name] for name in (RIVAL, "lotnext")}
    visits = runs["lotnext"].visits
    differences = {"MRR less LoTNext's, with its 95% interval": ("all", "mrr", DIFFERENCE)}
    sections = {
        "Table 1: the data": "```\n"
        + statistics_table(
            {"This data": describe(decode(data.split.checkins, data.ids, "UTC")), **PAPER_TABLE_1}
        )
        + "\n```",
        "Table 2: accuracy": markdown_table(grid(table_2.table, COLUMNS)),
        "Table 3: ablations": markdown_table(
            grid(table_3.filter(pl.col("model") != "markov"), COLUMNS | differences)
        ),
        f"Table 5: inference on {stage.steps.device}; {machine()}": inference_times(models, stage),
        "The tail_boost trade-off": tail_boosts(table_2.runs["lotnext"], stage),
    }
    with torch.no_grad():
        drawings = {
            "Figure 1: the long tail": figures.long_tail(visits.numpy()),
            "Figure 3: head against tail": head_and_tail(
                table_2.table.filter(pl.col("model").is_in([*pair]))
            ),
            "Figure 4: t-SNE of the states before visits to four rare POIs": embeddings(pair, stage, visits),
            "Figure 5: one trajectory": trajectory(pair, stage, visits, runs["lotnext"].positions),
            "Figure 6: delta and tau, on validation": sweeps(
                {
                    name: {value: best_validation(swept[f"{name}={value}"]) for value in SWEEPS[name]}
                    for name in SWEEPS
                }
            ),
        }
    for title, figure in drawings.items():
        file = title.partition(":")[0].lower().replace(" ", "-") + ".png"
        figure.savefig(out / file, dpi=150, bbox_inches="tight")
        sections[title] = f"![{title}]({file})"
    text = f"Protocol {args.protocol}; {len(stage.steps):,} test steps. Seeds: {args.seeds}.\n"
    text += "".join(f"\n## {title}\n\n{body}\n" for title, body in sections.items())
    (out / "results.md").write_text(text, "utf-8")
    print(text)


if __name__ == "__main__":
    with reported():
        main()
