"""The contract that back ends fulfil, and the choice between them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Protocol, cast

import torch
from torch import Tensor

_MODULES = {
    "portable": "lotnext_pyg.ops.portable",
    "numba": "lotnext_pyg.ops.cpu",
    "triton": "lotnext_pyg.ops.cuda",
}
_TRITON_WIDTH = 256
_KERNEL_EDGES = 1 << 15  # fewer are not worth the seconds that compiling takes
_forced: str | None = None


class Backend(Protocol):
    """Inputs are checked, not empty, of one dtype (float32 or float64), and need no gradient."""

    def logsumexp(self, x: Tensor, weight: Tensor, bias: Tensor, offsets: Tensor) -> Tensor: ...

    def logsumexp_backward(
        self, x: Tensor, weight: Tensor, bias: Tensor, offsets: Tensor, lse: Tensor, grad: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]: ...

    def rank(self, x: Tensor, weight: Tensor, bias: Tensor, target: Tensor) -> Tensor: ...

    def topk(self, x: Tensor, weight: Tensor, bias: Tensor, k: int) -> tuple[Tensor, Tensor]: ...


def backend_for(x: Tensor) -> Backend:
    if _forced not in (None, "portable") and x.dtype != torch.float32:
        raise ValueError(f"The {_forced} back end takes float32, not {x.dtype}")
    return cast(Backend, import_module(_MODULES[_forced or _fastest(x)]))


def _fastest(x: Tensor) -> str:
    if x.dtype == torch.float32 and x.device.type == "cpu":
        return "numba"
    if x.dtype == torch.float32 and x.is_cuda and x.size(-1) <= _TRITON_WIDTH and _runs_triton(x.device):
        return "triton"
    return "portable"


@cache
def _runs_triton(device: torch.device) -> bool:
    return bool(find_spec("triton") and torch.version.cuda) and torch.cuda.get_device_capability(device) >= (
        8,
        0,
    )


def edge_kernels(x: Tensor, edges: int) -> Any:
    """``ops.cpu.edges``, if it serves these values on this many edges; otherwise ``None``."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or _forced == "portable":
        return None
    serves = _fastest(x) == "numba" and (edges >= _KERNEL_EDGES or _forced == "numba")
    return import_module("lotnext_pyg.ops.cpu.edges") if serves else None


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Force ``"portable"``, ``"numba"`` or ``"triton"`` in the whole process, for tests and benchmarks."""
    global _forced
    if name not in _MODULES:
        raise ValueError(f"Unknown back end {name!r}: choose from {', '.join(_MODULES)}")
    previous, _forced = _forced, name
    try:
        yield
    finally:
        _forced = previous
