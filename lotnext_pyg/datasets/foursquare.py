"""The check-ins of Yang, Zhang, Zheng and Yu, IEEE Transactions on Systems, Man, and Cybernetics, 2015."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import BadZipFile, ZipFile

import polars as pl

from lotnext_pyg.datasets.base import CheckinDataset, Transform
from lotnext_pyg.errors import InputError
from lotnext_pyg.io import read_checkins


class Foursquare(CheckinDataset):
    """Ten months in New York (``name="NYC"``) or Tokyo (``"TKY"``), from April 2012, with categories.

    The LoTNext paper's Foursquare data is another set, a global one.

    Args:
        root: The folder for the raw and processed files.
        name: ``"NYC"`` or ``"TKY"``.
        transform: Applied to the graph at every access.
        pre_transform: Applied once, before the graph is saved.
        force_reload: Process the raw file again.
    """

    url = "http://www-public.imtbs-tsp.eu/~zhang_da/pub/dataset_tsmc2014.zip"

    def __init__(
        self,
        root: str | os.PathLike[str],
        name: str = "NYC",
        transform: Transform | None = None,
        pre_transform: Transform | None = None,
        force_reload: bool = False,
    ) -> None:
        self.name = name.upper()
        if self.name not in ("NYC", "TKY"):
            raise InputError(f"Unknown Foursquare set {name!r}: choose NYC or TKY")
        super().__init__(root, transform, pre_transform, force_reload)

    @property
    def processed_dir(self) -> str:
        return str(Path(self.root, self.name, "processed"))

    def read(self) -> pl.DataFrame:
        with TemporaryDirectory() as scratch:
            try:
                with ZipFile(self.raw_paths[0]) as archive:
                    file = archive.extract(f"dataset_tsmc2014/dataset_TSMC2014_{self.name}.txt", scratch)
            except (BadZipFile, KeyError) as error:
                raise InputError(
                    f"Cannot read {self.raw_paths[0]}: {error}. Delete it to download it again"
                ) from None
            return read_checkins(file)
