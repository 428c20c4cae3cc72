"""Small tables that go with a request: its questions, or each user's candidates."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from lotnext_pyg.errors import InputError
from lotnext_pyg.io import formats
from lotnext_pyg.io.columns import ROLES, ambiguous, candidates, plain
from lotnext_pyg.io.delimited import LINE, SURPLUS


def is_table(given: Any) -> bool:
    """Whether this is a data frame, a list of rows, or a ``Path``."""
    is_rows = isinstance(given, list) and len(given) > 0 and isinstance(given[0], Mapping)
    return is_rows or isinstance(given, os.PathLike | pl.LazyFrame) or hasattr(given, "columns")


def names_users(label: Any) -> bool:
    """Whether this is a usual name for a column of users."""
    return isinstance(label, str) and bool(candidates("user", [label], {}))


def holds_pairs(path: Path) -> bool:
    """Whether a file is a table of several columns, and not a list of ids, one a line."""
    if path.suffix.lower() not in ("", ".txt", ".csv", ".tsv"):
        return path.suffix.lower() in formats.SUFFIXES
    with path.open("rb") as file:
        lines = file.read(1 << 16).splitlines()
    header = re.split(r"[\t,;]", lines[0].decode("utf-8-sig", "replace")) if lines else []
    return len(header) > 1 and any(candidates(role, header, {}) for role in ("user", "poi"))


def read_columns(
    source: Any, required: tuple[str, ...], optional: tuple[str, ...], origin: str
) -> pl.DataFrame:
    """These columns of a file or a table in memory, which may go by any name that is usual for check-ins."""
    # A file's header is found by its usual names, so the others are given those roles.
    frame = _read(source, origin, {"user": "question"} if "question" in required else {"time": "at"})
    names = [name for name in frame.columns if name not in (LINE, SURPLUS)]
    if SURPLUS in frame and frame[SURPLUS].count():
        raise InputError(f"A row of {origin} has more cells than the table has columns")
    columns = {}
    for wanted in (*required, *optional):
        role = "time" if wanted == "at" else wanted
        found = [name for name in names if plain(name) == plain(wanted)]
        found = found or (candidates(role, names, {}) if role in ROLES else [])
        if len(found) > 1:
            raise ambiguous(wanted, found, origin)
        if found:
            columns[wanted] = frame[found[0]]
        elif wanted in required:
            raise InputError(
                f"{origin} has no {wanted} column. Its columns are {', '.join(map(repr, names))}"
            )
    # Or a column of users or of times under another name would be passed over in silence.
    if len(columns) == len(required) < len(names):
        raise InputError(
            f"{origin} has the columns {', '.join(map(repr, names))}, but none named "
            f"{' or '.join(optional)}. "
            f"Rename them, or give {' and '.join(required)} alone"
        )
    return pl.DataFrame(columns)


def _read(source: Any, origin: str, chosen: Mapping[str, str]) -> pl.DataFrame:
    if isinstance(source, pl.DataFrame):
        return source
    if not isinstance(source, str | os.PathLike):
        return formats.read_frame(source, chosen)
    if not Path(source).is_file():
        raise InputError(f"{source}, given as {origin}, is not a file")
    roles = ("user", "poi", "time", "lat")
    with suppress(InputError):
        return formats.read_file(Path(source), chosen, roles, None)
    return formats.read_file(Path(source), {}, roles, None)
