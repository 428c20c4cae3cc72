"""A run on disk (``docs/runs.md``)."""

import hashlib
import io
import json
import os
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

import polars as pl
import torch
from polars.io.plugins import register_io_source
from safetensors.torch import load

from lotnext_pyg.errors import InputError
from lotnext_pyg.files import replacing
from lotnext_pyg.io.conventions import TimeConvention
from lotnext_pyg.io.encoding import Ids, as_tensor, decode, encode
from lotnext_pyg.io.writer import table_bytes
from lotnext_pyg.models import build_model, model_class, model_name
from lotnext_pyg.predictor.run import PARTS, Run
from lotnext_pyg.training.checkpoints import CHECKPOINT, tensor_bytes

FORMAT_VERSION = 1
CHECKSUMS, CONFIG, HISTORY = "checksums.json", "model/config.json", "history/checkins.parquet"
_WEIGHTS, _METRICS = "model/weights.safetensors", "metrics.json"
_USERS, _CATALOGUE, _CATEGORIES = (f"model/{name}.parquet" for name in ("users", "catalogue", "categories"))
_PIECE_ROWS = 1 << 16
_OURS = {CHECKSUMS, _METRICS, "model", "history", "checkpoints", "report.html"}


def is_run(folder: Path) -> bool:
    return (folder / CONFIG).is_file() and (folder / _WEIGHTS).is_file()


