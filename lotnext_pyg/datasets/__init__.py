"""Check-in data as PyG datasets."""

from lotnext_pyg.datasets.base import CheckinDataset
from lotnext_pyg.datasets.foursquare import Foursquare
from lotnext_pyg.datasets.local import CheckinFile
from lotnext_pyg.datasets.snap import Brightkite, Gowalla

__all__ = ["Brightkite", "CheckinDataset", "CheckinFile", "Foursquare", "Gowalla"]
