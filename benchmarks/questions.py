"""Questions about an area, and from a position, on real check-ins.

The circles and the position errors are simulated.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import mean

import numpy as np
import torch
from measure import Targets

from lotnext_pyg import NextPOI, prepare
from lotnext_pyg.geo import distance_km
from lotnext_pyg.predictor.filters import Filters
from lotnext_pyg.predictor.predicting import suggest
from lotnext_pyg.predictor.questions import Asking
from lotnext_pyg.predictor.run_state import Run

CIRCLE_KM = 0.5
FAR_KM = 2.0
ERRORS_M = (25, 100, 300)
KM_PER_DEGREE = 111.2


def shifted(place: torch.Tensor, north_east_km: np.ndarray) -> tuple[float, float]:
    lat, lon = place.tolist()
    north, east = north_east_km / KM_PER_DEGREE
    return lat + north, lon + east / np.cos(np.radians(lat))


def as_of(run: Run, steps: torch.Tensor) -> Iterator[tuple[Run, object, int]]:
    """For each step, the run as it was then, the user's id and the target."""
    history = run.history
    for step in steps.tolist():
        rows = slice(int(history.first_row[step]), step + 1)
        then = replace(run, history=history[rows], part=run.part[rows])
        vars(then)["catalogue"] = run.catalogue
        yield then, run.ids.users[int(history.user[step])], int(history.poi[step + 1])


def credit(scores: torch.Tensor, target: int, k: int) -> float:
    """The chance that the target is in the top k, with ties broken at random."""
    above = (scores > scores[target]).sum()
    level = (scores == scores[target]).sum()
    return float(((k - above) / level).clamp(0, 1))


def area(run: Run, steps: torch.Tensor, random: np.random.Generator) -> dict[str, float]:
    """Acc@10 in a circle that holds the target at a random spot.

    Both methods leave out the user's own places.
    """
    ours = []
    popular = []
    for then, user, target in as_of(run, steps):
        angle = random.uniform(0, 2 * np.pi)
        radius = 0.98 * CIRCLE_KM * random.random() ** 0.5
        center = shifted(run.positions[target], radius * np.array([np.cos(angle), np.sin(angle)]))
        filters = Filters(near=center, radius_km=CIRCLE_KM, new_only=True)
        ours.append(
            run.ids.pois[target] in suggest(then, None, Asking(users=[user]), 10, filters, False)["poi"]
        )
        inside = distance_km(run.positions, torch.tensor(center)) <= CIRCLE_KM
        inside[then.history.poi] = False
        popular.append(credit(run.visits.where(inside, -1), target, 10))
    return {"ours": mean(ours), "popularity": mean(popular)}


def position(run: Run, steps: torch.Tensor, error_m: float, random: np.random.Generator) -> dict[str, float]:
    """Acc@1 from a position whose error along each axis is normal, with this deviation.

    The time is not told.
    """
    hits: dict[str, list[float]] = {"ours": [], "the nearest place": [], "popularity by distance": []}
    for then, user, target in as_of(run, steps):
        seen = shifted(run.positions[target], random.normal(0, error_m / 1000, 2))
        answer = suggest(
            then, None, Asking(users=[user], position=seen, accuracy_m=error_m), 1, Filters(), False
        )
        hits["ours"].append(answer["poi"][0] == run.ids.pois[target])
        closeness = (
            -((1000 * distance_km(run.positions, torch.tensor(seen)) / error_m) ** 2).nan_to_num(torch.inf)
            / 2
        )
        hits["the nearest place"].append(credit(closeness, target, 1))
        hits["popularity by distance"].append(credit(closeness + (run.visits + 0.5).log(), target, 1))
    return {name: mean(values) for name, values in hits.items()}


def fitted_catalogue(run: Run) -> Run:
    """Without the POIs that are known only because someone goes there in the test part."""
    return replace(run, positions=run.positions.masked_fill((run.visits == 0)[:, None], torch.nan))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--questions", type=int, default=600, help="The most of each kind, for each seed.")
    parser.add_argument("--epochs", type=int, help="By default, validation chooses.")
    args = parser.parse_args()
    targets = Targets()
    for file in args.files:
        data = prepare(file)
        results = []
        for seed in range(args.seeds):
            run = fitted_catalogue(NextPOI().fit(data, seed=seed, epochs=args.epochs).run)
            random = np.random.default_rng(seed)
            history = run.history
            steps = data.split.test.steps
            steps = steps[run.positions[history.poi[steps + 1], 0].isfinite()]
            steps = steps[random.permutation(len(steps))]
            is_far = distance_km(history.position[steps], history.position[steps + 1]) > FAR_KM
            far = steps[is_far & ~history.revisits()[steps + 1]][: 2 * args.questions]
            found = {"area, Acc@10": area(run, far, random)}
            for error in ERRORS_M:
                found[f"position within {error} m, Acc@1"] = position(
                    run, steps[: args.questions], error, random
                )
            results.append(found)
        targets.suite = file.name[:9]
        for task, methods in results[0].items():
            means = {
                name: targets.figure(f"{task}: {name}", mean(one[task][name] for one in results))
                for name in methods
            }
            lead = means.pop("ours") - max(means.values())
            targets.at_least(
                f"{task}: lead over the best rival", lead, 0.03 if task.startswith("area") else 1e-9
            )
    targets.finish()


if __name__ == "__main__":
    main()
