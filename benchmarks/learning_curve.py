"""Test MRR under the time protocol, given 1%, 10% and all of a city's users."""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

from lotnext_pyg import NextPOI, prepare, read_checkins
from lotnext_pyg.report.figures import COLORS, legend, panels

# Each share of the users, and how many disjoint samples of that size are pooled.
SAMPLES = {0.01: 10, 0.1: 2, 1.0: 1}
METHODS = {
    "tailrank": ("tailrank", {}, None),
    "tailrank, no training": ("tailrank", {}, 0),
    "tailrank, from scratch": ("tailrank", {"pretrained": False}, None),
    "markov": ("markov", {}, None),
    "lotnext": ("lotnext", {}, None),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="a city that the weights were not pretrained on")
    parser.add_argument("--picture", type=Path, required=True)
    args = parser.parse_args()
    table = read_checkins(args.file)
    users = table["user"].unique().sort().shuffle(seed=0)

    curves: dict[str, list[float]] = {name: [] for name in METHODS}
    for share, samples in SAMPLES.items():
        size = max(1, int(share * len(users)))
        groups = (users.slice(number * size, size) for number in range(samples))
        splits = [prepare(table.filter(pl.col("user").is_in(group.implode()))) for group in groups]
        splits = [data for data in splits if len(data.split.validation.steps) and len(data.split.test.steps)]
        for name, (model, settings, epochs) in METHODS.items():
            tests = [NextPOI(model, **settings).fit(data, epochs=epochs).metrics["test"] for data in splits]
            steps = [test["n"] for test in tests]
            curves[name].append(np.average([test["mrr"] for test in tests], weights=steps))
            print(
                f"{share:4.0%} of the users, {sum(steps):,} steps: {name} {curves[name][-1]:.4f}", flush=True
            )

    figure, (axes,) = panels(1, 7, 3.8)
    for (name, curve), color in zip(curves.items(), COLORS, strict=False):
        axes.plot([f"{share:.0%}" for share in SAMPLES], curve, ".-", color=color, label=name)
    axes.set(
        xlabel=f"Share of the users of {args.file.name.partition('.')[0]}", ylabel="Test MRR", ylim=(0, None)
    )
    legend(axes)
    figure.savefig(args.picture, dpi=110)


if __name__ == "__main__":
    main()
