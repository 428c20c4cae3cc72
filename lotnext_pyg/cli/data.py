"""The commands that need no model."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from lotnext_pyg.cli.options import AsJson, Data, Filtering, Overwrite, Reading, Seed, require_new


def stats(
    data: Data,
    reading: Reading,
    filtering: Filtering,
    protocol: Annotated[str | None, Option(help="Count what this protocol keeps.")] = None,
    as_json: AsJson = False,
) -> None:
    """Count check-ins, users and POIs, as in the paper's Table 1."""
    from lotnext_pyg.io.statistics import describe
    from lotnext_pyg.report import statistics_table

    table = reading.read(data)
    if protocol or filtering != Filtering():
        from lotnext_pyg.predictor import prepare

        protocol = protocol or "time"
        figures = prepare(table, protocol, **vars(filtering)).statistics()
    else:
        figures = describe(table)
    title = f"Protocol {protocol}" if protocol else "As read"
    print(json.dumps(figures, indent=2) if as_json else statistics_table({title: figures}))


def simulate(
    out: Annotated[Path, Option(help="A new file; .gz compresses it.")],
    preset: Annotated[str, Option(help="city, gowalla or foursquare.")] = "city",
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Write synthetic check-ins in SNAP's layout."""
    from lotnext_pyg.files import replacing
    from lotnext_pyg.io import simulator

    require_new(out, overwrite)
    with replacing(out) as partial:
        simulator.write_snap(simulator.simulate(preset, seed), partial)
