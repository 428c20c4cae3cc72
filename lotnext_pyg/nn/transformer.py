"""The Transformer encoder (Eq. 1-2)."""

import torch
from torch import Tensor, nn


class CausalTransformer(nn.Module):
    """Learned positions, then post-norm blocks in which no step sees a later one. Takes ``[B, L, F]``.

    Args:
        channels: F, the width of the input and of the output.
        max_length: The greatest L.
        blocks: The number of blocks.
        heads: The attention heads of each.
        feedforward: The width of each block's hidden layer.
        dropout: The chance of dropout inside a block.
    """

    def __init__(
        self, channels: int, *, max_length: int, blocks: int, heads: int, feedforward: int, dropout: float
    ) -> None:
        super().__init__()
        self.position = nn.Parameter(0.02 * torch.randn(max_length, channels))
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(channels, heads, feedforward, dropout, batch_first=True)
            for _ in range(blocks)
        )

    def forward(self, x: Tensor) -> Tensor:
        length = x.size(1)
        mask = nn.Transformer.generate_square_subsequent_mask(length, x.device, x.dtype)
        x = x + self.position[:length]
        for block in self.blocks:
            x = block(x, mask, is_causal=True)
        return x
