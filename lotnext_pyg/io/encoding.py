"""The checked table as tensors, and the way back to its ids."""

from dataclasses import dataclass

import polars as pl
import torch
from torch import Tensor

from lotnext_pyg.data import Checkins, Split, split_checkins


@dataclass(frozen=True)
class Ids:
    """The caller's ids, in the order of the numbers that stand for them."""

    users: pl.Series
    pois: pl.Series

    @classmethod
    def of(cls, table: pl.DataFrame) -> "Ids":
        return cls(table["user"].unique(maintain_order=True), table["poi"].unique(maintain_order=True))

    def extended(self, table: pl.DataFrame) -> "Ids":
        """These ids, followed by the table's new ones."""
        new = Ids.of(table)
        pairs = (self.users, new.users), (self.pois, new.pois)
        return Ids(*(pl.concat(pair).unique(maintain_order=True) for pair in pairs))


def encode(table: pl.DataFrame, ids: Ids) -> tuple[Checkins, Tensor]:
    """A checked table, whose ids are all in ``ids``, as tensors; and the table row of each."""
    user, rows = _numbers(table["user"], ids.users).sort(stable=True)
    offset = pl.col("utc_offset").fill_null(0) if "utc_offset" in table else pl.repeat(0, pl.len())
    numeric = table.select(
        pl.col("lat", "lon").fill_null(float("nan")),
        time=pl.col("time").dt.epoch("us") / 1e6,
        utc_offset=offset.cast(pl.Int32),
    )
    lat, lon, time, utc_offset = (_tensor(column)[rows] for column in numeric)
    poi = _numbers(table["poi"], ids.pois)[rows]
    return Checkins(user, poi, time, utc_offset, torch.stack([lat, lon], dim=1)), rows


def split_table(
    table: pl.DataFrame, protocol: str, *, min_poi_visits: int = 0, min_user_visits: int = 0
) -> tuple[Split, pl.DataFrame, Ids]:
    """Apply a protocol. Returns the split, the table's rows in the split's order, and its ids."""
    checkins, rows = encode(table, Ids.of(table))
    split = split_checkins(checkins, protocol, min_poi_visits=min_poi_visits, min_user_visits=min_user_visits)
    kept = table[rows[split.source_rows].numpy()]
    return split, kept, Ids(_ids(kept["user"], split.checkins.user), _ids(kept["poi"], split.checkins.poi))


def _tensor(column: pl.Series) -> Tensor:
    return torch.from_numpy(column.to_numpy(writable=True))


def _numbers(column: pl.Series, ids: pl.Series) -> Tensor:
    return _tensor(column.replace_strict(ids, pl.int_range(len(ids), eager=True), return_dtype=pl.Int64))


def _ids(column: pl.Series, numbers: Tensor) -> pl.Series:
    any_row = numbers.new_empty(int(numbers.max()) + 1).scatter_(0, numbers, torch.arange(len(numbers)))
    return column.gather(any_row.numpy())
