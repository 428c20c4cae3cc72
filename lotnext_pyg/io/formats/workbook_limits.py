"""Measure a workbook before it is decoded, as the decoder ends the process if memory runs out."""

import zipfile
from pathlib import Path
from typing import IO

import polars as pl

from lotnext_pyg.errors import InputError
from lotnext_pyg.io import limits

_SHEET_ROWS = 1 << 20  # the format's own limit
_TAG = r"<(?:\w+:)?"
_ROW_NUMBER = r"""^[^>]*\sr\s*=\s*["'](\d+)"""
_CELL = _TAG + r"c(?:[\s/][^>]*)?>"
# A cell that has only a style closes itself, and is not decoded.
_FILLED_CELL = _TAG + r"c(?:\s[^>]*[^/])?>"
_ADDRESSED_CELL = _TAG + r"""c\s(?:[^>]*\s)?r\s*=\s*["'][A-Za-z]+\d+["']"""
_SHARED_TEXT = r"""t\s*=\s*["']s["'][^>]*>\s*""" + _TAG + r"v>\d+"


def check_workbook(path: Path, content: IO[bytes]) -> None:
    """Refuse one that unpacks too far, has a far-away cell, or repeats a long text in very many cells."""
    with zipfile.ZipFile(content) as archive:
        limits.check_archive(path, archive, limits.MAX_DOCUMENT_BYTES)
        parts = {member.filename.lower(): _xml(archive, member) for member in archive.infolist()}
    lengths = pl.Series([0], dtype=pl.Int64)
    for name, xml in parts.items():
        if name.endswith("sharedstrings.xml"):
            lengths = _split(xml, "si")[1:].str.len_bytes().cast(pl.Int64)
            stated = xml.str.extract(r"""uniqueCount\s*=\s*["'](\d+)""").cast(pl.Float64).item()
            limits.check_size(path, int(stated or 0), limits.MAX_DOCUMENT_BYTES)
    spanned = filled = repeated = 0
    for xml in parts.values():
        if not xml.str.contains(_TAG + "sheetData").item():
            continue
        if xml.str.count_matches(_TAG + r"row\b").item() > _SHEET_ROWS:
            raise InputError(f"{path} has a sheet with more rows than the limit of {_SHEET_ROWS:,}")
        rows = _split(xml, "row")
        height, width, count = _extent(rows)
        spanned += height * width
        filled += count
        if limits.is_too_sparse(spanned, filled) or width > limits.MAX_FIELDS:
            raise InputError(
                f"{path} has a sheet of {height:,} rows by {width:,} columns with {count:,} filled "
                "cells, which "
                "is past the limit. Delete the cells that lie far from the table, or save it as CSV"
            )
        shared = rows.str.extract_all(_SHARED_TEXT).explode().drop_nulls()
        indices = shared.str.extract(r"(\d+)$").cast(pl.Int64)
        repeated += int(lengths.gather(indices.filter(indices < len(lengths))).sum())
        limits.check_size(path, repeated, limits.MAX_DOCUMENT_BYTES)


def _xml(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> pl.Series:
    with archive.open(member) as file:
        # Asking for no more than the stated size keeps a false one from unpacking further.
        return pl.Series([file.read(member.file_size).decode(errors="replace")])


def _split(xml: pl.Series, tag: str) -> pl.Series:
    return pl.select(pl.lit(xml).str.split(rf"{_TAG}{tag}\b", literal=False).explode()).to_series()


def _extent(rows: pl.Series) -> tuple[int, int, int]:
    """Bounds on a sheet's height and width, and the number of its filled cells."""
    xml = pl.col("xml")
    table = rows.to_frame("xml").lazy()
    cells = table.select(xml.str.extract_all(_FILLED_CELL).explode().drop_nulls())
    addresses = cells.select(xml.str.extract(r"""\sr\s*=\s*["']([A-Za-z]+\d+)""")).collect()["xml"]
    letters = addresses.drop_nulls().str.strip_chars_end("0123456789").unique()
    height = addresses.str.extract(r"(\d+)").cast(pl.Float64).max()
    height = int(height) if isinstance(height, float) else 0
    width = max(map(_column_number, letters), default=0)
    if addresses.has_nulls():  # a cell or a row with no address follows the one before it
        number = xml.str.extract(_ROW_NUMBER).cast(pl.Float64)
        last_row, unplaced = (
            table.select(
                last_row=number.max().fill_null(0) + number.null_count(),
                unplaced=(xml.str.count_matches(_CELL) - xml.str.count_matches(_ADDRESSED_CELL)).max(),
            )
            .collect()
            .row(0)
        )
        height = max(height, int(last_row))
        width += unplaced
    return height, width, len(addresses)


def _column_number(letters: str) -> int:
    """
    >>> _column_number("AB")
    28
    """
    return sum((int(letter, 36) - 9) * 26**place for place, letter in enumerate(letters[::-1][:8]))
