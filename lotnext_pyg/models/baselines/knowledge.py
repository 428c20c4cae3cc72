"""Knowledge-graph embeddings, from which Graph-Flashback and SNPM derive their graphs."""

import torch
from torch import Tensor
from torch_geometric.nn import KGEModel

from lotnext_pyg.ops import linear_topk

_BATCHES = 25  # in each pass, however many triples there are
_LARGEST_BATCH = 1 << 15


def triples(head: Tensor, relation: int, tail: Tensor) -> Tensor:
    """``[3, N]``: the heads, one relation for all, and the tails."""
    return torch.stack([head, torch.full_like(head, relation), tail])


def fit_triples(model: KGEModel, always: Tensor, epochs: int, sampled: Tensor | None = None) -> None:
    """Train on ``[3, T]`` triples. Each pass also takes at most as many again of ``sampled``."""
    optimizer = torch.optim.Adam(model.parameters(), 0.01, fused=True)
    for _ in range(epochs):
        facts = (
            always if sampled is None else torch.cat([always, _shuffled(sampled)[:, : always.size(1)]], dim=1)
        )
        for batch in _shuffled(facts).split(min(_LARGEST_BATCH, max(256, facts.size(1) // _BATCHES)), dim=1):
            optimizer.zero_grad()
            model.loss(*batch).backward()
            optimizer.step()
    model.requires_grad_(False)


def nearest(queries: Tensor, keys: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The Euclidean distances to each query's nearest keys, and which they are; nearest first."""
    scores, found = linear_topk(2 * queries, keys, -keys.square().sum(1), min(count, len(keys)))
    return (queries.square().sum(1, keepdim=True) - scores).clamp(min=0).sqrt(), found


def _shuffled(facts: Tensor) -> Tensor:
    return facts[:, torch.randperm(facts.size(1)).to(facts.device)]
