"""The caller's filters, checked and turned into the numbers of POIs."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from lotnext_pyg.errors import InputError, InputWarning
from lotnext_pyg.io.encoding import numbers_of
from lotnext_pyg.io.formats import SUFFIXES
from lotnext_pyg.io.ids import conform_ids
from lotnext_pyg.io.tables import is_table, names_users, read_columns
from lotnext_pyg.predictor.catalogue import Catalogue

# Ids for everyone, a mapping from each user to theirs, or a table of `user` and `poi`.
PoiLists = Iterable[Any] | Mapping[Any, Iterable[Any]] | pl.DataFrame | Path


@dataclass(frozen=True, kw_only=True)
class Filters:
    """The arguments of ``NextPOI.predict`` that say which POIs may be suggested."""

    candidates: PoiLists | None = None
    exclude: PoiLists | None = None
    categories: Iterable[str] | None = None
    new_only: bool = False
    exclude_current: bool = False
    near: tuple[float, float] | None = None
    radius_km: float | None = None

    def __post_init__(self) -> None:
        if self.radius_km is not None and not (isinstance(self.radius_km, Real) and self.radius_km >= 0):
            raise InputError(f"The radius must be 0 km or more, not {self.radius_km}")
        if self.near is not None:
            checked_point(self.near, "near")
            if self.radius_km is None:
                raise InputError("near needs a radius: give radius_km")


def checked_point(point: Any, name: str) -> np.ndarray:
    """Check a latitude and a longitude, and return them as ``[2]`` degrees."""
    try:
        degrees = np.asarray(point, np.float64)
    except (TypeError, ValueError):
        degrees = np.empty(0)
    if degrees.shape != (2,) or not (abs(degrees[0]) <= 90 and abs(degrees[1]) <= 180):
        raise InputError(f"{name} takes a latitude and a longitude in degrees, not {point}")
    return degrees


@dataclass(frozen=True)
class Choices:
    """The lists of a ``Filters``. A pair of a user and a POI is ``user << 32 | poi``."""

    allowed: np.ndarray | None  # [P] for everyone; None if all are
    is_narrow: bool  # whether the caller chose those, and did not just rule some out
    own_candidates: np.ndarray | None  # pairs, in rising order
    own_exclusions: np.ndarray | None

    @classmethod
    def of(cls, filters: Filters, catalogue: Catalogue, users: pl.Series) -> "Choices":
        masks = [] if catalogue.is_open is None else [catalogue.is_open]
        candidates, own_candidates = _read_lists(filters.candidates, "candidates", catalogue, users)
        exclusions, own_exclusions = _read_lists(filters.exclude, "exclude", catalogue, users)
        if candidates is not None:
            masks.append(_mask(candidates, len(catalogue)))
        if exclusions is not None:
            masks.append(~_mask(exclusions, len(catalogue)))
        if filters.categories is not None:
            masks.append(_mask(_in_categories(filters.categories, catalogue), len(catalogue)))
        allowed = np.logical_and.reduce(masks) if masks else None
        return cls(
            allowed, candidates is not None or filters.categories is not None, own_candidates, own_exclusions
        )


def _mask(pois: np.ndarray, size: int) -> np.ndarray:
    mask = np.zeros(size, bool)
    mask[pois] = True
    return mask


def _read_lists(
    given: Any, name: str, catalogue: Catalogue, users: pl.Series
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The POIs of one list for everyone, or else the pairs of each user's own."""
    if given is None:
        return None, None
    if (
        isinstance(given, str)
        and Path(given).suffix.lower() in SUFFIXES
        and given not in catalogue.ids.cast(pl.String)
    ):
        given = Path(given)
    owners, pois = _owners_and_pois(given, name)
    numbers, ids = catalogue.numbers(pois)
    if name == "candidates" and (numbers < 0).any():
        unknown = ids.filter(numbers < 0).unique(maintain_order=True)
        message = f"The model cannot rank {len(unknown):,} of the candidates, such as {unknown[0]!r}"
        warnings.warn(message, InputWarning, 6)
    if name == "exclude" and len(numbers) and (numbers < 0).all():
        warnings.warn(
            f"exclude rules out nothing: the model ranks no POI such as {ids[0]!r}", InputWarning, 6
        )
    if owners is None:
        return numbers[numbers >= 0], None
    owners = conform_ids(owners, users)
    user = numbers_of(owners, users).fill_null(-1).to_numpy()
    if (user < 0).any():
        message = f"{name} has lists for users who are not known, such as {owners.filter(user < 0)[0]!r}"
        warnings.warn(message, InputWarning, 6)
    known = (user >= 0) & (numbers >= 0)
    return None, np.unique(user[known] << 32 | numbers[known])


def _owners_and_pois(given: Any, name: str) -> tuple[Any, Any]:
    forms = (
        f"{name} takes a list of POIs, a mapping from each user to such a list, or a table of user and poi"
    )
    is_pandas_series = hasattr(given, "to_frame") and hasattr(given, "index")
    if is_pandas_series and any(map(names_users, given.index.names)):
        given = given.explode().dropna().to_frame("poi")
    if is_table(given) or (isinstance(given, Mapping) and given.keys() == {"user", "poi"}):
        table = read_columns(given, required=("poi",), optional=("user",), origin=name)
        if table["poi"].dtype == pl.List:
            table = table.filter(pl.col("poi").list.len() > 0).explode("poi")
        return table.get_column("user", default=None), table["poi"]
    if isinstance(given, Mapping):
        lists = {user: _as_list(pois, forms) for user, pois in given.items()}
        return [user for user, pois in lists.items() for _ in pois], [
            poi for pois in lists.values() for poi in pois
        ]
    is_column = isinstance(given, pl.Series) and given.dtype != pl.Boolean
    return None, given if is_column else _as_list(given, forms)


def _as_list(pois: Any, forms: str) -> list[Any]:
    pois = pois.tolist() if hasattr(pois, "tolist") else pois
    if isinstance(pois, str | int) and not isinstance(pois, bool):
        return [pois]
    if not isinstance(pois, Iterable) or isinstance(pois, Mapping | bytes):
        raise InputError(f"{forms}, not {type(pois).__name__}")
    pois = list(pois)
    for kind in set(map(type, pois)):
        if issubclass(kind, bool | list | tuple | set | Mapping):
            raise InputError(f"{forms}, not a list of {kind.__name__}s")
    return pois


def _in_categories(given: Iterable[str], catalogue: Catalogue) -> np.ndarray:
    known = catalogue.of_category
    names = [str(name) for name in _as_list(given, "categories takes a list of names")]
    if unknown := [name for name in names if name.lower() not in known]:
        largest = sorted(known, key=lambda name: (-len(known[name]), name))[:5]
        advice = (
            f"The most common are {', '.join(largest)}"
            if known
            else "Give a category column, or a venue table"
        )
        raise InputError(f"No POI has the category {unknown[0]!r}. {advice}")
    return np.concatenate([np.empty(0, np.int64), *(known[name.lower()] for name in names)])
