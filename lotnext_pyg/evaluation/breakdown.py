"""Several models on the same steps: every metric in every group, with intervals from resampling users."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lotnext_pyg.data import Checkins
from lotnext_pyg.evaluation.metrics import RARE_THRESHOLD, TAIL_THRESHOLD, frequency_groups, step_values

TOP = 10
NO_POI = -1  # in a list of suggestions that is short, or that names no POI of the catalogue
BANDS = {"0": 0, "1-9": 1, "10-99": RARE_THRESHOLD, "100-999": TAIL_THRESHOLD, "1000+": 1000}
_RESAMPLES = 1000
_DRAWS_AT_ONCE = 1 << 23


@dataclass(frozen=True)
class Predictions:
    """What one run answered on N steps.

    Args:
        ranks: ``[N]``: each target's rank.
        best: ``[N, TOP]``: each step's best POIs.
    """

    ranks: Tensor
    best: Tensor


def breakdown(
    runs: Mapping[str, list[Predictions]],
    against: str,
    history: Checkins,
    steps: Tensor,
    visits: Tensor,
    num_pois: int,
) -> list[dict[str, Any]]:
    """One row for each model, group and metric. ``visits`` are the fitted ones of every POI in ``history``.

    ``value`` is a mean over the model's runs, and ``seed_std`` their spread. ``low`` and ``high`` bound a 95%
    interval. ``difference`` is from the model ``against``, with an interval from the same resamples.
    """
    values = {name: [_step_values(run, visits) for run in seeds] for name, seeds in runs.items()}
    metrics = list(values[against][0])
    rows = []
    stacked = {
        name: torch.stack([torch.stack([*run.values()], 1) for run in seeds])
        for name, seeds in values.items()
    }
    for group, member in _groups(history, steps, visits):
        if not member.any():
            continue
        means = torch.stack([seeds[:, member].mean(0) for seeds in stacked.values()], dim=1)
        differences = means - means[:, [list(runs).index(against)]]
        resampled = _resampled_means(torch.stack([means, differences], 1), history.user[steps[member]])
        for model, (name, seeds) in enumerate(stacked.items()):
            by_seed = seeds[:, member].mean(1)
            columns = {
                "value": by_seed.mean(0),
                **_interval("", resampled[:, 0, model]),
                "difference": differences[:, model].mean(0),
                **_interval("difference_", resampled[:, 1, model]),
            } | ({"seed_std": by_seed.std(0)} if len(seeds) > 1 else {})
            named = {"model": name, "seeds": len(seeds), "group": group, "n": int(member.sum())}
            for at, metric in enumerate(metrics):
                rows.append(
                    named | {"metric": metric} | {key: float(column[at]) for key, column in columns.items()}
                )
            # Resampling users would only ever lower a coverage, so it has no interval.
            coverage = sum(_distinct_pois(run.best[member]) for run in runs[name]) / len(seeds) / num_pois
            rows.append(named | {"metric": f"coverage@{TOP}", "value": coverage})
    return rows


def _distinct_pois(best: Tensor) -> int:
    return len(best[best != NO_POI].unique())


def _step_values(run: Predictions, visits: Tensor) -> dict[str, Tensor]:
    in_tail = ((visits[run.best] < TAIL_THRESHOLD) & (run.best != NO_POI)).double()
    gains = {f"ndcg@{k}": (run.ranks <= k) / (1 + run.ranks).log2() for k in (5, TOP)}
    return (
        step_values(run.ranks) | gains | {"tail_share@1": in_tail[:, 0], f"tail_share@{TOP}": in_tail.mean(1)}
    )


def _groups(history: Checkins, steps: Tensor, visits: Tensor) -> Iterator[tuple[str, Tensor]]:
    frequency = visits[history.poi[steps + 1]]
    revisit = history.revisits()[steps + 1]
    yield "all", torch.ones_like(revisit)
    yield from frequency_groups(frequency).items()
    yield "revisit", revisit
    yield "new", ~revisit
    band = torch.bucketize(frequency, torch.tensor([*BANDS.values()]), right=True) - 1
    for number, name in enumerate(BANDS):
        yield f"visits {name}", band == number


def _resampled_means(values: Tensor, user: Tensor) -> Tensor:
    """``[N, ...]`` to ``[resamples, ...]``. A user's steps are not independent, so are drawn together."""
    _, user, sizes = user.unique(return_inverse=True, return_counts=True)
    count = len(sizes)
    random = torch.Generator().manual_seed(0)
    sums = values.new_zeros(count, values[0].numel()).index_add_(0, user, values.flatten(1))
    means = []
    for some in torch.arange(_RESAMPLES).split(max(1, _DRAWS_AT_ONCE // count)):
        draws = torch.randint(count, (len(some), count), generator=random)
        copies = values.new_zeros(draws.shape).scatter_add_(1, draws, values.new_ones(()).expand(draws.shape))
        means.append(copies @ sums / (copies @ sizes.double())[:, None])
    return torch.cat(means).unflatten(1, values.shape[1:])


def _interval(prefix: str, resampled: Tensor) -> dict[str, Tensor]:
    return {
        f"{prefix}low": resampled.quantile(0.025, dim=0),
        f"{prefix}high": resampled.quantile(0.975, dim=0),
    }
