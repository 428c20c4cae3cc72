"""A run as one HTML page, which loads nothing and runs no script."""

import base64
import io
import os
from dataclasses import replace
from typing import Any

import jinja2
import polars as pl
import torch
from matplotlib.figure import Figure

from lotnext_pyg.errors import InputError
from lotnext_pyg.evaluation import TAIL_THRESHOLD
from lotnext_pyg.evaluation.breakdown import TOP, Predictions, breakdown
from lotnext_pyg.evaluation.calibration import calibration
from lotnext_pyg.evaluation.ranks import StepResults
from lotnext_pyg.files import write_file
from lotnext_pyg.models import LoTNext, Model, model_name
from lotnext_pyg.models.baselines.counting import Markov, Personal, Popular
from lotnext_pyg.nn import LongTailDenoiseConv
from lotnext_pyg.predictor import NextPOI
from lotnext_pyg.predictor.evaluating import held_out
from lotnext_pyg.predictor.run_state import Run, known_numbers
from lotnext_pyg.report import figures
from lotnext_pyg.report.comparison import comparison_tables
from lotnext_pyg.report.tables import conditions_in_words

_TRAJECTORY_LENGTH = 30


def write_report(predictor: NextPOI, path: str | os.PathLike[str], *, user: Any = None) -> None:
    """Write one HTML page about a run. Unless ``user`` is given, it has no id and no one's location.

    Args:
        predictor: A fitted or loaded model.
        path: The file to write.
        user: Add a map of this user's latest check-ins and suggestions.
    """
    run = predictor.run
    trajectory = None if user is None else _trajectory(predictor, user)
    visits = run.visits[run.visits > 0]
    curve = run.metrics["curve"]
    tail = visits < TAIL_THRESHOLD
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters["shown"] = format
    page = templates.get_template("page.html").render(
        metrics=run.metrics,
        conditions=conditions_in_words(
            run.metrics.get("with_time", False), run.metrics.get("limited_history", False)
        ),
        settings=run.model.settings.to_json(),
        tail={
            "pois": tail.double().mean(),
            "checkins": visits[tail].sum() / visits.sum(),
            "under": TAIL_THRESHOLD,
        },
        long_tail=_image(figures.long_tail(visits.numpy())),
        curves=curve and _image(figures.learning_curves(curve, run.metrics["epochs"])),
        accuracy=_accuracy(run),
        pruning=_pruning(run),
        trajectory=trajectory,
    )
    write_file(path, page, private=user is not None)


def _image(figure: Figure) -> str:
    figure.savefig(
        buffer := io.BytesIO(), format="svg", dpi=150, bbox_inches="tight", metadata={"Date": None}
    )
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def _accuracy(run: Run) -> dict[str, Any] | None:
    test = held_out(run, limited_history=run.metrics.get("limited_history", False))
    if len(steps := test.steps) == 0:
        return None
    with_time = run.metrics.get("with_time", False)
    name = run.metrics["model"]

    def results(model: Model, told: bool) -> StepResults:
        return replace(test, run=replace(run, model=model), with_time=told, top=TOP).results

    own = {told: results(run.model, told) for told in sorted({False, with_time, run.model.uses_time})}
    baselines = {model_name(kind): run.counting(kind).to(run.device) for kind in (Markov, Personal, Popular)}
    each = {name: own[with_time]} | {
        other: results(model, with_time) for other, model in baselines.items() if other != name
    }
    found = {label: [Predictions(one.ranks, one.best)] for label, one in each.items()}
    target = run.history.poi[steps + 1]
    bands = {
        "told the time" if told else "not told the time": calibration(
            one.best_probability[:, 0], one.best[:, 0] == target
        )
        for told, one in own.items()
    }
    rows = breakdown(found, "markov", run.history, steps, run.visits, run.model.num_pois)
    table = pl.DataFrame(rows, infer_schema_length=None)
    return {
        "image": _image(figures.accuracy_by_frequency(table)),
        "calibration": _image(figures.calibration(bands)),
        "tables": list(comparison_tables(table, "markov").items()),
        "mrr": table.filter(model=run.metrics["model"], group="all", metric="mrr").row(0, named=True),
    }


@torch.no_grad()
def _pruning(run: Run) -> dict[str, Any] | None:
    model = run.model
    if not (isinstance(model, LoTNext) and isinstance(model.visit_conv, LongTailDenoiseConv)):
        return None
    if not (model.settings.denoise and len(model.visit_count)):
        return None
    nodes = model.user_embedding.weight, model.poi_embedding.weight
    score, keep = (values.cpu().numpy() for values in model.visit_conv.edge_scores(nodes, model.visit_index))
    visits = run.visits[model.visit_index[1].cpu()].numpy()
    threshold = model.settings.threshold
    return {
        "image": _image(figures.pruning(score, keep, visits, threshold)),
        "edges": len(keep),
        "pruned": int((~keep).sum()),
        "rescued": int((keep & (score < threshold)).sum()),
    }


def _trajectory(predictor: NextPOI, user: Any) -> dict[str, Any]:
    run = predictor.run
    rows = run.rows_of(known_numbers([user], run.ids.users)[0])
    if len(rows) == 0:
        raise InputError(f"The run holds no check-in of the user {user!r}")
    explains = type(run.model).explain is not Model.explain
    suggested = predictor.predict(users=[user], explain=explains)
    described = [name for name in ("name", "category") if name in suggested]
    trajectory = run.located(run.history[rows]).position
    image = None
    if len(trajectory := trajectory[trajectory[:, 0].isfinite()][-_TRAJECTORY_LENGTH:]):
        positions = suggested.select("lat", "lon").to_numpy()
        image = _image(figures.trajectory_maps(run.positions.numpy(), trajectory.numpy(), positions))
    return {
        "user": user,
        "checkins": len(rows),
        "shown": len(trajectory),
        "image": image,
        "suggested": suggested.to_dicts(),
        "explains": explains,
        "described": [] if explains else described,  # the evidence begins with them
    }
