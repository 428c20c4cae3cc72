"""Plain-text tables."""

from collections.abc import Mapping, Sequence
from typing import Any

_STATISTICS = {
    "first": ("First check-in", ""),
    "last": ("Last check-in", ""),
    "users": ("Users", ","),
    "pois": ("POIs", ","),
    "checkins": ("Check-ins", ","),
    "trajectories": ("Trajectories", ","),
    "density": ("Density", ".6f"),
    "pois_under_200": ("POIs with under 200 visits", ".2%"),
    "pois_under_100": ("POIs with under 100 visits", ".2%"),
    "scored_steps": ("Scored test steps", ","),
}
# The authors' figures, in the order of the rows above.
PAPER_TABLE_1 = {
    name: dict(zip(_STATISTICS, figures, strict=False))
    for name, figures in {
        "Paper's Gowalla": ("2009-02", "2010-10", 7768, 106_994, 1_823_598, 84_357, 0.002194, 0.9957, 0.9838),
        "Paper's Foursquare": (
            "2012-04",
            "2014-01",
            45_343,
            68_879,
            9_361_228,
            429_071,
            0.002997,
            0.8926,
            0.637,
        ),
    }.items()
}
_METRICS = {"acc@1": "Acc@1", "acc@5": "Acc@5", "acc@10": "Acc@10", "acc@20": "Acc@20", "mrr": "MRR"}
METRIC_NAMES = _METRICS | {
    "ndcg@5": "NDCG@5",
    "ndcg@10": "NDCG@10",
    "tail_share@1": "Tail share of the top 1",
    "tail_share@10": "Tail share of the top 10",
    "coverage@10": "Coverage of the top 10",
}


def conditions_in_words(with_time: bool, limited_history: bool = False) -> str:
    """What a figure was told, or not shown, as clauses to follow its heading."""
    clauses = {
        ", told each target's time": with_time,
        ", reading only the user's fitted check-ins and the present trip": limited_history,
    }
    return "".join(clause for clause, holds in clauses.items() if holds)


def statistics_table(columns: Mapping[str, Mapping[str, Any]]) -> str:
    """A table of text that has several data sets side by side.

    Args:
        columns: By heading, what ``describe`` returned for each.
    """
    rows = [
        [label, *(format(column[key], style) if key in column else "-" for column in columns.values())]
        for key, (label, style) in _STATISTICS.items()
        if any(key in column for column in columns.values())
    ]
    return _aligned([["", *columns], *rows], labels=1)


def metrics_table(results: Mapping[str, Mapping[str, Any]]) -> str:
    """A table of text with each model's metrics, overall and by how often the target was visited.

    Args:
        results: By the model's name, what ``evaluate`` returned.
    """
    rows = [["Model", "Targets", "Steps", *_METRICS.values()]]
    for model, result in results.items():
        threshold = result["tail_threshold"]
        groups = {
            "all": result,
            f"head ({threshold}+ visits)": result["head"],
            f"tail (under {threshold})": result["tail"],
            "rare (under 10)": result["rare"],
        }
        for label, group in groups.items():
            figures = (f"{group[key]:.4f}" if group["n"] else "-" for key in _METRICS)
            rows.append([model, label, f"{group['n']:,}", *figures])
    return _aligned(rows, labels=2)


def backtest_table(rows: Sequence[Mapping[str, Any]]) -> str:
    """The rows of a backtest, under a heading that says how they were scored."""
    lines = [["Period from", "Model", "Steps", *_METRICS.values()]]
    for row in rows:
        figures = (f"{row[key]:.4f}" for key in _METRICS)
        lines.append([f"{row['start']:%Y-%m-%d %H:%M}", row["model"], f"{row['n']:,}", *figures])
    told = conditions_in_words(rows[0]["with_time"])
    return f"Each period is scored{told}, and then taken in.\n\n{_aligned(lines, labels=2)}"


def run_summary(metrics: Mapping[str, Any]) -> str:
    """A run's protocol, counts and test figures, beside the ``markov`` baseline's."""
    counts = metrics["counts"]
    test = metrics["test"]
    start = {True: ", from pretrained weights", False: ", from scratch"}[metrics.get("pretrained", False)]
    start = start if metrics["epochs"] or metrics.get("pretrained") else ""
    told = conditions_in_words(metrics.get("with_time", False), metrics.get("limited_history", False))
    heading = (
        f"Protocol {metrics['protocol']}: {counts['users']:,} users, {counts['pois']:,} POIs, "
        f"{counts['checkins']:,} check-ins. Fitted {counts['fitted']:,} for {metrics['epochs']} "
        f"{'epoch' if metrics['epochs'] == 1 else 'epochs'}{start}."
    )
    for name, value in metrics.get("chosen_settings", {}).items():
        heading += f" Validation chose {name}={value}."
    if held_out := counts["checkins"] - counts["fitted"]:
        heading += (
            f"\n{held_out:,} check-ins were held out. To train on everything, use --protocol all"
            + " without --no-refit" * (not metrics["refit"])
            + "."
        )
    if not test["n"]:
        return f"{heading}\nThere is no test step to score."
    return (
        f"{heading}\n{counts['ranked_pois']:,} POIs ranked{told}; "
        f"{test['unseen_share']:.1%} of the test targets have no fitted visit.\n\n"
        + metrics_table({metrics["model"]: test, "markov": metrics["markov"]})
    )


def _aligned(rows: Sequence[Sequence[str]], labels: int) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(widths[i]) if i < labels else cell.rjust(widths[i]) for i, cell in enumerate(row)
        )
        for row in rows
    )
