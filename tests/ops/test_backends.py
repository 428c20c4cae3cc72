import subprocess
import warnings

import pytest
import torch
from fake_cuda import FakeCuda
from torch.testing import assert_close

from lotnext_pyg.ops import backends, linear_logsumexp, linear_rank, linear_topk, use_backend

triton = pytest.importorskip("triton")


@pytest.fixture
def break_triton(monkeypatch):
    """Makes Triton the choice, and each of its launches raise. Returns the launches that were tried."""

    def raising(error):
        launches = []

        def launch(kernel, *_, **__):
            launches.append(kernel)
            raise error

        from lotnext_pyg.ops.cuda import softmax

        monkeypatch.setattr(type(softmax.forward_kernel), "run", launch)
        return launches

    monkeypatch.setattr(backends, "_triton_failed", False)
    monkeypatch.setattr(backends, "_runs_triton", lambda _: True)
    monkeypatch.setattr(torch.cuda, "device_of", lambda _: torch.no_grad())
    fastest = backends._fastest

    def as_on_a_gpu(x):
        with FakeCuda():
            return fastest(torch.empty(x.shape, device="cuda"))

    monkeypatch.setattr(backends, "_fastest", as_on_a_gpu)
    return raising


def gradient(x, weight):
    return torch.autograd.grad(linear_logsumexp(x, weight).sum(), x)


def rank(x, weight):
    return linear_rank(x, weight, None, torch.arange(len(x)))


def topk(x, weight):
    return linear_topk(x, weight, None, 2)


@pytest.fixture
def operands():
    return torch.randn(5, 3, requires_grad=True), torch.randn(400, 3)


@pytest.mark.parametrize("op", [gradient, rank, topk])
@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("Failed to find C compiler. Please specify via CC environment variable"),
        subprocess.CalledProcessError(1, "gcc"),  # no Python.h
        AssertionError("libcuda.so cannot found!"),
        triton.OutOfResources(131072, 101376, "shared memory"),
    ],
)
def test_the_portable_back_end_takes_over_and_says_so_once(break_triton, operands, op, error):
    with use_backend("portable"):
        expected = op(*operands)
    launches = break_triton(error)
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        assert_close([op(*operands), op(*operands)], [expected, expected])
    assert len(launches) == len(notes) == 1
    assert str(error) in str(notes[0].message)


def test_out_of_memory_is_not_hidden(break_triton, operands):
    break_triton(torch.OutOfMemoryError("CUDA out of memory."))
    with pytest.raises(torch.OutOfMemoryError):
        rank(*operands)
    assert not backends._triton_failed


def test_a_forced_back_end_is_not_replaced(break_triton, operands):
    break_triton(RuntimeError("Failed to find C compiler"))
    with use_backend("triton"), pytest.raises(RuntimeError, match="C compiler"):
        rank(*operands)


def test_bad_operands_are_not_blamed_on_triton(break_triton, operands):
    break_triton(ValueError("Pointer argument cannot be accessed from Triton"))
    x, weight = operands
    with pytest.raises(RuntimeError, match="size"):
        backends.backend_for(x).rank(x.detach(), weight, torch.zeros(7), torch.arange(5))
    assert not backends._triton_failed
