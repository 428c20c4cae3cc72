"""The contract that back ends fulfil, and the choice between them."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Protocol, cast

import torch
from torch import Tensor
from torch.autograd import forward_ad

from lotnext_pyg.errors import is_out_of_gpu_memory

_MODULES = {
    "portable": "lotnext_pyg.ops.portable",
    "numba": "lotnext_pyg.ops.cpu",
    "triton": "lotnext_pyg.ops.cuda",
}
_TRITON_WIDTH = 256
_KERNEL_EDGES = 4000  # fewer are not worth the seconds that compiling takes
_forced: str | None = None
_triton_failed = False


class Backend(Protocol):
    """Inputs are checked, not empty, of one dtype (float32 or float64), and need no gradient."""

    def logsumexp(self, x: Tensor, weight: Tensor, bias: Tensor, offsets: Tensor) -> Tensor: ...

    def logsumexp_backward(
        self, x: Tensor, weight: Tensor, bias: Tensor, offsets: Tensor, lse: Tensor, grad: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]: ...

    def rank(self, x: Tensor, weight: Tensor, bias: Tensor, target: Tensor) -> Tensor: ...

    def topk(self, x: Tensor, weight: Tensor, bias: Tensor, k: int) -> tuple[Tensor, Tensor]: ...


def backend_for(x: Tensor) -> Backend:
    """The fastest back end that can take this input's device, type and width."""
    if _forced not in (None, "portable") and x.dtype != torch.float32:
        raise ValueError(f"The {_forced} back end takes float32, not {x.dtype}")
    name = _forced or _fastest(x)
    if name == "triton" and _forced is None:
        return cast(Backend, _TritonOrPortable())
    return cast(Backend, import_module(_MODULES[name]))


class _TritonOrPortable:
    """Only a launch shows whether Triton works: it builds its launcher and each kernel at that moment."""

    def __getattr__(self, op: str) -> Any:
        return partial(self._call, op)

    def _call(self, op: str, *operands: Any) -> Any:
        global _triton_failed
        try:
            return getattr(import_module(_MODULES["triton"]), op)(*operands)
        except Exception as error:  # Triton's failures share no narrower class
            if is_out_of_gpu_memory(error):
                raise
            cause = f"{type(error).__name__}: {error}"
        # If this raises too, the operands were at fault, and Triton stays in use.
        result = getattr(import_module(_MODULES["portable"]), op)(*operands)
        if not _triton_failed:
            _triton_failed = True
            warnings.warn(
                "Triton cannot build or launch its kernels, so the GPU uses the slower portable back end. "
                "Triton needs a C compiler and Python's headers (on Debian or Ubuntu, gcc and python3-dev). "
                f"Cause: {cause}",
                RuntimeWarning,
                stacklevel=2,
            )
        return result


def _fastest(x: Tensor) -> str:
    if x.dtype == torch.float32 and x.is_cpu:
        return "numba"
    if x.dtype == torch.float32 and x.is_cuda and x.size(-1) <= _TRITON_WIDTH and _runs_triton(x.device):
        return "portable" if _triton_failed else "triton"
    return "portable"


@cache
def _runs_triton(device: torch.device) -> bool:
    installed = bool(find_spec("triton") and torch.version.cuda)
    return installed and torch.cuda.get_device_capability(device) >= (8, 0)


def is_transformed(*values: Tensor) -> bool:
    """True under ``torch.func`` or forward-mode AD, or if ``values`` are batched gradients.

    Only torch's own operations carry tangents and batches: a kernel would drop them.
    """
    return (
        torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or any(map(torch._C._functorch.is_legacy_batchedtensor, values))
    )


def edge_kernels(x: Tensor, edges: int) -> Any:
    """``ops.cpu.edges``, if it serves these values on this many edges; otherwise ``None``."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or _forced == "portable" or is_transformed(x):
        return None
    serves = _fastest(x) == "numba" and (edges >= _KERNEL_EDGES or _forced == "numba")
    return _edge_module() if serves else None


@cache
def _edge_module() -> Any:
    return import_module("lotnext_pyg.ops.cpu.edges")  # it loads Numba


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Force ``"portable"``, ``"numba"`` or ``"triton"`` in the whole process, for tests and benchmarks."""
    global _forced
    if name not in _MODULES:
        raise ValueError(f"Unknown back end {name!r}: choose from {', '.join(_MODULES)}")
    previous = _forced
    _forced = name
    try:
        yield
    finally:
        _forced = previous
