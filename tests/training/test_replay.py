import gc
from contextlib import contextmanager
from unittest.mock import MagicMock

import pytest
import torch

from lotnext_pyg.data import Steps
from lotnext_pyg.training.replay import CudaCapture, Replayed


def test_each_shape_is_captured_once_and_replayed_on_new_values():
    """The capture here is a stand-in: like a CUDA graph, it sees only the tensors that it was made with."""
    captures = []

    def capture(call):
        captures.append(call)
        return call

    step = Replayed(lambda batch: batch.steps.sum(), capture)
    batches = [Steps(None, torch.randint(100, (3 + n % 2,))) for n in range(12)]
    expected = [int(batch.steps.sum()) for batch in batches]
    assert [int(step(batch)) for batch in batches] == expected
    assert [int(batch.steps.sum()) for batch in batches] == expected
    assert len(captures) == 2


def test_steps_go_on_eagerly_after_a_capture_fails():
    capture = MagicMock(side_effect=RuntimeError("operation not permitted when stream is capturing"))
    step = Replayed(lambda batch: batch.steps.sum(), capture)
    batches = [Steps(None, torch.randint(100, (3 + n % 2,))) for n in range(12)]
    with pytest.warns(RuntimeWarning, match="not permitted") as notes:
        assert [step(batch) for batch in batches] == [batch.steps.sum() for batch in batches]
    assert len(notes) == capture.call_count == 1


def test_a_fault_of_the_step_itself_is_raised():
    step = Replayed(
        MagicMock(side_effect=[1, 2, RuntimeError("fault"), RuntimeError("fault")]), lambda call: call()
    )
    batch = Steps(None, torch.arange(3))
    assert [step(batch), step(batch)] == [1, 2]
    with pytest.warns(RuntimeWarning), pytest.raises(RuntimeError, match="fault"):
        step(batch)


@pytest.mark.parametrize("fails", [False, True])
def test_a_capture_is_local_to_its_thread_and_pauses_the_collector(monkeypatch, fails):
    seen = []

    @contextmanager
    def graph(*_, capture_error_mode):
        yield
        seen.append((capture_error_mode, gc.isenabled()))
        if fails:
            raise RuntimeError("capture invalidated")

    cuda = MagicMock(graph=graph)
    monkeypatch.setattr(torch, "cuda", cuda)
    capture = CudaCapture(torch.device("cuda:0"))
    if fails:
        with pytest.raises(RuntimeError, match="invalidated"):
            capture(lambda: 7)
    else:
        assert capture(lambda: 7)() == 7
    assert seen == [("thread_local", False)]
    assert gc.isenabled()
    assert cuda.default_generators[0].graphsafe_set_state.called == fails
