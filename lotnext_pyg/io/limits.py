"""Sizes far past real use, at which a file is refused before it fills the memory."""

import gzip
import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from lotnext_pyg.errors import InputError

MAX_LINE_BYTES = 1 << 20
MAX_UNPACKED_BYTES = 8 << 30
MAX_EXPANSION = 200  # real check-ins shrink 4 to 10 times
MAX_HISTORY = 1_000_000
MAX_DOCUMENT_BYTES = 1 << 30  # a workbook or one JSON value, which is decoded whole
MAX_FIELDS = 1_000
MAX_SPARSITY = 20  # cells that a table spans, for each that is filled
_ANY_EXPANSION_BYTES = 64 << 20
_ANY_SPARSITY_CELLS = 5_000_000


def check_size(path: Path, unpacked: int, most: int | None = None) -> None:
    """Refuse a file that unpacks to over ``most`` bytes, or to far more than its own size."""
    most = most or MAX_UNPACKED_BYTES
    if unpacked > min(most, max(_ANY_EXPANSION_BYTES, MAX_EXPANSION * path.stat().st_size)):
        raise InputError(
            f"{path} is too large: the limit is {most >> 30} GiB unpacked, "
            f"and {MAX_EXPANSION} times its packed size"
        )


def is_too_sparse(spanned: int, filled: int) -> bool:
    """Whether a table of ``spanned`` cells would be almost all empty ones."""
    return spanned > max(_ANY_SPARSITY_CELLS, MAX_SPARSITY * filled)


def check_archive(path: Path, archive: zipfile.ZipFile, most: int | None = None) -> None:
    """Refuse an archive by the sizes that it states. ``zipfile`` unpacks no more than those."""
    check_size(path, sum(member.file_size for member in archive.infolist()), most)
    # It unpacks the other methods with no bound on a single step.
    if {member.compress_type for member in archive.infolist()} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise InputError(f"{path} is not packed with zip's usual method, Deflate. Unpack it first")


def zipped_table(path: Path) -> str:
    """The name of the one table in a zip file, which may also hold notes and hidden files."""
    with zipfile.ZipFile(path) as archive:
        check_archive(path, archive)
        names = [
            name
            for name in archive.namelist()
            if not name.endswith("/")
            and not any(part.startswith((".", "__")) for part in PurePosixPath(name).parts)
        ]
    notes = ("readme", "license", "licence")
    tables = [name for name in names if not any(note in PurePosixPath(name).name.lower() for note in notes)]
    if len(tables) != 1:
        raise InputError(
            f"{path} must hold one table, and it holds {len(tables):,}: {str(tables[:10])[:500]}. "
            "Unpack it, and give the file or the folder"
        )
    return tables[0]


@contextmanager
def _unpacking(path: Path) -> Iterator[IO[bytes] | gzip.GzipFile]:
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive, archive.open(zipped_table(path)) as member:
            yield member
    else:
        with path.open("rb") as raw:
            yield gzip.open(raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw  # noqa: SIM115


def read_bytes(path: Path, *, has_lines: bool = True, most: int | None = None) -> bytes:
    """A file's content, unpacked if it is gzipped or zipped.

    Args:
        path: The file.
        has_lines: Whether to refuse a very long line.
        most: A lower limit than usual on the unpacked bytes.
    """
    check_size(path, path.stat().st_size, most)
    content = io.BytesIO()  # grows in place, where joining chunks would hold the text twice
    line = 0
    with _unpacking(path) as file:
        try:
            while chunk := file.read(MAX_LINE_BYTES):
                ending = b"\n" if b"\n" in chunk else b"\r"
                first = chunk.find(ending)
                last = chunk.rfind(ending)
                if has_lines and line + (len(chunk) if first < 0 else first) > MAX_LINE_BYTES:
                    raise InputError(f"{path} has a line longer than the limit of {MAX_LINE_BYTES:,} bytes")
                line = line + len(chunk) if last < 0 else len(chunk) - last - 1
                check_size(path, content.tell() + len(chunk), most)
                content.write(chunk)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            kind = "zip" if path.suffix.lower() == ".zip" else "gzip"
            raise InputError(
                f"Cannot read {path}: its {kind} data is cut short or damaged ({error})"
            ) from None
    return content.getvalue()
