"""Which column holds what."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lotnext_pyg.errors import InputError


def _groups(*groups: str) -> list[list[str]]:
    return [group.split() for group in groups]


def _variants(stems: str, endings: str) -> list[list[str]]:
    return [[stem + ending for stem in stems.split() for ending in endings.split()], stems.split()]


# For each role, groups of names, best first: `venue_id` wins over `venue`. Names are compared by `plain`.
_NAMES = {
    "user": _variants("user u person visitor customer", "id idx"),
    "poi": _variants("poi venue place location loc spot item business", "id idx"),
    "time": _groups(
        "time timestamp datetime date ts utctime timeutc utctimestamp timestamputc localtime checkintime "
        "checkindate createdat visitedat visittime unix unixs unixms unixtime epoch"
    ),
    "lat": _groups("lat latitude", "venuelatitude poilatitude poilat"),
    "lon": _groups("lon lng long longitude", "venuelongitude poilongitude poilon"),
    "utc_offset": _groups("utcoffset timezoneoffset tzoffset", "timezone"),
    "category": _groups(
        "category cat categoryname venuecategory venuecategoryname poicategory poicatname",
        "categoryid venuecategoryid poicategoryid poicatid",
    ),
    "trip": _groups("trajectoryid trajid", "pseudosessiontrajectoryid", "trailid", "tripid", "trip"),
}
ROLES = tuple(_NAMES)
CHECKIN_KEYS, PLACE_KEYS = ("user", "poi", "time"), ("poi", "lat", "lon")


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


def candidates(role: str, names: Sequence[str], chosen: Mapping[str, str]) -> list[str]:
    """The columns that could fill a role: those that the caller chose, or else those with a usual name."""
    if role in chosen:
        wanted = [chosen[role]] if chosen[role] in names or role != "time" else chosen[role].split("+")
        found = [
            [name for name in names if name == one] or [name for name in names if plain(name) == plain(one)]
            for one in wanted
            if one
        ]
        return [name for matches in found for name in matches] if all(found) else []
    free = [name for name in names if plain(name) not in map(plain, chosen.values())]
    return next(filter(None, ([name for name in free if plain(name) in group] for group in _NAMES[role])), [])


def assign(
    names: Sequence[str], chosen: Mapping[str, str], keys: Sequence[str], origin: str
) -> dict[str, list[str]]:
    """The column of each role that has one. Only ``time`` may get several."""
    found = {role: columns for role in ROLES if (columns := candidates(role, names, chosen))}
    needed = [*keys, *(role for role in chosen if chosen[role])]
    needed += ["lat", "lon"] if "lat" in found or "lon" in found else []
    if missing := [role for role in dict.fromkeys(needed) if role not in found]:
        wanted = (f"column {chosen[role]!r}" if chosen.get(role) else f"{role} column" for role in missing)
        raise InputError(
            f"{origin} has no {' and no '.join(wanted)}. Its columns are {', '.join(map(repr, names))}. "
            f"Say which with --columns {','.join(f'{role}=NAME' for role in missing)}"
            + " (time=DATE+CLOCK joins two)"
            * ("time" in missing)
        )
    for role, columns in found.items():
        if len(columns) > 1 and role != "time":
            raise ambiguous(role, columns, origin)
    return found


def ambiguous(role: str, columns: Sequence[str], origin: str) -> InputError:
    return InputError(
        f"{origin} has several possible {role} columns: {', '.join(map(repr, columns))}. "
        f"Choose one with --columns {role}=NAME"
    )
