"""A set of files in a folder that change together, in one step, among files that are not ours.

A write puts each new file beside its place under a hidden name, replaces the list of checksums, and only then
moves the files into place. Replacing the list is the one step: a reader takes whichever copy of a file
matches the list, and the next writer finishes or undoes whatever a killed one left.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from lotnext_pyg.errors import InputError
from lotnext_pyg.files import PRIVATE_FILE, PRIVATE_FOLDER, finish, take_owner

CHECKSUMS = "checksums.json"
_LOCK = ".lock"
_READS_TO_CONDEMN = 3  # a run may have been replaced, and put back, during one read


@dataclass(frozen=True)
class Store:
    """The files with these names in a folder."""

    folder: Path
    names: tuple[str, ...]  # every file that may be ours
    private: tuple[str, ...]  # those that are made for their owner alone

    @contextmanager
    def locked(self, wait: bool = True) -> Iterator[None]:
        """Keep other writers out, of any process or thread. The holder may enter again."""
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder.resolve() / _LOCK
        with FileLock(path, is_singleton=True).acquire(blocking=wait):
            with suppress(OSError):
                take_owner(path, self.folder.stat())  # or one write as root would lock the owner out
            self._settle()
            yield

    def listing(self) -> bytes:
        """The list of checksums, which changes whenever a file does; empty if there is none."""
        return _read(self.folder / CHECKSUMS) or b""

    def read(self) -> tuple[dict[str, bytes], bytes]:
        """The files of one moment, and its ``listing``.

        It never waits for a writer, and needs no write access.
        """
        if any(self._pending(name).exists() for name in (*self.names, CHECKSUMS)):
            with suppress(Timeout, OSError), self.locked(wait=False):
                pass
        failures = 0
        listing = self.listing()
        while True:
            expected = _parsed(listing)
            files = {name: self._matching(name, expected[name]) for name in self.names if name in expected}
            bad = [name for name, content in files.items() if content is None] if files else [CHECKSUMS]
            if not bad:
                return {name: content for name, content in files.items() if content is not None}, listing
            before = listing
            listing = self.listing()
            failures = failures + 1 if listing == before else 0
            if failures == _READS_TO_CONDEMN:
                raise InputError(
                    f"The run in {self.folder} is damaged: {bad[0]} is missing, cut short or altered"
                )

    def strangers(self, listing: bytes) -> set[str]:
        """The names in a listing that are not ours."""
        return _parsed(listing).keys() - set(self.names)

    def write(self, files: Mapping[str, bytes]) -> bytes:
        """Make these our files, and remove our others. Returns the new ``listing``."""
        listing = json.dumps({name: _checksum(content) for name, content in files.items()}, indent=2).encode()
        with self.locked():
            for name in self.private:
                if (self.folder / name).is_symlink():
                    raise InputError(
                        f"{self.folder / name} is a link, and a change would leave the old data at "
                        "its target. "
                        "Put the file itself there, or link its folder"
                    )
            # An empty file beside one that is not listed marks it for removal.
            dropped = {
                name: b"" for name in _parsed(self.listing()) if name in self.names and name not in files
            }
            try:
                for name, content in {**files, **dropped, CHECKSUMS: listing}.items():
                    self._stage(name, content)
                self._flush_folders()
                self._pending(CHECKSUMS).replace(self.folder / CHECKSUMS)
                self._flush_folders()
                for name in files:
                    self._pending(name).replace(self.folder / name)
            finally:
                self._settle()
        return listing

    def _stage(self, name: str, content: bytes) -> None:
        final = self.folder / name
        pending = self._pending(name)
        if not final.parent.exists():
            only_private = all(
                one in self.private for one in self.names if (self.folder / one).parent == final.parent
            )
            final.parent.mkdir(PRIVATE_FOLDER if only_private else 0o777)
        # Until it has the old file's mode, it must not be open to more people than that was.
        pending.touch(PRIVATE_FILE if name in self.private or final.exists() else 0o666, exist_ok=False)
        pending.write_bytes(content)
        take_owner(pending, final.parent.stat())
        finish(pending, like=final)

    def _settle(self) -> None:
        """Finish a write that has taken effect, or undo one that has not."""
        expected = _parsed(self.listing())
        for name in self.names:
            final = self.folder / name
            pending = self._pending(name)
            if (content := _read(pending)) is None:
                continue
            if _checksum(content) == expected.get(name):
                pending.replace(final)
                continue
            if expected and name not in expected and not content:
                final.unlink(missing_ok=True)
            pending.unlink()
            if not final.parent.samefile(self.folder):
                with suppress(OSError):  # it holds other files, or is a link
                    final.parent.rmdir()
        self._pending(CHECKSUMS).unlink(missing_ok=True)

    def _matching(self, name: str, checksum: str) -> bytes | None:
        # In this order, as the file may move from the first place to the second meanwhile.
        with suppress(PermissionError):  # another account's write is under way
            if (content := _read(self._pending(name))) is not None and _checksum(content) == checksum:
                return content
        content = _read(self.folder / name)
        return content if content is not None and _checksum(content) == checksum else None

    def _pending(self, name: str) -> Path:
        path = self.folder / name
        return path.with_name(f".{path.name}.new")

    def _flush_folders(self) -> None:
        """Make the names of new files survive a loss of power."""
        for folder in {(self.folder / name).parent for name in self.names}:
            with suppress(OSError):  # it may not exist, and Windows cannot open one
                descriptor = os.open(folder, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)


def _parsed(listing: bytes) -> dict[str, str]:
    try:
        return dict(json.loads(listing))
    except (ValueError, TypeError):
        return {}


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
