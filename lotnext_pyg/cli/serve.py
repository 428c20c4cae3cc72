"""The commands that use a saved run."""

import json
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from lotnext_pyg.cli.options import (
    AsJson,
    Device,
    LimitedHistory,
    Overwrite,
    OwnModel,
    Reading,
    RunFolder,
    Venues,
    WithTime,
    require_new,
)
from lotnext_pyg.errors import InputError

if TYPE_CHECKING:
    import polars as pl

    from lotnext_pyg.predictor import NextPOI

_IDS = "ID,..."
_IDS_HELP = "Or @FILE, with one id a line."
_POIS_HELP = "Or @FILE, with one id a line, or with the columns user and poi."


def evaluate(
    run: RunFolder,
    reading: Reading,
    later: Annotated[str | None, Argument(help="Later check-ins; by default, the held-out part.")] = None,
    ranks: Annotated[Path | None, Option(help="Write each target's rank and probability.")] = None,
    with_time: WithTime = False,
    limited_history: LimitedHistory = False,
    as_json: AsJson = False,
    overwrite: Overwrite = False,
    device: Device = "auto",
    model: OwnModel = None,
) -> None:
    """Score a run again, or on later check-ins."""
    from lotnext_pyg.io.writer import format_of, write_table
    from lotnext_pyg.report import metrics_table
    from lotnext_pyg.report.tables import conditions_in_words

    require_new(ranks, overwrite)
    format_of(ranks)
    predictor, checkins = _open(run, later, reading, device, model)
    scored = predictor.score(checkins, with_time=with_time, limited_history=limited_history)
    trained = predictor.metrics
    if ranks is not None:
        write_table(scored.table, ranks)
    if as_json:
        print(json.dumps(scored.summary, indent=2))
    else:
        part = "later check-ins" if later else "the held-out part"
        if scored.left_out:
            part += f" ({scored.left_out:,} left out as not later)"
        part += conditions_in_words(with_time, limited_history)
        print(f"Protocol {trained['protocol']}, on {part}; {predictor.run.model.num_pois:,} POIs ranked.\n")
        print(metrics_table({trained["model"]: scored.metrics, "markov": scored.markov}))


def predict(
    run: Annotated[
        Path,
        Argument(
            metavar="RUN_OR_CHECKINS", help="A saved run, or check-ins to answer from with no training."
        ),
    ],
    reading: Reading,
    history: Annotated[
        str | None, Argument(help="Newer check-ins; only their users get predictions.")
    ] = None,
    k: Annotated[int, Option("-k", min=1, help="POIs for each question.")] = 10,
    users: Annotated[str | None, Option(metavar=_IDS, help=f"Only these users. {_IDS_HELP}")] = None,
    at: Annotated[str | None, Option(metavar="TIME", help="If they check in at this time, where?")] = None,
    position: Annotated[str | None, Option(metavar="LAT,LON", help="Which place here are they at?")] = None,
    accuracy_m: Annotated[
        float | None, Option(help="How far off the position may be; by default, 50.")
    ] = None,
    queries: Annotated[
        str | None, Option(metavar="FILE", help="A row a question: user, at, lat, lon.")
    ] = None,
    candidates: Annotated[str | None, Option(metavar=_IDS, help=f"Only these POIs. {_POIS_HELP}")] = None,
    exclude: Annotated[str | None, Option(metavar=_IDS, help=f"Never these POIs. {_POIS_HELP}")] = None,
    categories: Annotated[
        list[str] | None, Option("--category", help="Only POIs of this category. May be repeated.")
    ] = None,
    new_only: Annotated[bool, Option("--new-only", help="Only POIs that the user has not visited.")] = False,
    exclude_current: Annotated[bool, Option("--exclude-current", help="Not the user's last place.")] = False,
    radius_km: Annotated[float | None, Option(help="Only POIs this near the user, or --near.")] = None,
    near: Annotated[str | None, Option(metavar="LAT,LON", help="The centre of the radius.")] = None,
    venues: Venues = None,
    explain: Annotated[bool, Option("--explain", help="Add the evidence in plain words (tailrank).")] = False,
    out: Annotated[Path | None, Option(help="A file, in place of standard output.")] = None,
    format: Annotated[
        str | None, Option(help="csv, json, parquet or geojson; by default, the file's suffix.")
    ] = None,
    overwrite: Overwrite = False,
    device: Device = "auto",
    model: OwnModel = None,
) -> None:
    """Write each user's likeliest next POIs, by default as CSV."""
    from lotnext_pyg.io.writer import format_of, table_bytes, write_table
    from lotnext_pyg.predictor import NextPOI
    from lotnext_pyg.predictor.folder import RunFolder
    from lotnext_pyg.training.distributed import is_writer, joined

    require_new(out, overwrite)
    format = format_of(out, format)
    points = {"position": _point(position, "--position"), "near": _point(near, "--near")}
    if RunFolder(run).is_begun():
        predictor = NextPOI.load(run, device=device, model=model)
    else:
        predictor = _from_checkins(run, replace(reading, pois=reading.pois or venues), device, model)
    if venues is not None:
        predictor.update(venues=venues)
    with joined(predictor.device):
        table = predictor.predict(
            None if history is None else reading.read_later(history, predictor),
            users=_ids(users),
            at=at,
            position=points["position"],
            accuracy_m=accuracy_m,
            queries=queries,
            k=k,
            candidates=_pois(candidates),
            exclude=_pois(exclude),
            categories=categories,
            near=points["near"],
            radius_km=radius_km,
            new_only=new_only,
            exclude_current=exclude_current,
            explain=explain,
        )
        if is_writer() and out is None:
            sys.stdout.buffer.write(table_bytes(table, format))
        elif is_writer() and out is not None:
            write_table(table, out, format)


