"""Writing a file so that no reader sees half of it, and nobody new can read it."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from glob import escape
from pathlib import Path
from tempfile import TemporaryDirectory

PRIVATE_FILE = 0o600
PRIVATE_FOLDER = 0o700


@contextmanager
def replacing(path: str | os.PathLike[str], private: bool = False) -> Iterator[Path]:
    """Yield a scratch path. What is written there takes ``path``'s place if the block ends well.

    An old file's mode and owner are kept. A new ``private`` one is for its owner alone.
    """
    path = Path(path).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=_scratch_prefix(path), dir=path.parent) as scratch:
        partial = Path(scratch, path.name)
        yield partial
        if private:
            partial.chmod(PRIVATE_FILE)
        finish(partial, like=path)
        partial.replace(path)


def write_file(path: str | os.PathLike[str], content: str | bytes, private: bool = False) -> None:
    """Replace a file in one step. Text is written as UTF-8."""
    with replacing(path, private) as partial:
        if isinstance(content, str):
            partial.write_text(content, "utf-8")
        else:
            partial.write_bytes(content)


def finish(written: Path, like: Path) -> None:
    """Flush a new file to the disk, and give it the mode and owner of the one that it will replace."""
    with written.open("rb+") as file:
        os.fsync(file.fileno())
    if like.is_file():
        old = like.stat()
        take_owner(written, old)
        written.chmod(stat.S_IMODE(old.st_mode))


def take_owner(path: Path, like: os.stat_result) -> None:
    """Give ``path`` that owner and group, as far as this account may."""
    if hasattr(os, "chown"):  # Windows has none
        with suppress(PermissionError):
            os.chown(path, -1, like.st_gid)
            os.chown(path, like.st_uid, -1)


def remove_scratch(path: Path) -> None:
    """Delete what a killed ``replacing(path)`` left behind."""
    path = path.resolve()
    for scratch in path.parent.glob(escape(_scratch_prefix(path)) + "????????"):
        shutil.rmtree(scratch, ignore_errors=True)


def _scratch_prefix(path: Path) -> str:
    return f".{path.name[:100]}.partial-"
