"""Work that takes many runs: comparing models, tuning one, walking one through time, checking a new one."""

from lotnext_pyg.report.comparison import Comparison
from lotnext_pyg.study.backtesting import backtest
from lotnext_pyg.study.comparison import compare
from lotnext_pyg.study.contract import check_model
from lotnext_pyg.study.questions import export_questions
from lotnext_pyg.study.tuning import tune

__all__ = ["Comparison", "backtest", "check_model", "compare", "export_questions", "tune"]
