"""The ``lotnext`` command. Each subcommand imports what it needs, so that ``--help`` is quick."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from lotnext_pyg.errors import InputError, reported

app = typer.Typer(
    help="Predict the next place that people check in.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Data = Annotated[Path, Argument(help="A check-in file.")]
Device = Annotated[str, Option(help="auto (CUDA when present), cpu, cuda or cuda:N.")]
MinPoiVisits = Annotated[int, Option(min=0, help="First drop POIs with fewer check-ins.")]
MinUserVisits = Annotated[int, Option(min=0, help="Then drop users with fewer check-ins.")]
Seed = Annotated[int, Option(min=0, max=2**63 - 1, help="One seed gives one result on a CPU.")]


@app.command()
def train(
    data: Data,
    out: Annotated[Path, Option(help="A new folder for the run.")],
    model: Annotated[
        str, Option(help="lotnext, markov, personal, popular or package.module:Class.")
    ] = "lotnext",
    protocol: Annotated[str, Option(help="time, paper, or all to hold nothing out.")] = "time",
    epochs: Annotated[int | None, Option(min=1, help="Fit this many; else validation chooses.")] = None,
    refit: Annotated[bool, Option(help="Fit on the validation part too.")] = True,
    seed: Seed = 0,
    device: Device = "auto",
    min_poi_visits: MinPoiVisits = 0,
    min_user_visits: MinUserVisits = 0,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="A model setting. May be repeated.")
    ] = None,
) -> None:
    """Train a model, test it once, and save the run."""
    from lotnext_pyg.predictor import NextPOI
    from lotnext_pyg.report import run_summary
    from lotnext_pyg.run import require_free

    require_free(out)
    predictor = NextPOI(model, device=device, **_parse_settings(settings or []))
    predictor.fit(
        data,
        protocol,
        epochs=epochs,
        refit=refit,
        seed=seed,
        min_poi_visits=min_poi_visits,
        min_user_visits=min_user_visits,
        progress=True,
    )
    predictor.save(out)
    print(run_summary(predictor.metrics))


@app.command()
def predict(
    run: Annotated[Path, Argument(help="A saved run.")],
    history: Annotated[
        Path | None, Argument(help="Newer check-ins; only their users get predictions.")
    ] = None,
    k: Annotated[int, Option("-k", min=1, help="POIs for each user.")] = 10,
    device: Device = "auto",
) -> None:
    """Write each user's likeliest next POIs as CSV."""
    from lotnext_pyg.predictor import NextPOI

    sys.stdout.write(NextPOI.load(run, device=device).predict(history, k=k).write_csv())


@app.command()
def stats(
    data: Data,
    protocol: Annotated[str | None, Option(help="Count what this protocol keeps.")] = None,
    min_poi_visits: MinPoiVisits = 0,
    min_user_visits: MinUserVisits = 0,
    as_json: Annotated[bool, Option("--json", help="Write JSON.")] = False,
) -> None:
    """Count check-ins, users and POIs, as in the paper's Table 1."""
    from lotnext_pyg.io import read_checkins
    from lotnext_pyg.io.statistics import describe
    from lotnext_pyg.report import statistics_table

    table, scored = read_checkins(data), {}
    if protocol or min_poi_visits or min_user_visits:
        from lotnext_pyg.io.encoding import split_table

        protocol = protocol or "time"
        split, table, _ = split_table(
            table, protocol, min_poi_visits=min_poi_visits, min_user_visits=min_user_visits
        )
        scored = {"scored_steps": len(split.test.steps)}
    figures = describe(table) | scored
    title = f"Protocol {protocol}" if protocol else "As read"
    print(json.dumps(figures, indent=2) if as_json else statistics_table({title: figures}))


@app.command()
def simulate(
    out: Annotated[Path, Option(help="A new file; .gz compresses it.")],
    preset: Annotated[str, Option(help="city, gowalla or foursquare.")] = "city",
    seed: Seed = 0,
) -> None:
    """Write synthetic check-ins in SNAP's layout."""
    from lotnext_pyg.files import replacing
    from lotnext_pyg.io import simulator

    if out.exists():
        raise InputError(f"{out} already exists. Choose a new file")
    with replacing(out) as partial:
        simulator.write_snap(simulator.simulate(preset, seed), partial)


def _parse_settings(assignments: list[str]) -> dict[str, Any]:
    import tomllib

    settings: dict[str, Any] = {}
    for assignment in assignments:
        try:
            settings |= tomllib.loads(assignment)
        except tomllib.TOMLDecodeError:
            raise InputError(
                f"Cannot read --set {assignment}: write it as window=10 or denoise=false"
            ) from None
    return settings


def main() -> None:
    with reported():
        app()
