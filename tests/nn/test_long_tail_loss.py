import pytest
import reference
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from lotnext_pyg import LongTailLoss
from lotnext_pyg.nn import LossWeights


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_losses_and_gradients_match_the_equations(dtype):
    frequencies, target = torch.randint(0, 500, (90,)), torch.randint(90, (33,))
    frequencies[target[0]] = 0
    leaves = [
        torch.randn(*shape, dtype=torch.float64, requires_grad=True) for shape in [(33, 5), (90, 5), (90,)]
    ]
    plain, adjusted = LongTailLoss(frequencies).with_cross_entropy(
        *(leaf.to(dtype) for leaf in leaves), target
    )
    expected = (
        F.cross_entropy(F.linear(*leaves), target),
        reference.long_tail_loss(*leaves, target, frequencies, 1.2),
    )
    for actual, wanted in zip((plain, adjusted), expected, strict=True):
        assert_close(actual.double(), wanted, rtol=1e-6, atol=0)
        gradients = (torch.autograd.grad(loss, leaves, retain_graph=True) for loss in (actual, wanted))
        assert_close(*gradients, rtol=1e-4, atol=1e-6)


def test_unvisited_classes_get_no_more_than_the_rarest():
    assert LongTailLoss(torch.tensor([0, 1, 50])).alpha.tolist() == pytest.approx([1.2, 1.2, 0])
    assert LongTailLoss(torch.tensor([0, 1, 1])).alpha.tolist() == [0, 0, 0]


@pytest.mark.parametrize("frequencies", [[], [[1]], [-1, 2], [torch.nan]])
def test_bad_frequencies(frequencies):
    with pytest.raises(ValueError, match="frequencies"):
        LongTailLoss(torch.tensor(frequencies))


def test_loss_weights_move_but_neither_run_off_nor_collapse():
    weights, losses = LossWeights(3), torch.tensor([11.0, 12.0, 0.05])
    assert_close(weights(losses), losses.sum())
    optimizer = torch.optim.Adam(weights.parameters(), 0.05)
    for _ in range(500):
        optimizer.zero_grad()
        weights(losses).backward()
        optimizer.step()
    assert weights.weights.sum().item() == pytest.approx(3)
    assert 0.5 < weights.weights.min() < 0.9


def test_from_logits_is_the_loss_without_sample_weights():
    criterion, weight, target = LongTailLoss(torch.arange(9)), torch.randn(9, 4), torch.arange(9)
    x = 2 * weight  # every sample points at its class, so every sample weight is 1
    assert_close(criterion.from_logits(x @ weight.T, target), criterion(x, weight, None, target))
