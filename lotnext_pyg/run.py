"""A trained model with all that prediction needs, and its folder on disk (``docs/runs.md``)."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import polars as pl
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from lotnext_pyg.errors import InputError
from lotnext_pyg.files import replacing
from lotnext_pyg.io.encoding import Ids
from lotnext_pyg.models import Model, model_class, model_name

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Run:
    model: Model
    users: pl.Series  # the ids of the model's users
    catalogue: pl.DataFrame  # poi, lat, lon: the POIs that the model ranks
    history: pl.DataFrame  # the checked table, and each row's `part` of the split
    metrics: dict[str, Any]

    @property
    def ids(self) -> Ids:
        return Ids(self.users, self.catalogue["poi"])


def require_free(path: str | os.PathLike[str]) -> None:
    path = Path(path)
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise InputError(f"{path} already exists. Choose a new folder for the run")


def save_run(run: Run, path: str | os.PathLike[str]) -> None:
    require_free(path)
    config = {
        "format_version": FORMAT_VERSION,
        "model": model_name(type(run.model)),
        "model_version": run.model.version,
        "settings": asdict(run.model.settings),
        "local_time": "utc_offset" in run.history,
    }
    with replacing(Path(path).resolve()) as folder:
        (folder / "model").mkdir(parents=True)
        (folder / "history").mkdir()
        (folder / "model/config.json").write_text(json.dumps(config, indent=2))
        # Copied, as safetensors refuses tied weights.
        state = {name: value.cpu().contiguous().clone() for name, value in run.model.state_dict().items()}
        save_file(state, folder / "model/weights.safetensors")
        run.users.to_frame().write_parquet(folder / "model/users.parquet")
        run.catalogue.write_parquet(folder / "model/catalogue.parquet")
        run.history.write_parquet(folder / "history/checkins.parquet")
        (folder / "metrics.json").write_text(json.dumps(run.metrics, indent=2))


def load_run(path: str | os.PathLike[str]) -> Run:
    folder = Path(path)
    if not (folder / "model/config.json").is_file():
        raise InputError(f"{folder} is not a saved run: it has no model/config.json")
    try:
        config = json.loads((folder / "model/config.json").read_text())
        kind = model_class(config["model"])
        if config["format_version"] > FORMAT_VERSION or config["model_version"] != kind.version:
            raise InputError(f"{folder} was saved by another version of lotnext-pyg or of its model")
        users, catalogue, history = (
            pl.read_parquet(folder / f"{name}.parquet", glob=False)
            for name in ("model/users", "model/catalogue", "history/checkins")
        )
        model = kind(len(users), len(catalogue), kind.settings_class.of(config["settings"]))
        model.restore(load_file(folder / "model/weights.safetensors"))
        metrics = json.loads((folder / "metrics.json").read_text())
    except (
        OSError,
        KeyError,
        RuntimeError,
        json.JSONDecodeError,
        SafetensorError,
        pl.exceptions.PolarsError,
    ) as error:
        raise InputError(f"The run in {folder} is damaged: {error}") from error
    return Run(model.eval(), users["user"], catalogue, history, metrics)
