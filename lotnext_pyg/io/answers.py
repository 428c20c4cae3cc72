"""Ranked POIs that someone else's code gave in answer to exported questions."""

import json
import os
from pathlib import Path
from typing import Any

import polars as pl

from lotnext_pyg.errors import InputError
from lotnext_pyg.io.sources import Source
from lotnext_pyg.io.tables import read_columns

_ORDERS = ("rank", "score", "probability")
_LISTS = pl.Schema({"question": pl.String(), "pois": pl.List(pl.String)})


def read_answers(source: Source, origin: str) -> pl.DataFrame:
    """A row for each suggested POI: ``question``, ``attempt``, ``poi`` and ``order``, lowest first.

    Args:
        source: JSON Lines with a ``question`` and a list of ``pois`` on each line; or a table of
            ``question`` and ``poi``, with a ``rank``, ``score`` or ``probability``, or else best first.
        origin: What to call it in a message.
    """
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in (
        ".jsonl",
        ".ndjson",
        ".json",
    ):
        source = _json_records(Path(source), origin)
    if isinstance(source, list) and source and "pois" in source[0]:
        source = pl.DataFrame([_listed(record, origin) for record in source], _LISTS, orient="row")
    if isinstance(source, pl.DataFrame) and {"question", "pois"} <= set(source.columns):
        return _from_lists(source, origin)
    if isinstance(source, list):
        source = pl.DataFrame(source, strict=False, infer_schema_length=None)
    return _from_rows(read_columns(source, ("question", "poi"), _ORDERS, origin), origin)


def _json_records(path: Path, origin: str) -> list[Any]:
    try:
        text = path.read_text("utf-8-sig")
        is_one_list = text.lstrip().startswith("[")
        records = json.loads(text) if is_one_list else [json.loads(x) for x in text.split("\n") if x.strip()]
    except ValueError as error:
        raise InputError(f"Cannot read {origin} as JSON Lines in UTF-8: {error}") from None
    if not records or not all(isinstance(record, dict) for record in records):
        raise InputError(f'Each line of {origin} must be like {{"question": "...", "pois": ["a", "b"]}}')
    return records


def _listed(record: dict[str, Any], origin: str) -> tuple[str, list[str | None]]:
    pois = record.get("pois") or []
    if "question" not in record or not isinstance(pois, list | tuple):
        raise InputError(f"Each of {origin} needs a question and a list of pois, unlike {record!r:.200}")
    return str(record["question"]), [None if poi is None else str(poi) for poi in pois]


def _from_lists(table: pl.DataFrame, origin: str) -> pl.DataFrame:
    if not isinstance(table["pois"].dtype, pl.List | pl.Array):
        raise InputError(f"The pois column of {origin} must hold lists. For one POI a row, name it poi")
    rows = table.select(pl.col("question").cast(pl.String), poi=pl.col("pois").cast(pl.List(pl.String)))
    rows = rows.with_row_index("attempt").filter(pl.col("poi").list.len() > 0).explode("poi")
    return rows.with_columns(order=pl.int_range(pl.len()).cast(pl.Float64))


def _from_rows(table: pl.DataFrame, origin: str) -> pl.DataFrame:
    order = pl.int_range(len(table), eager=True).cast(pl.Float64)
    if given := [name for name in _ORDERS if name in table]:
        order = table[given[0]].cast(pl.Float64, strict=False).fill_nan(None)
        if order.has_nulls():
            value = table[given[0]].filter(order.is_null())[0]
            raise InputError(f"A {given[0]} of {origin} is not a number: {value!r}")
        order = order if given[0] == "rank" else -order
    return table.select(pl.col("question", "poi").cast(pl.String), attempt=0, order=order)
