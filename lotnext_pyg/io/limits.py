"""Sizes far past real use, at which a file is refused before it fills the memory."""

import gzip
import io
import zlib
from pathlib import Path

from lotnext_pyg.errors import InputError

MAX_LINE_BYTES = 1 << 20
MAX_UNPACKED_BYTES = 8 << 30
MAX_EXPANSION = 200  # real check-ins shrink 4 to 10 times
MAX_HISTORY = 1_000_000
_ANY_EXPANSION_BYTES = 64 << 20


def read_bytes(path: Path) -> bytes:
    """A text file's content, unpacked if it is gzipped."""
    packed = path.stat().st_size
    limit = min(MAX_UNPACKED_BYTES, max(_ANY_EXPANSION_BYTES, MAX_EXPANSION * packed))
    too_large = InputError(
        f"{path} is too large: the limit is {MAX_UNPACKED_BYTES >> 30} GiB unpacked, "
        f"and {MAX_EXPANSION} times its packed size"
    )
    if packed > limit:
        raise too_large
    content = io.BytesIO()  # grows in place, where joining chunks would hold the text twice
    line = 0
    with path.open("rb") as raw:
        file = gzip.open(raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw  # noqa: SIM115
        try:
            while chunk := file.read(MAX_LINE_BYTES):
                ending = b"\n" if b"\n" in chunk else b"\r"
                first, last = chunk.find(ending), chunk.rfind(ending)
                if line + (len(chunk) if first < 0 else first) > MAX_LINE_BYTES:
                    raise InputError(f"{path} has a line longer than the limit of {MAX_LINE_BYTES:,} bytes")
                line = line + len(chunk) if last < 0 else len(chunk) - last - 1
                if content.tell() + len(chunk) > limit:
                    raise too_large
                content.write(chunk)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"Cannot read {path}: its gzip data is cut short or damaged ({error})") from None
    return content.getvalue()
