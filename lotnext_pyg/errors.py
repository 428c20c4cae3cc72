"""The errors that a command prints as one message, with no traceback."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A file, table or setting cannot be used. The message names the cause."""


class InputWarning(UserWarning):
    """Part of the input was left out or could not be used. The message says which."""


class NotFiniteError(FloatingPointError):
    """A score or a loss is NaN or infinite."""


@contextmanager
def reported() -> Iterator[None]:
    """End the program on such an error, or on one from the file system, with its message and status 2."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"Note: {message}", file=sys.stderr)
            yield
    except (InputError, NotFiniteError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        raise SystemExit(2) from None


@contextmanager
def needs_extra(name: str) -> Iterator[None]:
    """Around the imports that one of the package's extras provides."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {error.name}. Install it with: pip install 'lotnext-pyg[{name}]'"
        ) from None
