"""Layers and losses, each usable alone."""

from lotnext_pyg.nn.denoise_conv import LongTailDenoiseConv
from lotnext_pyg.nn.long_tail_loss import LongTailLoss
from lotnext_pyg.nn.loss_weights import LossWeights
from lotnext_pyg.nn.spatial_attention import SpatialAttention
from lotnext_pyg.nn.transformer import CausalTransformer

__all__ = ["CausalTransformer", "LongTailDenoiseConv", "LongTailLoss", "LossWeights", "SpatialAttention"]
