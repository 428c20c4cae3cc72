"""The float32 CUDA back end: Triton kernels."""

from lotnext_pyg.ops.cuda.ranking import rank, topk
from lotnext_pyg.ops.cuda.softmax import logsumexp, logsumexp_backward

__all__ = ["logsumexp", "logsumexp_backward", "rank", "topk"]
