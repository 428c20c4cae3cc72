"""Where a model ranks each step's true next POI."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from lotnext_pyg.data import Checkins, Query
from lotnext_pyg.models import DenseScores, Model, Scores
from lotnext_pyg.models.base import answers, catalogue_size

_FIRST_BATCH = 64
_DENSE_BATCH_SCORES = 1 << 24


class BatchSizes:
    """Batches of questions, smaller ones for a model that returns an N x P matrix."""

    def __init__(self, model: Model, count: int) -> None:
        self.model = model
        self.count = count
        self.size = _FIRST_BATCH

    def __iter__(self) -> Iterator[slice]:
        start = 0
        while start < self.count:
            stop = min(start + self.size, self.count)
            yield slice(start, stop)
            start = stop

    def adapt(self, scores: Scores) -> None:
        """Size the next batch for scores of this kind."""
        self.size = self.model.scoring_batch_size
        if isinstance(scores, DenseScores):
            self.size = min(self.size, max(1, _DENSE_BATCH_SCORES // self.model.num_pois))


def step_batches(
    model: Model, history: Checkins, steps: Tensor, with_time: bool = False
) -> Iterator[tuple[Tensor, Scores]]:
    """Each batch of these steps, and its scores over the fitted catalogue, which all models rank.

    Args:
        model: The model, on the same device as the check-ins.
        history: All check-ins. A step reads its user's rows up to itself.
        steps: ``[N]`` rows of ``history``, each just before a target.
        with_time: Tell the model each target's time.
    """
    sizes = BatchSizes(model, len(steps))
    for part in sizes:
        scores = answers(model, Query.of_steps(history, steps[part], with_time))
        sizes.adapt(scores)
        if catalogue_size(model, history) > model.num_pois:
            scores = scores.first(model.num_pois)
        yield steps[part], scores


def rank_steps(model: Model, history: Checkins, steps: Tensor, with_time: bool = False) -> Tensor:
    """``[N]`` float64: each target's rank in the whole catalogue, and infinite for one outside it.

    Args:
        model: The model, on the same device as the check-ins.
        history: All check-ins. A step reads its user's rows up to itself.
        steps: ``[N]`` rows of ``history``, each just before a target.
        with_time: Tell the model each target's time.
    """
    return predict_steps(model, history, steps, with_time=with_time).ranks


class StepResults(NamedTuple):
    """What a model answered on N steps.

    Args:
        ranks: ``[N]``: each target's rank.
        probability: ``[N]``: each target's, or 0 if it is outside the catalogue.
        best: ``[N, k]`` POIs, best first.
        best_probability: ``[N, k]``: theirs.
    """

    ranks: Tensor
    probability: Tensor
    best: Tensor
    best_probability: Tensor


@torch.no_grad()
def predict_steps(
    model: Model, history: Checkins, steps: Tensor, k: int | None = None, with_time: bool = False
) -> StepResults:
    """``rank_steps``, and with ``k`` also the probabilities and each step's best POIs.

    Args:
        model: The model, on the same device as the check-ins.
        history: All check-ins. A step reads its user's rows up to itself.
        steps: ``[N]`` rows of ``history``, each just before a target.
        k: How many best POIs; all, if the catalogue has fewer.
        with_time: Tell the model each target's time.
    """
    was_training = model.training
    size = model.num_pois
    model.eval()
    width = min(k or 0, size)
    nothing = steps.new_empty(0, width, dtype=torch.float64)
    ranks = [nothing.flatten()]
    probability = [nothing.flatten()]
    best = [nothing.long()]
    best_probability = [nothing]
    for batch, scores in step_batches(model, history, steps, with_time):
        target = history.poi[batch + 1]
        ranked = target < size
        target = target.clamp(max=size - 1)
        ranks.append(scores.rank(target).where(ranked, torch.inf))
        if k is not None:
            log_total = scores.logsumexp()
            probability.append((scores.at(target) - log_total).double().exp() * ranked)
        if width:
            values, pois = scores.topk(width)
            best.append(pois)
            best_probability.append((values - log_total[:, None]).double().exp())
    model.train(was_training)
    return StepResults(*map(torch.cat, (ranks, probability, best, best_probability)))
