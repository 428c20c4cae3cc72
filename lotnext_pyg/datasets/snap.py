"""The check-ins of Cho, Myers and Leskovec, "Friendship and Mobility" (KDD 2011), from SNAP."""

import polars as pl

from lotnext_pyg.datasets.base import CheckinDataset
from lotnext_pyg.io import read_checkins


class Gowalla(CheckinDataset):
    """6.4 million check-ins from February 2009 to October 2010.

    Args:
        root: The folder for the raw and processed files.
        transform: Applied to the graph at every access.
        pre_transform: Applied once, before the graph is saved.
        force_reload: Process the raw file again.
    """

    url = "https://snap.stanford.edu/data/loc-gowalla_totalCheckins.txt.gz"


class Brightkite(CheckinDataset):
    """Check-ins from April 2008 to October 2010. The file's few rows with missing fields are dropped.

    Args:
        root: The folder for the raw and processed files.
        transform: Applied to the graph at every access.
        pre_transform: Applied once, before the graph is saved.
        force_reload: Process the raw file again.
    """

    url = "https://snap.stanford.edu/data/loc-brightkite_totalCheckins.txt.gz"

    def read(self) -> pl.DataFrame:
        return read_checkins(self.raw_paths[0], skip_bad_rows=True)
