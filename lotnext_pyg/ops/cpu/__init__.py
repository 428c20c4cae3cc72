"""The float32 CPU back end: Numba kernels on explicit vectors."""

from lotnext_pyg.ops.cpu.ranking import rank, topk
from lotnext_pyg.ops.cpu.softmax import logsumexp, logsumexp_backward

__all__ = ["logsumexp", "logsumexp_backward", "rank", "topk"]
