"""A model's accuracy week by week, as it would have been if it were kept up to date."""

import os
import sys
import warnings
from copy import copy
from datetime import timedelta
from pathlib import Path
from typing import Any

import polars as pl

from lotnext_pyg.errors import InputError, InputWarning, needs_extra
from lotnext_pyg.evaluation import rank_metrics
from lotnext_pyg.files import replacing
from lotnext_pyg.io.options import ReadingOptions
from lotnext_pyg.io.reader import read_table
from lotnext_pyg.io.sources import Source
from lotnext_pyg.io.writer import write_table
from lotnext_pyg.models import Model, model_name
from lotnext_pyg.models.base import note_ignored_time
from lotnext_pyg.predictor import NextPOI
from lotnext_pyg.predictor.evaluating import NoStepsError, later
from lotnext_pyg.study.folder import claim


def backtest(
    checkins: Source,
    out: str | os.PathLike[str] | None = None,
    model: str | type[Model] | NextPOI = "tailrank",
    *,
    periods: int = 8,
    days: float = 7,
    epochs: int | None = None,
    with_time: bool = False,
    progress: bool = False,
) -> pl.DataFrame:
    """Score one period of check-ins after another, and take each in with ``update`` once it is scored.

    Args:
        checkins: Anything that ``read_checkins`` takes.
        out: A folder for ``backtest.csv`` and ``backtest.png``, which needs the ``report`` extra.
        model: A name, a class or a ``NextPOI``, which is left as it is. If that is already fitted, all the
            check-ins after its own are walked through. Otherwise it is first fitted on those before the
            last ``periods``.
        periods: How many to hold back from that fit.
        days: The length of a period.
        epochs: Of that fit. By default, validation chooses.
        with_time: Tell the models each target's time.
        progress: Report each period on standard error.

    Returns:
        A row for each period and model, ``markov`` included: ``start``, ``model``, ``n``, ``acc@k``, ``mrr``
        and ``with_time``. A period with no step to score has none.
    """
    if periods < 1 or days < 0.001 or not periods * days <= 36_500:
        raise InputError(
            "periods must be at least 1, days at least 0.001, and all the periods together at most a "
            f"century, not {periods} and {days}"
        )
    if out is not None:
        with needs_extra("report"):
            from lotnext_pyg.report.figures import accuracy_over_time
        claim(Path(out), {"study": "backtest"})
    predictor = copy(model) if isinstance(model, NextPOI) else NextPOI(model)
    length = timedelta(days=days)
    if predictor.is_fitted:
        table = _after_history(predictor, checkins)
        first_start = table["time"].min()
    else:
        table = read_table(checkins, ReadingOptions(), ReadingOptions.of(checkins))
        end = pl.max("time").dt.truncate("1s") + timedelta(seconds=1)
        first_start = table.select(end - periods * length).item()
        past = table.filter(pl.col("time") < first_start)
        if past.is_empty():
            raise InputError(f"No check-in is older than the last {periods} periods. Give fewer, or shorter")
        predictor.fit(_as_read(past), "all", epochs=epochs, with_time=with_time, progress=progress)
        table = table.filter(pl.col("time") >= first_start)
    if with_time:
        note_ignored_time(predictor.run.model)

    rows: list[dict[str, Any]] = []
    origin = pl.lit(first_start, table["time"].dtype)
    number = (pl.col("time") - origin).dt.total_microseconds() // (length // timedelta(microseconds=1))
    table = table.with_columns(start=origin + number * pl.lit(length))
    for (start,), period in table.partition_by("start", as_dict=True, include_key=False).items():
        for name, metrics in _metrics(predictor, _as_read(period), with_time).items():
            rows.append({"start": start, "model": name, **metrics, "with_time": with_time})
        predictor.update(period)
        if progress:
            print(f"Scored the period from {start:%Y-%m-%d %H:%M}", file=sys.stderr)
    if not rows:
        raise InputError("Nothing to score: each of the later check-ins is the first of its user")

    results = pl.DataFrame(rows)
    if out is not None:
        write_table(results, Path(out, "backtest.csv"))
        with replacing(Path(out, "backtest.png")) as partial:
            accuracy_over_time(results).savefig(partial, dpi=150, bbox_inches="tight")
    return results


def _as_read(table: pl.DataFrame) -> pl.DataFrame:
    ReadingOptions().attach_to(table)  # so that a piece of a checked table is not judged anew
    return table


def _after_history(predictor: NextPOI, checkins: Source) -> pl.DataFrame:
    """The check-ins that follow all of the run's. ``update`` would count its held-out ones too."""
    run = predictor.run
    table = run.conformed(checkins)
    until = float(run.history.time.max()) if len(run.history) else run.fitted_until
    newer = table.filter(pl.col("time").dt.epoch("us") / 1e6 > max(until, run.fitted_until))
    if newer.is_empty():
        raise InputError("None of these check-ins is later than the model's own. Give later check-ins")
    if len(newer) < len(table):
        message = (
            f"{len(table) - len(newer):,} check-ins are not later than the model's own, and are left out"
        )
        warnings.warn(message, InputWarning, 3)
    return newer


def _metrics(predictor: NextPOI, period: pl.DataFrame, with_time: bool) -> dict[str, dict[str, Any]]:
    try:
        evaluation = later(predictor.run, period, with_time)
    except NoStepsError:
        return {}
    ranks = {model_name(predictor.kind): evaluation.ranks}
    ranks.setdefault("markov", evaluation.markov_ranks)
    return {name: rank_metrics(values) for name, values in ranks.items()}
