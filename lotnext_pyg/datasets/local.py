"""Your own check-ins as a PyG dataset."""

import hashlib
import os
from pathlib import Path
from typing import Any

import polars as pl

from lotnext_pyg.datasets.base import CheckinDataset, Transform
from lotnext_pyg.errors import InputError
from lotnext_pyg.io import read_checkins


class CheckinFile(CheckinDataset):
    """The file at ``path``, read with any ``options`` of ``read_checkins``.

    It is processed again, into ``root``, whenever its content or the options change.

    Args:
        root: The folder for the raw and processed files.
        path: The file.
        transform: Applied to the graph at every access.
        pre_transform: Applied once, before the graph is saved.
        force_reload: Process the raw file again.
        options: Any of ``read_checkins``.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        path: str | os.PathLike[str],
        transform: Transform | None = None,
        pre_transform: Transform | None = None,
        force_reload: bool = False,
        **options: Any,
    ) -> None:
        self.path = Path(path).absolute()
        self.options = options
        digest = hashlib.sha256(repr(sorted(options.items())).encode())
        for file in (self.path, *([options["pois"]] if "pois" in options else [])):
            if not (isinstance(file, str | os.PathLike) and Path(file).is_file()):
                raise InputError(f"{file} is not a file")
            with Path(file).open("rb") as content:
                digest.update(hashlib.file_digest(content, "sha256").digest())
        self._key = digest.hexdigest()[:16]
        super().__init__(root, transform, pre_transform, force_reload)

    @property
    def raw_dir(self) -> str:
        return str(self.path.parent)

    @property
    def raw_file_names(self) -> str:
        return self.path.name

    @property
    def processed_dir(self) -> str:
        return str(Path(self.root, "processed", self._key))

    def read(self) -> pl.DataFrame:
        return read_checkins(self.path, **self.options)
