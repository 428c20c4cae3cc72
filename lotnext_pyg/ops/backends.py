"""The contract that back ends fulfil, and the choice between them."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Protocol, cast

import torch
from torch import Tensor

_MODULES = {"portable": "lotnext_pyg.ops.portable", "numba": "lotnext_pyg.ops.cpu"}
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
    fits_numba = x.device.type == "cpu" and x.dtype == torch.float32
    if _forced == "numba" and not fits_numba:
        raise ValueError(f"The numba back end takes float32 on the CPU, not {x.dtype} on {x.device}")
    return cast(Backend, import_module(_MODULES[_forced or ("numba" if fits_numba else "portable")]))


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Force ``"portable"`` or ``"numba"`` in the whole process, for tests and benchmarks."""
    global _forced
    if name not in _MODULES:
        raise ValueError(f"Unknown back end {name!r}: choose from {', '.join(_MODULES)}")
    previous, _forced = _forced, name
    try:
        yield
    finally:
        _forced = previous
