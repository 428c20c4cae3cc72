"""Test accuracy with default settings, as a mean over seeds.

The targets are for gowalla-nyc and foursquare-nyc.
"""

import argparse
import math
import sys
from pathlib import Path
from statistics import mean

from measure import Targets, machine

from lotnext_pyg import NextPOI, prepare
from lotnext_pyg.evaluation.calibration import WELL_FILLED, calibration

# By protocol, model and data. LoTNext's are the level of its authors' release on the same files.
# Flashback's are 95% of its authors'. "told" figures are given each target's time.
TARGETS = {
    ("paper", "flashback", "gowalla-nyc"): {"MRR": 0.95 * 0.097},
    ("paper", "flashback", "foursquare-nyc"): {"MRR": 0.95 * 0.344},
    ("paper", "lotnext", "gowalla-nyc"): {"Acc@1": 0.059, "MRR": 0.090},
    ("paper", "lotnext", "foursquare-nyc"): {"Acc@1": 0.218, "MRR": 0.355},
    ("paper", "tailrank", "gowalla-nyc"): {"Acc@1": 0.145, "MRR": 0.217, "rare Acc@1": 0.052},
    ("paper", "tailrank", "foursquare-nyc"): {"Acc@1": 0.306, "MRR": 0.462, "rare Acc@1": 0.097},
    ("time", "tailrank", "gowalla-nyc"): {
        "Acc@1": 0.128,
        "MRR": 0.194,
        "told Acc@1": 0.160,
        "told MRR": 0.225,
    },
    ("time", "tailrank", "foursquare-nyc"): {
        "Acc@1": 0.305,
        "MRR": 0.451,
        "told Acc@1": 0.420,
        "told MRR": 0.540,
    },
}
# Each variant's model, settings and epochs.
VARIANTS = {"untrained": ("tailrank", {}, 0), "afresh": ("tailrank", {"pretrained": False}, None)}


def figures(predictor: NextPOI) -> dict[str, float]:
    found = {"epochs": predictor.metrics["epochs"], "seconds": predictor.metrics["seconds"]["train"]}
    for told in sorted({False, predictor.run.model.uses_time}):
        evaluation = predictor.score(with_time=told)
        results = evaluation.results
        test = evaluation.metrics
        bands = calibration(
            results.best_probability[:, 0], results.best[:, 0] == evaluation.history.poi[evaluation.steps + 1]
        )
        errors = [abs(band.predicted - band.observed) for band in bands if band.size >= WELL_FILLED]
        print(
            "  bands:",
            *(f"{band.size} {band.predicted:.3f}/{band.observed:.3f};" for band in bands),
            file=sys.stderr,
        )
        own = {f"Acc@{k}": test[f"acc@{k}"] for k in (1, 5, 10)} | {
            "MRR": test["mrr"],
            "rare Acc@1": test["rare"]["acc@1"] or 0,
            "calibration error": max(errors, default=math.nan),
        }
        found |= {f"told {name}" if told else name: value for name, value in own.items()}
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument(
        "--models", default="markov,untrained,tailrank", help=f"Models, or {' or '.join(VARIANTS)}."
    )
    parser.add_argument("--protocol", default="time")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    print(f"{machine()}; protocol {args.protocol}")
    targets = Targets()
    for file in args.files:
        city = file.name.partition(".")[0]
        data = prepare(file, args.protocol)
        means = {}
        for label in args.models.split(","):
            model, settings, epochs = VARIANTS.get(label, (label, {}, None))
            seeds = 1 if label in ("markov", "untrained") else args.seeds
            runs = [
                figures(NextPOI(model, **settings).fit(data, epochs=epochs, seed=seed))
                for seed in range(seeds)
            ]
            means[label] = {name: mean(run[name] for run in runs) for name in runs[0]}
            print(city, label, *(f"{name} {value:.4f}" for name, value in means[label].items()), sep=" | ")
            print("  by seed:", *(f"{run['Acc@1']:.4f}/{run['MRR']:.4f};" for run in runs), flush=True)
            for name, target in TARGETS.get((args.protocol, label, city), {}).items():
                targets.at_least(f"{label} {name} on {city}", means[label][name], target)
        if args.protocol != "time" or "tailrank" not in means:
            continue
        for told in ("", "told "):
            name = f"{told}calibration error"
            if not math.isnan(means["tailrank"][name]):  # a small city fills no band
                targets.under(f"tailrank's worst {name} on {city}", means["tailrank"][name], 0.03)
            if "untrained" in means:
                best = max(means[label][f"{told}MRR"] for label in ("tailrank", "afresh") if label in means)
                targets.at_least(
                    f"untrained {told}MRR on {city}, of the trained",
                    means["untrained"][f"{told}MRR"] / best,
                    0.98,
                )
    targets.finish()


if __name__ == "__main__":
    main()
