"""What all check-in datasets share."""

import os
from collections.abc import Callable
from pathlib import Path

import polars as pl
import pooch  # type: ignore[import-untyped]
import torch
from torch_geometric.data import HeteroData, InMemoryDataset

from lotnext_pyg.data import VISITS
from lotnext_pyg.errors import InputError
from lotnext_pyg.files import replacing
from lotnext_pyg.io import read_checkins
from lotnext_pyg.io.encoding import Ids, encode

Transform = Callable[[HeteroData], HeteroData]

# Keyed by address, so that a dataset whose `url` is changed may hold other content.
# The hosts publish no checksums. Gowalla's is recorded by DataRec, and Foursquare's by scikit-mobility.
CHECKSUMS = {
    "https://snap.stanford.edu/data/loc-gowalla_totalCheckins.txt.gz": "md5:8ebd5ed2dd376d8982987c49429cb9f9",
    "http://www-public.imtbs-tsp.eu/~zhang_da/pub/dataset_tsmc2014.zip": (
        "sha256:cbe3fdab373d24b09b5fc53509c8958c77ff72b6c1a68589ce337d4f9a80235b"
    ),
}
# With "identity", the server does not compress the file again, so the bytes saved are the file's own.
_DOWNLOADER = pooch.HTTPDownloader(timeout=60, chunk_size=1 << 20, headers={"Accept-Encoding": "identity"})


class CheckinDataset(InMemoryDataset):
    """One ``HeteroData`` with a ``("user", "visits", "poi")`` edge for every check-in.

    Edges are grouped by user, oldest first, and carry ``time`` (Unix seconds), ``utc_offset`` (minutes) and
    ``pos`` (latitude and longitude). Nothing is filtered or split.

    Args:
        root: The folder for the raw and processed files.
        transform: Applied to the graph at every access.
        pre_transform: Applied once, before the graph is saved.
        force_reload: Process the raw file again.
    """

    url: str

    def __init__(
        self,
        root: str | os.PathLike[str],
        transform: Transform | None = None,
        pre_transform: Transform | None = None,
        force_reload: bool = False,
    ) -> None:
        super().__init__(os.fspath(root), transform, pre_transform, force_reload=force_reload)
        self.load(self.processed_paths[0], data_cls=HeteroData)

    @property
    def raw_file_names(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def processed_file_names(self) -> list[str]:
        return ["data.pt", "checkins.parquet"]

    @property
    def checkins(self) -> pl.DataFrame:
        """The table that ``read_checkins`` gives, ready for ``NextPOI.fit``."""
        return pl.read_parquet(self.processed_paths[1], glob=False)

    @property
    def ids(self) -> Ids:
        """The file's own id for each user and POI node."""
        return Ids.of(self.checkins)

    def download(self) -> None:
        # PyG's `download_url` skips certificate checks, and leaves a cut-off file under the final name.
        path = Path(self.raw_paths[0])
        try:
            pooch.retrieve(self.url, CHECKSUMS.get(self.url), path.name, path.parent, downloader=_DOWNLOADER)
        except (OSError, ValueError) as error:  # a wrong checksum is a ValueError
            raise InputError(
                f"Cannot download {self.url}: {error}. Download it by hand and save it as {path.absolute()}"
            ) from error

    def read(self) -> pl.DataFrame:
        """The raw file as a checked table."""
        return read_checkins(self.raw_paths[0])

    def process(self) -> None:
        table = self.read()
        checkins, _ = encode(table, Ids.of(table))
        graph = HeteroData()
        graph["user"].num_nodes = checkins.num_users
        graph["poi"].num_nodes = checkins.num_pois
        edges = graph[VISITS]
        edges.edge_index = torch.stack([checkins.user, checkins.poi])
        edges.time = checkins.time
        edges.utc_offset = checkins.utc_offset
        edges.pos = checkins.position
        if self.pre_transform is not None:
            graph = self.pre_transform(graph)
        with (
            replacing(self.processed_paths[0]) as graph_file,
            replacing(self.processed_paths[1]) as table_file,
        ):
            self.save([graph], str(graph_file))
            table.write_parquet(table_file)
