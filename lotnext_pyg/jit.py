"""How the Numba kernels are compiled, cached and launched."""

import hashlib
import inspect
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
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
inner = kernel(error_model="numpy", forceinline=True, _nrt=False)

# Numba's fallback thread pool aborts the process when two threads enter it at once.
_LAUNCH = threading.Lock()


@contextmanager
def torch_threads() -> Iterator[int]:
    """Hold Numba's pool, sized as ``torch.get_num_threads()``, and yield that size."""
    import torch  # the simulator needs none

    with _LAUNCH:
        wanted = torch.get_num_threads()
        threads = min(wanted, numba.config.NUMBA_NUM_THREADS)
        numba.set_num_threads(threads)
        # Starting Numba's pool resizes the OpenMP pool that it shares with torch.
        if torch.get_num_threads() != wanted:
            torch.set_num_threads(wanted)
        yield threads
