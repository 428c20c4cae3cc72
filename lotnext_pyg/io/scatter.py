"""POI ids that stand for a different place for each user, such as ``home`` or a cluster number."""

import math

import polars as pl

from lotnext_pyg.errors import InputError

FAR_KM = 1.0  # more than GPS noise, or the size of most venues
OWN_LABELS = ("home", "work")  # these need no proof that they are each user's own
_SAME_DOOR_KM = 0.02
_KM_PER_DEGREE = 111.2
_SETTLED_VISITS = 3  # fewer rows than this may be mislocated ones
_SAMPLE_ROWS = 20_000


def is_own_label(poi: pl.Expr) -> pl.Expr:
    """Whether an id is one of ``OWN_LABELS``, in any case."""
    return poi.cast(pl.String).str.to_lowercase().is_in(OWN_LABELS).fill_null(False)


def personal_pois(table: pl.DataFrame) -> pl.Series:
    """The ids in a table of ``user, poi, lat, lon`` whose place depends on the user."""
    pois = _votes(table)
    is_shared = (pl.col("users") > 1) & (pl.col("widest") < _SAME_DOOR_KM)
    return pois.filter(pl.col("scattered") | (is_own_label(pl.col("poi")) & ~is_shared))["poi"]


def require_shared_ids(table: pl.DataFrame, origin: str, user_column: str, poi_column: str) -> None:
    """Refuse POI ids that start again for each user, since they would make one POI of many places."""
    sample = table.select("user", "poi", "lat", "lon").gather_every(1 + len(table) // _SAMPLE_ROWS)
    pois = _votes(sample).filter(~is_own_label(pl.col("poi")))
    shared = pois.filter(pl.col("users") > 1)
    scattered = shared.filter("scattered")
    if len(scattered) < 2 or 2 * len(scattered) <= len(shared):
        return
    # Where a user's own rows disagree too, the coordinates are not the POI's, and joining would not help.
    if 2 * scattered["wandering"].sum() > scattered["returning"].sum():
        return
    # With no return visit to go by, only small numbers look like a count that starts again.
    are_counts = scattered["poi"].cast(pl.String).str.contains(r"^-?\d{1,3}(\.0)?$").all()
    if scattered["returning"].sum() < len(scattered) and not are_counts:
        return
    advice = f"poi={user_column}+{poi_column}"
    if advice != "poi=user+cluster":
        advice = f"poi=user+cluster (here, {advice})"
    raise InputError(
        f"{origin}: most POI ids that several users have ({len(scattered):,} of {len(shared):,}, such as "
        f"{scattered['poi'].min()!r}) lie far apart for different users. If each user's places are numbered "
        f"afresh, join the two columns, as in --columns {advice}. If the coordinates are not those of the "
        "POIs, leave them out with --columns lat=,lon="
    )


def _votes(table: pl.DataFrame) -> pl.DataFrame:
    """For each POI, how far its users agree on where it is. Each user has one vote: their median place."""
    position = pl.col("lat", "lon")
    own = (
        table.lazy()
        .drop_nulls(["lat", "lon"])
        .group_by("poi", "user")
        .agg(position.median(), pl.len(), first_lat=pl.first("lat"), first_lon=pl.first("lon"))
        .with_columns(
            km=_km_from(pl.median("lat").over("poi"), pl.median("lon").over("poi")),
            wanders=_km_from(pl.col("first_lat"), pl.col("first_lon")) > FAR_KM,
            settled=pl.col("len") >= _SETTLED_VISITS,
        )
    )
    is_far = pl.col("km") > FAR_KM
    counts = own.group_by("poi").agg(
        users=pl.len(),
        widest=pl.max("km"),
        far=is_far.sum(),
        settled=pl.sum("settled"),
        settled_far=(is_far & pl.col("settled")).sum(),
        returning=(pl.col("len") > 1).sum(),
        wandering=pl.sum("wanders"),
    )
    users = pl.col("users")
    has_no_majority = (users > 2) & (2 * pl.col("far") > users)
    has_regulars_elsewhere = (pl.col("settled") > 1) & (4 * pl.col("settled_far") >= users)
    return counts.with_columns(scattered=has_no_majority | has_regulars_elsewhere).collect()


def _km_from(lat: pl.Expr, lon: pl.Expr) -> pl.Expr:
    """The distance of each row on a flat map, which is enough to tell near from far."""
    north = pl.col("lat") - lat
    east = ((pl.col("lon") - lon + 180) % 360 - 180) * (lat * math.pi / 180).cos()
    return _KM_PER_DEGREE * (north**2 + east**2).sqrt()
