"""A study's folder belongs to one set of data and options, so that it can be resumed."""

import json
from pathlib import Path
from typing import Any

from lotnext_pyg.errors import InputError
from lotnext_pyg.files import write_file
from lotnext_pyg.training.checkpoints import require_same

_RECORD = "study.json"


def claim(folder: Path, identity: dict[str, Any]) -> None:
    """Take a new or empty folder, or one that the same study began."""
    if (folder / _RECORD).is_file():
        require_same(json.loads((folder / _RECORD).read_bytes()), identity, folder, "Choose a new folder")
    elif folder.exists() and (not folder.is_dir() or any(folder.glob("[!.]*"))):
        raise InputError(f"{folder} already exists, and holds something else. Choose a new folder")
    else:
        write_file(folder / _RECORD, json.dumps(identity, indent=2))
