"""A comparison as tables."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import polars as pl

from lotnext_pyg.files import write_file
from lotnext_pyg.io.writer import write_table
from lotnext_pyg.predictor.prepared import Prepared
from lotnext_pyg.report.markup import Rows, latex_table, markdown_table, markdown_text
from lotnext_pyg.report.tables import METRIC_NAMES, conditions_in_words

VALUE = "{value:.4f}"
INTERVAL = "{value:.4f} [{low:.4f}, {high:.4f}]"
DIFFERENCE = "{difference:+.4f} [{difference_low:+.4f}, {difference_high:+.4f}]"
Columns = dict[str, tuple[str, str, str]]  # a heading's group, metric and format


class AnswerCounts(NamedTuple):
    """What was amiss in a file of outside answers."""

    missing_questions: int  # with no answer, which count as misses
    repeated_questions: int  # answered again; the first answer stands
    repeated_pois: int  # named again in one answer; the best place stands
    unknown_pois: int  # suggestions that are not in the catalogue
    longest_answer: int  # a target past the end of its list adds 0 to the MRR


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """What ``compare`` returns.

    Args:
        table: One row for each model, group and metric.
        against: The label that paired differences are taken from.
        runs: Each model's saved runs, by seed.
        data: The split.
        refit: Whether the models were fitted on the validation part too.
        with_time: Whether they were told each target's time.
        limited_history: Whether a step read only its user's fitted rows and its own trip.
        answers: For each set of outside answers, what was amiss in it.
    """

    table: pl.DataFrame
    against: str
    runs: dict[str, list[Path]]
    data: Prepared
    refit: bool = True
    with_time: bool = False
    limited_history: bool = False
    answers: dict[str, AnswerCounts] = field(default_factory=dict)

    @property
    def heading(self) -> str:
        """The protocol and its counts, in a sentence."""
        split = self.data.split
        stage = split.test_stage(self.refit)
        return (
            f"Protocol {split.protocol}: {split.checkins.num_users:,} users, {stage.num_pois:,} POIs ranked, "
            f"{len(split.checkins):,} check-ins, {len(stage.steps):,} test steps"
            f"{conditions_in_words(self.with_time, self.limited_history)}. Seeds: {len(self.runs['markov'])}."
        )

    @property
    def tables(self) -> dict[str, Rows]:
        """The tables of text, by their titles."""
        tables = comparison_tables(self.table, self.against)
        if self.answers:
            header = ["Model", *(name.replace("_", " ").capitalize() for name in AnswerCounts._fields)]
            rows = ([label, *(f"{count:,}" for count in counts)] for label, counts in self.answers.items())
            tables["Outside answers, in which a target that is not listed is a miss"] = [header, *rows]
        return tables

    @property
    def markdown(self) -> str:
        """The heading and the tables."""
        sections = (
            f"## {markdown_text(title)}\n\n{markdown_table(rows)}" for title, rows in self.tables.items()
        )
        return "\n\n".join([self.heading, *sections])


def overall(*metrics: str, style: str = VALUE) -> Columns:
    """The columns for these metrics over all steps."""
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
    """The rows of ``breakdown`` as tables of text, by their titles."""
    sizes = dict(table.select("group", "n").unique(maintain_order=True).iter_rows())
    kinds = {f"{group} ({n:,})": group for group, n in sizes.items() if group != "all"}
    paired = f"Paired differences from {against}"
    tables = {
        "All test steps, with 95% intervals over users": overall("acc@1", style=INTERVAL)
        | overall("acc@5", "acc@10", "acc@20")
        | overall("mrr", style=INTERVAL)
        | overall("ndcg@5", "ndcg@10"),
        paired: overall("acc@1", "acc@10", "mrr", style=DIFFERENCE),
    }
    for metric in ("acc@1", "mrr"):
        for title, banded in (("the kind of target", False), ("the target's fitted visits", True)):
            tables[f"{METRIC_NAMES[metric]} by {title} (steps)"] = {
                heading: (group, metric, VALUE)
                for heading, group in kinds.items()
                if group.startswith("visits") == banded
            }
    tables["What is suggested"] = overall("tail_share@1", "tail_share@10", "coverage@10")
    others = table.filter(pl.col("model") != against)
    return {title: grid(others if title == paired else table, columns) for title, columns in tables.items()}


def write_comparison(comparison: Comparison, out: str | os.PathLike[str]) -> str:
    """Write ``comparison.md``, ``.csv`` and ``.tex``, as ``compare`` does, and return the Markdown.

    Args:
        comparison: What ``compare`` returned.
        out: The folder.
    """
    heading = comparison.heading
    latex = (latex_table(rows, f"{title}. {heading}") for title, rows in comparison.tables.items())
    markdown = comparison.markdown
    write_file(Path(out, "comparison.md"), markdown + "\n")
    write_file(Path(out, "comparison.tex"), "\n\n".join(latex) + "\n")
    labels = {name: True for name in ("with_time", "limited_history") if getattr(comparison, name)}
    write_table(comparison.table.with_columns(**labels), Path(out, "comparison.csv"))
    return markdown
