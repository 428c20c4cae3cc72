"""What the formats share about the names of columns."""

from collections.abc import Iterable, Mapping, Sequence

from lotnext_pyg.io.columns import PLACE_KEYS, PLACE_ROLES, ROLES, candidates, plain


def is_chosen(name: str, chosen: Mapping[str, str]) -> bool:
    """Whether the caller named this column, alone or as a part of ``a+b``."""
    return any(
        plain(name) == plain(part) for text in chosen.values() if text for part in (text, *text.split("+"))
    )


def may_be_read(name: str, chosen: Mapping[str, str]) -> bool:
    """Whether a column of this name could fill any role."""
    of_places = (candidates(role, [name], {}, PLACE_KEYS) for role in PLACE_ROLES)
    return is_chosen(name, chosen) or any(candidates(role, [name], {}) for role in ROLES) or any(of_places)


def roles_found(names: Sequence[str], chosen: Mapping[str, str], roles: Iterable[str]) -> int:
    """How many of these roles have a column among ``names``."""
    return sum(bool(candidates(role, names, chosen)) for role in roles)


def wants_points(names: Sequence[str], chosen: Mapping[str, str]) -> bool:
    """Whether coordinates have no columns of their own, and were not left out."""
    return not chosen.keys() & {"lat", "lon"} and not roles_found(names, chosen, ("lat", "lon"))
