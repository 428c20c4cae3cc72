"""Which column holds what."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from lotnext_pyg.errors import InputError


class MissingColumnsError(InputError):
    """A table has no column for these roles."""

    def __init__(self, message: str, roles: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.roles = roles


class NoRowsError(InputError):
    """A source has no rows."""


def _groups(*groups: str) -> list[list[str]]:
    return [group.split() for group in groups]


def _variants(stems: str, endings: str) -> list[list[str]]:
    return [[stem + ending for stem in stems.split() for ending in endings.split()], stems.split()]


# For each role, groups of names, best first: `venue_id` wins over `venue`. Names are compared by `plain`.
_NAMES = {
    "user": _variants("user u person visitor customer", "id idx") + _groups("caid", "entityid", "deviceid"),
    "poi": _variants("poi venue place location loc spot item business", "id idx")
    + _groups("safegraphplaceid", "placekey", "geoid", "fsqplaceid"),
    "time": _groups(
        "time timestamp datetime date ts utctime timeutc utctimestamp timestamputc localtime checkintime "
        "checkindate createdat visitedat visittime unix unixs unixms unixtime epoch",
        "startedat",
        "utctimeoffset",
        "localtimestamp",
    ),
    "lat": _groups("lat latitude", "venuelatitude poilatitude poilat"),
    "lon": _groups("lon lng long longitude", "venuelongitude poilongitude poilon"),
    "utc_offset": _groups("utcoffset timezoneoffset tzoffset", "timezone"),
    "category": _groups(
        "category cat categoryname venuecategory venuecategoryname poicategory poicatname",
        "categoryid venuecategoryid poicategoryid poicatid",
        "topcategory",
        "categories",
    ),
    "trip": _groups("trajectoryid trajid", "pseudosessiontrajectoryid", "trailid", "tripid", "trip"),
    "name": _groups("venuename", "poiname", "locationname", "placename"),
}
# In a table of POIs, plainer words will do.
_PLACE_NAMES = {
    **{role: _NAMES[role] for role in ("lat", "lon", "category")},
    "poi": [*_NAMES["poi"], ["id"]],
    "name": [*_NAMES["name"], ["name"]],
    "closed": _groups("closed isclosed permanentlyclosed", "isopen"),
}
PLACE_ROLES = ("poi", "lat", "lon", "category", "name", "closed")
_JOINABLE = ("user", "poi", "time")
ROLES = tuple(_NAMES)
CHECKIN_KEYS = ("user", "poi", "time")
PLACE_KEYS = ("poi", "lat", "lon")


@dataclass(frozen=True)
class Layout:
    """A published file layout that has no header."""

    names: tuple[str, ...]
    encoding: str = "utf-8"


SNAP = Layout(("user", "time", "lat", "lon", "poi"))
TSMC = Layout(("user", "poi", "category id", "category", "lat", "lon", "utc_offset", "time"), "latin-1")
LAYOUTS: dict[tuple[str, ...], tuple[Layout, ...]] = {
    CHECKIN_KEYS: (
        SNAP,
        TSMC,
        Layout(("user", "poi", "time", "utc_offset")),  # TIST2015 and WWW2019
    ),
    PLACE_KEYS: (Layout(("poi", "lat", "lon", "category", "country")),),
}


def plain(name: str) -> str:
    """
    >>> plain(" User_ID:token")
    'userid'
    """
    return re.sub(r":(token|float)$|[\W_]", "", name.strip().casefold())


def candidates(
    role: str, names: Sequence[str], chosen: Mapping[str, str], keys: Sequence[str] = CHECKIN_KEYS
) -> list[str]:
    """The columns that could fill a role: those that the caller chose, or else those with a usual name."""
    if role in chosen:
        is_joined = role in _JOINABLE and chosen[role] not in names
        wanted = chosen[role].split("+") if is_joined else [chosen[role]]
        found = [_named(one, names) for one in wanted if one]
        if role == "poi" and len(wanted) > 1 and wanted[0] == "user" and not found[0]:
            found[0] = candidates("user", names, chosen)[:1]
        return [name for matches in found for name in matches] if all(found) else []
    free = [name for name in names if plain(name) not in map(plain, chosen.values())]
    groups = (_NAMES if "time" in keys else _PLACE_NAMES)[role]
    return next(filter(None, ([name for name in free if plain(name) in group] for group in groups)), [])


def _named(wanted: str, names: Sequence[str]) -> list[str]:
    """The columns that have this name, or else the one that has this number."""
    if wanted in names:
        return [wanted]
    if alike := [name for name in names if plain(name) == plain(wanted)]:
        return alike
    return [names[int(wanted) - 1]] if wanted.isdecimal() and 0 < int(wanted) <= len(names) else []


def assign(
    frame: pl.DataFrame, chosen: Mapping[str, str], keys: Sequence[str], origin: str
) -> tuple[dict[str, list[str]], dict[str, str]]:
    """The columns of each role that has any, and the choices among them that names alone would not make.

    Only ``user``, ``poi`` and ``time`` may get several columns.
    """
    names = frame.columns
    roles, required = (ROLES, keys) if "time" in keys else (PLACE_ROLES, ("poi",))
    picked = {role: candidates(role, names, chosen) for role in roles if role in chosen}
    taken = {columns[0] for columns in picked.values() if len(columns) == 1}
    free = [name for name in names if name not in taken]
    filled = [name for name in free if frame[name].count()]
    found = {role: picked[role] if role in picked else candidates(role, filled, {}, keys) for role in roles}
    needed = [*required, *(role for role in picked if chosen[role])]
    needed += ["lat", "lon"] if found["lat"] or found["lon"] else []
    for role in needed:
        if not found[role] and role not in picked:  # an empty column, whose rows are then named as bad
            found[role] = candidates(role, free, {}, keys)[:1]
    if missing := [role for role in dict.fromkeys(needed) if not found[role]]:
        wanted = (f"column {chosen[role]!r}" if chosen.get(role) else f"{role} column" for role in missing)
        hint = " (time=DATE+CLOCK joins two; day and slot numbers must first be made times)"
        raise MissingColumnsError(
            f"{origin} has no {' and no '.join(wanted)}. Its columns are {', '.join(map(repr, names))}. "
            f"Say which with --columns {','.join(f'{role}=NAME' for role in missing)}"
            + (hint if "time" in missing else ""),
            missing,
        )
    choices = {role: "+".join(columns) for role, columns in picked.items()}
    for role, columns in found.items():
        is_joined = role in _JOINABLE and len(columns) == chosen.get(role, "").count("+") + 1
        if len(columns) > 1 and role != "time" and not is_joined:
            if role not in ("user", "poi") or not _match_one_to_one(frame.select(columns)):
                raise ambiguous(role, columns, origin)
            found[role] = columns[:1]
            choices[role] = columns[0]
    return {role: columns for role, columns in found.items() if columns}, choices


def _match_one_to_one(ids: pl.DataFrame) -> bool:
    distinct = ids.unique()
    return all(column.n_unique() == len(distinct) for column in distinct)


def ambiguous(role: str, columns: Sequence[str], origin: str) -> InputError:
    """The error for several columns that could each fill one role."""
    return InputError(
        f"{origin} has several possible {role} columns: {', '.join(map(repr, columns))}. "
        f"Choose one with --columns {role}=NAME"
    )
