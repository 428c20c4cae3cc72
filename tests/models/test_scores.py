import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from lotnext_pyg.errors import NotFiniteError
from lotnext_pyg.models import Background, DenseScores, SparseScores


@given(
    steps=st.integers(1, 9),
    pois=st.integers(1, 30),
    density=st.sampled_from([0, 0.3, 1]),
    k=st.integers(1, 30),
)
def test_sparse_scores_match_dense(steps, pois, density, k):
    torch.manual_seed(steps * pois)
    step, poi = (torch.rand(steps, pois) < density).nonzero().T
    value = torch.randint(-3, 4, step.shape).float().requires_grad_()
    background = torch.randint(-3, 4, (pois,)).float()
    sparse = SparseScores(steps, step, poi, value, Background(background))
    dense = DenseScores(background.repeat(steps, 1).index_put((step, poi), value))
    target, k = torch.randint(pois, (steps,)), min(k, pois)

    assert sparse.rank(target).equal(dense.rank(target))
    values, best = sparse.topk(k)
    assert values.equal(dense.topk(k)[0])
    assert values.equal(dense.values.gather(1, best))
    assert all(len(set(row)) == k for row in best.tolist())
    some, first = torch.randperm(pois)[:k], torch.zeros_like(target)
    assert sparse.among(some).rank(first).equal(dense.among(some).rank(first))
    asked = (torch.rand(steps, pois) < 0.5).nonzero().T
    assert sparse.of_pairs(*asked).equal(dense.of_pairs(*asked))
    assert sparse.first(k).dense(slice(None)).equal(dense.values[:, :k])
    losses = [scores.cross_entropy(target) for scores in (sparse, dense)]
    assert_close(*losses)
    assert_close(*(torch.autograd.grad(loss.sum(), value) for loss in losses))


def test_nan_raises_instead_of_ranking_first():
    first, values = torch.tensor([0]), torch.tensor([torch.nan, 1.0])
    for scores in (
        DenseScores(values[None]),
        SparseScores(1, first, first, values[:1], Background(torch.zeros(2))),
    ):
        with pytest.raises(NotFiniteError):
            scores.rank(first)
        with pytest.raises(NotFiniteError):
            scores.topk(1)
