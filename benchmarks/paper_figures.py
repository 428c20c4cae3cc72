"""The paper's Figures 3 to 6, for paper.py."""

import numpy as np
import polars as pl
import torch
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from lotnext_pyg.data import Stage
from lotnext_pyg.evaluation import TAIL_THRESHOLD
from lotnext_pyg.models import Model
from lotnext_pyg.report.figures import COLORS, grouped_bars, legend, panels, trajectory_map

_LEAST_SAMPLES = 10


def head_and_tail(table: pl.DataFrame) -> Figure:
    figure, axes = panels(3)
    for one, metric, label in zip(
        axes,
        ("acc@1", "mrr", "tail_share@1"),
        ("Acc@1", "MRR", "Share of tail POIs in the top 1"),
        strict=True,
    ):
        grouped_bars(one, table, metric, ["all"] if metric == "tail_share@1" else ["head", "tail"])
        one.set_ylabel(label)
    legend(axes[-1], loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def embeddings(models: dict[str, Model], stage: Stage, visits: torch.Tensor) -> Figure:
    """The four least visited POIs that are the target of enough test steps to make a cloud."""
    target = stage.history.poi[stage.steps + 1].cpu()
    samples = target.bincount(minlength=len(visits)).clamp(max=_LEAST_SAMPLES) * (visits > 0)
    pois = (visits - samples * (visits.max() + 1)).argsort(stable=True)[:4]
    chosen = torch.isin(target, pois).nonzero()[:2000, 0]
    figure, axes = panels(len(models), height=3.8)
    for one, (name, model) in zip(axes, models.items(), strict=True):
        states = model.score(stage.history, stage.steps[chosen]).x.cpu().numpy()
        points = TSNE(perplexity=min(30, len(states) / 4), random_state=0).fit_transform(states)
        for poi, color in zip(pois, COLORS, strict=False):
            one.scatter(
                *points[(target[chosen] == poi).numpy()].T,
                s=14,
                color=color,
                label=f"{visits[poi]} fitted visits",
            )
        one.set(title=name, xticks=[], yticks=[])
    legend(axes[-1], loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def trajectory(models: dict[str, Model], stage: Stage, visits: torch.Tensor, places: torch.Tensor) -> Figure:
    """The first test step from a known place to a fitted tail POI, whichever model gets it right."""
    history = stage.history.to("cpu")
    steps = stage.steps.cpu()
    frequency = visits[history.poi[steps + 1]]
    placed = history.position[steps, 0].isfinite()
    at = int((2 * placed + ((frequency > 0) & (frequency < TAIL_THRESHOLD))).argmax())
    row = int(steps[at])
    target = history.poi[steps[at] + 1]
    trajectory = history.position[max(int(history.first_row[row]), row - 5) : row + 1].numpy()
    figure, axes = panels(len(models), width=13, height=4)
    for one, (name, model) in zip(axes, models.items(), strict=True):
        scores = model.scores(stage.history, stage.steps[at : at + 1])
        best = scores.topk(min(3, stage.num_pois))[1][0].cpu()
        rank = (
            f"{scores.rank(target[None].to(stage.steps.device)).item():g}"
            if target < stage.num_pois
            else "none"
        )
        if placed.any():
            trajectory_map(
                one, places.numpy(), trajectory[np.isfinite(trajectory[:, 0])], places[best].numpy()
            )
        title = f"{name}: top 3 have {visits[best].tolist()} visits"
        one.set_title(f"{title}\nthe true POI has {visits[target]}, and rank {rank}", fontsize=10)
    return figure


def sweeps(results: dict[str, dict[float, dict[str, float]]]) -> Figure:
    figure, axes = panels(len(results))
    for one, (setting, by_value) in zip(axes, results.items(), strict=True):
        for (metric, label), color in zip({"acc@1": "Acc@1", "mrr": "MRR"}.items(), COLORS, strict=False):
            one.plot(
                [*by_value], [result[metric] for result in by_value.values()], "o-", color=color, label=label
            )
        one.set(xlabel=setting, xticks=[*by_value], ylim=(0, 1.15 * one.get_ylim()[1]))
    legend(axes[0])
    return figure
