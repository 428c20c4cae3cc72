"""How the Numba kernels are compiled, cached and launched."""

import hashlib
import inspect
import os
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache

_IMPORT = re.compile(r"^from ([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """``numba.njit`` with these options and no GIL, cached on disk until any of its source changes."""

    def compile_lazily(function: Callable[..., Any]) -> Any:
        dispatcher = numba.njit(nogil=True, **options)(function)
        with suppress(RuntimeError):  # no folder can be written, as in some containers
            dispatcher._cache = _SourceCache(function)
        return dispatcher

    return compile_lazily


class _SourceCache(FunctionCache):
    """Numba watches only a kernel's own file, yet compiles in the helpers and constants of others."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = _source_digest(Path(inspect.getfile(function)), function.__module__)


@cache
def _source_digest(path: Path, module: str) -> str:
    """A hash of this module, and of every module of its package that it imports, however indirectly."""
    root = path.parents[module.count(".") + (path.name == "__init__.py")]
    package = module.partition(".")[0]
    reached, pending = {path}, [path]
    while pending:
        new = _imported_files(pending.pop(), root, package) - reached
        reached |= new
        pending += new
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(reached))).hexdigest()


@cache
def _imported_files(path: Path, root: Path, package: str) -> set[Path]:
    files = set()
    for module, names in _IMPORT.findall(path.read_text("utf-8")):
        if module.partition(".")[0] == package:
            base = root.joinpath(*module.split("."))
            files |= {base.with_suffix(".py"), base / "__init__.py"}
            files |= {base / f"{name}.py" for name in re.findall(r"\w+", names)}
    return {file for file in files if file.is_file()}


# For functions that allocate nothing. With reference counting on, each array taken from a tuple costs an
# atomic operation, over which the threads then fight. Inlined, as a call copies each tuple of arrays.
# Only kernels call them, so they need neither an entry from Python nor a cache of their own.
inner = numba.njit(
    error_model="numpy", forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False
)


def thread_count() -> int:
    """How many workers to share a kernel among: as many as torch uses."""
    import torch  # the simulator needs none

    return torch.get_num_threads()


def in_parallel(task: Callable[..., Any], workers: int, *operands: Any) -> list[Any]:
    """Each worker's ``task(*operands, worker, workers)``. The calling thread is worker 0.

    These are plain threads, as OpenMP kills a forked process whose parent has used it.
    """
    others = [_pool.submit(task, *operands, worker, workers) for worker in range(1, workers)]
    return [task(*operands, 0, workers), *(other.result() for other in others)]


@numba.njit(inline="always")
def share(total: int, worker: int, workers: int) -> tuple[int, int]:
    """One worker's part of ``range(total)``."""
    return total * worker // workers, total * (worker + 1) // workers


def _start_afresh() -> None:
    """A forked process has none of its parent's threads."""
    global _pool
    _pool = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="lotnext")


_pool: ThreadPoolExecutor
_start_afresh()
if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_start_afresh)
