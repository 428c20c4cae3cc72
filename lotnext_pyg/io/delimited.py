"""A delimited text file as a table of text cells. This finds the table; polars parses it."""

import csv
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import polars as pl

from lotnext_pyg.errors import InputError, InputWarning
from lotnext_pyg.io.columns import LAYOUTS, PLACE_ROLES, NoRowsError, candidates
from lotnext_pyg.io.limits import MAX_LINE_BYTES, read_bytes
from lotnext_pyg.io.times import LOOKS_LIKE_TIME

# Added to the file's own columns.
LINE = "\0line"
SURPLUS = "\0surplus"
_SAMPLE_LINES = 60
_TIME_DIGITS = 6  # as in 1/5/2024
_CELL_PATTERNS = {
    "time": LOOKS_LIKE_TIME,
    "lat": r"\W?\d+([.,]\d+)?([eE].?\d+)?$",
    "utc_offset": r"\W?\d{1,3}$",
}


@dataclass(frozen=True)
class _Table:
    separator: str
    names: list[str]
    title_lines: int
    has_header: bool
    encoding: str = "utf-8"


def read_delimited(
    path: Path, chosen: Mapping[str, str], keys: tuple[str, ...], encoding: str | None
) -> pl.DataFrame:
    """The rows that are not blank, as stripped text or null, with their ``LINE`` and any ``SURPLUS`` cell."""
    content = read_bytes(path)
    head = _decode(content[: 2 * MAX_LINE_BYTES], encoding or "utf-8", path, "replace").removeprefix("\ufeff")
    if not head.strip():
        raise NoRowsError(f"{path} is empty")
    if "\0" in head[:1000]:
        raise InputError(f"Cannot read {path} as text. Save it as CSV in UTF-8, or give its --encoding")
    ending = "\n" if "\n" in head else "\r"
    lines = [line.rstrip("\r") for line in islice(head.split(ending), _SAMPLE_LINES)]
    table = _find_table(lines, chosen, keys, path)
    if (encoding or table.encoding) != "utf-8":
        content = _decode(content, encoding or table.encoding, path, "strict").encode()
    if not table.has_header and any(
        line.strip(table.separator + ' "') for line in lines[: table.title_lines]
    ):
        warnings.warn(
            f"{path}: took the {table.title_lines} lines above the data for a title", InputWarning, 1
        )

    quoted = _is_quoted(content, table.separator)
    skipped = table.title_lines + table.has_header
    try:
        cells = pl.read_csv(
            content,
            separator=table.separator,
            eol_char=ending,
            quote_char='"' if quoted else None,
            has_header=False,
            skip_lines=skipped,
            schema=dict.fromkeys([*table.names, SURPLUS], pl.String),
            missing_columns="insert",
            extra_columns="ignore",
            truncate_ragged_lines=True,
        )
    except pl.exceptions.NoDataError:
        raise NoRowsError(f"{path} is empty: it has no rows") from None
    except pl.exceptions.PolarsError as error:
        reason = str(error).splitlines()[0]
        if "utf-8" in reason.lower():
            advice = "Save it as UTF-8, or give its --encoding"
        else:
            _require_paired_quotes(content, ending, table, chosen, path)
            advice = "Check its quotation marks"
        raise InputError(f"Cannot read {path}: {reason[:200]}. {advice}") from None
    if quoted and skipped + len(cells) < content.count(ending.encode()) + (content[-1:] != ending.encode()):
        _require_paired_quotes(content, ending, table, chosen, path)
    line = pl.int_range(pl.len(), dtype=pl.UInt32) + skipped + 1
    if quoted:
        breaks = pl.sum_horizontal(pl.all().str.count_matches(ending, literal=True))
        line = line + breaks.cum_sum() - breaks
    text = pl.all()
    if (
        quoted
        or not content.isascii()
        or any(space.encode() in content for space in {*" \t\r\v\f"} - {table.separator})
    ):
        text = pl.when(text.str.strip_chars() != "").then(text.str.strip_chars()).name.keep()
    cells = cells.select(text, line.alias(LINE))
    if cells[:, 0].has_nulls():
        cells = cells.filter(pl.any_horizontal(pl.exclude(LINE).is_not_null()))
    return cells


def _is_quoted(content: bytes, separator: str) -> bool:
    """Whether a cell opens with a quotation mark. If none does, any such mark is part of a name."""
    opening = rb'"(?<![^%b\r\n\xbf]")' % re.escape(separator).encode()
    # Tab-separated files seldom quote, so there the cell must close with one too.
    closing = rb'[^\t]*"[\t\r\n]' if separator == "\t" else b""
    return b'"' in content and re.search(opening + closing, content + b"\n" * bool(closing)) is not None


