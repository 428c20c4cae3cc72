"""A comparison as tables."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from lotnext_pyg.files import write_file
from lotnext_pyg.io.writer import write_table
from lotnext_pyg.report.markup import Rows, latex_table, markdown_table, markdown_text
from lotnext_pyg.report.tables import METRIC_NAMES, TOLD_THE_TIME

if TYPE_CHECKING:
    from lotnext_pyg.study import Comparison

_VALUE = "{value:.4f}"
_INTERVAL = "{value:.4f} [{low:.4f}, {high:.4f}]"
DIFFERENCE = "{difference:+.4f} [{difference_low:+.4f}, {difference_high:+.4f}]"
Columns = dict[str, tuple[str, str, str]]  # a heading's group, metric and format


def overall(*metrics: str, style: str = _VALUE) -> Columns:
    return {METRIC_NAMES[metric]: ("all", metric, style) for metric in metrics}


def grid(table: pl.DataFrame, columns: Columns) -> Rows:
    """One row a model. A group with no steps is left out."""
    cells = {(row["model"], row["group"], row["metric"]): row for row in table.iter_rows(named=True)}
    shown = {heading: column for heading, column in columns.items() if column[0] in table["group"]}
    return [["Model", *shown]] + [
        [model, *(style.format(**cells[model, group, metric]) for group, metric, style in shown.values())]
        for model in table["model"].unique(maintain_order=True)
    ]


def comparison_tables(table: pl.DataFrame, against: str) -> dict[str, Rows]:
    sizes = dict(table.select("group", "n").unique(maintain_order=True).iter_rows())
    kinds = {f"{group} ({n:,})": group for group, n in sizes.items() if group != "all"}
    paired = f"Paired differences from {against}"
    tables = {
        "All test steps, with 95% intervals over users": overall("acc@1", style=_INTERVAL)
        | overall("acc@5", "acc@10", "acc@20")
        | overall("mrr", style=_INTERVAL)
        | overall("ndcg@5", "ndcg@10"),
        paired: overall("acc@1", "acc@10", "mrr", style=DIFFERENCE),
    }
    for metric in ("acc@1", "mrr"):
        for title, banded in (("the kind of target", False), ("the target's fitted visits", True)):
            tables[f"{METRIC_NAMES[metric]} by {title} (steps)"] = {
                heading: (group, metric, _VALUE)
                for heading, group in kinds.items()
                if group.startswith("visits") == banded
            }
    tables["What is suggested"] = overall("tail_share@1", "tail_share@10", "coverage@10")
    others = table.filter(pl.col("model") != against)
    return {title: grid(others if title == paired else table, columns) for title, columns in tables.items()}


def write_comparison(comparison: "Comparison", out: str | os.PathLike[str]) -> str:
    """Write ``comparison.md``, ``.csv`` and ``.tex``, and return the Markdown."""
    split, stage, table = comparison.data.split, comparison.data.split.test, comparison.table
    told = TOLD_THE_TIME if comparison.with_time else ""
    heading = (
        f"Protocol {split.protocol}: {split.checkins.num_users:,} users, {stage.num_pois:,} POIs "
        f"ranked, {len(split.checkins):,} check-ins, {len(stage.steps):,} test steps{told}. "
        f"Seeds: {table['seeds'][0]}."
    )
    tables = comparison_tables(table, comparison.against)
    sections = (f"## {markdown_text(title)}\n\n{markdown_table(rows)}" for title, rows in tables.items())
    texts = {
        "md": "\n\n".join([heading, *sections]),
        "tex": "\n\n".join(latex_table(rows, f"{title}. {heading}") for title, rows in tables.items()),
    }
    for suffix, text in texts.items():
        write_file(Path(out, f"comparison.{suffix}"), text + "\n")
    write_table(table.with_columns(with_time=True) if told else table, Path(out, "comparison.csv"))
    return texts["md"]
