"""Times, however they are spelled, as instants with their local offsets. ``docs/times.md`` has the rules."""

from lotnext_pyg.io.times.columns import time_column
from lotnext_pyg.io.times.instants import parse_times
from lotnext_pyg.io.times.offsets import parse_offsets
from lotnext_pyg.io.times.spellings import LOOKS_LIKE_TIME

__all__ = ["LOOKS_LIKE_TIME", "parse_offsets", "parse_times", "time_column"]
