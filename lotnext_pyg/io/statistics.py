"""The paper's Table 1, for any table."""

from typing import Any

import polars as pl

_TRAJECTORY_STEPS = 20


def describe(table: pl.DataFrame) -> dict[str, Any]:
    """The paper's Table 1 for some check-ins, by name.

    ``density`` is check-ins per user-POI pair, and ``trajectories`` counts whole windows of 20 steps.

    Args:
        table: What ``read_checkins`` returned.
    """
    per_user, per_poi = (table.group_by(column).len()["len"] for column in ("user", "poi"))
    ends = table.select(first=pl.min("time"), last=pl.max("time"))
    return {
        "checkins": len(table),
        "users": len(per_user),
        "pois": len(per_poi),
        **ends.select(pl.all().dt.convert_time_zone("UTC").dt.strftime("%Y-%m-%dT%H:%M:%SZ")).row(
            0, named=True
        ),
        "trajectories": int(((per_user - 1) // _TRAJECTORY_STEPS).sum()),
        "density": len(table) / len(per_user) / len(per_poi),
        "pois_under_200": (per_poi < 200).mean(),
        "pois_under_100": (per_poi < 100).mean(),
    }
