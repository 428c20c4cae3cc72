"""How the Numba kernels are compiled, cached and launched."""

import hashlib
import inspect
import os
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Flags, compile_extra
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, type_callable

_IMPORT = re.compile(r"^from ([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """``numba.njit`` with these options and no GIL, cached on disk until any of its source changes."""

    def compile_lazily(function: Callable[..., Any]) -> Any:
        dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **options)(function)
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
    reached = {path}
    pending = [path]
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


def inner(function: Callable[..., Any], **options: Any) -> Any:
    """Let kernels call this function, which must allocate nothing, and inline it into them.

    ``numba.njit`` would optimise it and make machine code at each level of calls, and again for each
    constant argument. This does both once, as part of the kernel. Python calls the plain function.
    """
    # With reference counting on, each array taken from a tuple costs an atomic operation, over which the
    # threads then fight. Inlined, as a call copies each tuple of arrays.
    options |= {"error_model": "numpy", "forceinline": True, "_nrt": False, "nopython": True}
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}

    @cache
    def compiled(*types: Any) -> Any:
        flags = cpu_target.options.parse_as_flags(Flags(), options)
        flags.no_compile = True
        typing = cpu_target.typing_context
        target = cpu_target.target_context
        library = _LinkedOnly(target.codegen(), function.__qualname__)
        return compile_extra(typing, target, function, types, None, flags, {}, library)

    @wraps(function)
    def signature_for(*types: Any) -> Any:
        return compiled(*map(numba.types.unliteral, types)).signature

    @lower_builtin(function, numba.types.VarArg(numba.types.Any))
    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = compiled(*signature.args)
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, signature, arguments)

    type_callable(function)(lambda _: signature_for)
    return function


class _LinkedOnly(JITCodeLibrary):
    """Code that runs only as part of the kernels that it is linked into."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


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
