"""A run's ranks and metrics, on its held-out part or on later check-ins."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import polars as pl
import torch
import torch.nn.functional as F
from torch import Tensor

from lotnext_pyg.data import Checkins
from lotnext_pyg.data.trips import limited_histories, require_trips
from lotnext_pyg.errors import InputError, InputWarning
from lotnext_pyg.evaluation import grouped_metrics, rank_steps
from lotnext_pyg.evaluation.ranks import StepResults, predict_steps
from lotnext_pyg.io.encoding import Ids, decode
from lotnext_pyg.io.sources import Source
from lotnext_pyg.models import Model
from lotnext_pyg.models.baselines.counting import Markov
from lotnext_pyg.predictor.run_state import Run, RunPart

Ranker = Callable[[Model, Checkins, Tensor, bool], Tensor]


class NoStepsError(InputError):
    """No check-in follows another of its user."""


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """A run's figures on some steps. Each is worked out when it is first read.

    Args:
        run: The trained model, and what it was fitted on.
        history: The check-ins that the steps read.
        ids: The ids behind its numbers.
        steps: ``[N]`` rows of ``history``.
        with_time: Whether the models are told each target's time.
        limited_history: Whether a step reads only its user's fitted rows and its own trip.
        ranker: What ranks the targets when no more than their ranks is wanted.
        top: How many of each step's best POIs ``results`` has.
        left_out: How many of the given check-ins were not later than the fitted ones.
    """

    run: Run
    history: Checkins
    ids: Ids
    steps: Tensor
    with_time: bool = False
    limited_history: bool = False
    ranker: Ranker = rank_steps
    top: int = 1
    left_out: int = 0

    @cached_property
    def ranks(self) -> Tensor:
        """``[N]``: each target's rank."""
        if "results" in vars(self) or self.top > 1:
            return self.results.ranks
        return self._ranks_by(self.run.model, self.run.device)

    @cached_property
    def results(self) -> StepResults:
        """The ranks, with the targets' probabilities and each step's best POIs."""
        predict = partial(predict_steps, self.run.model, k=self.top, with_time=self.with_time)
        return StepResults(*self._for_each_step(predict, self.run.device))

    def _ranks_by(self, model: Model, device: torch.device) -> Tensor:
        def rank(history: Checkins, steps: Tensor) -> tuple[Tensor]:
            return (self.ranker(model, history, steps, self.with_time),)

        return self._for_each_step(rank, device)[0]

    def _for_each_step(
        self, compute: Callable[[Checkins, Tensor], Sequence[Tensor]], device: torch.device
    ) -> list[Tensor]:
        """The columns that ``compute`` gives for a history and its steps, on the CPU."""
        if not (self.limited_history and len(self.steps)):
            return [column.cpu() for column in compute(self.history.to(device), self.steps.to(device))]
        is_fitted = self.run.part == RunPart.FITTED
        opens_trip = self.run.part == RunPart.TRIP_START
        pieces = []
        positions = []
        for history, steps, at in limited_histories(self.history, is_fitted, opens_trip, self.steps):
            pieces.append(compute(history.to(device), steps.to(device)))
            positions.append(at)
        order = torch.cat(positions).argsort()
        return [torch.cat(column).cpu()[order] for column in zip(*pieces, strict=True)]

    @cached_property
    def visits(self) -> Tensor:
        """Each target's fitted visits."""
        return F.pad(self.run.visits, (0, len(self.ids.pois) - len(self.run.visits)))[
            self.history.poi[self.steps + 1]
        ]

    @property
    def metrics(self) -> dict[str, Any]:
        """Acc@k and MRR, overall and by how often the target was visited."""
        return grouped_metrics(self.ranks, self.visits)

    @cached_property
    def markov_ranks(self) -> Tensor:
        """``[N]``: each target's rank by the counting baseline."""
        return self._ranks_by(self.run.counting(Markov), torch.device("cpu"))

    @property
    def markov(self) -> dict[str, Any]:
        """The counting baseline's metrics on the same steps."""
        return grouped_metrics(self.markov_ranks, self.visits)

    @property
    def summary(self) -> dict[str, Any]:
        """The metrics, the baseline's under ``markov``, and those conditions that are not the default."""
        conditions = {
            "with_time": self.with_time,
            "limited_history": self.limited_history,
            "left_out": self.left_out,
        }
        stated = {name: value for name, value in conditions.items() if value}
        return self.metrics | {"markov": self.markov} | stated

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


def held_out(run: Run, with_time: bool = False, limited_history: bool = False) -> Evaluation:
    """The steps of the test part."""
    if limited_history:
        require_trips(run.metrics["protocol"])
    steps = run.history.steps[run.part[run.history.steps + 1] == RunPart.TEST]
    if limited_history and "limited_history" not in run.metrics:
        raise InputError("This run is from release 0.1.0, and does not record its trips. Fit it again")
    return Evaluation(
        run=run,
        history=run.history,
        ids=run.ids,
        steps=steps,
        with_time=with_time,
        limited_history=limited_history,
    )


def later(run: Run, source: Source, with_time: bool = False) -> Evaluation:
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
        raise NoStepsError("Nothing to score: each of these check-ins is the first that is known of its user")
    return Evaluation(run=run, history=history, ids=ids, steps=steps, with_time=with_time, left_out=left_out)


def _is_early(run: Run, new: Checkins, ids: Ids) -> Tensor:
    """For each row of ``new``, whether it was fitted, or is older than its user's last fitted row.

    For a user with no fitted row, the last of anyone's counts.
    """
    if not run.whole:  # only the end of the fitted part is known
        return new.time <= run.fitted_until
    fitted = run.history[run.part == RunPart.FITTED]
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
