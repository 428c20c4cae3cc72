"""``lotnext evaluate``."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lotnext_pyg.cli.options import (
    AsJson,
    Device,
    LimitedHistory,
    Overwrite,
    OwnModel,
    Reading,
    RunFolder,
    WithTime,
    require_new,
)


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
    from lotnext_pyg.predictor import NextPOI
    from lotnext_pyg.report import metrics_table
    from lotnext_pyg.report.tables import conditions_in_words

    require_new(ranks, overwrite)
    format_of(ranks)
    predictor = NextPOI.load(run, device=device, model=model)
    checkins = None if later is None else reading.read_later(later, predictor)
    evaluation = predictor.score(checkins, with_time=with_time, limited_history=limited_history)
    trained = predictor.metrics
    if ranks is not None:
        write_table(evaluation.table, ranks)
    if as_json:
        print(json.dumps(evaluation.summary, indent=2))
    else:
        part = "later check-ins" if later else "the held-out part"
        if evaluation.left_out:
            part += f" ({evaluation.left_out:,} left out as not later)"
        part += conditions_in_words(with_time, limited_history)
        print(f"Protocol {trained['protocol']}, on {part}; {predictor.run.model.num_pois:,} POIs ranked.\n")
        print(metrics_table({trained["model"]: evaluation.metrics, "markov": evaluation.markov}))
