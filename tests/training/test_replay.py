import torch

from lotnext_pyg.data import Steps
from lotnext_pyg.training.replay import Replayed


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
