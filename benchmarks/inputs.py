"""Simulated files, written once for each benchmark run, and models that train briefly."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from lotnext_pyg.io.simulator import Preset, simulate, write_snap


@cache
def _scratch() -> TemporaryDirectory:
    return TemporaryDirectory(prefix="lotnext-benchmark-")


def scratch(name: str) -> Path:
    return Path(_scratch().name, name)


@cache
def simulated_file(preset: str | Preset) -> Path:
    path = scratch(f"{abs(hash(preset))}.txt")
    write_snap(simulate(preset), path)
    return path


def brief(kind: type, steps: int = 5) -> type:
    """A model that trains for a few steps, and is saved as its parent. Weights do not affect speed."""
    members = {
        "batches": lambda self, fitted: kind.batches(self, fitted)[:steps],
        "__module__": kind.__module__,
    }
    return type(kind.__name__, (kind,), members)