def _require_paired_quotes(
    content: bytes, ending: str, table: _Table, chosen: Mapping[str, str], path: Path
) -> None:
    """Refuse a quotation mark that never closes, or that would make one cell of whole rows."""
    lines = content.split(ending.encode())
    times = candidates("time", table.names, chosen)
    first_time = table.names.index(times[0]) if times else 0

    def is_row(line: bytes) -> bool:
        cells = line.decode(errors="replace").split(table.separator)
        has_time = not times or any(_digits(cell) >= _TIME_DIGITS for cell in cells[first_time:])
        return len(cells) >= len(table.names) and has_time

    opened = None
    for number in range(table.title_lines, len(lines)):
        if opened is not None and is_row(lines[opened]) and is_row(lines[number]):
            break
        if lines[number].count(b'"') % 2:
            opened = number if opened is None else None
    if opened is not None:
        raise InputError(
            f"{path}, line {opened + 1}: a quotation mark is not closed, and would swallow the rows after "
            f"it: {lines[opened].decode(errors='replace')[:200]!r}. Remove it, or double it in a quoted cell"
        )


def _digits(text: str) -> int:
    return sum(map(str.isdecimal, text))


def _is_header(rows: list[list[str]], chosen: Mapping[str, str]) -> bool:
    """Whether the first row holds names. A time has several digits, however it is spelled."""
    first = rows[0]
    if any(re.match(LOOKS_LIKE_TIME + r"|\W?\d", cell) for cell in first):
        return False
    times = candidates("time", first, chosen) if "time" in chosen else []
    recurs = any(cell and cell == other for row in rows[1:] for cell, other in zip(first, row, strict=False))
    return not times or not (recurs or _digits("".join(times)) >= 4)


def _decode(content: bytes, encoding: str, path: Path, errors: str) -> str:
    try:
        return content.decode(encoding, errors)
    except (LookupError, UnicodeError) as error:
        raise InputError(f"Cannot read {path} as {encoding}: {error}") from None


def _find_table(lines: list[str], chosen: Mapping[str, str], keys: tuple[str, ...], path: Path) -> _Table:
    def split(separator: str) -> list[list[str]]:
        rows = (
            next(csv.reader([line[:100_000].replace("\r", "")], delimiter=separator), []) for line in lines
        )
        return [[cell.strip() for cell in row] for row in rows]

    # Commas come last, as they may be decimal ones.
    splits = {separator: split(separator) for separator in "\t;|,"}
    by_position = any(chosen.values()) and all(re.fullmatch(r"[\d+]*", column) for column in chosen.values())
    by_name = {role: name for role, name in chosen.items() if not name[:1].isdecimal()}
    roles = keys if "time" in keys else PLACE_ROLES
    for separator, rows in splits.items():
        for number, row in enumerate(rows):
            if not by_position and sum(bool(candidates(role, row, by_name, keys)) for role in roles) >= 2:
                return _Table(separator, _distinct(row), number, has_header=True)

    filled = {
        separator: [row for row in rows if sum(map(bool, row)) >= 3] for separator, rows in splits.items()
    }
    separator = max(filled, key=lambda separator: len(filled[separator]))
    if not filled[separator]:
        separator = max(splits, key=lambda separator: len(splits[separator][0]))
        first = splits[separator][0]
        if any(candidates(role, first, by_name, keys) for role in roles):  # a table of one or two columns
            return _Table(separator, _distinct(first), 0, has_header=True)
        raise InputError(f"{path} has no table of {', '.join(keys)} with tabs, commas or semicolons between")
    rows = filled[separator]
    first = filled[separator][0]
    start = splits[separator].index(first)
    has_header = _is_header(rows, chosen)
    width = max(number + 1 for number, cell in enumerate(first) if cell)
    if by_position:
        names = [cell if has_header and cell else str(number) for number, cell in enumerate(first, 1)]
        return _Table(separator, _distinct(names), start, has_header)
    if has_header:
        return _Table(separator, _distinct(first), start, has_header)
    for layout in LAYOUTS[keys]:
        patterns = [
            (number, _CELL_PATTERNS[name])
            for number, name in enumerate(layout.names)
            if name in _CELL_PATTERNS
        ]
        fits = [
            len(row) >= len(layout.names)
            and all(re.match(pattern, row[number]) for number, pattern in patterns if row[number])
            for row in rows
        ]
        if width <= len(layout.names) and 2 * sum(fits) >= len(fits):
            return _Table(separator, list(layout.names), start, has_header, layout.encoding)
    numbered = ",".join(f"{key}={number}" for number, key in enumerate(keys, 1))
    raise InputError(
        f"{path} has no header, and line {start + 1} is in no known layout: {lines[start][:200]!r}. "
        f"Add a header, or number the columns, as in --columns {numbered}"
    )


def _distinct(names: list[str]) -> list[str]:
    """Pad repeated names with spaces: polars can then hold them, and they still count as rivals."""
    return [name + " " * names[:number].count(name) for number, name in enumerate(names)]
