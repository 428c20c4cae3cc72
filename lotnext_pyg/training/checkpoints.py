"""What resuming needs, in one file that is replaced after each epoch."""

import hashlib
import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save, save_file
from torch import Tensor

from lotnext_pyg.errors import InputError
from lotnext_pyg.files import PRIVATE_FOLDER, replacing

CHECKPOINT = "checkpoints/last.safetensors"


def tensor_bytes(tensors: dict[str, Tensor]) -> bytes:
    """Tensors as the content of a safetensors file."""
    return save(_storable(tensors))


def _storable(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    owners = Counter(value.untyped_storage().data_ptr() for value in tensors.values())
    # safetensors refuses tied weights, so those are copied.
    return {
        name: value.to("cpu", copy=owners[value.untyped_storage().data_ptr()] > 1).contiguous()
        for name, value in tensors.items()
    }


def require_same(
    saved: dict[str, Any],
    wanted: dict[str, Any],
    folder: Path,
    advice: str = "Choose a new folder, or start again with --overwrite",
) -> None:
    """Refuse to resume if anything ``wanted`` differs from what was ``saved``."""
    for name, value in wanted.items():
        if saved.get(name, value) != value:  # an earlier release may not have recorded it
            change = (
                "the data has changed"
                if name in ("data_hash", "ids_hash")
                else f"{name} was {saved.get(name)!r}, and is now {value!r}"
            )
            raise InputError(f"Cannot resume {folder}: {change}. {advice}")


@dataclass(frozen=True)
class Checkpoints:
    """Saves and loads the checkpoint of one run."""

    folder: Path  # the run's
    identity: dict[str, Any]  # all that decides the result: a run resumes only if none of it has changed

    def save(self, log: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        record = json.dumps({"identity": self.identity, "log": log})
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / CHECKPOINT).parent.mkdir(PRIVATE_FOLDER, exist_ok=True)
        with replacing(self.folder / CHECKPOINT, private=True) as partial:
            try:
                save_file(_storable(tensors), partial, {"record": record, "sha256": _digest(record, tensors)})
            except SafetensorError as error:  # a full disk, for one
                raise OSError(f"Cannot write {self.folder / CHECKPOINT}: {error}") from None

    def load(self) -> tuple[dict[str, Any], dict[str, Tensor]] | None:
        path = self.folder / CHECKPOINT
        if not path.exists():
            return None
        try:
            with safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                names = file.keys()
                tensors = {name: file.get_tensor(name).clone() for name in names}
        except SafetensorError:
            metadata = {}
            tensors = {}
        if metadata.get("sha256") != _digest(metadata.get("record", ""), tensors):
            raise InputError(f"The checkpoint {path} is damaged. Start again with --overwrite")
        record = json.loads(metadata["record"])
        require_same(record["identity"], self.identity, self.folder)
        return record["log"], tensors


def _digest(record: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(record.encode())
    for name, value in sorted(tensors.items()):
        digest.update(f"{name}{value.dtype}{list(value.shape)}".encode())
        digest.update(value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
