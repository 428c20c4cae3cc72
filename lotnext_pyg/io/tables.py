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
from lotnext_pyg.io.columns import PLACE_KEYS, PLACE_ROLES, ROLES, candidates, plain
from lotnext_pyg.io.delimited import LINE, SURPLUS


def is_table(given: Any) -> bool:
    """Whether this is a data frame, a list of rows, or a ``Path``."""
    is_rows = isinstance(given, list) and len(given) > 0 and isinstance(given[0], Mapping)
    return is_rows or isinstance(given, os.PathLike | pl.LazyFrame) or hasattr(given, "columns")


def names_users(label: Any) -> bool:
    """Whether this is a usual name for a column of users."""
    return isinstance(label, str) and bool(candidates("user", [label], {}))


def has_header(path: Path) -> bool:
    """Whether a file is a table with named columns, and not a list of ids, one a line."""
    if path.suffix.lower() not in ("", ".txt", ".csv", ".tsv"):
        return path.suffix.lower() in formats.SUFFIXES
    with path.open("rb") as file:
        lines = file.read(1 << 16).splitlines()
    header = re.split(r"[\t,;]", lines[0].decode("utf-8-sig", "replace")) if lines else []
    return any(candidates(role, header, {}) for role in ("user", "poi"))


def read_columns(
    source: Any, required: tuple[str, ...], optional: tuple[str, ...], origin: str
) -> pl.DataFrame:
    """These columns of a file or a table in memory, which may go by any name that is usual for check-ins."""
    frame = read_small_table(source, origin, {"user": "question"} if "question" in required else {})
    names = frame.columns
    columns = {}
    for wanted in (*required, *optional):
        found = [name for name in names if plain(name) == plain(wanted)]
        found = found or (candidates(wanted, names, {}) if wanted in ROLES else [])
        if len(found) > 1:
            raise InputError(f"{origin} has several possible {wanted} columns: {found}. Keep only one")
        if found:
            columns[wanted] = frame[found[0]]
        elif wanted in required:
            raise InputError(
                f"{origin} has no {wanted} column. Its columns are {', '.join(map(repr, names))}"
            )
    # Or a column of users or of ranks under another name would be passed over in silence.
    described = {name for role in PLACE_ROLES[1:] for name in candidates(role, names, {}, PLACE_KEYS)}
    if len(columns) == len(required) < len(names) - len(described):
        raise InputError(
            f"{origin} has the columns {', '.join(map(repr, names))}, but none named "
            f"{' or '.join(optional)}. "
            f"Rename them, or give {' and '.join(required)} alone"
        )
    return pl.DataFrame(columns)


def read_small_table(
    source: Any, origin: str, chosen: Mapping[str, str], encoding: str | None = None
) -> pl.DataFrame:
    """All the columns of a file or a table in memory.

    Args:
        source: A path, or anything that ``read_checkins`` takes from memory.
        origin: What to call it in a message.
        chosen: Unusual names that its columns may have, by role. They help to find a file's header.
        encoding: The text encoding, if not UTF-8.
    """
    frame = _read(source, origin, chosen, encoding)
    if SURPLUS in frame and frame[SURPLUS].count():
        raise InputError(f"A row of {origin} has more cells than the table has columns")
    return frame.drop(LINE, SURPLUS, strict=False) if LINE in frame else frame


def _read(source: Any, origin: str, chosen: Mapping[str, str], encoding: str | None) -> pl.DataFrame:
    if isinstance(source, pl.DataFrame):
        return source
    if not isinstance(source, str | os.PathLike):
        return formats.read_frame(source, chosen)
    if not Path(source).is_file():
        raise InputError(f"{source}, given as {origin}, is not a file")
    roles = ("user", "poi", "time", "lat")
    with suppress(InputError):
        return formats.read_file(Path(source), chosen, roles, encoding)
    return formats.read_file(Path(source), {}, roles, encoding)
