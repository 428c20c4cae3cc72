"""TailRank under the model contract."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from lotnext_pyg.data import Checkins, Query, Steps
from lotnext_pyg.models.base import Model, catalogue_size
from lotnext_pyg.models.scores import Background, SparseScores
from lotnext_pyg.models.settings import Settings
from lotnext_pyg.models.state import declare_observed
from lotnext_pyg.models.tailrank.counts import Counts
from lotnext_pyg.models.tailrank.crowd import Crowd, count_crowd
from lotnext_pyg.models.tailrank.evidence import (
    Evidence,
    gather_evidence,
    guess_sampled_features,
    thinned_crowd,
)
from lotnext_pyg.models.tailrank.explain import explain_shortlist
from lotnext_pyg.models.tailrank.network import CandidateNetwork, logsumexp_by
from lotnext_pyg.models.tailrank.objective import MISS_WEIGHT, TrainingQuestions, known_visits

PRETRAINED = Path(__file__).with_name("pretrained.safetensors")
_CALIBRATION_STEPS = 1024
_LATEST_SHARE = 0.15  # of the check-ins, which pretrained weights go on to learn from
_BUSIEST = 150  # the visits of a typical check-in's POI, past which a crowd is scaled down
_UNVISITED_LOG_ODDS = -1.0  # a venue with no visit, against one with a single visit
_LATEST_STEPS: WeakKeyDictionary[Checkins, tuple[Tensor, Crowd | None]] = WeakKeyDictionary()


@dataclass(frozen=True, kw_only=True)
class TailRankSettings(Settings):
    """The settings of :class:`TailRank`, beside those of every model.

    Args:
        pretrained: Start from the package's weights. They need the default ``channels``.
        channels: The width of the network.
        epoch_steps: An epoch is a fresh sample of at most this many steps.
        tail_boost: In ranking, a candidate's odds are divided by this power of its known visits.
        fine_tuning_steps: From pretrained weights, an epoch has this share of ``epoch_steps``.
        fine_tuning_rate: From pretrained weights, the rate is this share of ``learning_rate``.
    """

    pretrained: bool = True
    channels: int = 96
    epoch_steps: int = 50_000
    tail_boost: float = 0.05
    batch_size: int = 128
    learning_rate: float = 0.005
    weight_decay: float = 0.05
    max_epochs: int = 8
    patience: int = 4
    fine_tuning_steps: float = 0.4
    fine_tuning_rate: float = 0.6
    choices: ClassVar = {
        "batch_size": (64, 128, 256),
        "learning_rate": (0.002, 0.005, 0.01),
        "epoch_steps": (50_000, 150_000),
        "weight_decay": (0.0, 0.05, 0.2),
        "tail_boost": (0.0, 0.05, 0.1),
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive(
            "channels", "epoch_steps", "batch_size", "fine_tuning_steps", "fine_tuning_rate"
        )


@dataclass(frozen=True)
class TailRankBatch(Steps):
    """Training steps, with what they may know of other users."""

    crowd: Crowd | None = None  # by default, all that the model observed
    seed: int = 0  # decides which steps are told the time, and which POIs they draw


class TailRank(Model):
    """Scores a few hundred candidates from the evidence about each, and shares the rest among all POIs.

    It has no weight for any user or POI; ``docs/models.md`` describes it.

    Args:
        num_users: The fitted users.
        num_pois: The fitted POIs. It also scores any others that a history or a shortlist has.
        settings: By default, ``TailRankSettings()``.

    Shapes:
        - **input:** a :class:`~lotnext_pyg.data.Query` of ``N`` questions.
        - **output:** their ``E`` candidates in all, and ``[E]`` log odds.
    """

    settings_class = TailRankSettings
    settings: TailRankSettings
    open_catalogue = True
    reads_shortlist = True
    scoring_batch_size = 192  # with more, the candidates' activations outgrow a CPU's cache
    selection_margin = 0.005

    def __init__(self, num_users: int, num_pois: int, settings: TailRankSettings | None = None) -> None:
        super().__init__(num_users, num_pois, settings)
        self.network = CandidateNetwork(self.settings.channels)
        self.counts = nn.Module()
        declare_observed(self.counts, *Counts._fields)
        self.starts_trained = self.settings.pretrained and self.settings.channels == TailRankSettings.channels

    @property
    def uses_time(self) -> bool:  # type: ignore[override]
        """False only for weights of format 1, which never learned to."""
        return not self.network.is_format_1

    def observe(self, fitted: Checkins) -> None:
        for name, values in count_crowd(fitted, self.num_pois).items():
            setattr(self.counts, name, values)
        vars(self).pop("crowd", None)

    @cached_property
    def crowd(self) -> Crowd:
        """What it observed, ready to be searched."""
        return Crowd(dict(self.counts.named_buffers()))

    def pretrain(self, fitted: Checkins) -> None:
        if self.starts_trained:
            self.network.load_state_dict(load_file(PRETRAINED))
            return
        query = Query.of_steps(fitted, _sample(fitted.steps, _CALIBRATION_STEPS), with_time=True)
        self.network.calibrate([_thinned(gather_evidence(query, self.crowd), self.crowd)])

    def batches(self, fitted: Checkins) -> list[TailRankBatch]:
        seed = int(torch.randint(2**31, ()))
        steps = fitted.steps
        crowd = None
        most = self.settings.epoch_steps
        if self.starts_trained:
            most = math.ceil(self.settings.fine_tuning_steps * most)
        if self.starts_trained and self.forecasts:
            if fitted not in _LATEST_STEPS:
                _LATEST_STEPS[fitted] = self._latest_steps(fitted)
            steps, crowd = _LATEST_STEPS[fitted]
        sampled = _sample(steps, most).split(self.settings.batch_size)
        return [TailRankBatch(fitted, batch, crowd, seed) for batch in sampled]

    def _latest_steps(self, fitted: Checkins) -> tuple[Tensor, Crowd | None]:
        """The steps after a late moment, and the crowd until then: in use, others' visits are all past."""
        cut = fitted.time.kthvalue(math.ceil((1 - _LATEST_SHARE) * len(fitted))).values
        latest = fitted.steps[fitted.time[fitted.steps + 1] > cut]
        if len(latest) == 0:
            return fitted.steps, None
        return latest, Crowd(count_crowd(fitted[fitted.time <= cut].to("cpu"), self.num_pois))

    def optimizer(self) -> torch.optim.Optimizer:
        optimizer = super().optimizer()
        if self.starts_trained:
            optimizer.param_groups[0]["lr"] *= self.settings.fine_tuning_rate
        return optimizer

    def forward(self, query: Query, crowd: Crowd | None = None) -> tuple[Evidence, Tensor]:
        """The candidates, and ``[E]``: each one's log odds against going to any other POI.

        Other users' visits are those of ``crowd``; by default, all that were observed.
        """
        crowd = crowd or self.crowd
        evidence = gather_evidence(query, crowd)
        if not self.network.is_format_1:
            if len(crowd.counts.sample_starts) == 0:
                guess_sampled_features(evidence)
            evidence = _thinned(evidence, crowd)
        evidence = evidence.to(query.steps.device)
        return evidence, self.network(evidence)

    def loss(self, batch: Steps) -> Tensor:
        if not isinstance(batch, TailRankBatch):
            batch = TailRankBatch(batch.checkins, batch.steps)
        crowd = batch.crowd or self.crowd
        questions = TrainingQuestions(batch.checkins, batch.steps, crowd, batch.seed)
        return questions.loss(*self(questions.query, crowd))

    def score(self, history: Checkins, steps: Tensor) -> SparseScores:
        return TailRank.answer(self, Query(history, steps))  # a subclass's `answer` may call `score`

    def answer(self, query: Query) -> SparseScores:
        evidence, odds = self(query)
        question = evidence.question
        count = len(query.steps)
        visits = known_visits(evidence)
        odds = odds.double() + _UNVISITED_LOG_ODDS * (visits == 0)
        # Tilt the candidates towards the tail, and keep their total share.
        tilted = odds - self.settings.tail_boost * visits.clamp(min=1).log()
        total, tilted_total = (
            logsumexp_by(values.masked_fill(evidence.added, -torch.inf), question, count)
            for values in (odds, tilted)
        )
        tilted = tilted + (total - tilted_total).index_select(0, question)
        # Every POI gets an equal part of the "other" share, and a candidate its own on top.
        size = catalogue_size(self, query.history)
        scale = math.log(MISS_WEIGHT * (self.num_pois if self.network.is_format_1 else size))
        value = F.softplus(tilted + scale, threshold=40)
        log_total = torch.logaddexp(total + scale, total.new_full((), math.log(size)))
        return SparseScores(
            count, question, evidence.poi, value, Background.flat(size, value.device), log_total
        )

    def explain(self, query: Query) -> list[str]:
        return explain_shortlist(query, self.crowd)

    def drop_visits(self) -> None:
        counts = dict(self.counts.named_buffers())
        self.counts.own_starts = torch.zeros_like(counts["own_starts"][:, :1])
        for name in ("own_keys", "sample_starts", "samples"):
            setattr(self.counts, name, counts[name][:0].clone())
        vars(self).pop("crowd", None)


def _thinned(evidence: Evidence, crowd: Crowd) -> Evidence:
    """A city far busier than any in training is made to look like the busiest."""
    busy = crowd.typical_visits
    return thinned_crowd(evidence, _BUSIEST / busy) if busy > _BUSIEST else evidence


def _sample(steps: Tensor, most: int) -> Tensor:
    return steps[torch.randperm(len(steps))[:most].to(steps.device)]
