"""Model names."""

import sys
from dataclasses import fields
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from lotnext_pyg.errors import InputError
from lotnext_pyg.models.base import Model
from lotnext_pyg.models.settings import Settings

MODELS = {
    "lotnext": "lotnext_pyg.models.lotnext:LoTNext",
    "tailrank": "lotnext_pyg.models.tailrank.model:TailRank",
    "popular": "lotnext_pyg.models.baselines.counting:Popular",
    "personal": "lotnext_pyg.models.baselines.counting:Personal",
    "markov": "lotnext_pyg.models.baselines.counting:Markov",
    "st-rnn": "lotnext_pyg.models.baselines.st_rnn:STRNN",
    "deepmove": "lotnext_pyg.models.baselines.deepmove:DeepMove",
    "lbsn2vec": "lotnext_pyg.models.baselines.lbsn2vec:LBSN2Vec",
    "lightgcn": "lotnext_pyg.models.baselines.lightgcn:LightGCN",
    "lstpm": "lotnext_pyg.models.baselines.lstpm:LSTPM",
    "flashback": "lotnext_pyg.models.baselines.flashback:Flashback",
    "stan": "lotnext_pyg.models.baselines.stan:STAN",
    "getnext": "lotnext_pyg.models.baselines.getnext:GETNext",
    "graph-flashback": "lotnext_pyg.models.baselines.graph_flashback:GraphFlashback",
    "snpm": "lotnext_pyg.models.baselines.snpm:SNPM",
    "sasrec": "lotnext_pyg.models.baselines.sasrec:SASRec",
}


def model_class(name: str | type[Model]) -> type[Model]:
    """The class for a built-in name, or for ``package.module:Class``.

    Args:
        name: That name, or the class itself.
    """
    found = name
    if isinstance(name, str):
        if name not in MODELS and ":" not in name:
            raise InputError(
                f"Unknown model {name!r}: choose from {', '.join(MODELS)}, or package.module:Class"
            )
        if name not in MODELS and str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))  # for a user's own model; last, so that it hides no library
        try:
            found = resolve_name(MODELS.get(name, name))
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(
                f"Cannot import the model {name!r}: {error}. Is its folder on PYTHONPATH?"
            ) from error
    if not (isinstance(found, type) and issubclass(found, Model)):
        raise InputError(f"{name!r} is not a subclass of lotnext_pyg.models.Model")
    return found


def model_name(kind: type[Model]) -> str:
    """A built-in model's name, or else ``package.module:Class``."""
    path = f"{kind.__module__}:{kind.__qualname__}"
    return next((name for name, known in MODELS.items() if known == path), path)


def settings_for(kind: type[Model], values: dict[str, Any]) -> Settings:
    """The model's settings. Those that only LoTNext has get a message that says so."""
    strays = values.keys() - {field.name for field in fields(kind.settings_class)}
    if strays and model_name(kind) == "tailrank":
        of_lotnext = {field.name for field in fields(model_class("lotnext").settings_class)}
        if strays <= of_lotnext:
            raise InputError(
                f"{min(strays)} is a setting of LoTNext, and the default model is tailrank. "
                'Add --model lotnext, or use NextPOI("lotnext")'
            )
    return kind.settings_class.of(values)
