"""Files and data frames to one checked table, and that table to tensors."""

from lotnext_pyg.io.reader import read_checkins

__all__ = ["read_checkins"]
