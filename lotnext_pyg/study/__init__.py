"""Work that takes many runs: comparing models, tuning one, and checking a new one."""

from lotnext_pyg.study.comparison import Comparison, compare
from lotnext_pyg.study.contract import check_model
from lotnext_pyg.study.tuning import tune

__all__ = ["Comparison", "check_model", "compare", "tune"]
