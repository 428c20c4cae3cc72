"""Each POI's name and category, and whether a venue table lists it or has closed it."""

import polars as pl

from lotnext_pyg.io.encoding import numbers_of

SCHEMA = {"name": pl.String, "category": pl.String, "listed": pl.Boolean, "closed": pl.Boolean}


def padded(venues: pl.DataFrame | None, count: int) -> pl.DataFrame:
    """Add blank rows, until there is one for each of ``count`` POIs."""
    missing = count - (0 if venues is None else len(venues))
    if venues is not None and missing == 0:
        return venues
    blank = (
        pl.DataFrame(schema=SCHEMA).clear(missing).with_columns(pl.col("listed", "closed").fill_null(False))
    )
    return blank if venues is None else pl.concat([venues, blank], rechunk=True)


def described_by_checkins(venues: pl.DataFrame | None, table: pl.DataFrame, pois: pl.Series) -> pl.DataFrame:
    """Give each POI that has no name or category the latest that its check-ins give."""
    venues = padded(venues, len(pois))
    for name in ("name", "category"):
        if name in table:
            latest = table.select("poi", name).drop_nulls().unique("poi", keep="last")
            filled = venues[name].fill_null(_spread(latest, name, pois))
            venues = venues if filled.count() == venues[name].count() else venues.with_columns(filled)
    return venues


def described_by_table(venues: pl.DataFrame, table: pl.DataFrame, pois: pl.Series) -> pl.DataFrame:
    """Take in all that a venue table says. What it leaves empty stays as it was."""
    venues = padded(venues, len(pois))
    table = table.with_columns(listed=True)
    return venues.with_columns(
        _spread(table, name, pois).fill_null(venues[name]) for name in SCHEMA if name in table
    )


def without(venues: pl.DataFrame, is_gone: pl.Series, categories: pl.Series) -> pl.DataFrame:
    """Erase these POIs' text, and these categories wherever no venue table gave them."""
    is_private = pl.col("category").is_in(categories.implode()) & ~pl.col("listed")
    return venues.with_columns(
        pl.when(~is_gone).then("name"), pl.when(~is_gone & ~is_private).then("category")
    )


def _spread(table: pl.DataFrame, name: str, pois: pl.Series) -> pl.Series:
    """The column's value for each of ``pois``, or null."""
    return table[name].gather(numbers_of(pois, table["poi"]))
