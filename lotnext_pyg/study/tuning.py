"""A search for settings, on the validation part alone."""

import json
import os
import sys
from pathlib import Path
from typing import Any

import polars as pl

from lotnext_pyg.errors import InputError, NotFiniteError, needs_extra
from lotnext_pyg.evaluation import evaluate
from lotnext_pyg.files import write_file
from lotnext_pyg.io.sources import Source
from lotnext_pyg.io.writer import write_table
from lotnext_pyg.models import Model, model_class, model_name
from lotnext_pyg.models.registry import settings_for
from lotnext_pyg.models.settings import as_json
from lotnext_pyg.predictor.prepared import Prepared, prepare
from lotnext_pyg.study.folder import claim
from lotnext_pyg.training import choose_device, fit


def tune(
    checkins: Source | Prepared,
    out: str | os.PathLike[str],
    model: str | type[Model] = "tailrank",
    *,
    trials: int = 20,
    fixed: dict[str, Any] | None = None,
    seed: int = 0,
    device: str = "auto",
    progress: bool = False,
    **splitting: Any,
) -> dict[str, Any]:
    """Search the model's ``choices`` with Optuna, and return the settings with the best validation MRR.

    The first trial is the defaults. Called again, it goes on until there are ``trials`` in all.

    Args:
        checkins: Anything that ``read_checkins`` takes, or what ``prepare`` returned.
        out: A folder for ``best.toml``, ``trials.csv``, and Optuna's own journal of the search.
        model: A model's name, ``package.module:Class``, or the class.
        trials: How many settings to try, in all.
        fixed: Settings that are not searched.
        seed: Of the search, and of each trial's training.
        device: Where to train.
        progress: Report each trial on standard error.
        splitting: ``protocol``, ``validation``, ``test`` and the filters, as for ``NextPOI.fit``.
    """
    with needs_extra("tune"):
        import optuna
        from optuna.storages.journal import JournalFileBackend

    kind = model_class(model)
    fixed = fixed or {}
    on = choose_device(device)
    out = Path(out)
    defaults = settings_for(kind, fixed).to_json()
    choices = {
        name: _distinct([defaults[name], *map(as_json, values)])
        for name, values in kind.settings_class.choices.items()
        if name not in fixed
    }
    if not choices or trials < 1:
        raise InputError("Nothing to search: every setting that has choices is fixed, or trials is under 1")
    split = prepare(checkins, **splitting).split
    if len(split.validation.steps) == 0:
        raise InputError("The validation part has no step to score")
    identity = {
        "study": "tune",
        "model": model_name(kind),
        "seed": seed,
        "choices": choices,
        "settings": defaults,
    }
    claim(out, identity | {"protocol": split.protocol, "data_hash": split.digest})

    def score(settings: dict[str, Any]) -> float:
        try:
            result = fit(
                kind, kind.settings_class.of(fixed | settings), split, device=on, seed=seed, refit=False
            )
            return evaluate(result.model, result.stage.to(on))["mrr"]
        except NotFiniteError:
            return 0.0

    # Optuna takes only scalars, so each value goes by its spelling in TOML.
    spelled = {name: {_as_toml(value): value for value in values} for name, values in choices.items()}

    def objective(trial: optuna.Trial) -> float:
        settings = {
            name: values[trial.suggest_categorical(name, [*values])] for name, values in spelled.items()
        }
        known = [past["mrr"] for past in done if past["settings"] == settings]
        mrr = known[0] if known else score(settings)
        if progress:
            print(f"Trial {len(done) + 1}: validation MRR {mrr:.4f} with {settings}", file=sys.stderr)
        return mrr

    done: list[dict[str, Any]] = []
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    journal = out / "optuna.log"
    if journal.exists():  # a full disk may have cut the last line, which Optuna would then write on
        os.truncate(journal, journal.read_bytes().rfind(b"\n") + 1)
    storage = optuna.storages.JournalStorage(JournalFileBackend(str(journal)))
    study = optuna.create_study(study_name="tune", storage=storage, direction="maximize", load_if_exists=True)
    while True:
        done = [
            {"settings": {name: spelled[name][text] for name, text in past.params.items()}, "mrr": past.value}
            for past in study.get_trials(states=[optuna.trial.TrialState.COMPLETE])
        ]
        if len(done) >= trials:
            break
        if not done:
            study.enqueue_trial({name: next(iter(values)) for name, values in spelled.items()})
        # Seeded by the count of trials, so that a search that was stopped proposes what a whole one would.
        study.sampler = optuna.samplers.TPESampler(
            seed=(seed + len(done)) % 2**32, n_startup_trials=6, constant_liar=False
        )
        study.optimize(objective, n_trials=1)

    best: dict[str, Any] = max(done, key=lambda trial: trial["mrr"])
    chosen = kind.settings_class.of(fixed | best["settings"])
    found = {name: getattr(chosen, name) for name in fixed | best["settings"]}
    lines = [f"{name} = {_as_toml(as_json(value))}" for name, value in found.items()]
    heading = f"# Validation MRR {best['mrr']:.4f}; the defaults have {done[0]['mrr']:.4f}"
    write_file(out / "best.toml", "\n".join([heading, f"model = {json.dumps(model_name(kind))}", *lines, ""]))
    columns = {name: _column([trial["settings"][name] for trial in done]) for name in choices}
    write_table(
        pl.DataFrame({"validation_mrr": [trial["mrr"] for trial in done]} | columns), out / "trials.csv"
    )
    return found


def _distinct(values: list[Any]) -> list[Any]:
    return [value for position, value in enumerate(values) if values.index(value) == position]


def _column(values: list[Any]) -> pl.Series:
    """Numbers or text as they are, and anything else as ``--set`` takes it."""
    kinds = set(map(type, values))
    if kinds <= {int, float} or kinds == {str}:
        return pl.Series(values, strict=False)
    return pl.Series([_as_toml(value) for value in values])


def _as_toml(value: Any) -> str:
    """A JSON value as TOML, which has no null: settings read the text ``None`` as one."""
    if isinstance(value, list):
        return f"[{', '.join(map(_as_toml, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_as_toml(key)} = {_as_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps("None" if value is None else value, ensure_ascii=False)
