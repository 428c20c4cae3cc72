"""``lotnext predict``."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from lotnext_pyg.cli.options import (
    Device,
    Overwrite,
    OwnModel,
    Reading,
    Venues,
    require_new,
)
from lotnext_pyg.cli.values import IDS, IDS_HELP, POIS_HELP, read_ids, read_point, read_pois
from lotnext_pyg.errors import InputError

if TYPE_CHECKING:
    from lotnext_pyg.predictor import NextPOI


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
    users: Annotated[str | None, Option(metavar=IDS, help=f"Only these users. {IDS_HELP}")] = None,
    at: Annotated[str | None, Option(metavar="TIME", help="If they check in at this time, where?")] = None,
    position: Annotated[str | None, Option(metavar="LAT,LON", help="Which place here are they at?")] = None,
    accuracy_m: Annotated[
        float | None, Option(help="How far off the position may be; by default, 50.")
    ] = None,
    queries: Annotated[
        str | None, Option(metavar="FILE", help="A row a question: user, at, lat, lon.")
    ] = None,
    candidates: Annotated[str | None, Option(metavar=IDS, help=f"Only these POIs. {POIS_HELP}")] = None,
    exclude: Annotated[str | None, Option(metavar=IDS, help=f"Never these POIs. {POIS_HELP}")] = None,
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
    import polars as pl

    from lotnext_pyg.io.queries import read_queries, standard_times
    from lotnext_pyg.io.writer import format_of, table_bytes, write_table
    from lotnext_pyg.predictor import NextPOI
    from lotnext_pyg.predictor.run_folder import RunFolder
    from lotnext_pyg.training.distributed import is_writer, joined

    require_new(out, overwrite)
    format = format_of(out, format)
    points = {"position": read_point(position, "--position"), "near": read_point(near, "--near")}
    if RunFolder(run).is_begun():
        if reading.pois is not None and history is None:
            raise InputError("--pois describes a file of check-ins. To describe a run's POIs, give --venues")
        predictor = NextPOI.load(run, device=device, model=model)
    else:
        predictor = _from_checkins(run, replace(reading, pois=reading.pois or venues), device, model)
    if venues is not None:
        predictor.update(venues=venues)
    options = reading.options().over(predictor.run.remembered)
    with joined(predictor.device):
        table = predictor.predict(
            None if history is None else reading.read_later(history, predictor),
            users=read_ids(users),
            at=at and standard_times(pl.Series([at]), options)[0],
            timezone=reading.timezone,
            position=points["position"],
            accuracy_m=accuracy_m,
            queries=None if queries is None else read_queries(queries, options),
            k=k,
            candidates=read_pois(candidates),
            exclude=read_pois(exclude),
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


def _from_checkins(path: Path, reading: Reading, device: str, model: str | None) -> "NextPOI":
    from lotnext_pyg.predictor import NextPOI, prepare

    if not path.exists() and set("*?[").isdisjoint(str(path)):
        raise InputError(f"{path} does not exist. Give the folder of a saved run, or a file of check-ins")
    try:
        data = prepare(reading.read(str(path)), "all")
    except InputError as error:
        if path.is_dir():
            raise InputError(f"{path} is not a saved run, and cannot be read as check-ins: {error}") from None
        raise
    predictor = NextPOI(model or "tailrank", device=device).fit(data, epochs=0)
    if [*predictor.run.model.parameters()] and not predictor.run.model.starts_trained:
        raise InputError(f"{model} has no pretrained weights. Make a run with `lotnext train` first")
    print(f"{path} is not a saved run, so this answers from its check-ins with no training.", file=sys.stderr)
    return predictor