def update(
    run: RunFolder,
    reading: Reading,
    data: Annotated[str | None, Argument(help="New check-ins: a file, a folder or a glob.")] = None,
    venues: Venues = None,
    model: OwnModel = None,
) -> None:
    """Add new check-ins to a saved run, or add, move and close venues, with no training."""
    if data is None and venues is None:
        raise InputError("Give a file of check-ins, or --venues FILE")
    from lotnext_pyg.io.columns import NoRowsError
    from lotnext_pyg.predictor import NextPOI

    with NextPOI.editing(run, model=model) as predictor:
        if data is not None and not predictor.run.keeps_history:
            raise InputError(
                f"{run} was saved without its history, and stores no check-ins. Give them to `lotnext "
                "predict` instead"
            )
        before = predictor.run
        if venues is not None:
            predictor.update(venues=venues)
        if data is not None:
            with suppress(NoRowsError):
                predictor.update(reading.read_later(data, predictor))
    after = predictor.run
    new_pois = "" if venues is None else f" and {len(after.ids.pois) - len(before.ids.pois):,} POIs"
    print(f"Added {len(after.history) - len(before.history):,} check-ins{new_pois} to {run}")


def forget(
    run: RunFolder,
    users: Annotated[
        str | None, Argument(metavar=f"[{_IDS}]", help=f"The users to remove. {_IDS_HELP}")
    ] = None,
    history: Annotated[bool, Option("--history", help="Remove everyone's check-ins.")] = False,
    model: OwnModel = None,
) -> None:
    """Remove users, or all histories, from a saved run, for good."""
    if not (users or history):
        raise InputError("Name the users to forget, or give --history")
    from lotnext_pyg.predictor import NextPOI

    with NextPOI.editing(run, model=model) as predictor:
        if ids := _ids(users):
            predictor.forget(ids)
        if history:
            predictor.forget_history()


def _open(
    run: Path, data: str | None, reading: Reading, device: str, model: str | None
) -> tuple["NextPOI", "pl.DataFrame | None"]:
    from lotnext_pyg.predictor import NextPOI

    predictor = NextPOI.load(run, device=device, model=model)
    return predictor, None if data is None else reading.read_later(data, predictor)


def _from_checkins(path: Path, reading: Reading, device: str, model: str | None) -> "NextPOI":
    from lotnext_pyg.predictor import NextPOI

    if not path.exists() and set("*?[").isdisjoint(str(path)):
        raise InputError(f"{path} does not exist. Give the folder of a saved run, or a file of check-ins")
    try:
        checkins = reading.read(str(path))
    except InputError as error:
        if path.is_dir():
            raise InputError(f"{path} is not a saved run, and cannot be read as check-ins: {error}") from None
        raise
    predictor = NextPOI(model or "tailrank", device=device).fit(checkins, "all", epochs=0)
    if [*predictor.run.model.parameters()] and not predictor.run.model.starts_trained:
        raise InputError(f"{model} has no pretrained weights. Make a run with `lotnext train` first")
    print(f"{path} is not a saved run, so this answers from its check-ins with no training.", file=sys.stderr)
    return predictor


def _point(given: str | None, option: str) -> tuple[float, float] | None:
    if given is None:
        return None
    try:
        lat, lon = map(float, given.split(","))
    except ValueError:
        raise InputError(f"Cannot read {option} {given}: write it as 48.85,2.35") from None
    return lat, lon


def _pois(given: str | None) -> list[str] | Path | None:
    """Ids, or the path of a table of each user's own."""
    from lotnext_pyg.io.formats import SUFFIXES
    from lotnext_pyg.io.tables import holds_pairs

    path = Path((given or "").removeprefix("@"))
    if given and (given.startswith("@") or path.suffix in SUFFIXES):
        if path.is_file():
            return path if holds_pairs(path) else _ids(f"@{path}")
        if path.suffix in SUFFIXES:
            raise InputError(f"{path} does not exist")
    return _ids(given)


def _ids(given: str | None) -> list[str] | None:
    if given is None:
        return None
    if not (given.startswith("@") and Path(given[1:]).is_file()):
        return [name.strip() for name in given.split(",") if name.strip()]
    try:
        return [line.strip() for line in Path(given[1:]).read_text("utf-8-sig").splitlines() if line.strip()]
    except UnicodeError:
        raise InputError(f"Cannot read {given[1:]}. Save it as UTF-8") from None
