"""Check-in data as PyG datasets."""

from lotnext_pyg.datasets.snap import Gowalla

__all__ = ["Gowalla"]
