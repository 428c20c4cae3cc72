"""The check-ins of Cho, Myers and Leskovec, "Friendship and Mobility" (KDD 2011), from SNAP."""

from lotnext_pyg.datasets.base import CheckinDataset


class Gowalla(CheckinDataset):
    """6.4 million check-ins from February 2009 to October 2010."""

    url = "https://snap.stanford.edu/data/loc-gowalla_totalCheckins.txt.gz"
