"""Results for people to read."""

from lotnext_pyg.report.tables import PAPER_TABLE_1, metrics_table, run_summary, statistics_table

__all__ = ["PAPER_TABLE_1", "metrics_table", "run_summary", "statistics_table"]
