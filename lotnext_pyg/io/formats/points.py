"""A column of points, as WKT, WKB or GeoJSON, as ``lat`` and ``lon``. All have the longitude first."""

import re
from collections.abc import Mapping

import polars as pl
from polars.datatypes import DataTypeClass

from lotnext_pyg.errors import InputError
from lotnext_pyg.io.columns import candidates, plain
from lotnext_pyg.io.formats.fields import is_chosen, wants_points

_WKT = r"(?i:\s*(?:SRID=\d+;)?POINT\s*(?:Z?M?\s*\(|EMPTY))"
_HEX_WKB = r"(?:0101000000|01010000[2a8A]0|0000000001|01[eE]9030000)[0-9a-fA-F]{32,}$"
_GEOJSON = r'\s*\{.{0,200}"type"\s*:\s*"Point"'
POINT_TEXT = re.compile(f"{_WKT}|{_HEX_WKB}|{_GEOJSON}")
_MAX_POINT_LENGTH = 400  # longer text is no point, and may be nested deeply enough to crash the decoder
_MAIN_NAMES = ("geometry", "geom", "thegeom")
_LON_LAT_SYSTEMS = ["0", "4326", "4258", "4269", "4283", "4490", "4612", "4674", "6668", "7844"]


def projected(origin: str, system: str) -> InputError:
    """The error for points that are not in degrees of latitude and longitude."""
    return InputError(
        f"{origin} has points that are not in degrees of longitude and latitude ({system}). "
        "Convert them, as with GeoPandas' to_crs(4326), or leave them out with --columns lat=,lon="
    )


def with_degrees(frame: pl.DataFrame, chosen: Mapping[str, str], origin: str) -> pl.DataFrame:
    """Add ``lat`` and ``lon`` if the table has a column of points in their place."""
    if not wants_points(frame.columns, chosen):
        return frame
    spelled = {name: _spelling(frame, name) for name in frame.columns}
    points = {name: text for name, text in spelled.items() if text is not None and _holds_points(frame, text)}
    names = [name for name in points if plain(name) in _MAIN_NAMES] or list(points)
    if not names:
        return frame
    if len(names) > 1:
        raise InputError(
            f"{origin} has several columns of points: {', '.join(map(repr, names))}. "
            "Rename the right one to 'geometry', or leave them out with --columns lat=,lon="
        )
    name = names[0]
    degrees = _decoded(frame.select(points[name].alias("text")), origin)
    others = [other for other in frame.columns if other != name]
    if not is_chosen(name, chosen) and candidates("poi", others, chosen):
        frame = frame.drop(name)  # or a point named `location` would rival the POI's id
    return frame.hstack(degrees)


def _spelling(frame: pl.DataFrame, name: str) -> pl.Expr | None:
    """A column as the text that points would have, if its type can hold any."""
    values = pl.nth(frame.get_column_index(name))
    dtype: pl.DataType | DataTypeClass = frame.schema[name]
    if isinstance(dtype, pl.BaseExtension):
        values = values.ext.storage()
        dtype = dtype.ext_storage()
    if dtype == pl.Binary:
        return values.bin.encode("hex")
    if name == "coordinates" and dtype == pl.String and "geo_id" in frame:  # LibCity's [lon, lat]
        return values.str.replace(r"^\[([^,\[]*),([^,]*)\]$", "POINT ($1 $2)").replace("[]", None)
    if isinstance(dtype, pl.Struct):
        fields = {field.name for field in dtype.fields}
        if fields >= {"x", "y"}:  # GeoArrow
            return pl.format("POINT ({} {})", values.struct["x"], values.struct["y"])
        if fields >= {"type", "coordinates"}:
            return pl.when(values.is_not_null()).then(values.struct.json_encode())
    return values if dtype == pl.String else None


def _holds_points(frame: pl.DataFrame, text: pl.Expr) -> bool:
    sample = frame.select(text.drop_nulls().head(20)).to_series()
    return 2 * sum(bool(POINT_TEXT.match(value)) for value in sample) >= max(len(sample), 1)


def _decoded(rows: pl.DataFrame, origin: str) -> pl.DataFrame:
    import shapely  # only now, as most tables have no points

    distinct = rows["text"].drop_nulls().unique()
    short = distinct.filter(distinct.str.len_bytes() <= _MAX_POINT_LENGTH)
    systems = set(short.str.extract(r"(?i)^\s*SRID=(\d+);").drop_nulls())
    parts = []
    for pattern, decode in (
        (_WKT, shapely.from_wkt),
        (_HEX_WKB, shapely.from_wkb),
        (_GEOJSON, shapely.from_geojson),
    ):
        text = short.filter(short.str.contains(f"^{pattern}"))
        shapes = decode(text.str.replace(r"(?i)^\s*SRID=\d+;", "").to_numpy(), on_invalid="ignore")
        systems.update(map(str, set(shapely.get_srid(shapes).tolist()) - {-1}))
        bounds = shapely.bounds(shapes)  # NaN for an empty point
        part = pl.DataFrame({"text": text, "lat": bounds[:, 1], "lon": bounds[:, 0]})
        parts.append(part.filter(shapely.get_type_id(shapes) == shapely.GeometryType.POINT))
    points = pl.concat(parts)
    if unknown := sorted(systems.difference(_LON_LAT_SYSTEMS)):
        raise projected(origin, f"SRID {unknown[0]}")
    known = points.drop_nans()
    if 2 * len(far := known.filter(pl.max_horizontal(pl.col("lat", "lon").abs()) > 360)) > len(known):
        raise projected(origin, f"one is at {far['lon'][0]}, {far['lat'][0]}")
    rows = rows.join(points, "text", "left", maintain_order="left")
    if len(points) < len(distinct):  # the text stands in, so that its row is reported
        return rows.select(pl.coalesce(pl.col(role).cast(pl.String), "text") for role in ("lat", "lon"))
    return rows.select("lat", "lon")
