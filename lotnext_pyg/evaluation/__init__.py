"""Models to ranks, and ranks to metrics."""

from lotnext_pyg.evaluation.metrics import TAIL_THRESHOLD, evaluate, grouped_metrics, rank_metrics
from lotnext_pyg.evaluation.ranks import rank_steps, step_batches

__all__ = ["TAIL_THRESHOLD", "evaluate", "grouped_metrics", "rank_metrics", "rank_steps", "step_batches"]
