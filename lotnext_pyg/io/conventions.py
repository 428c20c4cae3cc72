"""Bring later input to the time convention that a model was trained with."""

from dataclasses import dataclass

import polars as pl

from lotnext_pyg.errors import InputError


@dataclass(frozen=True)
class TimeConvention:
    zone: str | None  # None if the times named no zone
    local: bool  # whether hours of the day were local, by an offset from UTC

    @classmethod
    def of(cls, table: pl.DataFrame) -> "TimeConvention":
        local = "utc_offset" in table and bool((table["utc_offset"] != 0).any())
        return cls(getattr(table["time"].dtype, "time_zone", None), local)

    @property
    def timezone(self) -> str | None:
        """What to read later check-ins with."""
        return None if self.zone == "UTC" else self.zone

    def conform(self, table: pl.DataFrame) -> pl.DataFrame:
        zoned = TimeConvention.of(table).zone is not None
        if self.zone is None and zoned:
            raise InputError(
                "These times name a zone, but those that the model was trained on named none, so the two "
                "cannot be compared. Give them as in training, or train again with --timezone"
            )
        if self.zone is not None and not zoned:
            raise InputError(
                "These times name no zone, but those that the model was trained on did. Give their --timezone"
            )
        if self.local and "utc_offset" not in table:
            raise InputError(
                "The model was trained on local hours, but these times are in UTC alone. "
                "Add a utc_offset column, or give the --timezone where they were made"
            )
        return table if self.local else table.drop("utc_offset", strict=False)
