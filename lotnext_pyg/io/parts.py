"""Check-ins that come already split, as one table."""

import warnings

import polars as pl

from lotnext_pyg.data import Part
from lotnext_pyg.errors import InputError, InputWarning
from lotnext_pyg.io.conventions import TimeConvention
from lotnext_pyg.io.ids import conform_ids


def join_parts(train: pl.DataFrame, validation: pl.DataFrame | None, test: pl.DataFrame) -> pl.DataFrame:
    """With a ``part`` column. If no validation part is given, it is the last tenth of the training part."""
    times = TimeConvention.of(train)
    if validation is None:
        cut = train["time"][max(0, len(train) * 9 // 10 - 1)]
        train, validation = train.filter(pl.col("time") <= cut), train.filter(pl.col("time") > cut)
    table = train.with_columns(part=pl.lit(Part.TRAIN.value, pl.UInt8))
    for part, name, rows in ((Part.VALIDATION, "validation", validation), (Part.TEST, "test", test)):
        rows = times.conform(rows).with_columns(
            *(conform_ids(rows[column], table[column].unique()) for column in ("user", "poi")),
            part=pl.lit(part.value, pl.UInt8),
        )
        rows = rows.with_columns(pl.col("time").cast(table["time"].dtype))
        _check_apart(table, rows, name)
        table = pl.concat([table, rows], how="diagonal_relaxed")
    return table.sort("time", maintain_order=True)


def _check_apart(earlier: pl.DataFrame, rows: pl.DataFrame, name: str) -> None:
    if repeated := rows.join(earlier, ["user", "time", "poi"], "semi").height:
        raise InputError(
            f"{repeated:,} of the {len(rows):,} {name} check-ins are also in an earlier part, so scoring "
            "them would flatter the model. Remove them from one of the two"
        )
    ends = earlier.group_by("user").agg(end=pl.max("time"))
    if older := rows.join(ends, "user").filter(pl.col("time") < pl.col("end")).height:
        message = (
            f"{older:,} of the {len(rows):,} {name} check-ins are older than their user's in an earlier "
            "part. The split stands as given, but the model learns from their future"
        )
        warnings.warn(message, InputWarning, 5)
