"""JSON, JSON Lines and GeoJSON files. Numbers stay text, so that an id keeps every digit."""

import io
import json
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from lotnext_pyg.errors import InputError
from lotnext_pyg.io import limits
from lotnext_pyg.io.delimited import LINE
from lotnext_pyg.io.formats.fields import roles_found, wants_points
from lotnext_pyg.io.formats.points import projected
from lotnext_pyg.io.formats.records import check_width, from_records

_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)
_BATCH_LINES = 20_000
_KNOWN_LISTS = ("semanticSegments", "features", "response.checkins.items")
_ANY_VALUES = 4_000_000
_BYTES_PER_VALUE = 8  # a field takes more, with its name


def read_json(
    path: Path, chosen: Mapping[str, str], keys: tuple[str, ...], encoding: str | None
) -> pl.DataFrame:
    """The rows of a JSON, JSON Lines or GeoJSON file, with nested fields made flat."""
    content = limits.read_bytes(path, has_lines=False)
    # An empty list takes 3 bytes in the file and 64 in memory.
    values = sum(map(content.count, (b",", b"{", b"[")))
    if values > max(_ANY_VALUES, len(content) // _BYTES_PER_VALUE):
        raise InputError(f"{path} is too large for its kind: it has {values:,} tiny values. Save it as CSV")
    text = io.TextIOWrapper(io.BytesIO(content), encoding or json.detect_encoding(content))
    try:
        has_lines = re.match(r"\s*\{.*\}[ \t]*\n\s*\{", text.read(2 * limits.MAX_LINE_BYTES))
        text.seek(0)
        if has_lines:
            return _read_lines(text, chosen, str(path))
        limits.check_size(path, len(content), limits.MAX_DOCUMENT_BYTES)
        if not content.strip():
            raise InputError(f"{path} is empty")
        return _table(_decoded(text.read(), 1, str(path)), chosen, keys, str(path))
    except UnicodeError as error:
        raise InputError(f"Cannot read {path}: {error}. Save it as UTF-8, or give its --encoding") from None


def _decoded(text: str, line: int, origin: str) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        place = f"line {line + error.lineno - 1}, column {error.colno}"
        raise InputError(f"Cannot read {origin} as JSON: {place}: {error.msg}") from None
    except RecursionError:
        raise InputError(f"Cannot read {origin} as JSON: it is nested too deeply") from None


def _read_lines(text: io.TextIOWrapper, chosen: Mapping[str, str], origin: str) -> pl.DataFrame:
    """In batches, so that fields which nothing reads, such as a review's text, are never all held."""
    frames = []
    names: set[str] = set()
    lines = _filled_lines(text, origin)
    while batch := {number: _decoded(line, number, origin) for number, line in islice(lines, _BATCH_LINES)}:
        frame = from_records(list(batch.values()), chosen, origin)
        names.update(frame.columns)
        check_width(len(names), origin)
        frames.append(pl.DataFrame([*frame, pl.Series(LINE, list(batch), pl.UInt32)]))
    return pl.concat(frames, how="diagonal_relaxed")


def _filled_lines(text: io.TextIOWrapper, origin: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(lambda: text.readline(limits.MAX_LINE_BYTES + 1), ""), 1):
        if len(line) > limits.MAX_LINE_BYTES:
            raise InputError(f"{origin} has a line longer than the limit of {limits.MAX_LINE_BYTES:,} bytes")
        if line := line.strip():
            yield number, line


def _table(document: Any, chosen: Mapping[str, str], keys: tuple[str, ...], origin: str) -> pl.DataFrame:
    if not isinstance(document, dict):
        records = document if isinstance(document, list) else [document]
    elif roles_found(list(document), chosen, keys) == len(keys):
        records = _rows_of_columns(document, origin)
    elif isinstance(document.get("columns"), list) and "data" in document:  # pandas' orient="split"
        records = [dict(zip(document["columns"], row, strict=True)) for row in document["data"]]
    else:
        records = _nested_rows(document, chosen, keys, origin)
    if not records:
        raise InputError(f"{origin} is empty: it has no rows")
    frame = from_records(records, chosen, origin)
    if isinstance(document, dict) and "features" in document and wants_points(frame.columns, chosen):
        system = json.dumps(document.get("crs") or "CRS84")
        if not re.search(r"CRS84|\b4326\b", system):
            raise projected(origin, system[:200])
    return frame


def _rows_of_columns(document: dict[str, Any], origin: str) -> list[dict[str, Any]]:
    """The rows of ``{"user": [...]}``, of pandas' ``{"user": {"0": ...}}``, or of a lone record."""
    check_width(len(document), origin)
    columns = list(document.values())
    if all(isinstance(column, dict) and column.keys() == columns[0].keys() for column in columns):
        return [{name: column[label] for name, column in document.items()} for label in columns[0]]
    if not all(isinstance(column, list) for column in columns):
        return [document]
    if len(set(map(len, columns))) > 1:
        raise InputError(f"{origin} has columns of different lengths")
    return [dict(zip(document, row, strict=True)) for row in zip(*columns, strict=True)]


def _nested_rows(
    document: dict[str, Any], chosen: Mapping[str, str], keys: tuple[str, ...], origin: str
) -> list[Any]:
    lists = dict(_lists(document, "", depth=3))
    if known := [name for name in _KNOWN_LISTS if name in lists]:
        return lists[known[0]]
    check_width(len(lists), origin)
    fits = {
        name: roles_found(from_records(rows[:1], chosen, origin).columns, chosen, keys)
        for name, rows in lists.items()
    }
    best = [name for name in fits if fits[name] == max(fits.values())]
    if len(best) > 1:
        raise InputError(
            f"{origin} has several lists of rows: {', '.join(best[:10])}. Save one of them alone"
        )
    return lists[best[0]] if best else [document]


def _lists(document: dict[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, list[Any]]]:
    for key, value in document.items():
        if isinstance(value, list) and all(isinstance(row, dict) for row in value[:1]):
            yield prefix + key, value
        elif isinstance(value, dict) and depth > 1:
            yield from _lists(value, f"{prefix}{key}.", depth - 1)
