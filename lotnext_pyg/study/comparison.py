"""Any models, on one split, over several seeds."""

import hashlib
import inspect
import json
import os
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl
from safetensors.torch import load_file

from lotnext_pyg.errors import InputError
from lotnext_pyg.evaluation.breakdown import TOP, Predictions, breakdown
from lotnext_pyg.files import write_file
from lotnext_pyg.io.sources import Source
from lotnext_pyg.models import Model, model_name
from lotnext_pyg.models.base import note_ignored_time
from lotnext_pyg.predictor import NextPOI
from lotnext_pyg.predictor.fitting import Experiment
from lotnext_pyg.predictor.prepared import Prepared, prepare
from lotnext_pyg.predictor.run_files import HISTORY
from lotnext_pyg.predictor.run_folder import RunFolder
from lotnext_pyg.report.comparison import Comparison, write_comparison
from lotnext_pyg.study.answers import score_answers
from lotnext_pyg.study.folder import claim
from lotnext_pyg.study.questions import Exam
from lotnext_pyg.training.checkpoints import tensor_bytes

Contender = str | type[Model] | NextPOI
_LIBRARIES = ("lotnext_pyg", "torch", "builtins")


def compare(
    checkins: Source | Prepared,
    out: str | os.PathLike[str],
    models: Contender | Iterable[Contender] | Mapping[str, Contender] = (),
    *,
    answers: Mapping[str, Source] | None = None,
    seeds: int = 3,
    against: str = "markov",
    epochs: int | None = None,
    refit: bool = True,
    with_time: bool = False,
    limited_history: bool = False,
    keep_histories: bool = False,
    progress: bool = False,
    **splitting: Any,
) -> Comparison:
    """Train and test each model with each seed. Called again, it goes on where it stopped.

    Args:
        checkins: Anything that ``read_checkins`` takes, or what ``prepare`` returned.
        out: A folder for the runs, and for ``comparison.md``, ``.csv`` and ``.tex``.
        models: Names, classes, or ``NextPOI`` objects with settings; or a mapping from labels to those.
            ``markov`` is always added.
        answers: By label, files or tables of outside answers to what ``export_questions`` wrote.
        seeds: The runs of each model.
        against: The label that paired differences are taken from.
        epochs: By default, validation chooses.
        refit: Take in the validation part too, once it has served.
        with_time: Tell the models each target's time.
        limited_history: Under ``trajectory``, a step reads only its user's fitted check-ins and its own trip.
        keep_histories: Save each run with its check-ins, so that it can predict with no more input.
        progress: Report each run and epoch on standard error.
        splitting: ``protocol``, ``validation``, ``test`` and the filters, as for ``NextPOI.fit``.
    """
    contenders = _labelled(models)
    answers = {} if answers is None else answers
    if not isinstance(answers, Mapping):
        raise InputError('answers takes a label for each file or table, as in {"mine": "answers.jsonl"}')
    labels = [*contenders, *answers]
    if shared := contenders.keys() & answers.keys():
        raise InputError(f"{shared.pop()} names both a model and outside answers. Choose another label")
    if against not in labels:
        raise InputError(f"Cannot compare against {against!r}: choose from {', '.join(labels)}")
    if seeds < 1:
        raise InputError(f"seeds must be at least 1, not {seeds}")
    data = prepare(checkins, **splitting)
    exam = Exam(data=data, refit=refit, with_time=with_time, limited_history=limited_history)
    # Before any training, so that a fault in a file is found at once.
    outside = {label: score_answers(exam, source, label) for label, source in answers.items()}
    of_data = {name: exam.identity[name] for name in ("protocol", "data_hash", "ids_hash")}
    claim(Path(out), {"study": "compare"} | of_data)

    runs: dict[str, list[Path]] = {label: [] for label in contenders}
    found: dict[str, list[Predictions]] = {label: [] for label in contenders}
    for seed in range(seeds):
        for label, model in contenders.items():
            experiment = Experiment(
                data,
                model.kind,
                model.settings,
                model.device,
                seed=seed,
                epochs=epochs,
                refit=refit,
                with_time=with_time,
                limited_history=limited_history,
                top=TOP,
            )
            folder = Path(out, "runs", _folder_name(experiment), f"seed-{seed}")
            if progress:
                print(f"{label}, seed {seed}: {folder}", file=sys.stderr)
            runs[label].append(folder)
            found[label].append(_predictions(experiment, folder, keep_histories, progress))
    found |= {label: [predictions] for label, (predictions, _) in outside.items()}

    stage = exam.stage
    visits = stage.fitted.visits(stage.history.num_pois)
    rows = breakdown(found, against, stage.history, stage.steps, visits, stage.num_pois)
    comparison = Comparison(
        table=pl.DataFrame(rows, infer_schema_length=None),
        against=against,
        runs=runs,
        data=data,
        refit=refit,
        with_time=with_time,
        limited_history=limited_history,
        answers={label: counts for label, (_, counts) in outside.items()},
    )
    write_comparison(comparison, out)
    return comparison


def _labelled(models: Contender | Iterable[Contender] | Mapping[str, Contender]) -> dict[str, NextPOI]:
    if isinstance(models, str | type | NextPOI):
        models = [models]
    given = list(models.values() if isinstance(models, Mapping) else models)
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
    work += _own_source(experiment.kind)
    parts = [re.sub(r"[^\w-]", "-", name)[-60:], hashlib.sha256(work.encode()).hexdigest()[:8]]
    if experiment.with_time:
        parts.append("with-time")
    if experiment.limited_history:
        parts.append("limited-history")
    return "-".join(parts)


def _own_source(kind: type[Model]) -> str:
    """The code of a model from outside the package, so that it is trained again once it has been edited."""
    own = [base for base in kind.__mro__ if base.__module__.partition(".")[0] not in _LIBRARIES]
    sources = []
    for code in (code for base in own for code in (base, *vars(base).values())):
        with suppress(OSError, TypeError):  # a notebook has the source of methods, but not of classes
            sources.append(inspect.getsource(code))
    return "".join(sources)


def _predictions(experiment: Experiment, folder: Path, history: bool, progress: bool) -> Predictions:
    """The test ranks of the run in this folder, which is trained if it is not there yet."""
    path = folder.with_suffix(".safetensors")
    has_history = (folder / HISTORY).exists()
    if not (path.exists() and folder.exists()) or (history and not has_history):
        path.unlink(missing_ok=True)
        # A run without its history cannot be scored again.
        resume = has_history or RunFolder(folder).checkpoint.exists()
        outcome = experiment.run(folder, resume=resume, progress=progress, history=history)
        if experiment.with_time:
            note_ignored_time(outcome.run.model)
        results = outcome.test.results
        write_file(path, tensor_bytes({"ranks": results.ranks, "best": results.best}), private=True)
    return Predictions(**load_file(path))
