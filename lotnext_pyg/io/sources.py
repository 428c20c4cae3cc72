"""Files, folders, globs and data frames as one frame whose columns are named by role."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from glob import glob
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

import polars as pl

from lotnext_pyg.errors import InputError
from lotnext_pyg.io import formats
from lotnext_pyg.io.columns import MissingColumnsError, NoRowsError, assign
from lotnext_pyg.io.delimited import LINE, SURPLUS
from lotnext_pyg.io.ids import joined_ids
from lotnext_pyg.io.options import ReadingOptions
from lotnext_pyg.io.times import time_column

if TYPE_CHECKING:
    import pandas

Source = Union[
    str,
    os.PathLike[str],
    pl.DataFrame,
    pl.LazyFrame,
    "pandas.DataFrame",
    Mapping[str, Any],
    Sequence[Mapping[str, Any]],
]


@dataclass(frozen=True, kw_only=True)
class Cells:
    """Values as they were given, with each row's ``part`` (an index into ``row_labels``) and ``line``."""

    frame: pl.DataFrame
    origin: str
    row_labels: list[str]  # how to begin naming a row of each part
    time_name: str
    names: dict[str, str]  # each role's column, as the source names it
    choices: dict[str, str]  # the `columns` that would read this layout in the same way again

    def row_name(self, index: int) -> str:
        """Where a row came from, as in ``visits.csv, line 7``."""
        return f"{self.row_labels[self.frame['part'][index]]} {self.frame['line'][index]}"


def load(
    source: Source,
    chosen: Mapping[str, str],
    keys: tuple[str, ...],
    encoding: str | None,
    remembered: ReadingOptions,
) -> Cells:
    """The cells of a source. What is ``remembered`` applies to each file that it fits."""
    if isinstance(source, str | os.PathLike):
        origin = os.fspath(source)
        inputs: list[Any] = list(_files(origin))
    else:
        origin = "The table"
        inputs = [source]
    parts = []
    for one in inputs:
        try:
            parts.append(_fitting_part(one, chosen, keys, encoding, remembered))
        except NoRowsError:
            continue
    if not parts:
        raise NoRowsError(f"{origin} is empty: it has no rows")
    if len({(part.time_name, part.frame.schema.get("time")) for part in parts}) > 1:
        raise InputError(f"The files of {origin} differ in their time column. Read them one by one")
    frames = [part.frame.with_columns(part=number) for number, part in enumerate(parts)]
    return Cells(
        frame=pl.concat(frames, how="diagonal_relaxed"),
        origin=origin,
        row_labels=[part.row_labels[0] for part in parts],
        time_name=parts[0].time_name,
        names=parts[0].names,
        choices=parts[0].choices,
    )


def _fitting_part(
    source: Any,
    chosen: Mapping[str, str],
    keys: tuple[str, ...],
    encoding: str | None,
    remembered: ReadingOptions,
) -> Cells:
    """One file or frame, with those of the remembered columns that it has."""
    usual = {
        role: name
        for role, name in remembered.columns.items()
        if role not in chosen and name not in chosen.values()
    }

    def read(columns: Mapping[str, str]) -> Cells:
        if encoding is None and remembered.encoding is not None:
            # Text in another encoding is seldom valid UTF-8, whereas UTF-8 passes for most others.
            with suppress(InputError):
                return _part(source, {**columns, **chosen}, keys, None)
        return _part(source, {**columns, **chosen}, keys, encoding or remembered.encoding)

    while True:
        try:
            cells = read(usual)
            break
        except MissingColumnsError as error:
            if usual.keys().isdisjoint(error.roles):
                raise
            usual = {role: name for role, name in usual.items() if role not in error.roles}
    # Numbers are remembered for files with no header. If this one has one, its names come first.
    if any(name[:1].isdecimal() and cells.choices.get(role, name) != name for role, name in usual.items()):
        with suppress(MissingColumnsError):
            return read({role: name for role, name in usual.items() if not name})
    return cells


def _part(source: Any, chosen: Mapping[str, str], keys: tuple[str, ...], encoding: str | None) -> Cells:
    if isinstance(source, Path):
        origin = str(source)
        frame = formats.read_file(source, chosen, keys, encoding)
    else:
        origin = "The table"
        frame = formats.read_frame(source, chosen)
    if frame.is_empty():
        raise NoRowsError(f"{origin} is empty: it has no rows")
    found, choices = assign(frame.drop(LINE, SURPLUS, strict=False), chosen, keys, origin)
    columns = {role: pl.col(names[0]) for role, names in found.items()}
    for role in ("user", "poi"):
        if len(found.get(role, [])) > 1:
            columns[role] = pl.lit(joined_ids(frame[name] for name in found[role]))
    time_name = ""
    if "time" in keys:
        columns["time"], time_name = time_column(frame, found["time"], origin)
    if SURPLUS in frame:
        columns["surplus"] = pl.col(SURPLUS)
    line = pl.col(LINE) if LINE in frame else pl.int_range(1, pl.len() + 1, dtype=pl.UInt32)
    return Cells(
        frame=frame.select(**columns, line=line),
        origin=origin,
        row_labels=[f"{origin}, {'line' if LINE in frame else 'row'}"],
        time_name=time_name,
        names={role: "+".join(names) for role, names in found.items()},
        choices=choices,
    )


def _files(name: str) -> list[Path]:
    path = Path(name)
    if path.is_file():
        return [path]
    if path.is_dir():
        found = [
            file
            for file in path.rglob("*")
            if not any(part[0] in "._" for part in file.relative_to(path).parts)
        ]
        if files := sorted(
            file for file in found if file.is_file() and file.suffix.lower() in formats.SUFFIXES
        ):
            return files
        raise InputError(f"The folder {name} has no file ending in {', '.join(formats.SUFFIXES)}")
    if files := sorted(file for file in map(Path, glob(name, recursive=True)) if file.is_file()):  # noqa: PTH207
        return files
    raise InputError(f"{name} is not a regular file" if path.exists() else f"{name} does not exist")
