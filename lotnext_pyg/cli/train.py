"""``lotnext train``."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from lotnext_pyg.cli.options import (
    Data,
    Device,
    Epochs,
    LimitedHistory,
    ModelName,
    ModelSettings,
    Overwrite,
    Reading,
    Refit,
    Seed,
    Splitting,
    Venues,
    WithTime,
)


def train(
    context: Context,
    data: Data,
    reading: Reading,
    splitting: Splitting,
    settings: ModelSettings,
    out: Annotated[Path, Option(help="A new folder for the run.")],
    model: ModelName = "tailrank",
    epochs: Epochs = None,
    refit: Refit = True,
    with_time: WithTime = False,
    limited_history: LimitedHistory = False,
    venues: Venues = None,
    seed: Seed = 0,
    device: Device = "auto",
    resume: Annotated[bool, Option("--resume", help="Go on from the folder's last checkpoint.")] = False,
    overwrite: Overwrite = False,
    tensorboard: Annotated[Path | None, Option(metavar="FOLDER", help="Log each epoch there.")] = None,
) -> None:
    """Train a model, test it once, and save the run."""
    from lotnext_pyg.predictor import NextPOI
    from lotnext_pyg.report import run_summary
    from lotnext_pyg.training import TensorBoard
    from lotnext_pyg.training.distributed import is_writer, joined, on_writer

    predictor = NextPOI(model, device=device, **settings.values(context))
    callbacks = [] if tensorboard is None else [TensorBoard(tensorboard)]
    try:
        with joined(predictor.device):
            on_writer(lambda: NextPOI.check_output(out, overwrite=resume or overwrite))  # before a long read
            predictor.fit(
                splitting.prepare(data, replace(reading, pois=reading.pois or venues)),
                epochs=epochs,
                refit=refit,
                with_time=with_time,
                limited_history=limited_history,
                venues=venues,
                seed=seed,
                out=out,
                resume=resume,
                overwrite=overwrite,
                progress=True,
                callbacks=callbacks,
            )
            if is_writer():
                print(run_summary(predictor.metrics))
                print(f"Saved {out}, which holds these users' location histories.", file=sys.stderr)
    except KeyboardInterrupt:
        print("Interrupted. Go on with --resume", file=sys.stderr)
        raise
