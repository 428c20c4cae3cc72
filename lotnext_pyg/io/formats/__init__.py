"""Every file format and in-memory table as a frame of flat columns. Libraries decode; this maps fields."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from lotnext_pyg.errors import InputError
from lotnext_pyg.io.delimited import read_delimited
from lotnext_pyg.io.formats.exports import by_role
from lotnext_pyg.io.formats.frames import as_polars
from lotnext_pyg.io.formats.json_text import read_json
from lotnext_pyg.io.formats.parquet import read_parquet
from lotnext_pyg.io.formats.points import with_degrees
from lotnext_pyg.io.formats.workbook import read_workbook
from lotnext_pyg.io.limits import zipped_table

_JSON = (".json", ".jsonl", ".ndjson", ".geojson")
SUFFIXES = (".parquet", ".csv", ".tsv", ".txt", ".gz", ".inter", ".dyna", ".xlsx", ".zip", *_JSON)
_COMPANIONS = {".inter": ".item", ".dyna": ".geo"}  # RecBole and LibCity


def read_file(
    path: Path, chosen: Mapping[str, str], keys: tuple[str, ...], encoding: str | None
) -> pl.DataFrame:
    """The table in a file, whose name says its format.

    Args:
        path: The file, which may be gzipped or zipped.
        chosen: The columns that the caller named, by role.
        keys: The roles that the table must have.
        encoding: The text encoding, if not UTF-8.
    """
    with _decoding(str(path)):
        name = zipped_table(path) if path.suffix.lower() == ".zip" else path.name
        suffix = Path(name.lower().removesuffix(".gz")).suffix
        if suffix in (".parquet", ".pq", ".geoparquet"):
            frame = read_parquet(path, chosen)
        elif suffix in _JSON:
            frame = read_json(path, chosen, keys, encoding)
        elif suffix in (".xlsx", ".xlsm"):
            frame = read_workbook(path, chosen, keys)
        elif suffix in (".xls", ".xlsb", ".ods"):
            raise InputError(f"Cannot read {path}: save it as .xlsx or .csv")
        else:
            frame = read_delimited(path, chosen, keys, encoding)
        return with_degrees(by_role(frame, chosen, str(path)), chosen, str(path))


def read_frame(source: Any, chosen: Mapping[str, str]) -> pl.DataFrame:
    """A table that is in memory.

    Args:
        source: A polars, pandas or Arrow table, a dict of columns, or a list of dicts.
        chosen: The columns that the caller named, by role.
    """
    with _decoding("the table"):
        return with_degrees(by_role(as_polars(source, chosen), chosen, "The table"), chosen, "The table")


def companion_places(path: Path) -> Path | None:
    """The table of POIs that a format keeps beside its check-ins, if it is there."""
    if path.is_dir():
        found = {
            companion_places(file)
            for suffix in _COMPANIONS
            for file in path.glob(f"*{suffix}")
            if file.is_file()
        }
        return found.pop() if len(found) == 1 else None
    if path.suffix not in _COMPANIONS:
        return None
    stems = (path.stem, re.sub(r"\.[^.]+$", "", path.stem))  # town.item serves town.train.inter
    return next(
        filter(Path.is_file, (path.with_name(stem + _COMPANIONS[path.suffix]) for stem in stems)), None
    )


@contextmanager
def _decoding(origin: str) -> Iterator[None]:
    """Report whatever a library raises about its input. Each has errors of its own, and of no fixed list."""
    try:
        yield
    except (InputError, Warning, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in Rust is no Exception
        if isinstance(error, OSError) and error.filename:
            raise
        reason = "it does not fit in memory" if isinstance(error, MemoryError) else str(error).strip()
        raise InputError(
            f"Cannot read {origin}: {reason.partition(chr(10))[0][:300] or repr(error)}"
        ) from error
