"""Where a model ranks each step's true next POI."""

from collections.abc import Iterator

import torch
from torch import Tensor

from lotnext_pyg.data import Checkins
from lotnext_pyg.models import DenseScores, Model, Scores
from lotnext_pyg.models.base import catalogue_size

_FIRST_BATCH = 64
_BATCH = 512
_DENSE_BATCH_SCORES = 1 << 24


def step_batches(model: Model, history: Checkins, steps: Tensor) -> Iterator[tuple[Tensor, Scores]]:
    """Score the steps in batches, smaller ones for a model that returns an N x P matrix."""
    start, size = 0, _FIRST_BATCH
    while start < len(steps):
        batch = steps[start : start + size]
        scores = model.scores(history, batch)
        yield batch, scores
        start += size
        size = max(1, _DENSE_BATCH_SCORES // model.num_pois) if isinstance(scores, DenseScores) else _BATCH
        size = min(size, _BATCH)


def rank_steps(model: Model, history: Checkins, steps: Tensor) -> Tensor:
    """``[len(steps)]`` float64 ranks over the whole catalogue; infinite for a target outside it."""
    return rank_and_suggest(model, history, steps, 0)[0]


@torch.no_grad()
def rank_and_suggest(model: Model, history: Checkins, steps: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """``rank_steps``, and each step's ``k`` best POIs, or all if there are fewer."""
    was_training, size = model.training, model.num_pois
    model.eval()
    ranks, best = [steps.new_empty(0, dtype=torch.float64)], [steps.new_empty(0, min(k, size))]
    for batch, scores in step_batches(model, history, steps):
        target = history.poi[batch + 1]
        if catalogue_size(model, history) > size:  # all models rank the same POIs
            scores = scores.among(torch.arange(size, device=steps.device))
        ranks.append(scores.rank(target.clamp(max=size - 1)).where(target < size, torch.inf))
        if k:
            best.append(scores.topk(min(k, size))[1])
    model.train(was_training)
    return torch.cat(ranks), torch.cat(best)
