"""A forked process has none of its parent's threads, and must not wait for them.

PyTorch's OpenMP threads are stopped before a fork, and each process starts its own when it next needs them.
The threads of polars can be neither stopped nor started again, so a child that lacks them is refused.
"""

import ctypes
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from lotnext_pyg.errors import InputError

_POLARS_WORKER = re.compile(rb"polars-\d|async-executor")
_OMP_PAUSE_SOFT = 1
_polars_owner: int | None = None  # the process that started the threads of polars


def require_own_threads() -> None:
    """Raise in a process that was forked after its parent had used polars. Call it before using polars."""
    global _polars_owner
    if _polars_owner not in (None, os.getpid()):
        raise InputError(
            "This process was forked after its parent had loaded a run, read check-ins or used polars, and "
            "polars would hang here. Do these only after the fork (in Gunicorn, leave out --preload), or "
            'start the processes with multiprocessing.get_context("spawn")'
        )
    _polars_owner = os.getpid()


def _notice_polars() -> None:
    """The program may have used polars by itself, without this package."""
    global _polars_owner
    for name in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # the thread has just ended
            if _polars_owner is None and _POLARS_WORKER.match(name.read_bytes()):
                _polars_owner = os.getpid()


def _stop_openmp() -> None:
    if (extension := sys.modules.get("torch._C")) is not None:
        with suppress(AttributeError):  # a build without OpenMP
            ctypes.CDLL(extension.__file__).omp_pause_resource_all(_OMP_PAUSE_SOFT)


if sys.platform == "linux":
    os.register_at_fork(before=_notice_polars)
    os.register_at_fork(before=_stop_openmp)