def require_free(path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Only a run, finished or not, is ever replaced."""
    folder = Path(path)
    started = (folder / CHECKPOINT).exists()
    if started or is_run(folder):
        if not overwrite:
            advice = "go on with --resume" if started else "choose a new folder"
            raise InputError(
                f"{folder} already exists, and holds a run. Replace it with --overwrite, or {advice}"
            )
    elif folder.exists():
        # A run killed in its first epoch may have left scratch files.
        held = folder.is_dir() and {*folder.glob("*"), *folder.glob("checkpoints/[!.]*")} - {
            folder / "checkpoints"
        }
        if held or not folder.is_dir():
            raise InputError(f"{folder} already exists, and is not a run. Choose a new folder")


def save_run(run: Run, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    require_free(path, overwrite)
    files = _files(run)
    files[CHECKSUMS] = _json({name: hashlib.sha256(content).hexdigest() for name, content in files.items()})
    with replacing(path) as folder:
        if Path(path).is_dir():  # the user's own files stay
            shutil.copytree(path, folder, True, lambda parent, _: _OURS if parent == os.fspath(path) else ())
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)


def _files(run: Run) -> dict[str, bytes]:
    config = {
        "format_version": FORMAT_VERSION,
        "model": model_name(type(run.model)),
        "model_version": run.model.version,
        "num_users": run.model.num_users,
        "num_pois": run.model.num_pois,
        "num_categories": run.model.num_categories,
        "settings": asdict(run.model.settings),
        "times": asdict(run.times),
        "fitted_until": run.fitted_until,
        "whole_history": run.whole,
    }
    lat, lon = (pl.Series(degrees, nan_to_null=True) for degrees in run.places.T.contiguous().numpy())
    tables = {
        _USERS: run.ids.users.to_frame(),
        _CATALOGUE: run.ids.pois.to_frame().with_columns(lat=lat, lon=lon, visits=run.visits.numpy()),
        _CATEGORIES: run.ids.categories.to_frame(),
    }
    files = {name: table_bytes(table, "parquet") for name, table in tables.items()}
    if len(run.history):
        files[HISTORY] = _history_bytes(run)
    return files | {
        CONFIG: _json(config),
        _WEIGHTS: tensor_bytes(run.model.state_dict()),
        _METRICS: _json(run.metrics),
    }


def _history_bytes(run: Run) -> bytes:
    """Written in pieces, as the whole table would be a long run's peak of memory."""

    def piece(start: int, size: int = _PIECE_ROWS) -> pl.DataFrame:
        rows = slice(start, start + size)
        part = pl.Series(PARTS, dtype=pl.Enum(PARTS)).gather(run.part[rows].numpy())
        return decode(run.history[rows], run.ids, run.times.zone).with_columns(part=part)

    schema, buffer = piece(0, 1).schema, io.BytesIO()
    pieces = (piece(start) for start in range(0, len(run.history), _PIECE_ROWS))
    register_io_source(lambda *_: pieces, schema=schema).sink_parquet(buffer)
    return buffer.getvalue()


def _json(value: Any) -> bytes:
    return json.dumps(value, indent=2).encode()


def load_run(path: str | os.PathLike[str], device: torch.device) -> Run:
    return open_run(checked_files(Path(path)), path, device)


def open_run(files: dict[str, bytes], path: str | os.PathLike[str], device: torch.device) -> Run:
    config = json.loads(files[CONFIG])
    if config["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} was saved by a later version of lotnext-pyg. Upgrade to open it")
    kind = model_class(config["model"])
    if config["model_version"] != kind.version:
        raise InputError(
            f"{path} holds version {config['model_version']} of {config['model']}, not {kind.version}"
        )
    with torch.random.fork_rng([]):
        settings = kind.settings_class.of(config["settings"])
        model = build_model(
            kind, config["num_users"], config["num_pois"], settings, config.get("num_categories", 1)
        )
    try:
        model.restore(load(files[_WEIGHTS]))
    except (RuntimeError, AttributeError) as error:
        raise InputError(
            f"The weights in {path} do not fit {config['model']} as it is now: {error}"
        ) from None

    users, catalogue, categories = (
        pl.read_parquet(io.BytesIO(files[name])) for name in (_USERS, _CATALOGUE, _CATEGORIES)
    )
    ids = Ids(users["user"], catalogue["poi"], categories["category"])
    if HISTORY in files:
        table = pl.read_parquet(io.BytesIO(files[HISTORY]))
    else:
        types = {"user": ids.users.dtype, "time": pl.Datetime("us"), "part": pl.Enum(PARTS)}
        table = pl.DataFrame(schema=dict(catalogue.schema) | types)
    history, rows = encode(table, ids)
    return Run(
        model.to(device).eval(),
        device,
        ids,
        torch.stack([as_tensor(catalogue[name]) for name in ("lat", "lon")], dim=1),
        as_tensor(catalogue["visits"]),
        history,
        as_tensor(table["part"].to_physical().cast(pl.UInt8))[rows],
        config["whole_history"],
        config["fitted_until"],
        TimeConvention(**config["times"]),
        json.loads(files[_METRICS]),
    )


def checked_files(folder: Path) -> dict[str, bytes]:
    if not (folder / "model").is_dir():
        advice = (
            "Its training has not ended: go on with --resume"
            if (folder / CHECKPOINT).exists()
            else "It has no model folder"
        )
        raise InputError(f"{folder} is not a saved run. {advice}")
    while True:
        listing = _read(folder / CHECKSUMS)
        try:
            expected = dict(json.loads(listing))
        except (ValueError, TypeError):
            expected = {}
        required = (CONFIG, _WEIGHTS, _METRICS, _USERS, _CATALOGUE, _CATEGORIES)
        if CONFIG not in expected:
            raise InputError(f"The run in {folder} is damaged: {CHECKSUMS} is missing or cannot be read")
        files = {name: _read(folder / name) for name in (*required, HISTORY)}
        files = {
            name: content
            for name, content in files.items()
            if content or name in expected or name in required
        }
        bad = [
            name
            for name, content in files.items()
            if hashlib.sha256(content).hexdigest() != expected.get(name)
        ]
        if not bad:
            return files
        if _read(folder / CHECKSUMS) == listing:  # or else the run was replaced while it was being read
            raise InputError(f"The run in {folder} is damaged: {bad[0]} is missing, cut short or altered")


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""
