"""Timing, memory and reporting, shared by the benchmarks."""

import multiprocessing
import os
import platform
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch


@dataclass(frozen=True)
class Cost:
    seconds: float  # the median call
    megabytes: float  # the peak of resident memory, over what the inputs took

    def __str__(self) -> str:
        return f"{self.seconds:9.4f} s {self.megabytes:8.0f} MB"


def median_seconds(call: Callable[[], object], budget: float = 3.0) -> float:
    """Repeat for about ``budget`` seconds, and three times at the least."""
    times: list[float] = []
    while len(times) < 3 or sum(times) < budget:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def cost(prepare: Callable[..., Callable[[], object]], *arguments: Any, warm_up: tuple[Any, ...]) -> Cost:
    """Measure the call that ``prepare(*arguments)`` returns, in a process of its own. Needs Linux.

    ``prepare(*warm_up)``, a small case, runs first to load libraries and compile kernels.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_cost, prepare, arguments, warm_up).result()


def _cost(prepare: Callable[..., Callable[[], object]], arguments: tuple, warm_up: tuple) -> Cost:
    prepare(*warm_up)()
    call = prepare(*arguments)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident_megabytes("VmRSS")
    seconds = median_seconds(call)
    return Cost(seconds, resident_megabytes("VmHWM") - before)


def resident_megabytes(field: str = "VmHWM") -> float:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].split()[0]) * 1024 / 1e6


def machine() -> str:
    vectors = torch.backends.cpu.get_cpu_capability()
    cores = f"{torch.get_num_threads()} of {os.cpu_count()} cores"
    return f"{platform.machine()} {vectors}, {cores}, torch {torch.__version__}"


class Targets:
    """Prints each target beside its figure; ``finish`` exits with status 1 if any was missed."""

    def __init__(self) -> None:
        self.missed = 0

    def at_least(self, name: str, value: float, target: float) -> None:
        self._report(name, value, f"at least {target:g}", value >= target)

    def under(self, name: str, value: float, target: float) -> None:
        self._report(name, value, f"under {target:g}", value < target)

    def _report(self, name: str, value: float, target: str, met: bool) -> None:
        self.missed += not met
        print(f"{'met   ' if met else 'MISSED'} {name}: {value:.4g} (target: {target})", flush=True)

    def finish(self) -> None:
        raise SystemExit(bool(self.missed))
