"""The checked table as tensors, and the way back."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import polars as pl
import torch
from torch import Tensor

from lotnext_pyg.data import Checkins, Split, split_checkins
from lotnext_pyg.data.protocols import given_split
from lotnext_pyg.errors import InputError


@dataclass(frozen=True)
class Ids:
    """The caller's ids, in the order of the numbers that stand for them. A forgotten one is null."""

    users: pl.Series
    pois: pl.Series
    categories: pl.Series  # number 0 is null: no category

    @classmethod
    def of(cls, table: pl.DataFrame) -> "Ids":
        return cls(
            table["user"].clear(), table["poi"].clear(), pl.Series("category", [None], pl.String)
        ).extended(table)

    @cached_property
    def digest(self) -> str:
        """A hash of all the ids, in their order."""
        texts = (
            ids.cast(pl.String).to_frame().write_csv() for ids in (self.users, self.pois, self.categories)
        )
        return hashlib.sha256("".join(texts).encode()).hexdigest()

    def extended(self, table: pl.DataFrame) -> "Ids":
        """These ids, followed by the table's new ones."""
        return Ids(
            *(
                extend(ids, table[ids.name]) if ids.name in table else ids
                for ids in (self.users, self.pois, self.categories)
            )
        )


def extend(ids: pl.Series, values: pl.Series) -> pl.Series:
    """``ids``, followed by those of ``values`` that it lacks."""
    distinct = values.drop_nulls().unique(maintain_order=True)
    new = distinct.filter(numbers_of(distinct, ids).is_null())
    return pl.concat([ids, new], rechunk=True) if len(new) else ids


def numbers_of(values: pl.Series, ids: pl.Series) -> pl.Series:
    """Where each value stands in ``ids``, or null."""
    if len(values) == 1:
        return pl.Series([ids.index_of(values[0]) if values.count() else None], dtype=pl.Int64)
    numbered = ids.rename("id").to_frame().with_row_index("number")
    return (
        values.rename("id")
        .to_frame()
        .join(numbered, "id", "left", maintain_order="left")["number"]
        .cast(pl.Int64)
    )


def as_tensor(column: pl.Series) -> Tensor:
    """A numeric column as a tensor that may be written to."""
    return torch.from_numpy(column.to_numpy(writable=True))


def encode(table: pl.DataFrame, ids: Ids) -> tuple[Checkins, Tensor]:
    """A checked table, whose ids are all in ``ids``, as tensors; and the table row of each."""
    user, rows = as_tensor(numbers_of(table["user"], ids.users)).sort(stable=True)
    nothing = pl.repeat(0, pl.len())
    numeric = table.select(
        pl.col("lat", "lon").fill_null(float("nan")),
        poi=numbers_of(table["poi"], ids.pois),
        time=pl.col("time").dt.epoch("us") / 1e6,
        utc_offset=(pl.col("utc_offset") if "utc_offset" in table else nothing).fill_null(0).cast(pl.Int32),
        category=(pl.lit(numbers_of(table["category"], ids.categories)) if "category" in table else nothing)
        .fill_null(0)
        .cast(pl.Int32),
    )
    lat, lon, poi, time, utc_offset, category = (
        as_tensor(column).index_select(0, rows) for column in numeric
    )
    return Checkins(user, poi, time, utc_offset, torch.stack([lat, lon], dim=1), category), rows


def decode(checkins: Checkins, ids: Ids, zone: str | None) -> pl.DataFrame:
    """The rows as a table, in the same order.

    Args:
        checkins: The rows.
        ids: The ids behind their numbers.
        zone: The time zone of the table's times, or ``None`` for none.
    """
    columns = {name: column.numpy() for name, column in checkins.to("cpu").columns().items()}
    micros = pl.Series((columns["time"] * 1e6).round()).cast(pl.Int64)
    return pl.DataFrame(
        {
            "user": ids.users.gather(columns["user"]),
            "poi": ids.pois.gather(columns["poi"]),
            "time": micros.cast(pl.Datetime("us", zone)),
            "lat": pl.Series(columns["position"][:, 0], nan_to_null=True),
            "lon": pl.Series(columns["position"][:, 1], nan_to_null=True),
            "utc_offset": columns["utc_offset"],
            "category": ids.categories.gather(columns["category"]),
        }
    )


def split_table(
    table: pl.DataFrame, protocol: str, *, min_poi_visits: int = 0, min_user_visits: int = 0
) -> tuple[Split, Ids]:
    """Apply a protocol, or keep the ``part`` that ``join_parts`` gave. Returns the split and its ids.

    Args:
        table: What ``read_checkins`` returned.
        protocol: One of those in ``docs/protocols.md``.
        min_poi_visits: First drop the POIs with fewer check-ins.
        min_user_visits: Then drop the users with fewer check-ins.
    """
    ids = Ids.of(table)
    checkins, rows = encode(table, ids)
    if "part" not in table:
        del rows  # splitting is a long file's peak of memory
        split = split_checkins(
            checkins, protocol, min_poi_visits=min_poi_visits, min_user_visits=min_user_visits
        )
    elif min_poi_visits or min_user_visits:
        raise InputError("A given split stands as it is: leave out the filters on POIs and users")
    else:
        trip = None
        if "trip" in table and not table["trip"].has_nulls():
            trip = as_tensor(
                table.select(pl.struct("user", "part", "trip").rank("dense").cast(pl.Int64) - 1).to_series()
            )[rows]
        split = given_split(checkins, protocol, as_tensor(table["part"])[rows], trip)
    users = _renumbered(ids.users, checkins.user[split.source_rows], split.checkins.user)
    pois = _renumbered(ids.pois, checkins.poi[split.source_rows], split.checkins.poi)
    return split, Ids(users, pois, ids.categories)


def _renumbered(ids: pl.Series, old: Tensor, new: Tensor) -> pl.Series:
    return ids.gather(old.new_empty(int(new.max()) + 1).scatter_(0, new, old).numpy())
