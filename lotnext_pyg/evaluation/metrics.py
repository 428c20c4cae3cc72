"""Acc@k and MRR, overall and by how often the target was visited."""

from typing import Any

from torch import Tensor

from lotnext_pyg.data import Stage
from lotnext_pyg.evaluation.ranks import rank_steps
from lotnext_pyg.models import Model

TAIL_THRESHOLD = 100
RARE_THRESHOLD = 10
CUTOFFS = (1, 5, 10, 20)


def rank_metrics(ranks: Tensor) -> dict[str, Any]:
    """Means over predictions; ``None`` where there are none.

    Args:
        ranks: ``[N]``: each target's rank, from 1.

    >>> import torch
    >>> rank_metrics(torch.tensor([1.0, 8.0]))
    {'n': 2, 'acc@1': 0.5, 'acc@5': 0.5, 'acc@10': 1.0, 'acc@20': 1.0, 'mrr': 0.5625}
    """
    return {"n": len(ranks)} | {name: _mean(values) for name, values in step_values(ranks).items()}


def step_values(ranks: Tensor) -> dict[str, Tensor]:
    """What each step adds to each metric."""
    return {f"acc@{k}": (ranks <= k).double() for k in CUTOFFS} | {"mrr": 1 / ranks}


def frequency_groups(visits: Tensor, tail_threshold: int = TAIL_THRESHOLD) -> dict[str, Tensor]:
    """Which targets are ``head``, ``tail`` and ``rare``, by their ``[N]`` fitted visits."""
    return {
        "head": visits >= tail_threshold,
        "tail": visits < tail_threshold,
        "rare": visits < RARE_THRESHOLD,
    }


def grouped_metrics(ranks: Tensor, visits: Tensor, tail_threshold: int = TAIL_THRESHOLD) -> dict[str, Any]:
    """``rank_metrics``, overall and for each of the ``frequency_groups``.

    Args:
        ranks: ``[N]``: each target's rank.
        visits: ``[N]``: each target's fitted visits.
        tail_threshold: The visits from which a POI is in the head.
    """
    groups = frequency_groups(visits, tail_threshold)
    return (
        rank_metrics(ranks)
        | {name: rank_metrics(ranks[member]) for name, member in groups.items()}
        | {"tail_threshold": tail_threshold, "unseen_share": _mean(visits == 0)}
    )


def evaluate(
    model: Model, stage: Stage, tail_threshold: int = TAIL_THRESHOLD, *, with_time: bool = False
) -> dict[str, Any]:
    """``grouped_metrics`` on a stage's steps.

    Args:
        model: The model, on the stage's device.
        stage: The steps to score, and the check-ins that it was fitted on.
        tail_threshold: The fitted visits from which a POI is in the head.
        with_time: Tell the model each target's time.
    """
    visits = stage.fitted.visits(stage.history.num_pois)[stage.history.poi[stage.steps + 1]]
    return grouped_metrics(rank_steps(model, stage.history, stage.steps, with_time), visits, tail_threshold)


def _mean(values: Tensor) -> float | None:
    return values.double().mean().item() if len(values) else None
