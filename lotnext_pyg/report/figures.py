"""The figures of the report, which the paper's study uses too. No id from the data is drawn."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from lotnext_pyg.evaluation import TAIL_THRESHOLD
from lotnext_pyg.evaluation.calibration import WELL_FILLED, Band
from lotnext_pyg.report.tables import METRIC_NAMES, conditions_in_words

BLUE = "#1f6fb2"
ORANGE = "#e07b1a"
GREY = "#8a94a0"
COLORS = (BLUE, ORANGE, "#3a9b78", GREY, "#8d5fb0", "#c44e52")
_KM_PER_DEGREE = 111.2
_LEAST_VIEW_KM = 0.05


def panels(count: int, width: float = 9.0, height: float = 3.1) -> tuple[Figure, list[Axes]]:
    """A figure with ``count`` axes side by side, in the report's style."""
    figure = Figure((width, height), layout="constrained")
    axes = list(figure.subplots(1, count, squeeze=False)[0])
    for one in axes:
        one.spines[["top", "right"]].set_visible(False)
        one.spines[["left", "bottom"]].set_color(GREY)
        one.grid(axis="y", color="#e6e9ed")
        one.set_axisbelow(True)
    return figure, axes


def legend(axes: Axes, **options: Any) -> None:
    """Add a legend, whose labels are never read as mathematics."""
    for text in axes.legend(frameon=False, fontsize=9, **options).get_texts():
        text.set_parse_math(False)


