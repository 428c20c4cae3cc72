"""Ranked POIs that someone else's code gave in answer to exported questions."""

import json
import os
from collections.abc import Iterable, Mapping, Set
from pathlib import Path
from typing import Any

import polars as pl

from lotnext_pyg.errors import InputError
from lotnext_pyg.io.formats.parquet import read_parquet
from lotnext_pyg.io.limits import read_bytes
from lotnext_pyg.io.sources import Source
from lotnext_pyg.io.tables import read_columns

_ORDERS = ("rank", "score", "probability")
_LISTS = pl.Schema({"question": pl.String(), "pois": pl.List(pl.String)})


def read_answers(source: Source, origin: str) -> pl.DataFrame:
    """A row for each suggested POI: ``question``, ``attempt``, ``poi`` and ``order``, lowest first.

    Args:
        source: JSON Lines or a table with a ``question`` and a list of ``pois`` in each row; a mapping from
            questions to such lists; or a table of ``question`` and ``poi``, with a ``rank``, ``score`` or
            ``probability``, or else best first.
        origin: What to call it in a message.
    """
    table = _as_table(source, origin)
    if isinstance(table, pl.DataFrame) and isinstance(table.schema.get("poi"), pl.List | pl.Array):
        raise InputError(f"The poi column of {origin} holds lists. Name it pois")
    if isinstance(table, pl.DataFrame) and {"question", "pois"} <= set(table.columns):
        return _from_lists(table, origin)
    return _from_rows(read_columns(table, ("question", "poi"), _ORDERS, origin), origin)


def _as_table(source: Any, origin: str) -> Any:
    """A polars frame, or the path of a file that can hold no lists. The check-in reader would drop lists."""
    if isinstance(source, str | os.PathLike):
        if not Path(source).is_file():
            raise InputError(f"{source}, given as {origin}, is not a file")
        suffix = Path(os.fspath(source).lower().removesuffix(".gz")).suffix
        if suffix == ".parquet":
            return read_parquet(Path(source), {})
        if suffix not in (".jsonl", ".ndjson", ".json"):
            return source
        source = _json_records(Path(source), origin)
    elif isinstance(source, pl.DataFrame | pl.LazyFrame):
        return source.lazy().collect()
    elif isinstance(source, Mapping):
        if "question" in source:
            return pl.DataFrame(source, strict=False)
        source = [{"question": question, "pois": pois} for question, pois in source.items()]
    elif hasattr(source, "to_dict"):  # pandas
        source = source.to_dict("records")
    if not source or not all(isinstance(record, Mapping) for record in source):
        raise InputError(f'Each row of {origin} must be like {{"question": "...", "pois": ["a", "b"]}}')
    if any("pois" in record for record in source):
        return pl.DataFrame([_listed(record, origin) for record in source], _LISTS, orient="row")
    return pl.DataFrame(source, strict=False, infer_schema_length=None)


def _json_records(path: Path, origin: str) -> list[Any]:
    try:
        text = read_bytes(path, has_lines=False).decode("utf-8-sig")
        is_one_list = text.lstrip().startswith("[")
        return json.loads(text) if is_one_list else [json.loads(x) for x in text.split("\n") if x.strip()]
    except ValueError as error:
        raise InputError(f"Cannot read {origin} as JSON Lines in UTF-8: {error}") from None


def _listed(record: Mapping[str, Any], origin: str) -> tuple[str, list[str | None]]:
    pois = record.get("pois")
    pois = [] if pois is None else pois
    if "question" not in record or isinstance(pois, str | Set | Mapping) or not isinstance(pois, Iterable):
        raise InputError(f"Each of {origin} needs a question and a list of pois, unlike {record!r:.200}")
    pois = [poi.tolist() if hasattr(poi, "tolist") else poi for poi in pois]  # NumPy's or torch's
    if any(isinstance(poi, list | tuple | Mapping) for poi in pois):
        raise InputError(f"The pois of {origin} must be plain ids, best first, unlike {pois!r:.200}")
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
        order = _numbers(table[given[0]], origin)
        order = order if given[0] == "rank" else -order
    rows = table.select(pl.col("question", "poi").cast(pl.String), order=order)
    return rows.with_columns(attempt=_attempts().over("question") if "rank" in table else 0)


def _attempts() -> pl.Expr:
    """One question's answers, if its ranks only ever fall to start again.

    Otherwise they are just unsorted.
    """
    rank = pl.col("order")
    falls = (rank < rank.shift()).fill_null(False)
    is_best = rank == rank.min()
    starts_again = is_best.first() & (is_best | ~falls).all()
    return (falls & starts_again).cum_sum()


def _numbers(column: pl.Series, origin: str) -> pl.Series:
    text = column.cast(pl.String)
    commas = text.filter(text.str.contains(","))
    if len(commas) and commas.str.contains(r"^-?[1-9]\d{0,2},\d{3}$").all():
        raise InputError(
            f"A {column.name} of {origin} is {commas[0]!r}, whose comma may mark thousands or decimals. "
            "Write the numbers with no comma"
        )
    numbers = text.str.replace(",", ".").cast(pl.Float64, strict=False).fill_nan(None)
    if numbers.has_nulls():
        value = column.filter(numbers.is_null())[0]
        raise InputError(f"A {column.name} of {origin} is not a number: {value!r}")
    return numbers
