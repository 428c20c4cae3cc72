"""Writing files and folders so that no reader sees half of one."""

import ctypes
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from glob import escape
from pathlib import Path
from tempfile import TemporaryDirectory

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path. What is written there takes ``path``'s place if the block ends well."""
    path = Path(path).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=_scratch_prefix(path), dir=path.parent) as scratch:
        partial = Path(scratch, path.name)
        yield partial
        for written in (partial, *partial.rglob("*")):
            if written.is_file() and not written.is_symlink() and os.access(written, os.W_OK):
                with written.open("rb+") as file:
                    os.fsync(file.fileno())
        if partial.is_dir() and path.is_dir():
            _exchange(partial, path)
        else:
            partial.replace(path)


def write_file(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Replace a file in one step. Text is written as UTF-8."""
    with replacing(path) as partial:
        if isinstance(content, str):
            partial.write_text(content, "utf-8")
        else:
            partial.write_bytes(content)


def remove_scratch(path: Path) -> None:
    """Delete what a killed ``replacing(path)`` left behind."""
    path = path.resolve()
    for scratch in path.parent.glob(escape(_scratch_prefix(path)) + "????????"):
        shutil.rmtree(scratch, ignore_errors=True)


def _scratch_prefix(path: Path) -> str:
    return f".{path.name[:100]}.partial-"


def _exchange(new: Path, old: Path) -> None:
    """Swap two folders: in one step on Linux, and elsewhere with a moment in which neither is in place."""
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if swap is None or swap(_AT_FDCWD, bytes(new), _AT_FDCWD, bytes(old), _RENAME_EXCHANGE) != 0:
        aside = old.with_name(f"{old.name}.replaced-{os.getpid()}")
        old.rename(aside)
        new.rename(old)
        shutil.rmtree(aside)
