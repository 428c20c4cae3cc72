"""A run as the bytes of its files, and back (``docs/runs.md``)."""

import io
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import polars as pl
import torch
from polars.io.plugins import register_io_source
from safetensors.torch import load

from lotnext_pyg.errors import InputError
from lotnext_pyg.io.conventions import TimeConvention
from lotnext_pyg.io.encoding import Ids, as_tensor, decode, encode
from lotnext_pyg.io.options import ReadingOptions
from lotnext_pyg.io.scatter import is_own_label
from lotnext_pyg.io.writer import table_bytes
from lotnext_pyg.models import MODELS, Model, build_model, model_class, model_name
from lotnext_pyg.models.state import observed_state, restore
from lotnext_pyg.predictor.personal_pois import find_personal
from lotnext_pyg.predictor.run_state import Run, RunPart
from lotnext_pyg.predictor.venues import SCHEMA, padded
from lotnext_pyg.training.checkpoints import tensor_bytes

FORMAT_VERSION = 2
CONFIG = "model/config.json"
WEIGHTS = "model/weights.safetensors"
OBSERVED = "model/observed.safetensors"
METRICS = "metrics.json"
USERS = "model/users.parquet"
CATALOGUE = "model/catalogue.parquet"
CATEGORIES = "model/categories.parquet"
HISTORY = "history/checkins.parquet"
REQUIRED = (CONFIG, WEIGHTS, METRICS, USERS, CATALOGUE, CATEGORIES)
PRIVATE = (OBSERVED, HISTORY)  # a run of format 1 has its observed data among the weights
_PIECE_ROWS = 1 << 16
_PARTS = pl.Enum([part.name.lower() for part in RunPart])


def run_to_files(run: Run) -> dict[str, bytes]:
    """Each file's name and content."""
    config = {
        "format_version": FORMAT_VERSION,
        "model": model_name(type(run.model)),
        "model_version": run.model.version,
        "num_users": run.model.num_users,
        "num_pois": run.model.num_pois,
        "num_categories": run.model.num_categories,
        "settings": run.model.settings.to_json(),
        "times": asdict(run.times),
        "reading": asdict(run.reading),
        "fitted_until": run.fitted_until,
        "whole_history": run.whole,
        "keeps_history": run.keeps_history,
    }
    lat, lon = (pl.Series(degrees, nan_to_null=True) for degrees in run.positions.T.contiguous().numpy())
    tables = {
        USERS: run.ids.users.to_frame(),
        CATALOGUE: run.ids.pois.to_frame()
        .with_columns(lat=lat, lon=lon, visits=run.visits.numpy(), personal=run.personal.numpy())
        .hstack(run.venues),
        CATEGORIES: run.ids.categories.to_frame(),
    }
    files = {name: table_bytes(table, "parquet") for name, table in tables.items()}
    if len(run.history):
        files[HISTORY] = _history_bytes(run)
    return files | {
        CONFIG: _json(config),
        WEIGHTS: tensor_bytes(run.model.state_dict()),
        OBSERVED: tensor_bytes(observed_state(run.model)),
        METRICS: _json(run.metrics),
    }


def _history_bytes(run: Run) -> bytes:
    """Written in pieces, as the whole table would be a long run's peak of memory."""

    def piece(start: int, size: int = _PIECE_ROWS) -> pl.DataFrame:
        rows = slice(start, start + size)
        part = _PARTS.categories.cast(_PARTS).gather(run.part[rows].numpy())
        return decode(run.history[rows], run.ids, run.times.zone).with_columns(part=part)

    schema = piece(0, 1).schema
    buffer = io.BytesIO()
    pieces = (piece(start) for start in range(0, len(run.history), _PIECE_ROWS))
    register_io_source(lambda *_: pieces, schema=schema).sink_parquet(buffer)
    return buffer.getvalue()


def _json(value: Any) -> bytes:
    return json.dumps(value, indent=2).encode()


def read_config(files: dict[str, bytes], folder: Path) -> dict[str, Any]:
    """``config.json``, if this release can read the run."""
    config = json.loads(files[CONFIG])
    if config["format_version"] > FORMAT_VERSION:
        raise InputError(f"{folder} was saved by a later version of lotnext-pyg. Upgrade to open it")
    return config


def run_from_files(
    files: dict[str, bytes], folder: Path, device: torch.device, model: str | type[Model] | None
) -> Run:
    """``model`` is the caller's word for the class, without which no outside code is imported."""
    config = read_config(files, folder)
    users, catalogue, categories = (
        pl.read_parquet(io.BytesIO(files[name])) for name in (USERS, CATALOGUE, CATEGORIES)
    )
    ids = Ids(users["user"], catalogue["poi"], categories["category"])
    if HISTORY in files:
        table = pl.read_parquet(io.BytesIO(files[HISTORY]))
    else:
        types = {"user": ids.users.dtype, "time": pl.Datetime("us"), "part": _PARTS}
        table = pl.DataFrame(schema=dict(catalogue.select("poi", "lat", "lon").schema) | types)
    history, rows = encode(table, ids)
    positions = torch.stack([as_tensor(catalogue[name]) for name in ("lat", "lon")], dim=1)
    if "personal" in catalogue:
        personal = as_tensor(catalogue["personal"])
    elif HISTORY in files:  # format 1 did not record them
        personal = find_personal(history, ids.pois, positions)
    else:
        personal = as_tensor(catalogue.select(is_own_label(pl.col("poi"))).to_series())
    first_time = float(history.time.min()) if len(history) else config["fitted_until"]
    return Run(
        model=_model(files, config, folder, model).to(device).eval(),
        device=device,
        ids=ids,
        positions=positions.masked_fill(personal[:, None], torch.nan),
        personal=personal,
        visits=as_tensor(catalogue["visits"]),
        venues=catalogue.select(*SCHEMA) if "listed" in catalogue else padded(None, len(catalogue)),
        history=history,
        part=as_tensor(table["part"].to_physical().cast(pl.UInt8))[rows],
        whole=config["whole_history"],
        fitted_until=config["fitted_until"],
        times=TimeConvention(**config["times"]).spanning(first_time, config["fitted_until"]),
        reading=ReadingOptions(**config.get("reading", {})),
        metrics=json.loads(files[METRICS]),
        keeps_history=config.get("keeps_history", HISTORY in files),
    )


def _model(
    files: dict[str, bytes], config: dict[str, Any], folder: Path, named: str | type[Model] | None
) -> Model:
    name = config["model"]
    if named is None and name not in MODELS:
        raise InputError(
            f"{folder} holds the model {name!r}, which is not part of lotnext-pyg. If you trust that code, "
            "name it: --model MODULE:CLASS, or NextPOI.load(path, model=CLASS)"
        )
    kind = model_class(named or name)
    if config["model_version"] != kind.version:
        raise InputError(f"{folder} holds version {config['model_version']} of {name}, not {kind.version}")
    earlier = {"pretrained": False} if hasattr(kind.settings_class, "pretrained") else {}  # for format 1
    settings = kind.settings_class.of(earlier | config["settings"])
    with torch.random.fork_rng([]):
        model = build_model(
            kind, config["num_users"], config["num_pois"], settings, config.get("num_categories", 1)
        )
    try:
        restore(model, load(files[WEIGHTS]), load(files[OBSERVED]) if OBSERVED in files else {})
    except (RuntimeError, AttributeError) as error:
        raise InputError(
            f"The weights in {folder} do not fit {model_name(kind)} as it is now: {error}"
        ) from None
    return model
