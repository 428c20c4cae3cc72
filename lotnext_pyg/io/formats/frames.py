"""Tables in memory as polars frames: pandas and its subclasses, Arrow, dicts and lists."""

import sys
from collections.abc import Mapping
from datetime import UTC
from typing import Any
from zoneinfo import available_timezones

import numpy as np
import polars as pl

from lotnext_pyg.errors import InputError
from lotnext_pyg.io.columns import candidates
from lotnext_pyg.io.formats.fields import may_be_read
from lotnext_pyg.io.formats.records import column, from_records


def as_polars(source: Any, chosen: Mapping[str, str]) -> pl.DataFrame:
    """A pandas or Arrow table, a dict of columns, or a list of rows, as a polars frame."""
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return pl.DataFrame([_column(values.name, values, chosen) for values in source.lazy().collect()])
    if _is_instance(source, "pandas", "DataFrame"):
        return _from_columns(_pandas_columns(source, chosen), chosen)
    if _is_instance(source, "pyarrow", "Table") or _is_instance(source, "pyarrow", "RecordBatch"):
        return _from_columns(list(zip(source.column_names, source.columns, strict=True)), chosen)
    if isinstance(source, Mapping):
        if source.get("type") == "FeatureCollection":
            return from_records(source["features"], chosen, "The table")
        if not any(isinstance(values, list | tuple | range) or np.ndim(values) for values in source.values()):
            return from_records([source], chosen, "The table")
        return _from_columns(list(source.items()), chosen)
    if isinstance(source, list | tuple):
        return from_records(source, chosen, "The table")
    raise InputError(
        "Expected a path, or a polars or pandas frame, an Arrow table, a dict of columns or a list of dicts, "
        f"not {type(source).__name__}"
    )


def _is_instance(value: Any, module: str, name: str) -> bool:
    """Check the type, without importing a library that the caller has not."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _pandas_columns(frame: Any, chosen: Mapping[str, str]) -> list[tuple[Any, Any]]:
    columns = [(name, frame.iloc[:, number]) for number, name in enumerate(frame.columns)]
    names = list(map(str, frame.columns))
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        if name is None and values.dtype.kind == "M" and not candidates("time", names, chosen):
            name = "time"
        # An index serves only a role that no column does.
        roles = [role for role in ("user", "poi", "time") if candidates(role, [str(name)], {})]
        is_rival = any(role not in chosen and candidates(role, names, {}) for role in roles)
        if name is not None and str(name) not in names and not is_rival:
            columns.append((name, values.to_series()))
    return columns


def _from_columns(columns: list[tuple[Any, Any]], chosen: Mapping[str, str]) -> pl.DataFrame:
    series: dict[str, pl.Series] = {}
    single = {}
    for label, values in columns:
        name = str(label)
        while name in series:
            name += " "  # a repeated name still counts as a rival
        if isinstance(values, str) or not hasattr(values, "__len__"):
            single[name] = values
        else:
            series[name] = _column(name, values, chosen).alias(name)
    if len(lengths := {len(values) for values in series.values()}) > 1:
        found = ", ".join(f"{name!r} has {len(values):,}" for name, values in series.items())
        raise InputError(f"The table has columns of different lengths: {found}")
    rows = max(lengths, default=0)
    return pl.DataFrame(
        series | {name: column(name, [value] * rows, chosen) for name, value in single.items()}
    )


def _column(name: str, values: Any, chosen: Mapping[str, str]) -> pl.Series:
    if isinstance(values, pl.Series):
        return column(name, values.to_list(), chosen) if values.dtype == pl.Object else values
    if _is_instance(values, "pandas", "Series"):
        return _pandas_column(name, values, chosen)
    if _is_instance(values, "pyarrow", "ChunkedArray") or _is_instance(values, "pyarrow", "Array"):
        if str(getattr(values.type, "tz", "")).startswith(("+", "-")):
            return column(name, values.to_pylist(), chosen)
        return pl.Series(values)
    if isinstance(values, np.ndarray) and values.dtype.kind == "M":
        return pl.Series(
            values.astype("datetime64[D]" if values.dtype == "datetime64[D]" else "datetime64[us]")
        )
    if isinstance(values, np.ndarray) and values.dtype.kind in "iufU":
        return pl.Series(values)
    return column(name, values.tolist() if hasattr(values, "tolist") else list(values), chosen)


def _pandas_column(name: str, values: Any, chosen: Mapping[str, str]) -> pl.Series:
    if values.dtype.name == "geometry":  # GeoPandas
        shapes = sys.modules["geopandas"].GeoSeries(values)
        return pl.Series((shapes.to_crs(4326) if shapes.crs else shapes).to_wkb().tolist(), dtype=pl.Binary)
    if values.dtype.name == "category":
        return _pandas_column(name, values.astype(object), chosen)
    zone = values.dt.tz if values.dtype.kind == "M" else None
    if zone not in (None, UTC) and str(zone) not in available_timezones():
        return _with_offsets(values)
    if values.dtype.kind in "iufM" or values.dtype.name in ("str", "string"):
        is_usable = not values.dtype.name.startswith("Sparse")
        if is_usable and (values.dtype.kind == "O" or may_be_read(name, chosen)):
            return pl.Series(values.rename(name))
    return column(name, values.tolist(), chosen)


def _with_offsets(values: Any) -> pl.Series:
    """ISO text, as polars has no zone for an offset like +05:30."""
    clock = pl.Series(values.dt.tz_localize(None).to_numpy("datetime64[us]"))
    minutes = (clock - pl.Series(values.dt.tz_convert(None).to_numpy("datetime64[us]"))).dt.total_minutes()
    offsets = {
        offset: f"{'-' if offset < 0 else '+'}{abs(offset) // 60:02}:{abs(offset) % 60:02}"
        for offset in minutes.drop_nulls().unique()
    }
    return clock.dt.to_string("%Y-%m-%dT%H:%M:%S%.f") + minutes.replace_strict(
        offsets, default=None, return_dtype=pl.String
    )
