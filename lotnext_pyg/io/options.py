"""The reading options that a run remembers."""

from dataclasses import dataclass, field

import polars as pl

_ATTRIBUTE = "_lotnext_reading_options"


@dataclass(frozen=True, kw_only=True)
class ReadingOptions:
    """How a source was read.

    ``pois`` is not here, as a run must not open a path that it names. Nor is ``skip_bad_rows``, as leave to
    drop the rows of one file is not leave to drop those of the next.
    """

    columns: dict[str, str] = field(default_factory=dict)
    timezone: str | None = None
    time_format: str | None = None
    encoding: str | None = None

    @staticmethod
    def of(source: object) -> "ReadingOptions | None":
        """The options behind a table that ``read_checkins`` returned. A table made from it has none."""
        return getattr(source, _ATTRIBUTE, None) if isinstance(source, pl.DataFrame) else None

    def over(self, usual: "ReadingOptions") -> "ReadingOptions":
        """These options, with the ``usual`` ones for any that are not given."""
        return ReadingOptions(
            columns=usual.columns | self.columns,
            timezone=self.timezone or usual.timezone,
            time_format=self.time_format or usual.time_format,
            encoding=self.encoding or usual.encoding,
        )

    def attach_to(self, table: pl.DataFrame) -> None:
        """Mark a table as read with these options."""
        setattr(table, _ATTRIBUTE, self)
