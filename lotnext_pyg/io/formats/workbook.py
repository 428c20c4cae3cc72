"""The table in an xlsx workbook, as text cells like those of a CSV file."""

import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from lotnext_pyg.errors import InputError, needs_extra
from lotnext_pyg.io import limits
from lotnext_pyg.io.columns import candidates
from lotnext_pyg.io.delimited import LINE
from lotnext_pyg.io.formats.fields import roles_found
from lotnext_pyg.io.formats.workbook_limits import check_workbook

_SAMPLE_ROWS = 60


def read_workbook(path: Path, chosen: Mapping[str, str], keys: tuple[str, ...]) -> pl.DataFrame:
    """The rows under the header, with their ``LINE``, of the visible sheet whose header fits best."""
    with needs_extra("xlsx"):
        import fastexcel
    content = limits.read_bytes(path, has_lines=False, most=limits.MAX_DOCUMENT_BYTES)
    if not content.startswith(b"PK"):
        raise InputError(f"{path} is not an xlsx workbook, or it has a password. Save it as .xlsx or .csv")
    check_workbook(path, io.BytesIO(content))
    book = fastexcel.read_excel(content)
    sheets = {}
    for name in book.sheet_names:
        sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
        if sheet.visible == "visible" and sheet.height and sheet.width:
            sheets[name] = _tidy(sheet.to_polars())
    if not sheets:
        raise InputError(f"{path} is empty")
    headers = {name: _header(cells, chosen, keys) for name, cells in sheets.items()}
    most = max(found for found, _ in headers.values())
    best = [name for name, (found, _) in headers.items() if found == most]
    if len(best) > 1 and most == len(keys):
        raise InputError(
            f"{path} has a table in several sheets: {', '.join(map(repr, best))}. Save each alone"
        )
    name = max(best, key=lambda name: len(sheets[name]))
    cells = sheets[name]
    header = headers[name][1]
    names = [cell or "" for cell in cells.row(header)]
    if any(chosen.values()) and all(re.fullmatch(r"[\d+]*", column) for column in chosen.values()):
        header -= any(re.match(r"-?\d", cell) for cell in names)  # a first row with a number is no header
        names = [str(number + 1) for number in range(cells.width)]
    cells.columns = [cell + " " * names[:number].count(cell) for number, cell in enumerate(names)]
    rows = cells.with_row_index(LINE, 1).slice(header + 1).select(pl.exclude(LINE), LINE)
    _check_long_ids(book, name, rows, header, chosen, path)
    rows = rows.filter(pl.any_horizontal(pl.exclude(LINE).is_not_null()))
    return pl.DataFrame([_as_shown(values) for values in rows])


def _tidy(cells: pl.DataFrame) -> pl.DataFrame:
    return cells.select(pl.all().str.strip_chars().replace("", None))


def _header(cells: pl.DataFrame, chosen: Mapping[str, str], keys: tuple[str, ...]) -> tuple[int, int]:
    """How many of the keys the likeliest header names, and its row. Rows above it are a title."""
    rows = [[cell for cell in row if cell] for row in cells.head(_SAMPLE_ROWS).iter_rows()]
    fits = [roles_found(row, chosen, keys) if len(row) > 1 else 0 for row in rows]
    if max(fits):
        return max(fits), fits.index(max(fits))
    widest = max(map(len, rows))
    return 0, next(number for number, row in enumerate(rows) if len(row) >= min(3, widest))


def _as_shown(values: pl.Series) -> pl.Series:
    """A workbook holds a bare date as its midnight, and a bare clock as a time in 1899."""
    if values.dtype != pl.String:
        return values
    if values.str.contains(r"^\d{4}-\d\d-\d\d 00:00:00$").all():
        return values.str.head(10)
    return values.str.replace(r"^1899-12-3[01] ", "")


def _check_long_ids(
    book: Any, sheet: str, rows: pl.DataFrame, header: int, chosen: Mapping[str, str], path: Path
) -> None:
    """A number cell keeps 15 digits, so longer ids that differ may have become the same."""
    for role in ("user", "poi"):
        for name in candidates(role, rows.columns[:-1], chosen):
            if rows[name].str.contains(r"^-?\d{16,}$").any():
                typed = book.load_sheet(sheet, header_row=None, skip_rows=header + 1, schema_sample_rows=None)
                if typed.to_polars().dtypes[rows.get_column_index(name)].is_numeric():
                    raise InputError(
                        f"{path} has {role} ids of over 15 digits in number cells, so a spreadsheet rounded "
                        "them. Export them again as text"
                    )
