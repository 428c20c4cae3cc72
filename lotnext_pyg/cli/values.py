"""Lists of ids, and positions, as they are written on a command line."""

from pathlib import Path

from lotnext_pyg.errors import InputError

IDS = "ID,..."
IDS_HELP = "Or @FILE, with one id a line."
POIS_HELP = "Or @FILE, with one id a line, or with the columns user and poi."


def read_point(given: str | None, option: str) -> tuple[float, float] | None:
    """``LAT,LON`` as two numbers."""
    if given is None:
        return None
    try:
        lat, lon = map(float, given.split(","))
    except ValueError:
        raise InputError(f"Cannot read {option} {given}: write it as 48.85,2.35") from None
    return lat, lon


def read_pois(given: str | None) -> list[str] | Path | None:
    """Ids, or the path of a table of them."""
    from lotnext_pyg.io.formats import SUFFIXES
    from lotnext_pyg.io.tables import has_header

    if given and not given.startswith("@") and Path(given).suffix in SUFFIXES:
        given = f"@{given}"
    path = _file_named(given)
    return path if path and has_header(path) else read_ids(given)


def read_ids(given: str | None) -> list[str] | None:
    """Ids with commas between, or from ``@FILE`` with one on each line."""
    if given is None:
        return None
    if (path := _file_named(given)) is None:
        return [name.strip() for name in given.split(",") if name.strip()]
    try:
        return [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
    except UnicodeError:
        raise InputError(f"Cannot read {path}. Save it as UTF-8") from None


def _file_named(given: str | None) -> Path | None:
    """The file of ``@FILE``. An id may begin with that sign too."""
    from lotnext_pyg.io.formats import SUFFIXES

    if given is None or not given.startswith("@"):
        return None
    path = Path(given[1:])
    if not path.is_file() and path.suffix in SUFFIXES:
        raise InputError(f"{path} does not exist")
    return path if path.is_file() else None
