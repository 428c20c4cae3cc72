"""The commands that use a saved run."""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from lotnext_pyg.cli.options import AsJson, Data, Device, Overwrite, OwnModel, Reading, RunFolder, require_new
from lotnext_pyg.errors import InputError

if TYPE_CHECKING:
    import polars as pl

    from lotnext_pyg.predictor import NextPOI

_IDS = "ID,..."
_IDS_HELP = "Or @FILE, with one id a line."


def evaluate(
    run: RunFolder,
    reading: Reading,
    later: Annotated[str | None, Argument(help="Later check-ins; by default, the held-out part.")] = None,
    ranks: Annotated[Path | None, Option(help="Write user, time, poi and rank for each prediction.")] = None,
    as_json: AsJson = False,
    overwrite: Overwrite = False,
    device: Device = "auto",
    model: OwnModel = None,
) -> None:
    """Score a run again, or on later check-ins."""
    from lotnext_pyg.io.writer import format_of, write_table
    from lotnext_pyg.report import metrics_table

    require_new(ranks, overwrite)
    format_of(ranks)
    predictor, checkins = _open(run, later, reading, device, model)
    scored, trained = predictor.score(checkins), predictor.metrics
    if ranks is not None:
        write_table(scored.table, ranks)
    if as_json:
        print(json.dumps(scored.summary, indent=2))
    else:
        part = "later check-ins" if later else "the held-out part"
        if scored.left_out:
            part += f" ({scored.left_out:,} left out as not later)"
        print(f"Protocol {trained['protocol']}, on {part}; {predictor.run.model.num_pois:,} POIs ranked.\n")
        print(metrics_table({trained["model"]: scored.metrics, "markov": scored.markov}))


def predict(
    run: RunFolder,
    reading: Reading,
    history: Annotated[
        str | None, Argument(help="Newer check-ins; only their users get predictions.")
    ] = None,
    k: Annotated[int, Option("-k", min=1, help="POIs for each user.")] = 10,
    users: Annotated[str | None, Option(metavar=_IDS, help=f"Only these users. {_IDS_HELP}")] = None,
    candidates: Annotated[str | None, Option(metavar=_IDS, help=f"Only these POIs. {_IDS_HELP}")] = None,
    exclude: Annotated[str | None, Option(metavar=_IDS, help=f"Never these POIs. {_IDS_HELP}")] = None,
    new_only: Annotated[bool, Option("--new-only", help="Only POIs that the user has not visited.")] = False,
    radius_km: Annotated[
        float | None, Option(help="Only POIs this near the user's last place, or --near.")
    ] = None,
    near: Annotated[str | None, Option(metavar="LAT,LON", help="The centre of the radius.")] = None,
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

    require_new(out, overwrite)
    format = format_of(out, format)
    try:
        lat, lon = map(float, (near or "0,0").split(","))
    except ValueError:
        raise InputError(f"Cannot read --near {near}: write it as 48.85,2.35") from None
    predictor, checkins = _open(run, history, reading, device, model)
    table = predictor.predict(
        checkins,
        users=_ids(users),
        k=k,
        candidates=_ids(candidates),
        exclude=_ids(exclude),
        near=(lat, lon) if near else None,
        radius_km=radius_km,
        new_only=new_only,
        explain=explain,
    )
    if out is None:
        sys.stdout.buffer.write(table_bytes(table, format))
    else:
        write_table(table, out, format)


def update(run: RunFolder, data: Data, reading: Reading, model: OwnModel = None) -> None:
    """Add new check-ins to a saved run, with no training."""
    from lotnext_pyg.io.columns import NoRowsError
    from lotnext_pyg.predictor import NextPOI

    with NextPOI.editing(run, model=model) as predictor:
        if not predictor.run.keeps_history:
            raise InputError(
                f"{run} was saved without its history, and stores no check-ins. Give them to `lotnext "
                "predict` instead"
            )
        before = len(predictor.run.history)
        with suppress(NoRowsError):
            predictor.update(_read_later(data, reading, predictor))
    print(f"Added {len(predictor.run.history) - before:,} check-ins to {run}")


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
    return predictor, None if data is None else _read_later(data, reading, predictor)


def _read_later(data: str, reading: Reading, predictor: "NextPOI") -> "pl.DataFrame":
    from lotnext_pyg.io.options import ReadingOptions

    table = reading.read(data, predictor.run.remembered)
    table = predictor.run.times.conform(table, reading.skip_bad_rows)
    ReadingOptions().attach_to(table)  # its columns are settled
    return table


def _ids(given: str | None) -> list[str] | None:
    if given is None:
        return None
    if not (given.startswith("@") and Path(given[1:]).is_file()):
        return [name.strip() for name in given.split(",") if name.strip()]
    try:
        return [line.strip() for line in Path(given[1:]).read_text("utf-8-sig").splitlines() if line.strip()]
    except UnicodeError:
        raise InputError(f"Cannot read {given[1:]}. Save it as UTF-8") from None
