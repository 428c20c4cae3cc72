"""Seeded synthetic check-ins: people with homes, routines and revisits, among places with a long tail."""

import os
from dataclasses import dataclass

import numpy as np
import polars as pl

from lotnext_pyg.errors import InputError
from lotnext_pyg.io.columns import SNAP
from lotnext_pyg.jit import kernel

_START = 1_262_563_200  # a Monday, 2010-01-04
_KM_PER_DEGREE = 111.2
_BLOCK_POIS = 40  # about this many POIs stand within a short walk of each other
_CITY_BLOCKS = 100


@dataclass(frozen=True, kw_only=True)
class Preset:
    """The size and the shape of a simulated data set.

    Args:
        users: The number of users.
        pois: The number of POIs.
        checkins: The number of check-ins.
        days: The days that they span.
        spread: The deviation of the log of a POI's appeal. The higher, the longer the tail.
        floor: The appeal that every POI has, as in data from which the rarest were removed.
        explore: The chance that a check-in is not a return.
        min_checkins: The fewest that a user has.
    """

    users: int
    pois: int
    checkins: int
    days: int
    spread: float
    floor: float = 0.0
    explore: float
    min_checkins: int = 101


PRESETS = {
    "city": Preset(users=150, pois=2000, checkins=30_000, days=180, spread=1.3, explore=0.3),
    "gowalla": Preset(
        users=7768, pois=106_994, checkins=1_823_598, days=600, spread=1.6, floor=2.2, explore=0.5
    ),
    "foursquare": Preset(
        users=45_343, pois=68_879, checkins=9_361_228, days=660, spread=2, floor=5.2, explore=0.4
    ),
}


def simulate(preset: str | Preset = "city", seed: int = 0) -> pl.DataFrame:
    """A checked table with exactly the preset's users, POIs and check-ins.

    Args:
        preset: ``"city"``, ``"gowalla"``, ``"foursquare"``, or a ``Preset``.
        seed: One seed gives one table.
    """
    if isinstance(preset, str):
        if preset not in PRESETS:
            raise InputError(f"Unknown preset {preset!r}: choose from {', '.join(PRESETS)}")
        preset = PRESETS[preset]
    spare = preset.checkins - preset.users * preset.min_checkins
    if spare < 0 or preset.checkins < preset.pois:
        raise InputError("The preset has too few check-ins for its users and POIs")
    random = np.random.default_rng(seed)
    activity = random.lognormal(0, 1, preset.users)
    lengths = preset.min_checkins + random.multinomial(spare, activity / activity.sum())
    user = np.repeat(np.arange(preset.users), lengths)
    day = random.integers(preset.days, size=len(user))
    hour = random.normal(random.choice([8.5, 13.0, 19.0], len(user)), 1.2).clip(0, 23.99)
    span = preset.days * 86_400
    seconds = np.sort(user * span + day * 86_400 + (hour * 3600).astype(np.int64)) % span

    appeal = np.append(0, (preset.floor + random.lognormal(0, preset.spread, preset.pois)).cumsum())
    poi = _walk(lengths, seconds % 86_400 // 3600, appeal, preset.explore, random)
    _visit_every_poi(poi, preset.pois, random)
    lat, lon = _places(preset.pois, random)
    table = pl.DataFrame(
        {"user": user, "poi": poi, "time": _START + seconds, "lat": lat[poi], "lon": lon[poi]}
    )
    return table.sort("time", maintain_order=True).with_columns(
        pl.col("user", "poi").cast(pl.String), (pl.col("time") * 1_000_000).cast(pl.Datetime("us", "UTC"))
    )


def write_snap(table: pl.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write a table in SNAP's layout, gzipped if the name ends in ``.gz``."""
    table.select(SNAP.names).write_csv(
        os.fspath(path),
        separator="\t",
        include_header=False,
        datetime_format="%Y-%m-%dT%H:%M:%SZ",
        compression="gzip" if os.fspath(path).endswith(".gz") else "uncompressed",
    )


def _places(pois: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """POIs with close numbers are close on the map: they share a block, and blocks share a city."""
    block = np.arange(pois) // _BLOCK_POIS
    city = block // _CITY_BLOCKS
    cities = random.uniform((30, -120), (48, -75), (city[-1] + 1, 2))
    km = random.normal(0, 4, (block[-1] + 1, 2))[block] + random.normal(0, 0.2, (pois, 2))
    lat, lon = (cities[city] + km / _KM_PER_DEGREE).round(6).T
    return lat, lon


def _visit_every_poi(poi: np.ndarray, pois: int, random: np.random.Generator) -> None:
    """Give each POI that nobody found a visit, taken from the POIs numbered next to it."""
    order = random.permutation(len(poi))
    order = order[poi[order].argsort(kind="stable")]
    spare = order[1:][np.diff(poi[order]) == 0]
    missing = np.flatnonzero(np.bincount(poi, minlength=pois) == 0)
    nth = np.arange(len(missing))
    distinct = np.maximum.accumulate(poi[spare].searchsorted(missing) - nth).clip(
        max=len(spare) - len(missing)
    )
    poi[spare[distinct + nth]] = missing


@kernel()
def _draw(appeal: np.ndarray, near: int, area: int, random: np.random.Generator) -> int:
    """A POI, by appeal, among the ``area`` POIs that include ``near``."""
    low = near - near % area
    high = min(low + area, len(appeal) - 1)
    return min(int(np.searchsorted(appeal, random.uniform(appeal[low], appeal[high]), "right")), high) - 1


@kernel()
def _walk(
    lengths: np.ndarray, hour: np.ndarray, appeal: np.ndarray, explore: float, random: np.random.Generator
) -> np.ndarray:
    poi = np.empty(len(hour), np.int64)
    first = 0
    city = _BLOCK_POIS * _CITY_BLOCKS
    for length in lengths:
        home = poi[first] = int(random.random() * (len(appeal) - 1))
        work = _draw(appeal, home, city, random)
        for row in range(first + 1, first + length):
            urge = random.random()
            kind = random.random()
            if urge < explore:
                poi[row] = _draw(appeal, poi[row - 1], _BLOCK_POIS if kind < 0.6 else city, random)
            elif kind < 0.3 and (hour[row] < 11 or hour[row] >= 18):
                poi[row] = work if hour[row] < 11 else home
            else:
                # Return to a past place: more likely a recent one, or one that followed this one.
                for _ in range(8):
                    past = row - 1 - int((row - first) * random.random() ** 2)
                    if past > first and poi[past - 1] == poi[row - 1]:
                        break
                poi[row] = poi[past]
        first += length
    return poi
