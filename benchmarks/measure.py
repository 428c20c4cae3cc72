"""Timing, memory and reporting, shared by the benchmarks."""

import multiprocessing
import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import torch


@dataclass(frozen=True)
class Cost:
    seconds: float  # the median call
    megabytes: float  # the peak of resident memory, over what the inputs took


def median_seconds(call: Callable[[], object], budget: float = 3.0) -> float:
    """Repeat for about ``budget`` seconds, and three times at the least."""
    times: list[float] = []
    while len(times) < 3 or sum(times) < budget:
        times.append(once(call))
    return statistics.median(times)


def cost(prepare: Callable[..., Callable[[], object]], *arguments: Any, warm_up: tuple[Any, ...]) -> Cost:
    """Measure the call that ``prepare(*arguments)`` returns, in a process of its own. Needs Linux.

    ``prepare(*warm_up)``, a small case, runs first to load libraries and compile kernels.
    """
    return apart(_cost, prepare, arguments, warm_up)


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def _cost(prepare: Callable[..., Callable[[], object]], arguments: tuple, warm_up: tuple) -> Cost:
    prepare(*warm_up)()
    call = prepare(*arguments)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident_megabytes("VmRSS")
    seconds = median_seconds(call)
    return Cost(seconds, resident_megabytes("VmHWM") - before)


def resident_megabytes(field: str = "VmHWM", process: int | str = "self") -> float:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{process}/status").read_text().splitlines())
    return int(status[field].split()[0]) * 1024 / 1e6


def once(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def command(*arguments: object) -> Cost:
    """One ``lotnext`` command, with the whole process's peak memory."""
    start = time.perf_counter()
    with TemporaryFile() as errors:
        child = subprocess.Popen(
            [sys.executable, "-m", "lotnext_pyg", *map(str, arguments)],
            stdout=subprocess.DEVNULL,
            stderr=errors,
        )
        peak = 0.0
        while child.poll() is None:
            with suppress(OSError, KeyError):  # it has just ended
                peak = resident_megabytes(process=child.pid)
            time.sleep(0.005)
        errors.seek(0)
        if child.returncode:
            raise RuntimeError(errors.read().decode())
    return Cost(time.perf_counter() - start, peak)


def machine() -> str:
    vectors = torch.backends.cpu.get_cpu_capability()
    cores = f"{torch.get_num_threads()} of {os.cpu_count()} cores"
    return f"{platform.machine()} {vectors}, {cores}, torch {torch.__version__}"


class Targets:
    """Prints each figure as it comes, beside any target; ``finish`` exits with status 1 if one was missed."""

    def __init__(self) -> None:
        self.rows: list[dict[str, Any]] = []
        self.suite = ""

    def figure(self, name: str, value: float, target: str = "", met: bool | None = None) -> float:
        self.rows.append({"suite": self.suite, "name": name, "value": value, "target": target, "met": met})
        verdict = "" if met is None else f"{'met' if met else 'MISSED'}: {target}"
        print(f"{self.suite:10}{name:80}{value:11.4g}  {verdict}", flush=True)
        return value

    def cost(self, name: str, cost: Cost) -> Cost:
        self.figure(f"{name}, s", cost.seconds)
        self.figure(f"{name}, MB", cost.megabytes)
        return cost

    def at_least(self, name: str, value: float, target: float) -> None:
        self.figure(name, value, f"at least {target:g}", value >= target)

    def under(self, name: str, value: float, target: float) -> None:
        self.figure(name, value, f"under {target:g}", value < target)

    def finish(self) -> None:
        raise SystemExit(any(row["met"] is False for row in self.rows))
