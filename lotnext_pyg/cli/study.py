"""The commands for research: compare, tune and report."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

from lotnext_pyg.cli.options import (
    Data,
    Device,
    Epochs,
    ModelName,
    ModelSettings,
    Overwrite,
    OwnModel,
    Reading,
    Refit,
    RunFolder,
    Seed,
    Splitting,
    WithTime,
    require_new,
)
from lotnext_pyg.errors import InputError, needs_extra

_Folder = Annotated[Path, Option(help="A new folder, or this study's own, to go on where it stopped.")]


def compare(
    context: Context,
    data: Data,
    reading: Reading,
    splitting: Splitting,
    settings: ModelSettings,
    out: _Folder,
    models: Annotated[
        str, Option(metavar="NAME,...", help="Or all. --set lotnext.window=10 sets one model's.")
    ],
    seeds: Annotated[int, Option(min=1, help="Runs of each model.")] = 3,
    against: Annotated[str, Option(help="The model that paired differences are taken from.")] = "markov",
    epochs: Epochs = None,
    refit: Refit = True,
    with_time: WithTime = False,
    keep_histories: Annotated[
        bool, Option("--keep-histories", help="Save each run with its check-ins.")
    ] = False,
    device: Device = "auto",
) -> None:
    """Train several models on one split, and write one table with intervals."""
    from lotnext_pyg import study
    from lotnext_pyg.models import MODELS
    from lotnext_pyg.predictor import NextPOI
    from lotnext_pyg.report.comparison import write_comparison

    names = list(MODELS) if models == "all" else [name.strip() for name in models.split(",")]
    values = settings.values(context)
    shared = {name: value for name, value in values.items() if not isinstance(value, dict)}
    own = {name.replace("_", "-"): value for name, value in values.items() if name not in shared}
    if strays := own.keys() - {name.replace("_", "-") for name in names}:
        raise InputError(f"There are settings for {strays.pop()!r}, which is not among --models")
    contenders = {
        name: NextPOI(name, device=device, **shared | own.get(name.replace("_", "-"), {})) for name in names
    }
    comparison = study.compare(
        splitting.prepare(data, reading),
        out,
        contenders,
        seeds=seeds,
        against=against,
        epochs=epochs,
        refit=refit,
        with_time=with_time,
        keep_histories=keep_histories,
        progress=True,
    )
    print(write_comparison(comparison, out))


def tune(
    context: Context,
    data: Data,
    reading: Reading,
    splitting: Splitting,
    settings: ModelSettings,
    out: _Folder,
    model: ModelName = "tailrank",
    trials: Annotated[int, Option(min=1, help="Settings to try, in all.")] = 20,
    seed: Seed = 0,
    device: Device = "auto",
) -> None:
    """Search for settings on the validation part, and write the best as TOML for --config."""
    from lotnext_pyg import study

    study.tune(
        splitting.prepare(data, reading),
        out,
        model,
        trials=trials,
        fixed=settings.values(context),
        seed=seed,
        device=device,
        progress=True,
    )
    print((out / "best.toml").read_text("utf-8"), end="")


def report(
    run: RunFolder,
    user: Annotated[str | None, Option(help="Add a map of this user's trail and predictions.")] = None,
    out: Annotated[Path | None, Option(help="By default, report.html in the run's folder.")] = None,
    overwrite: Overwrite = False,
    device: Device = "auto",
    model: OwnModel = None,
) -> None:
    """Write one self-contained HTML page about a run."""
    require_new(out, overwrite)
    with needs_extra("report"):
        from lotnext_pyg.report.page import write_report
    from lotnext_pyg.predictor import NextPOI

    out = out or run / "report.html"
    write_report(NextPOI.load(run, device=device, model=model), out, user=user)
    print(out)
