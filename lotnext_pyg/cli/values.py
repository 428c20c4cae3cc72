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
    """Ids, or the path of a table of each user's own."""
    from lotnext_pyg.io.formats import SUFFIXES
    from lotnext_pyg.io.tables import holds_pairs

    path = Path((given or "").removeprefix("@"))
    if given and (given.startswith("@") or path.suffix in SUFFIXES):
        if path.is_file():
            return path if holds_pairs(path) else read_ids(f"@{path}")
        if path.suffix in SUFFIXES:
            raise InputError(f"{path} does not exist")
    return read_ids(given)


def read_ids(given: str | None) -> list[str] | None:
    """Ids with commas between, or from ``@FILE`` with one on each line."""
    if given is None:
        return None
    if not (given.startswith("@") and Path(given[1:]).is_file()):
        return [name.strip() for name in given.split(",") if name.strip()]
    try:
        return [line.strip() for line in Path(given[1:]).read_text("utf-8-sig").splitlines() if line.strip()]
    except UnicodeError:
        raise InputError(f"Cannot read {given[1:]}. Save it as UTF-8") from None
