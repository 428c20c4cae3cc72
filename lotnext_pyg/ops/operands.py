"""Shape checks and type promotion shared by the ops."""

import torch
from torch import Tensor


def linear_operands(x: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """Check the shapes and bring all three to one dtype, float32 at the least."""
    if x.dim() != 2 or weight.dim() != 2 or x.size(1) != weight.size(1) or weight.numel() == 0:
        raise ValueError(
            f"Expected x [N, D] and weight [P, D] with P, D >= 1, "
            f"got {list(x.shape)} and {list(weight.shape)}"
        )
    if bias is None:
        bias = weight.new_zeros(weight.size(0))
    if bias.shape != weight.shape[:1]:
        raise ValueError(f"Expected bias [{weight.size(0)}], got {list(bias.shape)}")
    dtype = torch.promote_types(torch.promote_types(x.dtype, weight.dtype), torch.float32)
    return x.to(dtype), weight.to(dtype), bias.to(dtype)