def long_tail(visits: np.ndarray) -> Figure:
    """Each POI's visits by rank, and their running share of the check-ins."""
    counts = np.sort(visits[visits > 0])[::-1]
    at = np.unique(
        np.append(np.geomspace(1, len(counts), 300), np.linspace(1, len(counts), 200)).round().astype(int)
    )
    figure, (left, right) = panels(2)
    head = counts[at - 1] >= TAIL_THRESHOLD
    for where, color, label in (
        (head, BLUE, f"head: {TAIL_THRESHOLD} visits or more"),
        (~head, ORANGE, "tail"),
    ):
        if where.any():
            left.fill_between(
                at,
                0.7,
                counts[at - 1],
                where=where | np.roll(where, 1) & ~head & (at > 1),
                color=color,
                alpha=0.85,
                linewidth=0,
                label=label,
            )
    left.set(
        xscale="log",
        yscale="log",
        xlabel="POIs, most visited first",
        ylabel="Visits",
        xlim=(1, None),
        ylim=(0.7, None),
    )
    for axis in (left.xaxis, left.yaxis):
        axis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axis.set_minor_formatter("")
    legend(left)
    right.plot(
        np.append(0, at / len(counts)), np.append(0, counts.cumsum()[at - 1] / counts.sum()), color=BLUE
    )
    right.plot([0, 1], [0, 1], color=GREY, linestyle=":")
    right.set(xlabel="Share of POIs, most visited first", ylabel="Share of check-ins")
    for axis in (right.xaxis, right.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return figure


def learning_curves(curve: Sequence[Mapping[str, Any]], chosen: int) -> Figure:
    """The training loss and the validation MRR by epoch, with the chosen epoch marked."""
    selection = [entry for entry in curve if entry["validation"]]
    epochs = [entry["epoch"] for entry in selection]
    figure, axes = panels(1 + bool(selection))
    for phase, color, label in (
        ("select", BLUE, "first fit, on the training part"),
        ("fit", ORANGE, "final fit, on all the fitted check-ins"),
    ):
        if losses := [entry["loss"] for entry in curve if entry["phase"] == phase and entry["epoch"]]:
            axes[0].plot(range(1, len(losses) + 1), losses, ".-", color=color, label=label)
    axes[0].set_ylabel("Training loss")
    if selection:
        axes[1].plot(
            epochs,
            [entry["validation"]["mrr"] for entry in selection],
            ".-",
            color=BLUE,
        )
        axes[1].axvline(chosen, color=GREY, linestyle=":", label=f"chosen: epoch {chosen}")
        axes[1].set_ylabel("Validation MRR")
    for one in axes:
        one.set_xlabel("Epoch")
        one.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        if one.lines:
            legend(one)
    return figure


def grouped_bars(axes: Axes, table: pl.DataFrame, metric: str, groups: Sequence[str]) -> None:
    """Each model's figure and interval in each of these groups of a comparison's table."""
    rows = table.filter(pl.col("group").is_in(groups), metric=metric)
    models = rows.partition_by("model", maintain_order=True)
    for number, model in enumerate(models):
        at = np.arange(len(model)) + (number - (len(models) - 1) / 2) * 0.8 / len(models)
        axes.bar(
            at, model["value"], 0.8 / len(models), color=COLORS[number % len(COLORS)], label=model["model"][0]
        )
        axes.vlines(at, model["low"], model["high"], color="#30363d", linewidth=0.8)
    labels = [
        f"{group.removeprefix('visits ')}\n{n:,} steps" for group, n in models[0].select("group", "n").rows()
    ]
    axes.set_xticks(range(len(labels)), labels, fontsize=8)


def accuracy_by_frequency(table: pl.DataFrame) -> Figure:
    """Each model's Acc@1 and MRR by the target's fitted visits."""
    figure, axes = panels(2, height=3.4)
    bands = [group for group in table["group"].unique() if group.startswith("visits")]
    for one, (metric, name) in zip(axes, {"acc@1": "Acc@1", "mrr": "MRR"}.items(), strict=True):
        grouped_bars(one, table, metric, bands)
        one.set(xlabel="The target's fitted visits", ylabel=name)
    legend(axes[0], loc="upper left")
    return figure


def accuracy_over_time(table: pl.DataFrame) -> Figure:
    """Each model's Acc@1 and MRR in each period of a backtest."""
    figure, axes = panels(2, height=3.4)
    told = conditions_in_words(table["with_time"].any())
    for one, metric in zip(axes, ("acc@1", "mrr"), strict=True):
        for model, color in zip(table.partition_by("model"), COLORS, strict=False):
            starts = model["start"].dt.replace_time_zone(None)
            one.plot(starts, model[metric], ".-", color=color, label=model["model"][0])
        one.set(xlabel="The start of the period", ylabel=METRIC_NAMES[metric] + told, ylim=(0, None))
        one.xaxis.set_major_formatter(ConciseDateFormatter(one.xaxis.get_major_locator()))
    legend(axes[0])
    return figure


def calibration(cases: Mapping[str, Sequence[Band]]) -> Figure:
    """The observed rate against the predicted one. A band with few predictions is hollow."""
    figure, (axes,) = panels(1, 6.4, 3.8)
    axes.fill_between([0, 1], [-0.03, 0.97], [0.03, 1.03], color="#e6e9ed", label="within 0.03")
    for (name, bands), color in zip(cases.items(), COLORS, strict=False):
        _, predicted, observed = zip(*bands, strict=True)
        faces = [color if band.size >= WELL_FILLED else "white" for band in bands]
        axes.plot(predicted, observed, color=color, linewidth=1, label=name)
        axes.scatter(predicted, observed, facecolors=faces, edgecolors=color, zorder=3)
    axes.set(
        xlabel="Stated probability of the first guess",
        ylabel="How often it was right",
        xlim=(0, 1),
        ylim=(0, 1),
    )
    legend(axes)
    return figure


def pruning(score: np.ndarray, keep: np.ndarray, poi_visits: np.ndarray, threshold: float) -> Figure:
    """Each edge's score, whether it is kept, and its POI's visits."""
    figure, (left, right) = panels(2)
    left.hist(
        [score[keep], score[~keep]],
        np.linspace(0, 1, 41).tolist(),
        stacked=True,
        color=[BLUE, ORANGE],
        label=["kept", "pruned"],
    )
    left.axvline(threshold, color=GREY, linestyle=":", label="threshold")
    left.set(xlabel="Edge score", ylabel="Edges")
    legend(left)
    bands = {"1": 1, "2-9": 2, "10-99": 10, "100-999": 100, "1000+": 1000}
    band = np.digitize(poi_visits, [*bands.values()]) - 1
    shares = {
        name: (~keep[band == number]).mean() for number, name in enumerate(bands) if (band == number).any()
    }
    right.bar_label(right.bar([*shares], [*shares.values()], color=ORANGE), fmt="{:.1%}", fontsize=9)
    right.set(
        xlabel="The POI's fitted visits",
        ylabel="Edges pruned",
        ylim=(0, max(0.05, 1.15 * max(shares.values()))),
    )
    right.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def trajectory_map(
    axes: Axes, positions: np.ndarray, trajectory: np.ndarray, suggested: np.ndarray, close_up: bool = False
) -> None:
    """A user's trajectory, and their suggestions, which are numbered.

    Args:
        axes: Where to draw.
        positions: All POIs, in ``[P, 2]`` degrees. They are drawn as kilometres from the end of the
            trajectory.
        trajectory: The user's latest places, in order.
        suggested: The suggestions' places, best first.
        close_up: Zoom to the suggestions, and not to the whole trajectory.
    """
    center = trajectory[-1]

    def km(position: np.ndarray) -> np.ndarray:
        east = ((position[:, 1] - center[1] + 180) % 360 - 180) * np.cos(np.radians(center[0]))
        return _KM_PER_DEGREE * np.stack([east, position[:, 0] - center[0]], axis=1)

    positions = km(positions)
    trajectory = km(trajectory)
    suggested = km(suggested)
    ranks = np.flatnonzero(np.isfinite(suggested[:, 0])) + 1
    suggested = suggested[ranks - 1]
    shown = np.vstack([trajectory, suggested])
    if close_up and len(suggested):
        shown = suggested[_is_in_main_group(suggested)]
    middle, half = _square_around(shown)
    others = positions[(abs(positions - middle) < half).all(1)]
    axes.scatter(
        others[:, 0], others[:, 1], s=5, color="#c9cfd6", linewidths=0, rasterized=True, label="other POIs"
    )
    axes.plot(*trajectory.T, ".-", color=BLUE, linewidth=0.8, alpha=0.5, label="latest check-ins")
    axes.scatter(0, 0, s=330, facecolors="none", edgecolors=BLUE, linewidths=1.5, label="the last one")
    axes.scatter(suggested[:, 0], suggested[:, 1], s=18, color=ORANGE, zorder=3, label="suggestions, by rank")
    axes.set(xlabel="km east", ylabel="km north", aspect="equal")
    axes.set(xlim=(middle[0] - half, middle[0] + half), ylim=(middle[1] - half, middle[1] + half))
    axes.grid(axis="x", color="#e6e9ed")
    is_shown = (abs(suggested - middle) < half).all(1)
    _number(axes, suggested[is_shown], ranks[is_shown])
    legend(axes, loc="upper left", bbox_to_anchor=(1, 1), markerscale=0.7)


def trajectory_maps(positions: np.ndarray, trajectory: np.ndarray, suggested: np.ndarray) -> Figure:
    """``trajectory_map`` of the suggestions close up, and beside it of the whole trajectory."""
    figure, (close, whole) = panels(2, width=10, height=4.2)
    trajectory_map(close, positions, trajectory, suggested, close_up=True)
    trajectory_map(whole, positions, trajectory, suggested)
    close.legend().remove()
    close.set_title("The suggestions, close up", fontsize=10)
    whole.set_title("The whole trajectory", fontsize=10)
    return figure


def _is_in_main_group(points: np.ndarray) -> np.ndarray:
    """False for the few that lie so far off that a view of them would shrink the others to a dot."""
    if len(points) < 3:
        return np.ones(len(points), bool)
    distance = np.linalg.norm(points - np.median(points, 0), axis=1)
    return distance <= max(4 * np.median(distance), _LEAST_VIEW_KM)


def _square_around(points: np.ndarray) -> tuple[np.ndarray, float]:
    """Its middle, and half of its side."""
    return (points.min(0) + points.max(0)) / 2, max(_LEAST_VIEW_KM, 0.65 * np.ptp(points, axis=0).max())


def _number(axes: Axes, points: np.ndarray, ranks: np.ndarray) -> None:
    """Put each rank on its point, or on a leader line if another is already there."""
    room = 0.065 * np.ptp(axes.get_xlim())
    turns = np.arange(40)
    spiral = 0.6 * room * np.sqrt(turns)[:, None] * np.stack([np.cos(2.4 * turns), np.sin(2.4 * turns)], 1)
    badge = {"boxstyle": "circle,pad=0.25", "facecolor": ORANGE, "edgecolor": "white"}
    taken = np.empty((0, 2))
    for point, rank in zip(points, ranks, strict=True):
        spots = point + spiral
        spot = spots[(np.linalg.norm(spots[:, None] - taken, axis=2) >= room).all(1).argmax()]
        taken = np.vstack([taken, spot])
        axes.plot(*np.stack([point, spot], 1), color=ORANGE, linewidth=0.8)
        axes.text(
            spot[0], spot[1], str(rank), color="white", fontsize=8, ha="center", va="center", bbox=badge
        )
