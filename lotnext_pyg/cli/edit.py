"""The commands that change a saved run: update and forget."""

from contextlib import suppress
from typing import Annotated

from typer import Argument, Option

from lotnext_pyg.cli.options import (
    OwnModel,
    Reading,
    RunFolder,
    Venues,
)
from lotnext_pyg.cli.values import IDS, IDS_HELP, read_ids
from lotnext_pyg.errors import InputError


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
        str | None, Argument(metavar=f"[{IDS}]", help=f"The users to remove. {IDS_HELP}")
    ] = None,
    history: Annotated[bool, Option("--history", help="Remove everyone's check-ins.")] = False,
    model: OwnModel = None,
) -> None:
    """Remove users, or all histories, from a saved run, for good."""
    if not (users or history):
        raise InputError("Name the users to forget, or give --history")
    from lotnext_pyg.predictor import NextPOI

    with NextPOI.editing(run, model=model) as predictor:
        if ids := read_ids(users):
            predictor.forget(ids)
        if history:
            predictor.forget_history()
