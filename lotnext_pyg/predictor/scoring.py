"""A run's ranks and metrics, on its held-out part or on later check-ins."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl
import torch
import torch.nn.functional as F
from torch import Tensor

from lotnext_pyg.data import Checkins
from lotnext_pyg.errors import InputError, InputWarning
from lotnext_pyg.evaluation import grouped_metrics, rank_steps
from lotnext_pyg.evaluation.ranks import StepResults, predict_steps
from lotnext_pyg.io.encoding import Ids, decode
from lotnext_pyg.io.sources import Source
from lotnext_pyg.models import Model
from lotnext_pyg.models.baselines.counting import Markov
from lotnext_pyg.predictor.run import FITTED, TEST, Run

Ranker = Callable[[Model, Checkins, Tensor, bool], Tensor]


@dataclass(frozen=True)
class Scored:
    run: Run
    history: Checkins
    ids: Ids
    steps: Tensor
    with_time: bool = False  # whether the models are told each target's time
    ranker: Ranker = rank_steps
    left_out: int = 0  # given check-ins that were not later than the fitted ones

    @cached_property
    def ranks(self) -> Tensor:
        """``[N]``: each target's rank."""
        if "results" in vars(self):
            return self.results.ranks
        return self.ranker(self.run.model, *self._on_device(), self.with_time).cpu()

    @cached_property
    def results(self) -> StepResults:
        """The ranks, with the targets' probabilities and each step's best POI."""
        return StepResults(
            *(part.cpu() for part in predict_steps(self.run.model, *self._on_device(), 1, self.with_time))
        )

    def _on_device(self) -> tuple[Checkins, Tensor]:
        return self.history.to(self.run.device), self.steps.to(self.run.device)

    @cached_property
    def visits(self) -> Tensor:
        """Each target's fitted visits."""
        return F.pad(self.run.visits, (0, len(self.ids.pois) - len(self.run.visits)))[
            self.history.poi[self.steps + 1]
        ]

    @property
    def metrics(self) -> dict[str, Any]:
        return grouped_metrics(self.ranks, self.visits)

    @property
    def markov(self) -> dict[str, Any]:
        """The counting baseline's metrics on the same steps."""
        return grouped_metrics(
            self.ranker(self.run.counting(Markov), self.history, self.steps, self.with_time), self.visits
        )

    @property
    def summary(self) -> dict[str, Any]:
        """The metrics, the baseline's under ``markov``, and ``left_out`` if any check-ins were."""
        summary = self.metrics | {"markov": self.markov} | ({"with_time": True} if self.with_time else {})
        return summary | {"left_out": self.left_out} if self.left_out else summary

    @property
    def table(self) -> pl.DataFrame:
        """A row for each prediction: the target's ``user, time, poi``, ``rank`` and ``probability``."""
        targets = decode(self.history[self.steps + 1], self.ids, self.run.times.zone)
        return targets.select(
            "user",
            "time",
            "poi",
            rank=self.results.ranks.numpy(),
            probability=self.results.probability.numpy(),
        )


def held_out(run: Run, with_time: bool = False, ranker: Ranker = rank_steps) -> Scored:
    """The steps of the test part."""
    steps = run.history.steps
    return Scored(run, run.history, run.ids, steps[run.part[steps + 1] == TEST], with_time, ranker)


def later(run: Run, source: Source, with_time: bool = False) -> Scored:
    """Each of these check-ins as a target, after all that is known of its user before it."""
    new, ids = run.read(source)
    is_early = _is_early(run, new, ids)
    if left_out := int(is_early.sum()):
        reason = (
            f"{left_out:,} of these {len(new):,} check-ins were fitted, or are older than ones that were, "
            "so scoring them would flatter the model"
        )
        if left_out == len(new):
            raise InputError(f"{reason}. Give later check-ins")
        warnings.warn(f"{reason}. They are left out", InputWarning, 4)
        new = new[~is_early]
    history, _ = run.history[run.rows_of(new.user.unique())].merged(new)
    steps = history.steps[_among(history, new)[history.steps + 1]]
    if len(steps) == 0:
        raise InputError("Nothing to score: each of these check-ins is the first that is known of its user")
    return Scored(run, history, ids, steps, with_time, left_out=left_out)


def _is_early(run: Run, new: Checkins, ids: Ids) -> Tensor:
    """For each row of ``new``, whether it was fitted, or is older than its user's last fitted row.

    For a user with no fitted row, the last of anyone's counts.
    """
    if not run.whole:  # only the end of the fitted part is known
        return new.time <= run.fitted_until
    fitted = run.history[run.part == FITTED]
    until = torch.full((len(ids.users),), run.fitted_until, dtype=torch.float64)
    until.scatter_reduce_(0, fitted.user, fitted.time, "amax", include_self=False)
    # A new check-in may share the moment of the last fitted one.
    last = fitted[fitted.time == until[fitted.user]]
    return (new.time < until[new.user]) | _among(new, last)


def _among(history: Checkins, new: Checkins) -> Tensor:
    """For each row of ``history``, whether ``new`` has its user, time and POI."""
    rows, wanted = (
        pl.DataFrame(
            {name: getattr(checkins, name).numpy() for name in ("user", "time", "poi")}
        ).with_row_index()
        for checkins in (history, new)
    )
    found = rows.join(wanted, ["user", "time", "poi"], "semi")["index"].cast(pl.Int64).to_torch()
    return torch.zeros(len(history), dtype=torch.bool).index_fill_(0, found, True)
