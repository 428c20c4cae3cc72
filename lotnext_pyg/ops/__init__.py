"""Scoring against every class of a linear layer, with no N x P matrix."""

from lotnext_pyg.ops.backends import use_backend
from lotnext_pyg.ops.logsumexp import linear_logsumexp
from lotnext_pyg.ops.ranking import linear_rank, linear_topk

__all__ = ["linear_logsumexp", "linear_rank", "linear_topk", "use_backend"]
