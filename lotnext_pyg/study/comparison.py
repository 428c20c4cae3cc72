"""Any models, on one split, over several seeds."""

import hashlib
import json
import os
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
from safetensors.torch import load_file
from torch import Tensor

from lotnext_pyg.errors import InputError
from lotnext_pyg.evaluation.breakdown import TOP, Predictions, breakdown
from lotnext_pyg.evaluation.ranks import predict_steps
from lotnext_pyg.files import write_file
from lotnext_pyg.io.sources import Source
from lotnext_pyg.models import Model, model_name
from lotnext_pyg.models.base import note_ignored_time
from lotnext_pyg.predictor import NextPOI
from lotnext_pyg.predictor.experiment import Experiment
from lotnext_pyg.predictor.folder import RunFolder
from lotnext_pyg.predictor.prepared import Prepared, prepare
from lotnext_pyg.predictor.run_files import HISTORY
from lotnext_pyg.study.folder import claim
from lotnext_pyg.training.checkpoints import tensor_bytes

Contender = str | type[Model] | NextPOI


@dataclass(frozen=True)
class Comparison:
    table: pl.DataFrame  # one row for each model, group and metric
    against: str
    runs: dict[str, list[Path]]  # each model's saved runs, by seed
    data: Prepared
    with_time: bool = False


def compare(
    checkins: Source | Prepared,
    out: str | os.PathLike[str],
    models: Iterable[Contender] | Mapping[str, Contender],
    *,
    seeds: int = 3,
    against: str = "markov",
    epochs: int | None = None,
    refit: bool = True,
    with_time: bool = False,
    keep_histories: bool = False,
    progress: bool = False,
    **splitting: Any,
) -> Comparison:
    """Train and test each model with each seed. Called again, it goes on where it stopped.

    Args:
        checkins: Anything that ``read_checkins`` takes.
        out: A folder for the runs.
        models: Names, classes, or ``NextPOI`` objects with settings; or a mapping from labels to those.
            ``markov`` is always added.
        against: The label that paired differences are taken from.
        with_time: Tell the models each target's time.
        keep_histories: Save each run with its check-ins, so that it can predict with no more input.
        splitting: ``protocol``, ``validation``, ``test`` and the filters, as for ``NextPOI.fit``.
    """
    contenders = _labelled(models)
    if against not in contenders:
        raise InputError(f"Cannot compare against {against!r}: choose from {', '.join(contenders)}")
    if seeds < 1:
        raise InputError(f"seeds must be at least 1, not {seeds}")
    data = prepare(checkins, **splitting)
    stage = data.split.test
    if len(stage.steps) == 0:
        raise InputError(f"Nothing to compare on: under the protocol {data.split.protocol} no step is tested")
    claim(
        Path(out),
        {
            "study": "compare",
            "protocol": data.split.protocol,
            "data_hash": data.split.digest,
            "ids_hash": data.ids.digest,
        },
    )

    runs: dict[str, list[Path]] = {label: [] for label in contenders}
    found: dict[str, list[Predictions]] = {label: [] for label in contenders}
    for seed in range(seeds):
        for label, model in contenders.items():
            experiment = Experiment(
                data, model.kind, model.settings, model.device, seed, epochs, refit, with_time
            )
            runs[label].append(Path(out, "runs", _folder_name(experiment), f"seed-{seed}"))
            if progress:
                print(f"{label}, seed {seed}: {runs[label][-1]}", file=sys.stderr)
            found[label].append(
                _predictions(experiment, stage.steps, runs[label][-1], keep_histories, progress)
            )
    visits = stage.fitted.visits(stage.history.num_pois)
    rows = breakdown(found, against, stage.history, stage.steps, visits, stage.num_pois)
    return Comparison(pl.DataFrame(rows, infer_schema_length=None), against, runs, data, with_time)


def _labelled(models: Iterable[Contender] | Mapping[str, Contender]) -> dict[str, NextPOI]:
    given = list(
        models.values() if isinstance(models, Mapping) else [models] if isinstance(models, str) else models
    )
    predictors = [model if isinstance(model, NextPOI) else NextPOI(model) for model in given]
    labels = list(models) if isinstance(models, Mapping) else [model_name(model.kind) for model in predictors]
    if repeated := [label for label in labels if labels.count(label) > 1]:
        raise InputError(f"{repeated[0]} is given twice. In Python, a mapping gives each its own label")
    contenders = dict(zip(labels, predictors, strict=True))
    return contenders if "markov" in contenders else contenders | {"markov": NextPOI("markov")}


def _folder_name(experiment: Experiment) -> str:
    """The same for the same work, whatever its label."""
    name = model_name(experiment.kind)
    work = json.dumps(
        [name, experiment.kind.version, experiment.settings.to_json(), experiment.epochs, experiment.refit]
    )
    return (
        re.sub(r"[^\w-]", "-", name)[-60:]
        + "-"
        + hashlib.sha256(work.encode()).hexdigest()[:8]
        + ("-with-time" if experiment.with_time else "")
    )


def _predictions(
    experiment: Experiment, steps: Tensor, folder: Path, history: bool, progress: bool
) -> Predictions:
    path = folder.with_suffix(".safetensors")
    has_history = (folder / HISTORY).exists()
    if not (path.exists() and folder.exists()) or (history and not has_history):
        path.unlink(missing_ok=True)
        # A run without its history cannot be scored again.
        resume = has_history or RunFolder(folder).checkpoint.exists()
        run, _ = experiment.run_in(folder, resume=resume, progress=progress, history=history)
        if experiment.with_time:
            note_ignored_time(run.model)
        ranks, _, best, _ = predict_steps(
            run.model, run.on_device, steps.to(run.device), TOP, experiment.with_time
        )
        write_file(path, tensor_bytes({"ranks": ranks, "best": best}), private=True)
    return Predictions(**load_file(path))
