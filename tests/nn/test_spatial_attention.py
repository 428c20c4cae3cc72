import pytest
import reference
import torch
from torch.testing import assert_close

from lotnext_pyg.nn import SpatialAttention


@pytest.mark.parametrize("pairwise", [True, False])
@pytest.mark.parametrize(("beta", "degrees"), [(0.5, 0.05), (1000.0, 1e-5)])
def test_matches_the_equations(pairwise, beta, degrees):
    x = torch.randn(3, 7, 4, dtype=torch.float64)
    position = torch.tensor([40.7, -74.0]) + degrees * torch.randn(3, 7, 2, dtype=torch.float64)
    expected = [reference.spatial_attention(*one, beta, pairwise) for one in zip(x, position, strict=True)]
    assert_close(SpatialAttention(beta, pairwise=pairwise)(x, position), torch.stack(expected))


@pytest.mark.parametrize("beta", [0.0, 1.0])
def test_unknown_place_is_near_only_to_itself(beta):
    x = torch.tensor([[1.0], [10.0], [100.0], [3.0]])
    position = torch.tensor([[5, 5], [torch.nan] * 2, [torch.nan] * 2, [5, 5]])
    assert SpatialAttention(beta)(x, position)[:, 0].tolist() == pytest.approx([1, 10, 100, 2])


def test_bad_arguments():
    with pytest.raises(ValueError, match="distance_decay"):
        SpatialAttention(-1)
    with pytest.raises(ValueError, match="position"):
        SpatialAttention()(torch.zeros(2, 5, 3), torch.zeros(2, 4, 2))
