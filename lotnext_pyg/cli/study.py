"""The commands for research: compare, questions, tune, backtest and report."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from lotnext_pyg.cli.options import (
    Data,
    Device,
    Epochs,
    LimitedHistory,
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
    ] = "markov",
    answers: Annotated[
        list[str] | None,
        Option(metavar="LABEL=FILE", help="Outside answers to `lotnext questions`. May be repeated."),
    ] = None,
    seeds: Annotated[int, Option(min=1, help="Runs of each model.")] = 3,
    against: Annotated[str, Option(help="The model that paired differences are taken from.")] = "markov",
    epochs: Epochs = None,
    refit: Refit = True,
    with_time: WithTime = False,
    limited_history: LimitedHistory = False,
    keep_histories: Annotated[
        bool, Option("--keep-histories", help="Save each run with its check-ins.")
    ] = False,
    device: Device = "auto",
) -> None:
    """Train several models on one split, and write one table with intervals."""
    from lotnext_pyg import study
    from lotnext_pyg.models import MODELS
    from lotnext_pyg.predictor import NextPOI

    names = list(MODELS) if models == "all" else [name.strip() for name in models.split(",")]
    values = settings.values(context)
    if "markov" in values and "markov" not in names:  # it is always compared
        names.append("markov")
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
        answers=_labelled_files(answers or []),
        seeds=seeds,
        against=against,
        epochs=epochs,
        refit=refit,
        with_time=with_time,
        limited_history=limited_history,
        keep_histories=keep_histories,
        progress=True,
    )
    print(comparison.markdown)


def _labelled_files(given: list[str]) -> dict[str, Path]:
    """``LABEL=FILE``, or a file alone, whose name is then its label."""
    files = {}
    for text in given:
        label, _, file = text.partition("=")
        if not file or Path(text).is_file():
            label = Path(text).stem
            file = text
        if label in files:
            raise InputError(f"Two files of answers have the label {label!r}. Write --answers LABEL=FILE")
        files[label] = Path(file)
    return files


def questions(
    data: Data,
    reading: Reading,
    splitting: Splitting,
    out: Annotated[Path, Option(help="A new folder.")],
    refit: Refit = True,
    with_time: WithTime = False,
    limited_history: LimitedHistory = False,
) -> None:
    """Write a split's test questions for outside code, whose answers `compare --answers` scores."""
    from lotnext_pyg import study

    count = study.export_questions(
        splitting.prepare(data, reading),
        out,
        refit=refit,
        with_time=with_time,
        limited_history=limited_history,
    )
    print(
        f"Wrote {count:,} questions to {out / 'questions.jsonl'}, and what may be learned to fitted.parquet"
    )


def backtest(
    context: Context,
    data: Annotated[
        str, Argument(metavar="RUN_OR_CHECKINS", help="Check-ins to fit and walk through, or a saved run.")
    ],
    reading: Reading,
    settings: ModelSettings,
    later: Annotated[str | None, Argument(help="With a run: the later check-ins to walk through.")] = None,
    out: Annotated[Path | None, Option(help="A folder for the table, and a picture of it.")] = None,
    model: Annotated[
        str | None, Option(help="By default tailrank. With a run, your own MODULE:CLASS.")
    ] = None,
    periods: Annotated[int, Option(min=1, help="How many of the last periods to keep from the fit.")] = 8,
    days: Annotated[float, Option(help="The length of a period.")] = 7,
    epochs: Epochs = None,
    with_time: WithTime = False,
    device: Device = "auto",
) -> None:
    """Score week after week, taking each in once it is scored. A saved run is left as it is."""
    from lotnext_pyg import study
    from lotnext_pyg.predictor import NextPOI
    from lotnext_pyg.predictor.run_folder import RunFolder
    from lotnext_pyg.report.tables import backtest_table

    if later is None:
        if RunFolder(data).is_begun():
            raise InputError(f"{data} is a saved run. Give the later check-ins after it")
        predictor = NextPOI(model or "tailrank", device=device, **settings.values(context))
        checkins = reading.read(data)
    elif settings.values(context) or epochs is not None:
        raise InputError("A saved run is not trained again: leave out --set, --config and --epochs")
    else:
        predictor = NextPOI.load(data, device=device, model=model)
        checkins = reading.read_later(later, predictor)
    table = study.backtest(
        checkins,
        out,
        predictor,
        periods=periods,
        days=days,
        epochs=epochs,
        with_time=with_time,
        progress=True,
    )
    print(backtest_table(table.to_dicts()))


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
    user: Annotated[str | None, Option(help="Add a map of this user's trajectory and predictions.")] = None,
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
