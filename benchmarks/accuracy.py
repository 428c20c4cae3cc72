"""Test accuracy with default settings, as a mean over seeds, on gowalla-nyc and foursquare-nyc."""

import argparse
from pathlib import Path
from statistics import mean

from measure import Targets, machine

from lotnext_pyg import NextPOI

# Under the paper's protocol. LoTNext's are the level of its authors' release on the same files.
# Flashback's are 95% of its authors'.
TARGETS = {
    ("flashback", "gowalla-nyc"): {"MRR": 0.95 * 0.097},
    ("flashback", "foursquare-nyc"): {"MRR": 0.95 * 0.344},
    ("lotnext", "gowalla-nyc"): {"Acc@1": 0.059, "MRR": 0.090},
    ("lotnext", "foursquare-nyc"): {"Acc@1": 0.218, "MRR": 0.355},
    ("tailrank", "gowalla-nyc"): {"Acc@1": 0.140, "MRR": 0.212, "rare Acc@1": 0.052},
    ("tailrank", "foursquare-nyc"): {"Acc@1": 0.306, "MRR": 0.462, "rare Acc@1": 0.097},
}


def figures(metrics: dict) -> dict[str, float]:
    test = metrics["test"]
    return {
        "Acc@1": test["acc@1"],
        "Acc@5": test["acc@5"],
        "Acc@10": test["acc@10"],
        "MRR": test["mrr"],
        "tail Acc@1": test["tail"]["acc@1"],
        "rare Acc@1": test["rare"]["acc@1"],
        "epochs": metrics["epochs"],
        "seconds": metrics["seconds"]["train"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--models", default="markov,flashback,lotnext,tailrank")
    parser.add_argument("--protocol", default="paper")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    print(f"{machine()}; protocol {args.protocol}")
    targets = Targets()
    for file in args.files:
        data = file.name.partition(".")[0]
        for model in args.models.split(","):
            runs = [
                figures(NextPOI(model).fit(file, args.protocol, seed=seed).metrics)
                for seed in range(args.seeds)
            ]
            means = {name: mean(run[name] for run in runs) for name in runs[0]}
            print(data, model, *(f"{name} {value:.4f}" for name, value in means.items()), sep=" | ")
            print(
                "  by seed:",
                *(f"{run['Acc@1']:.4f}/{run['MRR']:.4f} in {run['seconds']:.0f} s;" for run in runs),
                flush=True,
            )
            if args.protocol == "paper":
                for name, target in TARGETS.get((model, data), {}).items():
                    targets.at_least(f"{model} {name} on {data}", means[name], target)
    targets.finish()


if __name__ == "__main__":
    main()
